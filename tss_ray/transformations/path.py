"""Upper bounds on how far an image moves as its parameters change (docs/camera-proofs.md, "Several axes").

φ(α) is the image at the parameter α. Each bound rests on an arc length u(α), the integral of a bound on φ's speed.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from tss_ray.stats.lattice import Counts, Floats
from tss_ray.transformations.domains import Range

_SUM_MARGIN = 1 + 1e-8  # above float64's error in a sum of 10⁸ squares
_LEAST_SPEED = 1e-9  # keeps u strictly increasing, so that it can be inverted
_COSINE_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.85, 0.95, 1)
_COSINE_COST = 0.6  # about the share that a cosine of 1 between two axes adds to the votes


@dataclass(frozen=True)
class Arc:
    """A piece of a path with no jump, on which ‖φ(α) − φ(β)‖ ≤ |u(α) − u(β)|.

    Time is a monotone function of the parameter, such as radians for degrees. Between knots, u is linear in time.
    """

    piece: Range  # the parameter's ends
    times: Floats  # of the knots
    distances: Floats  # u at the knots
    value: Callable[[Floats], Floats]  # the parameter at a time
    peak: float = 1  # on a plug-in's path, no pixel is larger in magnitude

    @property
    def length(self) -> float:
        return float(self.distances[-1])

    def values_at(self, distances: Floats) -> Floats:
        """The inverse of u. Rounding must not carry a value over a jump, so the result is clipped to the piece."""
        times = np.interp(distances, self.distances, self.times)
        return np.clip(self.value(times), *self.piece)


@dataclass(frozen=True)
class DistanceBound:
    """A bound on the ℓ₂ distance between a transformation's images at two points, within one piece of each axis."""

    axes: list[list[Arc]]  # for each parameter, the pieces of its path
    # ρ: bounds on the cosines between the axes' directions. They are at least 0, and 1 on the diagonal.
    cosines: Floats = field(default_factory=lambda: np.ones((1, 1)))
    jump: float = 0  # how far apart the images of one and the same point may lie

    @property
    def lengths(self) -> list[float]:
        """The length of each axis, without its jumps."""
        return [sum(arc.length for arc in arcs) for arcs in self.axes]

    def distance(self, gaps: list[Any]) -> Any:
        """The bound for two points that are |Δu| = `gaps[k]` apart along axis k. Arrays broadcast."""
        if len(gaps) == 1:
            return gaps[0] + self.jump
        squared = sum(cosine * gaps[row] * gaps[column] for (row, column), cosine in np.ndenumerate(self.cosines))
        return np.sqrt(squared) + self.jump

    def scaled(self, factor: float) -> "DistanceBound":
        """The bound after a map with this Lipschitz constant. u stays invertible, also where the constant is 0."""
        factor = max(factor, _LEAST_SPEED)
        axes = [[replace(arc, distances=arc.distances * factor) for arc in arcs] for arcs in self.axes]
        return DistanceBound(axes, self.cosines, self.jump * factor)


class PathCells(NamedTuple):
    """A path that is cut into cells. Their ends and centres are values of the parameter."""

    lows: Floats
    centres: Floats
    highs: Floats
    width: float  # the widest cell's, in u. Only the size of a gap along a path counts, so that is safe for all
    piece_sizes: Counts  # the number of cells in each piece


def cut_into_cells(arcs: list[Arc], cells_per_unit: float) -> PathCells:
    """Cut each piece into cells of equal length, with at least so many in a unit of u."""
    sizes = np.array([max(math.ceil(arc.length * cells_per_unit - 1e-9), 1) for arc in arcs])
    lows, centres, highs, widths = [], [], [], []
    for arc, size in zip(arcs, sizes, strict=True):
        marks = arc.values_at(np.linspace(0, arc.length, 2 * size + 1))  # edges and centres alternate
        lows.append(marks[:-1:2])
        centres.append(marks[1::2])
        highs.append(marks[2::2])
        widths.append(arc.length / size)
    return PathCells(np.concatenate(lows), np.concatenate(centres), np.concatenate(highs), float(max(widths)), sizes)


def bound_at_point(value: float, jump: float = 0) -> DistanceBound:
    """The bound of a transformation whose votes are all taken at one value, and whose attacks are `jump` from it."""
    return replace(bound_from_speeds(np.array([value, value]), np.zeros(1)), jump=jump)


