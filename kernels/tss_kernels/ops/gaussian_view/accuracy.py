"""Where the Gaussian is cut off, which arguments are allowed, and the bound on rounding that holds for them."""

import math

CUT_OFF = 5.5  # in deviations
LEAST_DEVIATION = 0.1
LARGEST_DEVIATION = 256.0
LARGEST_COORDINATE = 2.0**18  # in pixels of the frame
LANES = 8  # the columns that the Numba form adds up side by side
_FLOAT32 = 2.0**-24


def most_taps(deviation: float) -> int:
    """The most pixels along one axis that lie within the cut-off of a point."""
    return math.floor(2 * CUT_OFF * deviation) + 1


def relative_error(deviation: float) -> float:
    """A bound on |output − exact sum| / Σ |pixel| · weight, for every fast form. It never falls as `deviation` grows.

    Let u = 2⁻²⁴, ρ be the deviation and T = `most_taps(ρ)`. If each term of a sum is multiplied by at most n factors
    within 1 ± u, the ratio above is at most nu / (1 − nu) (Higham, Accuracy and Stability of Numerical Algorithms,
    lemma 3.1). A tap of weight 0 adds an exact 0, and so no factor. These are Numba's factors.

    - 1 for the two weights before they are rounded. A point's distance t from a tap takes at most 8 roundings of
      float64 numbers under 2¹⁹, each of at most 2⁻³⁵, so it is off by at most 2⁻³². A weight's logarithm has the slope
      |t| / ρ² ≤ 55, so the two weights together move by under 0.43 u. Each of `weight_table`'s polynomials adds under
      0.25 u, and all other float64 arithmetic under 0.01 u.
    - 2 for rounding the two weights to float32.
    - T for the sum down a column: a product and T − 1 additions, fused or not.
    - B + 3 for the sum across the columns, which lie in at most B = ⌈(T + 7) / 8⌉ blocks of 8. Each of the 8 lanes
      takes a product and B − 1 additions, and the lanes are then added in pairs, 3 deep.

    Triton needs only 2. It works in float64 and rounds once. Its distances are as good, and its recurrence gives a
    weight under T² < 2²³ errors of a last place, which add under 0.1 u on each axis.

    Two things are left to the caller. A tap within 1e-9 of the cut-off may be counted or not. And float32 has no
    relative accuracy under 2⁻¹²⁶, so underflow can add an absolute error, which is under 1e-30.
    """
    taps = most_taps(deviation)
    blocks = math.ceil((taps + LANES - 1) / LANES)
    factors = 1 + 2 + taps + blocks + 3
    return factors * _FLOAT32 / (1 - factors * _FLOAT32)
