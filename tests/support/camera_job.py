"""A small job with `geometry: camera`, whose model reads how far a slope has turned."""

import numpy as np
import yaml
from PIL import Image

MODEL = """
import torch

class Slope(torch.nn.Module):
    def forward(self, images):
        assert images.shape[2:] == (12, 12), "the model must get the view, and never the frame"
        line = torch.arange(12) - 5.5
        planes = images.mean(dim=1)
        down, right = planes.mean(dim=2) @ line, planes.mean(dim=1) @ line
        degrees = torch.atan2(-down, right).rad2deg()
        margin = 20 - degrees.abs()
        {extra}
        return torch.stack([margin, -margin], dim=1)

def build():
    return Slope()
"""


def write_camera_job(folder, extra="", **settings):
    """Two frames of class 0, whose slopes are turned by 0° and 14°. The model is right up to 20° either way."""
    (folder / "images" / "0").mkdir(parents=True)
    down, right = np.mgrid[:48, :48] - 23.5
    for index, angle in enumerate(np.deg2rad([0, 14])):
        pixels = 128 + 3 * (np.cos(angle) * right - np.sin(angle) * down)
        Image.fromarray(pixels.round().astype(np.uint8)).save(folder / "images" / "0" / f"{index}.png")
    (folder / "net.py").write_text(MODEL.format(extra=extra))
    job = {
        "model": {"source": "net.py:build", "input_size": 12},
        "data": "images",
        "threat": {"geometry": "camera", "rotation": 10},
        "noise": {"rotation": 3, "pixel": 0.02},
        "attack": {"starts": 20, "steps": 2},
        "engine": "local",
        "workers": 1,
        "device": "cpu",
        "out": "out",
    }
    (folder / "job.yaml").write_text(yaml.safe_dump({key: value for key, value in (job | settings).items() if value}))
    return folder / "job.yaml"
