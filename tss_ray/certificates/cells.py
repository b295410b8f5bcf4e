"""The cells of the pooled certificate: rows along the path, columns along brightness. They depend on no vote."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import ndtr

from tss_ray.errors import InputError
from tss_ray.stats.evidence import Evidence
from tss_ray.stats.spread import Counts, Floats
from tss_ray.threats.base import Points
from tss_ray.threats.catalogue import TRANSFORMATIONS
from tss_ray.threats.path import measure, rounding_allowance
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.threat import Threat

ROWS_PER_SIGMA = 32  # half as many beside a brightness axis, whose columns are the coarser anyway
COLUMNS_PER_SIGMA = 8
MAX_CELLS = 10_000_000
_REACH = 4  # in σ; no bet is placed further away
_STAND_IN_FLOOR = 1e-30
_EDGE_MARGIN = 1e-8  # a radius is rounded down by this, which is more than the tolerance at a jump


@dataclass(frozen=True)
class Axis:
    key: str
    lows: Floats
    centres: Floats
    highs: Floats
    width: float  # no cell is wider, in units of its noise


@dataclass(frozen=True)
class Cells:
    threat: Threat
    path: Axis
    brightness: Axis
    piece_sizes: Counts
    sigma: float
    allowance: float

    @classmethod
    def of(cls, image: torch.Tensor, smoothing: Smoothing) -> Self:
        threat, sigma = smoothing.threat, smoothing.noise.pixel
        if threat.geometric is None or sigma is None:
            raise ValueError("the pooled certificate needs rotation or scaling, and pixel noise")
        key = threat.geometric.key
        arcs = measure(image, threat.geometric, getattr(threat, key))
        brightness = _brightness_axis(smoothing)
        fineness = ROWS_PER_SIGMA if len(brightness.centres) == 1 else ROWS_PER_SIGMA // 2
        sizes = np.array([max(math.ceil(arc.length / sigma * fineness), 1) for arc in arcs])
        if (count := int(sizes.sum()) * len(brightness.centres)) > MAX_CELLS:
            raise InputError(
                f"threat.{key} at this noise needs {count:,} cells, over the limit of {MAX_CELLS:,}; "
                "raise noise.pixel or narrow the threat"
            )
        # Edges and centres alternate.
        marks = [arc.values_at(np.linspace(0, arc.length, 2 * size + 1)) for arc, size in zip(arcs, sizes, strict=True)]
        parts = (slice(0, -1, 2), slice(1, None, 2), slice(2, None, 2))
        lows, centres, highs = (np.concatenate([each[part] for each in marks]) for part in parts)
        width = max(arc.length / size for arc, size in zip(arcs, sizes, strict=True)) / sigma
        path = Axis(key, lows, centres, highs, float(width))
        return cls(threat, path, brightness, sizes, sigma, rounding_allowance(image, threat.brightness))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.path.centres), len(self.brightness.centres)

    def least_votes(self, l2: float = 0.0) -> float:
        """Roughly the cost when every vote wins: 8 votes a σ of path, and 5 a square σ of path and brightness."""
        rows, columns = self.shape
        without_l2 = rows * self.path.width * (8 + 5 * columns * self.brightness.width)
        worth = self.floors(l2).sum()
        return without_l2 * float(self.floors(0).sum() / worth) if worth > 0 else math.inf

    def floors(self, l2: float) -> Floats:
        """[k, m]: the least loss rate of a vote k rows and m columns from a cell that holds a failing point."""
        rows = np.arange(min(self.piece_sizes.max(), _REACH * ROWS_PER_SIGMA))[:, None]
        columns = np.arange(self.shape[1])
        along = (rows + 0.5) * self.path.width + (self.allowance + l2) / self.sigma
        return ndtr(-np.hypot(along, (columns + 0.5) * self.brightness.width))

    def evidence(self, l2: float, alpha: float) -> Evidence:
        return Evidence(self.floors(l2), alpha, self.piece_sizes, self.shape[1])

    def stand_in(self, alpha: float) -> Evidence:
        """For a search for a witness where no budget could clear a cell. Its verdicts mean nothing."""
        return Evidence(np.array([[_STAND_IN_FLOOR]]), alpha, self.piece_sizes, self.shape[1])

    def points(self, cells: Counts) -> Points:
        rows, columns = np.divmod(cells, self.shape[1])
        centres = {self.path.key: self.path.centres[rows], "brightness": self.brightness.centres[columns]}
        return {key: centres.get(key, np.zeros(len(cells))) for key in self.threat.keys}

    def inside(self) -> np.ndarray:
        """Flat: the cells whose centre the attacker may choose. The others are slivers across a jump."""
        low, high = getattr(self.threat, self.path.key)
        return np.repeat((self.path.centres >= low) & (self.path.centres <= high), self.shape[1])

    def inner_sizes(self, key: str) -> Floats:
        """Flat: for each cell, a size of `key` such that no smaller symmetric range reaches it."""
        axis = self.path if key == self.path.key else self.brightness
        identity = np.asarray(TRANSFORMATIONS[key].identity)
        sizes = np.maximum(np.maximum(axis.lows - identity, identity - axis.highs) - _EDGE_MARGIN, 0)
        return np.repeat(sizes, self.shape[1]) if axis is self.path else np.tile(sizes, self.shape[0])


def _brightness_axis(smoothing: Smoothing) -> Axis:
    low, high = smoothing.threat.brightness or (0.0, 0.0)
    sigmas = (high - low) / smoothing.noise.brightness.scale if smoothing.noise.brightness else 0.0
    count = max(math.ceil(sigmas * COLUMNS_PER_SIGMA - 1e-9), 1)
    marks = np.linspace(low, high, 2 * count + 1)
    return Axis("brightness", marks[:-1:2], marks[1::2], marks[2::2], sigmas / count)
