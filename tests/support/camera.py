"""What the tests of the camera classifier share."""

import numpy as np
import torch

from tss_ray.smoothers import VoteSites, parse_smoother
from tss_ray.threats.noise import Draws


def camera(threat, view=12, **noise):
    return parse_smoother({"geometry": "camera"} | threat, {"pixel": 0.02, "view": view} | noise)


class FixedDraws(Draws):
    """One vote's draws, given by key in the units of `noise`. There is no pixel noise."""

    def __init__(self, smoother, values):
        noise = smoother.noise
        keys = sorted(noise.transformations, key=lambda key: key != "brightness")  # as `Noise.draw` takes them
        self._normals = [np.divide(values.get(key, 0.0), noise.scale(key)) for key in keys]

    def normal(self, *shape):
        return torch.from_numpy(np.broadcast_to(self._normals.pop(0), shape).copy())

    def pixels(self, *shape):
        return torch.zeros(shape)

    def uniform(self, *shape):
        raise AssertionError("every noise is Gaussian")


def vote_input(smoother, frame, point, drawn):
    """The model's input for a vote at an anchor."""
    points = smoother.threat.point(point)
    sites = VoteSites.on(frame, points, np.array([1]), smoother.anchors_at(points))
    return smoother.vote_inputs(sites, FixedDraws(smoother, drawn))[0]


def harsh_frames(shape):
    """Frames that alias as much as any can, by name."""
    rows, columns = np.mgrid[: shape[1], : shape[2]]
    dot = np.zeros(shape[1:])
    dot[shape[1] // 2, shape[2] // 2 + 1] = 1
    planes = {
        "checkerboard": (rows + columns) % 2,
        "fine stripes": (1 + np.cos(3.0 * columns)) / 2,
        "slanted stripes": (1 + np.cos(2.6 * rows - 1.7 * columns)) / 2,
        "dot": dot,
        "white noise": np.random.default_rng(0).random(shape),
    }
    return {name: torch.from_numpy(np.broadcast_to(plane, shape).astype(np.float32)) for name, plane in planes.items()}
