"""Small jobs on disk, and the `tss` command as a real process."""

import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from PIL import Image

MODEL = """
import os, time
import torch

class Shade(torch.nn.Module):
    def forward(self, images):
        shade = images[:, :, 3:7, 3:7].mean(dim=(1, 2, 3))
        {extra}
        return torch.stack([0.5 - shade, shade - 0.5], dim=1)

def build():
    return Shade()
"""
TIMINGS = ["seconds", "model_seconds"]


def write_job(folder, images=8, extra="", **settings):
    """Dark (class 0) and light (class 1) pictures, and a model that tells them apart; `extra` goes into its forward."""
    random = np.random.default_rng(0)
    for index in range(images):
        label = int(index >= images // 2)
        (folder / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        pixels = random.integers(30, 70, (10, 10)) + 155 * label
        Image.fromarray(pixels.astype(np.uint8)).save(folder / "images" / str(label) / f"{index:03d}.png")
    (folder / "net.py").write_text(MODEL.format(extra=extra))
    job = {"model": "net.py:build", "data": "images", "threat": {"rotation": 10}, "noise": {"pixel": 0.1}}
    job |= {"engine": "local", "workers": 1, "device": "cpu", "out": "out", **settings}
    (folder / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
    return folder / "job.yaml"


def results(run):
    return run.table.drop_columns(TIMINGS).to_pylist()


def forge(out, **columns):
    """Gives every stored row these values."""
    for part in (out / "results").iterdir():
        table = pq.read_table(part)
        pq.write_table(pa.Table.from_pylist([row | columns for row in table.to_pylist()], table.schema), part)


def start_tss(*arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "tss_ray", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def run_tss(*arguments, **options):
    """The exit status and all that was printed."""
    process = start_tss(*arguments, **options)
    output, _ = process.communicate(timeout=600)
    return process.returncode, output


def stored_indexes(out):
    return pq.read_table(out / "results")["index"].to_pylist() if any(out.glob("results/*")) else []


def wait_until(condition, process=None, seconds=300):
    """A costly condition is asked less often, since it shares two cores with what it waits for."""
    deadline = (asked := time.monotonic()) + seconds
    while not condition():
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(min(0.05 + 4 * (time.monotonic() - asked), 0.25))
        asked = time.monotonic()
