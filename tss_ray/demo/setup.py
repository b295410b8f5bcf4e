"""Writing the demo's files. Those that exist are kept, so a second call changes nothing."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from tss_ray.data import open_source
from tss_ray.demo.network import build
from tss_ray.errors import InputError
from tss_ray.files import write_whole
from tss_ray.models import InputForm
from tss_ray.runs.job import Job
from tss_ray.runs.job_file import read_job
from tss_ray.threats.stream import NoiseStream

_EPOCHS, _BATCH, _DEGREES = 25, 50, 40


def set_up(folder: Path, note: Callable[[str], None]) -> Path:
    """Returns the job file."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("network.py", "job.yaml"):
            if not (folder / name).exists():
                write_whole(folder / name, Path(__file__).with_name(name).read_bytes())
        if not (folder / "weights.safetensors").exists():
            note("Training a small network on 4,000 rotated, noisy digits")
            write_whole(folder / "weights.safetensors", safetensors.torch.save(_train(read_job(folder / "job.yaml"))))
    except OSError as error:
        raise InputError(f"cannot write the demo to {folder}: {error.strerror}; choose another --out") from None
    note(f"Certifying the job in {folder / 'job.yaml'}")
    return folder / "job.yaml"


def _train(job: Job) -> dict[str, torch.Tensor]:
    digits = open_source(job.data.model_copy(update={"split": "train"}))
    images = torch.stack([digits.read(index, InputForm()) for index in range(len(digits))])
    labels = torch.tensor(digits.labels(range(len(digits)), None, 10))
    random, stream = np.random.default_rng(0), NoiseStream(np.random.SeedSequence(1), torch.device("cpu"))
    torch.manual_seed(0)
    network = build()
    optimiser = torch.optim.AdamW(network.parameters())
    rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=_EPOCHS * len(digits) // _BATCH)
    for _ in range(_EPOCHS):
        for batch in torch.randperm(len(digits)).split(_BATCH):
            rotated = job.smoothing.attack(images[batch], {"rotation": random.uniform(-_DEGREES, _DEGREES, len(batch))})
            logits = network(job.smoothing.add_noise(rotated, len(batch), stream))
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits, labels[batch]).backward()
            optimiser.step()
            rates.step()
    return network.state_dict()
