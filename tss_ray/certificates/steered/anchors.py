"""The steered certificate's cells, the stations that votes are taken at, and the floors between the two."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self, cast

import numpy as np
import torch

from tss_ray.certificates.bounds.chain import Chain
from tss_ray.certificates.bounds.loss_rates import Gap, floors, path_allowance
from tss_ray.certificates.pooled.cells import Cells, check_count
from tss_ray.certificates.steered.orbit import Orbit
from tss_ray.errors import InputError
from tss_ray.smoothers import Smoother
from tss_ray.smoothers.steered import ANGLE, SteeredSmoother
from tss_ray.stats.lattice import Counts, Floats
from tss_ray.threats.noise import PIXEL
from tss_ray.transformations.domains import Axis

_ROWS_A_SIGMA, _COLUMNS_A_SIGMA = 24, 8
_CELL_PIXELS, _LEAST_CELL_DEGREES = 0.05, 0.025  # how far the rim moves across a cell, unless that is a smaller angle
_SMALL_IMAGE = 64 * 64
_STRAY = (0.04, 0.14)  # of the orbit within a step, in σ: for small images, and where geometry costs more than votes
_USUAL_SPREAD, _MOST_SPREAD, _REFINEMENTS = 0.75, 2.5, 2  # of a cell along the orbit, in σ
MAX_ROWS, MAX_SIGMAS = 20_000, 400  # along the angle; each station keeps its distance to every row
_NARROWING = 3  # from one window to the next
_STATIONS_AT_ONCE = 128
_WIDEST_SPACING = 4  # stations a σ


@dataclass(frozen=True)
class SteeredCells(Cells):
    """Rows along the angle, and columns along brightness. As `Cells`, their floors leave interpolation out."""

    orbit: Orbit = field(kw_only=True)

    @classmethod
    def of(cls, image: torch.Tensor, smoother: Smoother) -> Self:
        threat, noise, rings = smoother.threat, smoother.noise, cast(SteeredSmoother, smoother).rings(image)
        sides, angle = tuple(image.shape[1:]), ANGLE
        large = math.prod(sides) > _SMALL_IMAGE
        degrees = max(math.degrees(_CELL_PIXELS / ((min(sides) - 1) / 2)), _LEAST_CELL_DEGREES)
        fineness = {key: _COLUMNS_A_SIGMA for key in threat.keys if key in noise.keys}
        fineness[angle] = max(_ROWS_A_SIGMA, math.ceil(noise.scale(angle) / degrees))
        sigma, allowance = noise.scale(PIXEL), path_allowance(threat, image, peak=1)
        if others := [key for key in smoother.paths if key != angle]:  # rounding, which is a ball
            chain = Chain.of(image, threat, others)
            allowance += chain.allowance + sum(stage.patch.jump for stage in chain.stages)
        idle = {key: [Axis(np.zeros(1), np.zeros(1), np.zeros(1), 0, 0)] for key in others}
        for _ in range(_REFINEMENTS):
            counts = {key: max(np.ptp(threat[key]) / noise.scale(key) * fineness[key], 1) for key in fineness}
            check_count(math.prod(counts.values()), noise)
            _check_rows(counts[angle], np.ptp(threat[angle]) / noise.scale(angle), angle)
            axes = {
                key: threat.domains[key].axes(threat[key], sides, noise.scale(key), fineness[key]) for key in counts
            }
            edges = np.append(axes[angle][0].lows, axes[angle][0].highs[-1])
            orbit = Orbit(image, rings, edges, _STRAY[large] * sigma, allowance)
            # No station can serve a cell that reaches far from its own mean.
            excess = max(np.median(orbit.spreads) / _USUAL_SPREAD, orbit.spreads.max() / _MOST_SPREAD) / sigma
            if excess <= 1:
                break
            fineness[angle] = math.ceil(fineness[angle] * 2 * excess)
        return cls(threat, noise, axes | idle, np.array([len(edges) - 1]), rings.norm, orbit=orbit)

    @property
    def columns(self) -> int:
        return math.prod(self.shape[1:])


def _check_rows(rows: float, sigmas: float, key: str) -> None:
    if sigmas > MAX_SIGMAS:
        raise InputError(f"threat.{key} spans over {MAX_SIGMAS} times noise.{key}, which is in degrees too; try 8")
    if rows > MAX_ROWS:
        raise InputError(
            f"the steered certificate needs {rows:,.0f} cells along the angle, over the limit of {MAX_ROWS:,}; "
            f"raise noise.{PIXEL} or narrow the threat"
        )


class Places(NamedTuple):
    """Stations: each has the angle and brightness of a cell's centre, and the orbit's mean over a window around it."""

    cells: Counts
    levels: Counts  # of the window, from the widest

    def pick(self, chosen: np.ndarray | slice) -> "Places":
        return Places(self.cells[chosen], self.levels[chosen])


class Stations:
    """A station is measured against the orbit when it is first asked for."""

    def __init__(self, cells: SteeredCells) -> None:
        self._cells, self._rows = cells, cells.shape[0]
        widest = min(round(1 / max(cells.widths[0], 1e-9)), self._rows)
        self.reaches = [widest]  # of each level's windows, in rows either way
        while self.reaches[-1]:
            self.reaches.append(self.reaches[-1] // _NARROWING)
        self._spacings = np.maximum(np.minimum(self.reaches, widest // _WIDEST_SPACING), 1)
        self._measured: dict[tuple[int, int], tuple[torch.Tensor, Floats]] = {}

    def near(self, cells: Counts, level: int) -> Places:
        """For each cell, the nearest station of this level."""
        (rows, columns), spacing = np.divmod(cells, self._cells.columns), self._spacings[level]
        rows = np.minimum((rows + spacing // 2) // spacing * spacing, self._rows - 1)
        return Places(rows * self._cells.columns + columns, np.full(len(cells), level))

    def values(self, places: Places) -> torch.Tensor:
        """The ring values of each."""
        return torch.stack([values for values, _ in self._measure(places)])

    def floors(self, cells: Cells, places: Places, targets: Counts) -> Floats:
        """[places, targets]: a vote's least loss rate, if that cell holds a failing attack. `cells` gives the ball."""
        at, to = np.unravel_index(places.cells, cells.shape), np.unravel_index(targets, cells.shape)
        distances = np.stack([distances for _, distances in self._measure(places)])[:, to[0]]
        gaps = [Gap(PIXEL, 0, distances / cells.noise.scale(PIXEL)), *cells.ball_gaps()]
        for (key, axis), start, end in zip(cells.keyed_axes, at, to, strict=True):
            offsets = (end - start[:, None]) * axis.width
            gaps.append(Gap(key, offsets - axis.slack, offsets + axis.slack))
        return floors(cells.threat, cells.noise, gaps)

    def _measure(self, places: Places) -> list[tuple[torch.Tensor, Floats]]:
        names = list(zip((places.cells // self._cells.columns).tolist(), places.levels.tolist(), strict=True))
        if new := sorted(set(names) - self._measured.keys()):
            rows, reaches = np.array([(row, self.reaches[level]) for row, level in new]).T
            values = self._cells.orbit.means(np.maximum(rows - reaches, 0), np.minimum(rows + reaches + 1, self._rows))
            distances = [row for part in values.split(_STATIONS_AT_ONCE) for row in self._cells.orbit.distances(part)]
            self._measured.update(zip(new, zip(values, distances, strict=True), strict=True))
        return [self._measured[name] for name in names]
