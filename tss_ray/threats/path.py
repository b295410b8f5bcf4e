"""The path that an image draws under rotation or scaling, measured from above."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from tss_kernels import path_speeds
from tss_kernels.geometry import Floats, Steps
from tss_ray.threats.base import Geometric, Piece, Range

_SUM_MARGIN = 1 + 1e-8  # above float64's error in a sum of 10⁸ squares
_LEAST_STEPS = 100
_LEAST_SPEED = 1e-9  # keeps u strictly increasing, so that it can be inverted


@dataclass(frozen=True)
class Arc:
    """One piece of the path: ‖φ(α) − φ(β)‖ ≤ |u(α) − u(β)|, where u is linear in time between the knots."""

    transformation: Geometric
    piece: Piece
    times: Floats
    distances: Floats

    @property
    def length(self) -> float:
        return float(self.distances[-1])

    def values_at(self, distances: Floats) -> Floats:
        """The inverse of u. Rounding must not carry a value over a jump, so it is clipped to the piece."""
        values = self.transformation.value(np.interp(distances, self.distances, self.times))
        return np.clip(values, self.piece.low, self.piece.high)


def measure(image: torch.Tensor, transformation: Geometric, span: Range) -> list[Arc]:
    height, width = transformation.size(image)
    # Shorter steps tighten the bound, which saves more votes than it costs on small images.
    pixels = 0.03 if height * width <= 64 * 64 else 0.1
    pieces = transformation.pieces(span, height, width)
    parts = [
        transformation.steps(piece, height, width, pixels, math.ceil(_LEAST_STEPS / len(pieces))) for piece in pieces
    ]
    speeds = path_speeds(image, Steps.joined(parts)) * _SUM_MARGIN + _LEAST_SPEED
    if not np.isfinite(speeds).all():
        raise FloatingPointError("the path's speed is not a number")
    arcs = []
    for piece, steps, own in zip(pieces, parts, np.split(speeds, np.cumsum(list(map(len, parts)))[:-1]), strict=True):
        distances = np.concatenate([[0.0], np.cumsum(own * 2 * steps.half_lengths)])
        arcs.append(Arc(transformation, piece, np.append(steps.starts, steps.ends[-1]), distances))
    return arcs


def rounding_allowance(image: torch.Tensor, brightness: Range | None = None) -> float:
    """An ℓ₂ bound on the rounding of two warped images together: the one voted on and the attacker's.

    Rounding to float32 errs by at most 2⁻²⁴ of a value. It happens to the source pixel, the warped pixel, the
    brightness b and their sum, and the float64 arithmetic in between adds under 2⁻³⁰. So 2⁻²² (1 + |b|) covers a pixel.
    """
    return 2 * 2.0**-22 * (1 + max(map(abs, brightness or (0.0,)))) * math.sqrt(image.numel())
