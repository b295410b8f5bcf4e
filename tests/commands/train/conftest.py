import numpy as np
import pytest

from tss_ray.config.job_file import read_job

NETWORK = """
from torch import nn

def build():
    return nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Dropout(0.2), nn.Flatten(), nn.Linear(72, 2)
    )
"""


@pytest.fixture
def write_images(tmp_path):
    """Images whose class is their shade, sorted by class, with a training and a test split."""

    def write(name="images.npz", count=40, classes=2, shape=(8, 8), **more):
        random, arrays = np.random.default_rng(0), {}
        for split, length in (("train", count), ("test", classes)):
            labels = np.arange(length) * classes // length
            shades = (labels * 190 // (classes - 1)).reshape(-1, *[1] * len(shape))
            arrays |= {f"x_{split}": (random.integers(0, 60, (length, *shape)) + shades).astype(np.uint8)}
            arrays |= {f"y_{split}": labels}
        np.savez(tmp_path / name, **arrays, **more)
        return str(tmp_path / name)

    return write


@pytest.fixture
def make_job(tmp_path, write_images):
    """Keywords are those of `train:`; `job` changes the rest."""
    (tmp_path / "net.py").write_text(NETWORK)
    usual = {"model": f"{tmp_path}/net.py:build", "data": write_images(), "out": str(tmp_path / "out")}
    usual |= {"threat": {"rotation": 10}, "noise": {"pixel": 0.1}, "engine": "local", "workers": 1, "device": "cpu"}

    def make(job=None, **train):
        return read_job(usual | (job or {}) | {"train": {"epochs": 3, "batch_size": 8} | train})

    return make


@pytest.fixture
def stop_after():
    """A checkpoint that raises KeyboardInterrupt once an observer has seen that many steps."""
    from tss_ray.commands.train.loop import TrainingObserver

    class Stopper(TrainingObserver):
        def __init__(self, steps):
            self.steps, self.seen = steps, []

        def stepped(self, progress):
            self.seen.append(progress.step)

        def checkpoint(self):
            if len(self.seen) == self.steps:
                raise KeyboardInterrupt

    def make(steps):
        stopper = Stopper(steps)
        return {"observer": stopper, "checkpoint": stopper.checkpoint}

    return make
