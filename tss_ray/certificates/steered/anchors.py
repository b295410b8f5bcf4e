"""The anchors at which the steered certificate votes, and their loss lower bounds for each cell.

An anchor is a pair (a, v): the angle and brightness a of a cell's centre, and ring values v. Any v would be sound.
Here it is the orbit's mean over a window of rows around that cell, which is near to all of the orbit in the window.
"""

from typing import NamedTuple

import numpy as np
import torch

from tss_ray.certificates.bounds.loss_rates import Gap, loss_lower_bounds
from tss_ray.certificates.pooled.cells import Cells
from tss_ray.certificates.steered.cells import SteeredCells
from tss_ray.stats.lattice import Counts, Floats
from tss_ray.threats.noise import PIXEL

_NARROWING = 3  # of the window, from one level to the next
_MIN_ANCHORS_PER_SIGMA = 4
_ANCHORS_AT_ONCE = 128


class AnchorIndexes(NamedTuple):
    """Some anchors, each named by its cell and the level of its window. Level 0 is the widest."""

    cells: Counts
    levels: Counts

    def pick(self, chosen: np.ndarray | slice) -> "AnchorIndexes":
        return AnchorIndexes(self.cells[chosen], self.levels[chosen])

    @staticmethod
    def joined(parts: "list[AnchorIndexes]") -> "AnchorIndexes":
        cells = np.concatenate([part.cells for part in parts])
        levels = np.concatenate([part.levels for part in parts])
        return AnchorIndexes(cells, levels)


class _Measured(NamedTuple):
    values: torch.Tensor  # v
    distances: Floats  # for each row, a bound on ‖c(α) − v‖ over its angles


class Anchors:
    """All of one image's anchors. Each is measured against the orbit when it is first asked for."""

    def __init__(self, cells: SteeredCells) -> None:
        self._cells = cells
        self._rows = cells.shape[0]
        widest = min(round(1 / max(cells.widths[0], 1e-9)), self._rows)  # one σ
        self.window_radii = [widest]  # by level, in rows
        while self.window_radii[-1]:
            self.window_radii.append(self.window_radii[-1] // _NARROWING)
        self._spacings = np.maximum(np.minimum(self.window_radii, widest // _MIN_ANCHORS_PER_SIGMA), 1)
        self._measured: dict[tuple[int, int], _Measured] = {}  # by row and level

    def near(self, cells: Counts, level: int) -> AnchorIndexes:
        """For each cell, the nearest anchor of this level."""
        rows, columns = np.divmod(cells, self._cells.columns)
        spacing = self._spacings[level]
        anchor_rows = np.minimum((rows + spacing // 2) // spacing * spacing, self._rows - 1)
        return AnchorIndexes(anchor_rows * self._cells.columns + columns, np.full(len(cells), level))

    def values(self, indexes: AnchorIndexes) -> torch.Tensor:
        """The ring values of each anchor."""
        return torch.stack([anchor.values for anchor in self._measure(indexes)])

    def loss_lower_bounds(self, cells: Cells, indexes: AnchorIndexes, targets: Counts) -> Floats:
        """[anchors, targets]: the least loss rate of a vote at the anchor, if the target cell holds a failing attack.

        That is Φ(−√((α − a)² / σ_β² + ‖c(α) − v‖² / σ²)) at the cell's worst α. The ball's size is that of `cells`.
        """
        anchor_positions = np.unravel_index(indexes.cells, cells.shape)
        target_positions = np.unravel_index(targets, cells.shape)
        target_rows = target_positions[0]
        distances = np.stack([anchor.distances for anchor in self._measure(indexes)])[:, target_rows]
        gaps = [Gap(PIXEL, 0, distances / cells.noise.scale(PIXEL)), *cells.ball_gaps()]
        for (key, axis), anchor, target in zip(cells.keyed_axes, anchor_positions, target_positions, strict=True):
            offsets = (target - anchor[:, None]) * axis.width
            gaps.append(Gap(key, offsets - axis.slack, offsets + axis.slack))
        return loss_lower_bounds(cells.threat, cells.noise, gaps)

    def _measure(self, indexes: AnchorIndexes) -> list[_Measured]:
        names = list(zip((indexes.cells // self._cells.columns).tolist(), indexes.levels.tolist(), strict=True))
        new_names = sorted(set(names) - self._measured.keys())
        if new_names:
            orbit = self._cells.orbit
            rows = np.array([row for row, _ in new_names])
            radii = np.array([self.window_radii[level] for _, level in new_names])
            values = orbit.means(np.maximum(rows - radii, 0), np.minimum(rows + radii + 1, self._rows))
            distances = [row for part in values.split(_ANCHORS_AT_ONCE) for row in orbit.distances(part)]
            self._measured.update(zip(new_names, map(_Measured, values, distances), strict=True))
        return [self._measured[name] for name in names]
