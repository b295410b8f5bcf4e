"""A denoiser before a model that stays as it is."""

import numpy as np
import pytest
import torch
from torch import nn

import tss_ray as tss
from support.jobs import write_job
from tss_ray.cli.report import write_report
from tss_ray.commands.train import train
from tss_ray.models import ModelSpec, load_model

ONE_PIXEL = "shade = images[:, 0, 5, 5]"  # which noise of 0.5 often turns
SETTINGS = {"threat": {"l2": 0.4}, "noise": {"pixel": 0.5}, "max_samples": 2000, "batch_size": 256}


@pytest.fixture
def job(tmp_path):
    np.savez(tmp_path / "train.npz", images=np.random.default_rng(0).choice([0.2, 0.8], (64, 1, 1)) * np.ones((10, 10)))
    training = {"denoiser": True, "data": "train.npz", "epochs": 6, "batch_size": 16, "learning_rate": 0.01}
    return write_job(tmp_path, 4, ONE_PIXEL, train=training, channels_last=False, **SETTINGS)


@pytest.mark.slow
def test_one_trained_without_labels_is_part_of_the_classifier_and_its_identity(job, tmp_path):
    assert tss.run(job).summary["certified"] == 0
    denoised = [f"model.denoiser={tss.train(job)}"]
    with pytest.raises(tss.InputError, match="another job"):
        tss.run(job, denoised)
    run = tss.run(job, [*denoised, f"out={tmp_path}/denoised"])
    assert run.summary["certified"] == 4 and "denoiser.safetensors" in write_report([str(run.out)]).read_text()
    assert run.classifier(samples=200, seed=0)(torch.full((1, 1, 10, 10), 0.8))[0, 1] > 0.9  # 0.73 without it


def test_plain_accuracy_leaves_it_out(job):
    class Negative(nn.Module):
        def forward(self, images):
            return 1 - images

    summary = tss.run(job, model={"source": f"{job.parent}/net.py:build", "denoiser": Negative()}).summary
    assert (summary["plain_accuracy"], summary["smoothed_accuracy"], summary["certified"]) == (1, 0, 0)


@pytest.mark.slow
def test_the_model_keeps_its_weights_and_statistics_and_training_resumes(make_job, stop_after, tmp_path):
    job = make_job(denoiser=True, epochs=1)
    with pytest.raises(KeyboardInterrupt):
        train(job, **stop_after(2))
    file = train(job)
    assert file.read_bytes() == train(make_job({"out": str(tmp_path / "other")}, denoiser=True, epochs=1)).read_bytes()
    behind = load_model(job.model.model_copy(update={"denoiser": ModelSpec(source=str(file))})).module
    torch.testing.assert_close(behind.model.state_dict(), load_model(job.model).module.state_dict(), rtol=0, atol=0)


def test_fine_tuning_inherits_the_models_section(make_job, tmp_path):
    job = make_job({"model": {"source": f"{tmp_path}/net.py:build", "mean": 0.3}}, model={"std": 0.2})
    assert (job.train.model.source, job.train.model.mean, job.train.model.std) == (job.model.source, (0.3,), (0.2,))
