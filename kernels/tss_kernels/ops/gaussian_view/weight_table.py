"""The Gaussian's weights as piecewise cubics, which the Numba form evaluates in float32 for many taps at once."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tss_kernels.ops.gaussian_view.accuracy import CUT_OFF, LANES, most_taps

TERMS = 5
_PIECES_PER_DEVIATION = 128


class WeightTable(NamedTuple):
    """The weights of a point's taps along one axis, as functions of the gap from the cut-off to the first tap.

    The gap is in [0, 1]. Piece j begins at the gap `origin + j / pieces_per_pixel`. Its cubics take the offset from
    its middle, in pieces. `coefficients` is [pieces, blocks, TERMS, LANES], from the third power down. The constant
    takes two terms, its rounding error and then its float32 value, so that a weight is rounded only once.
    """

    coefficients: NDArray[np.float32]
    origin: float
    pieces_per_pixel: float
    taps: int


@lru_cache(maxsize=4)  # without noise in the zoom, all of a run's views have one deviation
def weight_table(deviation: float) -> WeightTable:
    """The table of Taylor polynomials for one deviation.

    With u = 2⁻²⁴, a weight is within 0.25 u of the Gaussian, relatively, before its last rounding. In deviations, a
    tap is at |z| ≤ 5.51 and within e = 1/256 of its piece's middle, so the Gaussian changes by under 2.2% on the way.

    - The Gaussian's fourth derivative is He₄(z) times itself, and |He₄(z)| ≤ 743. So Taylor's remainder is at most
      1.022 · 743 · e⁴ / 24 < 0.124 u of the weight.
    - The three powers add up to at most 0.0223 of the weight, and the first is all but 0.0003 of that. It is rounded 5
      times: the coefficient, the offset, the sum before it, the product and the sum after it. The others are rounded
      at most 10 times. That is under 0.12 u.
    """
    reach = CUT_OFF * deviation
    taps = most_taps(deviation)
    blocks = math.ceil(taps / LANES)
    pieces_per_pixel = _PIECES_PER_DEVIATION / deviation
    # A piece ends just where the last tap passes the cut-off, which no other tap does. Both ends have a spare piece.
    last_gap = 2 * reach - (taps - 1)
    origin = last_gap - math.ceil(last_gap * pieces_per_pixel + 1) / pieces_per_pixel
    pieces = math.ceil((1 - origin) * pieces_per_pixel + 1)

    gaps = origin + (np.arange(pieces) + 0.5) / pieces_per_pixel
    tap = np.arange(blocks * LANES).reshape(blocks, LANES)
    z = (gaps[:, None, None] + tap - reach) / deviation
    gaussian = np.exp(-z * z / 2) / (deviation * math.sqrt(2 * math.pi))
    gaussian[tap >= np.where(gaps > last_gap, taps - 1, taps)[:, None, None]] = 0
    rounded = gaussian.astype(np.float32)
    width = 1 / _PIECES_PER_DEVIATION
    terms: list[NDArray] = [
        gaussian * z * (3 - z * z) * (width**3 / 6),
        gaussian * (z * z - 1) * (width**2 / 2),
        gaussian * z * -width,
        gaussian - rounded,
        rounded,
    ]
    return WeightTable(np.stack(terms, axis=2, dtype=np.float32), origin, pieces_per_pixel, taps)
