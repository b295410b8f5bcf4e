"""A small job with `geometry: camera`: frames of 32 × 32, for a model that takes 8 × 8 and nothing else."""

import numpy as np

MODEL = """
import torch

def build():
    linear = torch.nn.Linear(64, 2)
    linear.weight.data[:] = torch.tensor([[-0.1], [0.1]])
    linear.bias.data[:] = torch.tensor([3.2, -3.2])
    return torch.nn.Sequential(torch.nn.Flatten(), linear)
"""


def camera_job(folder, **settings):
    """The model tells dark images (class 0) from light ones. The data has four to certify, and 16 to train on."""
    random = np.random.default_rng(0)
    arrays = {}
    for split, count in (("train", 16), ("test", 4)):
        labels = np.arange(count) % 2
        arrays[f"x_{split}"] = (random.integers(40, 60, (count, 8, 8)) + 150 * labels[:, None, None]).astype(np.uint8)
        arrays[f"y_{split}"] = labels
    np.savez(folder / "images.npz", **arrays)
    (folder / "linear.py").write_text(MODEL)
    return {
        "model": f"{folder}/linear.py:build",
        "data": str(folder / "images.npz"),
        "threat": {"geometry": "camera", "rotation": 10},
        "noise": {"rotation": 5, "pixel": 0.05},
        "engine": "local",
        "workers": 1,
        "device": "cpu",
        "batch_size": 64,
        "channels_last": False,
        "out": str(folder / "out"),
    } | settings
