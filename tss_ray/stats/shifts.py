"""Neyman–Pearson bounds for noise that an attack shifts (docs/methods.md, "Thresholds").

Every density here is log-concave, so its likelihood ratio under a shift is monotone. Among sets with a given mass
under the shifted noise, the far tail therefore has the least mass under the unshifted noise.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from scipy.special import ndtr, ndtri


@dataclass(frozen=True)
class Family:
    """A distribution at scale 1."""

    tail: Callable[[float], float]  # P[Z > z]
    tail_start: Callable[[float], float]  # its inverse

    def least_mass(self, shifted_mass: float, shift: float) -> float:
        """The least P[Z ∈ B] over sets with P[Z + shift ∈ B] ≥ shifted_mass, for shift ≥ 0 and a mass ≤ ½."""
        if not (shift >= 0 and 0 <= shifted_mass <= 0.5 + 1e-12):
            raise ValueError("the shift must be at least 0 and the mass at most a half")
        return float(self.tail(self.tail_start(shifted_mass) + shift)) if shifted_mass > 0 else 0.0


GAUSSIAN = Family(lambda z: ndtr(-z), lambda mass: -ndtri(mass))
FOLDED_GAUSSIAN = Family(lambda z: 2 * ndtr(-z), lambda mass: -ndtri(mass / 2))
EXPONENTIAL = Family(lambda z: math.exp(-z), lambda mass: -math.log(mass))
LAPLACE = Family(lambda z: math.exp(-z) / 2, lambda mass: -math.log(2 * mass))
UNIFORM_FROM_ZERO = Family(lambda z: max(1 - z, 0.0), lambda mass: 1 - mass)
UNIFORM_ABOUT_ZERO = Family(lambda z: max(1 - z, 0.0) / 2, lambda mass: 1 - 2 * mass)
