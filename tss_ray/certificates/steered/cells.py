"""The steered certificate's cells: rows along the angle, and columns along brightness."""

import math
from dataclasses import dataclass, field
from typing import Self, cast

import numpy as np
import torch

from tss_ray.certificates.bounds.chain import Chain
from tss_ray.certificates.bounds.loss_rates import path_allowance
from tss_ray.certificates.pooled.cells import Cells
from tss_ray.certificates.pooled.resolution import check_count
from tss_ray.certificates.steered.orbit import Orbit
from tss_ray.errors import InputError
from tss_ray.smoothers import Smoother
from tss_ray.smoothers.steered import ANGLE, SteeredSmoother
from tss_ray.threats.noise import PIXEL
from tss_ray.transformations.domains import Axis

# Limits along the angle. Each anchor keeps its distance to every row.
MAX_ROWS = 20_000
MAX_SIGMAS = 400

_MIN_ROWS_PER_SIGMA = 24
_COLUMNS_PER_SIGMA = 8
_CELL_PIXELS = 0.05  # how far the disk's rim moves across a cell,
_MIN_CELL_DEGREES = 0.025  # unless that is a smaller angle than this
_SMALL_IMAGE_PIXELS = 64 * 64

# In σ of the pixel noise.
_SMALL_IMAGE_CHORD_ERROR = 0.04  # that a step of the orbit aims at
_LARGE_IMAGE_CHORD_ERROR = 0.14  # there, geometry costs more than votes
_MAX_MEDIAN_SPREAD = 0.75  # of the cells along the orbit
_MAX_SPREAD = 2.5

_ATTEMPTS = 2  # to make the cells fine enough for those spreads


@dataclass(frozen=True)
class SteeredCells(Cells):
    """Cells with the image's orbit across them.

    The loss lower bounds that they inherit leave the interpolation error out, so those serve forecasts only. The true
    ones are `Anchors.loss_lower_bounds`.
    """

    orbit: Orbit = field(kw_only=True)

    @classmethod
    def of(cls, image: torch.Tensor, smoother: Smoother) -> Self:
        threat = smoother.threat
        sigma = smoother.noise.scale(PIXEL)
        rings = cast(SteeredSmoother, smoother).rings(image)
        sides = tuple(image.shape[1:])
        chord_error = _LARGE_IMAGE_CHORD_ERROR if math.prod(sides) > _SMALL_IMAGE_PIXELS else _SMALL_IMAGE_CHORD_ERROR

        # Rounding to fewer bits is the only other path. It has no length, so it counts as a part of the allowance.
        rounding_keys = [key for key in smoother.paths if key != ANGLE]
        rounding_axes = {key: [Axis(np.zeros(1), np.zeros(1), np.zeros(1), 0, 0)] for key in rounding_keys}
        allowance = path_allowance(threat, image, peak=1)
        if rounding_keys:
            chain = Chain.of(image, threat, rounding_keys)
            allowance += chain.allowance + sum(stage.bound.jump for stage in chain.stages)

        cell_degrees = max(math.degrees(_CELL_PIXELS / ((min(sides) - 1) / 2)), _MIN_CELL_DEGREES)
        rows_per_sigma = max(_MIN_ROWS_PER_SIGMA, math.ceil(smoother.noise.scale(ANGLE) / cell_degrees))
        for _ in range(_ATTEMPTS):
            axes = _axes(smoother, sides, rows_per_sigma)
            (rows,) = axes[ANGLE]
            orbit = Orbit(image, rings, np.append(rows.lows, rows.highs[-1]), chord_error * sigma, allowance)
            # No anchor can serve a cell that reaches far from its own mean.
            excess = max(np.median(orbit.spreads) / _MAX_MEDIAN_SPREAD, orbit.spreads.max() / _MAX_SPREAD) / sigma
            if excess <= 1:
                break
            rows_per_sigma = math.ceil(rows_per_sigma * 2 * excess)
        piece_sizes = np.array([len(rows.centres)])
        return cls(threat, smoother.noise, axes | rounding_axes, piece_sizes, rings.norm, orbit=orbit)

    @property
    def columns(self) -> int:
        return math.prod(self.shape[1:])


def _axes(smoother: Smoother, sides: tuple[int, ...], rows_per_sigma: int) -> dict[str, list[Axis]]:
    """The axes of the keys that have noise. InputError if they would have too many cells."""
    threat, noise = smoother.threat, smoother.noise
    cells_per_sigma = {key: _COLUMNS_PER_SIGMA for key in threat.keys if key in noise.keys} | {ANGLE: rows_per_sigma}
    lengths = {key: np.ptp(threat[key]) / noise.scale(key) for key in cells_per_sigma}  # in σ
    counts = {key: max(lengths[key] * cells_per_sigma[key], 1) for key in cells_per_sigma}
    check_count(math.prod(counts.values()), noise)
    if lengths[ANGLE] > MAX_SIGMAS:
        raise InputError(
            f"threat.{ANGLE} spans over {MAX_SIGMAS} times noise.{ANGLE}, which is in degrees too; try noise.{ANGLE}: 8"
        )
    if counts[ANGLE] > MAX_ROWS:
        raise InputError(
            f"the steered certificate needs {counts[ANGLE]:,.0f} cells along the angle, over the limit of "
            f"{MAX_ROWS:,}; raise noise.{PIXEL} or narrow the threat"
        )
    return {key: threat.domains[key].axes(threat[key], sides, noise.scale(key), cells_per_sigma[key]) for key in counts}
