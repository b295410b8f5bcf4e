"""Neyman–Pearson bounds for contrast, which also stretches the brightness noise (docs/methods.md, "Contrast").

In units of the noise, the clean image's parameters are N(0, I). Under log-contrast k they are
N((m, b), diag(1, e^(−2k))), where m = √((k / σ)² + other²) gathers all pure shifts and b is the brightness shift.
Both functions bound the clean mass of any set that has mass ½ under some attack with k in [low, high].
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from tss_ray.stats.lattice import Floats

_CELL = 0.008  # in k
_REFINED, _SPLITS = 8, 8  # the worst cells are bounded again in parts
_TOTAL_VARIATION = 0.484  # ≥ 2φ(1): how fast a Gaussian moves in total variation with the log of its deviation
_MARGIN = 1e-12  # absolute; above the rounding of a sum of a few thousand terms that add up to at most 1


@lru_cache(maxsize=4096)
def one_step_mass(low: float, high: float, sigma: float, brightness: float, other: float) -> float:
    """Our bound. Every discretisation in it errs downwards."""
    edges = np.linspace(low, high, math.ceil((high - low) / _CELL) + 1)
    masses = _cell_masses(edges[:-1], edges[1:], sigma, brightness, other)
    for cell in np.argsort(masses)[:_REFINED]:
        finer = np.linspace(edges[cell], edges[cell + 1], _SPLITS + 1)
        masses[cell] = np.maximum(masses[cell], _cell_masses(finer[:-1], finer[1:], sigma, brightness, other).min())
    return max(float(masses.min()) - _MARGIN, 0.0)


def _cell_masses(lows: Floats, highs: Floats, sigma: float, brightness: float, other: float) -> Floats:
    """A bound for each cell of k: its largest shift, its middle stretch, and a mass lowered to cover the rest."""
    k = ((lows + highs) / 2)[:, None]
    shift = np.hypot(np.maximum(abs(lows), abs(highs)) / sigma, other)[:, None]
    mass = (0.5 - _TOTAL_VARIATION * (highs - lows) / 2)[:, None]

    # Any multiplier gives a valid bound, so a coarse search for the best one is safe.
    below, above = np.full_like(k, -60.0), np.full_like(k, 0.7)
    for _ in range(16):
        middle = (below + above) / 2
        too_much = _dual(middle, k, shift, brightness, bins=96, safe=False)[0] > mass
        below, above = np.where(too_much, below, middle), np.where(too_much, middle, above)
    bins = round(3000 * min(math.exp(-lows[0]), 4))  # a wider stretch makes the density ratio steeper
    taken, clean = _dual(below, k, shift, brightness, bins=max(bins, 3000), safe=True)
    return (clean + np.exp(below) * (mass - taken)).ravel()


def _dual(level: Floats, k: Floats, shift: Floats, brightness: float, bins: int, safe: bool) -> tuple[Floats, Floats]:
    """The attacked and clean masses of {clean density < e^level × attacked density}, by bins of the second axis.

    With `safe`, each bin takes its least density ratio, and the two outer tails a ratio of 0.
    """
    edges, deviation = np.linspace(-7, 7, bins + 1), np.exp(-k)

    def log_ratio(z: Floats) -> Floats:
        return (z**2 - (brightness + deviation * z) ** 2) / 2 - k

    if safe:
        with np.errstate(divide="ignore", invalid="ignore"):
            vertex = np.nan_to_num(brightness * deviation / (1 - deviation**2))
        at_edges = log_ratio(edges)
        ratio = np.minimum(at_edges[:, 1:], at_edges[:, :-1])
        ratio = np.minimum(ratio, log_ratio(np.clip(vertex, edges[:-1], edges[1:])))
    else:
        ratio = log_ratio((edges[1:] + edges[:-1]) / 2)
    ratio = np.minimum(ratio, 600)
    weights, cut = np.diff(ndtr(edges)), (ratio - level) / shift + shift / 2
    taken = (weights * ndtr(shift - cut)).sum(axis=1, keepdims=True) + 2 * ndtr(edges[0])
    return taken, (weights * np.exp(ratio) * ndtr(-cut)).sum(axis=1, keepdims=True)


def paper_shift(k: Any, sigma: float, brightness: Any, other: Any) -> Any:
    """The first of the paper's two steps: the shift between two Gaussians that are both stretched."""
    return np.hypot(np.hypot(k / sigma, brightness * np.maximum(np.exp(k), 1.0)), other)


def paper_unstretched_mass(k: Any, stretched_mass: Any) -> Any:
    """The second step: TSS's bound on the win rate under stretched noise, solved for the clean loss rate."""
    tails = 2 * ndtr(np.exp(-k) * ndtri(stretched_mass / 2))
    middle = 2 * ndtr(np.exp(-k) * ndtri((1 + stretched_mass) / 2)) - 1 - _MARGIN
    return np.where(k <= 0, tails, np.maximum(middle, 0.0))