def bound_from_speeds(knots: Floats, speeds: Floats) -> DistanceBound:
    """The bound for one parameter, from a bound on the speed between each two knots."""
    return DistanceBound([[_arc(knots, speeds)]])


def bound_from_grams(knots: list[Floats], grams: Floats) -> DistanceBound:
    """The bound for several parameters, from bounds [*boxes, axis, axis] on |⟨∂ₖφ, ∂ₗφ⟩| over the boxes of a grid.

    A few boxes have far larger cosines than the rest, so ρ is a quantile of them. What a box has over ρ goes into the
    speeds of its own steps. Every quantile gives a valid bound, and the one that promises the fewest votes is taken.
    """
    if not np.isfinite(grams).all():
        raise FloatingPointError("the speeds must be finite numbers")
    axes = len(knots)
    squared_speeds = np.diagonal(grams, axis1=-2, axis2=-1) + _LEAST_SPEED**2
    base_speeds = np.stack(np.meshgrid(*_step_speeds(squared_speeds), indexing="ij"), axis=-1)
    box_cosines = grams / (base_speeds[..., None] * base_speeds[..., None, :]) * (1 - np.eye(axes))

    candidates = []
    for cosines in np.quantile(box_cosines.reshape(-1, axes, axes), _COSINE_QUANTILES, axis=0).clip(max=1):
        excess = np.maximum(box_cosines - cosines, 0).sum(axis=-1)
        speeds = _step_speeds(squared_speeds + excess * base_speeds**2)
        arcs = [[_arc(knots[axis], speeds[axis])] for axis in range(axes)]
        candidates.append(DistanceBound(arcs, cosines + np.eye(axes)))
    return min(candidates, key=_relative_cost)


def widened_grams(grams: Floats, changes: Floats) -> Floats:
    """The bounds on |⟨∂ₖφ, ∂ₗφ⟩|, after each derivative has changed by a vector of the norm `changes[k]` at most."""
    cross_terms = np.sqrt(np.diagonal(grams, axis1=-2, axis2=-1))[..., None] * changes[..., None, :]
    return grams + cross_terms + cross_terms.mT + changes[..., None] * changes[..., None, :]


def distances_along(times: Floats, speeds: Floats) -> Floats:
    """u at each time, from a bound on the speed between each two."""
    if not np.all((speeds >= 0) & (speeds < math.inf)):
        raise FloatingPointError("the path's speed must be a finite number, at least 0")
    step_lengths = (speeds * _SUM_MARGIN + _LEAST_SPEED) * np.abs(np.diff(times))
    return np.concatenate([[0.0], np.cumsum(step_lengths)])


def rounding_allowance(image: torch.Tensor, peak: float) -> float:
    """An ℓ₂ bound on the rounding of two changed images together: the one voted on and the attacker's.

    Rounding to float32 errs by at most 2⁻²⁴ of a value. It happens to the source pixel, the changed pixel, the
    brightness and their sum, and the float64 arithmetic in between adds under 2⁻³⁰. So 2⁻²² × `peak` covers a pixel.
    """
    return 2 * 2.0**-22 * peak * math.sqrt(image.numel())


def _step_speeds(squared_speeds: Floats) -> list[Floats]:
    """From [*boxes, axis]: for each axis, a speed for each of its steps that holds across all the other axes."""
    speeds = []
    for axis in range(squared_speeds.shape[-1]):
        by_step = np.moveaxis(squared_speeds[..., axis], axis, 0)
        speeds.append(np.sqrt(by_step.reshape(len(by_step), -1).max(axis=1)))
    return speeds


def _relative_cost(bound: DistanceBound) -> float:
    """A number that grows as the votes do which a certificate needs under this bound."""
    volume = math.prod(length for length in bound.lengths if length)
    cosines = bound.cosines[np.triu_indices(len(bound.axes), 1)]
    return volume * float(np.prod(1 + _COSINE_COST * cosines))


def _arc(knots: Floats, speeds: Floats) -> Arc:
    """An arc whose time is its parameter."""
    return Arc((float(knots[0]), float(knots[-1])), knots, distances_along(knots, speeds), np.asarray)
