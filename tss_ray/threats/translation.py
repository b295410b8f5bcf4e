"""Translation by whole pixels (down, right), with the border wrapped around, reflected or black."""

import math

import numpy as np
import torch
from scipy.special import ndtr

from tss_kernels import sent
from tss_kernels.geometry import Floats
from tss_ray.threats.base import Borders, Transformation


class Translation(Transformation):
    key = "translation"
    identity = (0.0, 0.0)

    def apply(self, images: torch.Tensor, values: torch.Tensor, borders: Borders) -> torch.Tensor:
        shifts = sent(values.long(), images.device)
        moved = images.expand(len(shifts), -1, -1, -1)
        for axis, shape in ((2, (-1, 1, images.shape[2], 1)), (3, (-1, 1, 1, images.shape[3]))):
            size = images.shape[axis]
            wanted = (torch.arange(size, device=images.device) - shifts[:, axis - 2, None]).view(shape)
            if borders.padding == "reflect":
                source = size - 1 - (wanted % max(2 * size - 2, 1) - size + 1).abs()
            else:
                source = wanted % size
            moved = moved.gather(axis, source.expand_as(moved))
            if borders.padding == "black":
                moved = moved * (source == wanted)
        return moved

    def from_noise(self, draws: torch.Tensor) -> torch.Tensor:
        return draws.round()


def shifts_within(norm: float) -> Floats:
    """[N, 2]: every whole-pixel shift up to that norm, shortest first."""
    reach = math.floor(norm)
    shifts = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).T.astype(np.float64)
    norms = np.sqrt((shifts**2).sum(axis=1))
    order = np.argsort(norms, kind="stable")
    return shifts[order[norms[order] <= norm]]


def landing_chances(sigma: float, size: int) -> Floats:
    """[i, j]: the chance that rounded Gaussian noise takes a wrap-around shift from i to j. Rows lack under 1e-18."""
    reach = math.ceil(9 * sigma) + 1
    moves = np.arange(-reach, reach + 1)
    chances = np.bincount(moves % size, ndtr((moves + 0.5) / sigma) - ndtr((moves - 0.5) / sigma), size)
    return chances.astype(np.float64)[(np.arange(size) - np.arange(size)[:, None]) % size]
