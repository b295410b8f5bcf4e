"""The cells that cover a threat, with any number of axes. They depend on no vote."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from tss_ray.certificates.bounds.chain import Chain
from tss_ray.certificates.bounds.loss_rates import Gap, floors, noise_unit
from tss_ray.errors import InputError
from tss_ray.smoothers import Smoother
from tss_ray.stats.evidence import LatticeEProcess, min_votes_to_clear
from tss_ray.stats.lattice import Counts, Floats, Lattice, lattice_of
from tss_ray.threats.combinations import composing_keys, noise_divisors, path_keys
from tss_ray.threats.noise import PIXEL, Noise
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Points
from tss_ray.transformations.domains import Axis, Disk, Interval
from tss_ray.transformations.path import cut

MAX_CELLS = 10_000_000
_FINE, _COARSE = 32, 11  # cells a σ, along one long axis and along each of several
_USUAL_CELLS, _COARSEST = 1_000_000, 5  # past so many cells they cost more than votes, and grow to that many a σ
_LEAST_CELLS = 64  # along a lone axis with noise of its own, which may be wider than the threat
_MOST_NEAR, _NEAR = 16_384, 6  # the most cells in a box of that many σ a side, which is what a vote costs
_REACH = 6.5  # in σ; under no law is a bet placed further away
_STAND_IN_FLOOR = 1e-30
_EDGE_MARGIN = 1e-8  # a radius is rounded down by this, which is more than the tolerance at a jump


class TooManyCells(InputError):
    pass


@dataclass(frozen=True)
class Cells:
    threat: Threat
    noise: Noise
    axes: dict[str, list[Axis]]  # of every key but a ball; the longest path's come first
    piece_sizes: Counts  # of the first axis
    gain: float = 1  # the most that a change of the pixels grows before it meets their noise
    chain: Chain | None = None  # without one, distances along paths add up

    @classmethod
    def of(cls, image: torch.Tensor, smoother: Smoother) -> Self:
        threat, noise, sides, paths = smoother.threat, smoother.noise, tuple(image.shape[1:]), smoother.paths
        own = {key: threat.domains[key] for key in composing_keys(threat, noise)}
        highest = {other: float(np.max(threat[other])) for key in own for other in noise_divisors(threat, key)}
        units = {key: noise_unit(threat, noise, key, highest) for key in own}
        lengths = {key: np.array(own[key].lengths(threat[key], sides)) / units[key] for key in own}
        chain = Chain.of(image, threat, paths) if paths else None
        moves = [
            each for stage in (chain.stages if chain else ()) for each in zip(stage.keys, stage.patch.axes, strict=True)
        ]
        along = [sum(arc.length for arc in arcs) / noise.scale(PIXEL) for _, arcs in moves]
        long_axes = [each for each in [*along, *(each for key in own for each in lengths[key])] if each > 1 / _COARSE]
        fineness = _fineness(long_axes, max(along, default=0) > 1 / _COARSE)
        ranges = [lengths[key][0] for key in own if isinstance(own[key], Interval)]
        check_count(fineness * max(along + ranges, default=0), noise)  # before an axis fills the memory
        axes: dict[str, list[Axis]] = {}
        sizes = {}
        for (key, arcs), length in zip(moves, along, strict=True):
            cells_a_sigma = fineness if length > 1 / _COARSE or not long_axes else _COARSE
            lows, centres, highs, width, sizes[key] = cut(arcs, cells_a_sigma / (sigma := noise.scale(PIXEL)))
            axes.setdefault(key, []).append(Axis(lows, centres, highs, width / sigma, width / sigma / 2))
        # Only the first axis can have pieces.
        axes = dict(sorted(axes.items(), key=lambda each: (-len(sizes[each[0]]), -len(each[1][0].centres))))
        for key in sorted(own, key=lambda key: -lengths[key].max()):
            cells_a_sigma = fineness if lengths[key].max() > 1 / _COARSE else _COARSE
            axes[key] = own[key].axes(threat[key], sides, units[key], cells_a_sigma)
        shape = [len(axis.centres) for each in axes.values() for axis in each]
        check_count(math.prod(shape), noise)
        pieces = max(sizes.values(), key=len, default=())
        return cls(threat, noise, axes, np.array(pieces if len(pieces) > 1 else shape[:1]), chain=chain)

    @property
    def long_paths(self) -> int:
        """The axes under pixel noise that have more than one cell."""
        paths = path_keys(self.threat, self.noise.keys)
        return sum(len(axis.centres) > 1 for key, axis in self.keyed_axes if key in paths)

    @cached_property
    def keyed_axes(self) -> list[tuple[str, Axis]]:
        return [(key, axis) for key, each in self.axes.items() for axis in each]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.centres) for _, axis in self.keyed_axes)

    @cached_property
    def _cut(self) -> list[int]:
        """The axes that the lattice has. Leaving out those of one cell changes no cell's number."""
        return [place for place, side in enumerate(self.shape) if side > 1 or place == 0]

    @cached_property
    def lattice(self) -> Lattice:
        return lattice_of(self.piece_sizes, *(self.shape[place] for place in self._cut[1:]))

    @property
    def widths(self) -> Floats:
        return np.array([self.keyed_axes[place][1].width for place in self._cut])

    @cached_property
    def floors(self) -> Floats:
        """A patch: the least loss rate of a vote at each offset from a cell that holds a failing attack."""
        return self._floors_along(self._cut)

    @cached_property
    def own_floor(self) -> float:
        return float(self._floors_along([]))

    def _floors_along(self, places: list[int]) -> Floats:
        """With no offset on the other axes."""
        sides, offsets = [self.piece_sizes.max(), *self.shape[1:]], []
        for place, (_, axis) in enumerate(self.keyed_axes):
            reach = min(sides[place] - 1, math.ceil(_REACH / max(axis.width, 1e-9))) if place in places else 0
            offsets.append(np.arange(-reach, reach + 1) * axis.width)
        gaps = [
            Gap(key, offset - axis.slack, offset + axis.slack)
            for (key, axis), offset in zip(self.keyed_axes, np.ix_(*offsets), strict=True)
        ]
        gaps = self.chain.joined(gaps, self.noise.scale(PIXEL)) if self.chain else gaps
        return floors(self.threat, self.noise, gaps + self.ball_gaps()).reshape(
            [len(offsets[place]) for place in places]
        )

    def ball_gaps(self) -> list[Gap]:
        balls = [key for key in self.threat.keys if key not in self.axes]
        return [Gap(key, 0, self.threat[key] * self.gain / self.noise.scale(PIXEL)) for key in balls]

    def least_votes(self, alpha: float) -> float:
        """Roughly the cost when every vote wins: that of one cell, times how often each axis outruns a vote's reach."""
        votes = min_votes_to_clear(self.own_floor, alpha)
        if math.isfinite(votes):
            reach = 1.0  # in cells, if a vote's gains along the axes multiplied
            for place, sizes in zip(self._cut, [self.piece_sizes, *self.lattice.shape[1:]], strict=True):
                gains = np.log1p(-self._floors_along([place]))
                votes *= float(np.sum(1 + (sizes - 1) * gains[len(gains) // 2] / gains.sum()))
                reach *= gains.sum() / gains[len(gains) // 2]
            if self.long_paths > 1 and votes < MAX_CELLS:  # where distances add up, it reaches fewer
                votes *= max(reach * math.log1p(-self.own_floor) / np.log1p(-self.floors).sum(), 1)
        return votes

    def evidence(self, alpha: float) -> LatticeEProcess:
        return LatticeEProcess(self.floors, alpha, self.lattice, self.needed)

    def stand_in(self, alpha: float) -> LatticeEProcess:
        """For a search for a witness where no budget could clear a cell. Its verdicts mean nothing."""
        return LatticeEProcess(np.full([1] * len(self._cut), _STAND_IN_FLOOR), alpha, self.lattice, self.needed)

    def points(self, cells: Counts) -> Points:
        places = iter(np.unravel_index(cells, self.shape))
        centres = {key: [axis.centres[next(places)] for axis in each] for key, each in self.axes.items()}
        return {
            key: np.column_stack(centres.get(key, [np.zeros(len(cells))])).reshape(-1, *identity.shape[1:])
            for key, identity in self.threat.identity.items()
        }

    @cached_property
    def needed(self) -> np.ndarray:
        """The cells that hold an attack, which are all but the corners around a disk."""
        needed = np.ones(math.prod(self.shape), dtype=bool)
        for key in self.axes:
            if isinstance(self.threat.domains[key], Disk):
                needed &= self._nearness(key) <= self.threat[key]
        return needed

    def inner_sizes(self, key: str) -> Floats:
        """For each cell, a size of `key` such that no smaller set reaches it."""
        return np.maximum(self._nearness(key) - _EDGE_MARGIN, 0)

    def _nearness(self, key: str) -> Floats:
        identity = float(self.threat.identity[key].flat[0])
        gaps: list[Any] = [np.maximum(np.maximum(a.lows - identity, identity - a.highs), 0) for _, a in self.keyed_axes]
        own = [gap for (owner, _), gap in zip(self.keyed_axes, np.ix_(*gaps), strict=True) if owner == key]
        return np.broadcast_to(self.threat.domains[key].nearness(own), self.shape).ravel()


def _fineness(long_axes: list[float], has_path: bool) -> float:
    if len(long_axes) < 2:
        return _FINE if has_path or not long_axes else max(_FINE, _LEAST_CELLS / max(long_axes))
    near = math.prod(min(max(length, 1 / _COARSE), _NEAR) for length in long_axes)
    thinned = max((_USUAL_CELLS / math.prod(long_axes)) ** (1 / len(long_axes)), _COARSEST)
    return min(_COARSE, (_MOST_NEAR / near) ** (1 / len(long_axes)), thinned)


def check_count(cells: float, noise: Noise) -> None:
    if not cells <= MAX_CELLS:
        raisable = " or ".join(f"noise.{key}" for key in noise.keys)
        raise TooManyCells(
            f"the threat at this noise needs at least {cells:,.0f} cells, over the limit of {MAX_CELLS:,}; "
            f"raise {raisable} or narrow the threat"
        )
