"""The path that an image draws as one parameter moves, measured from above."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from tss_ray.stats.lattice import Floats
from tss_ray.transformations.domains import Range

_SUM_MARGIN = 1 + 1e-8  # above float64's error in a sum of 10⁸ squares
_LEAST_SPEED = 1e-9  # keeps u strictly increasing, so that it can be inverted


@dataclass(frozen=True)
class Arc:
    """A piece of the path with no jump: ‖φ(α) − φ(β)‖ ≤ |u(α) − u(β)|, where u is linear in time between knots."""

    piece: Range
    times: Floats  # of the knots
    distances: Floats  # u at the knots
    value: Callable[[Floats], Floats]  # the parameter at a time
    peak: float  # no pixel along it is larger in size

    @property
    def length(self) -> float:
        return float(self.distances[-1])

    def values_at(self, distances: Floats) -> Floats:
        """The inverse of u. Rounding must not carry a value over a jump, so it is clipped to the piece."""
        return np.clip(self.value(np.interp(distances, self.distances, self.times)), *self.piece)


def distances_along(times: Floats, speeds: Floats) -> Floats:
    """u at each time, from a bound on the speed between each two."""
    if not np.all((speeds >= 0) & (speeds < math.inf)):
        raise FloatingPointError("the path's speed must be a finite number, at least 0")
    return np.concatenate([[0.0], np.cumsum((speeds * _SUM_MARGIN + _LEAST_SPEED) * np.abs(np.diff(times)))])


def rounding_allowance(image: torch.Tensor, peak: float) -> float:
    """An ℓ₂ bound on the rounding of two changed images together: the one voted on and the attacker's.

    Rounding to float32 errs by at most 2⁻²⁴ of a value. It happens to the source pixel, the changed pixel, the
    brightness and their sum, and the float64 arithmetic in between adds under 2⁻³⁰. So 2⁻²² × `peak` covers a pixel.
    """
    return 2 * 2.0**-22 * peak * math.sqrt(image.numel())
