"""Binomial confidence bounds and tests, for a number of trials that is fixed in advance."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

_MARGIN = 1 + 1e-9  # covers the numerical error of SciPy's functions


def rate_upper_bound(events: int, trials: int, alpha: float) -> float:
    """Clopper and Pearson's (1934) upper bound: the true rate is above it with probability at most alpha."""
    if not (0 <= events <= trials and 0 < alpha < 1):
        raise ValueError("a bound needs 0 ≤ events ≤ trials and 0 < alpha < 1")
    if events == trials:
        return 1.0
    bound = float(special.betainccinv(events + 1, trials - events, alpha))
    return min(bound * _MARGIN, 1.0)


def rate_interval(events: int, trials: int, confidence: float = 0.95) -> tuple[float, float]:
    """The two-sided Clopper–Pearson interval."""
    tail = (1 - confidence) / 2
    low = 1 - rate_upper_bound(trials - events, trials, tail)
    high = rate_upper_bound(events, trials, tail)
    return low, high


def significant_top_class(counts: NDArray[np.int64], alpha: float) -> int | None:
    """The class with most votes, if it beats the runner-up in a two-sided sign test; otherwise None.

    It returns a class other than the most likely one with probability at most alpha (Hung and Fithian 2019, as used
    for smoothed classifiers in Proposition 1 of Cohen, Rosenfeld and Kolter 2019).
    """
    runner_up, top = np.sort(counts)[-2:]
    if top <= runner_up:
        return None
    p_value = 2 * special.bdtr(runner_up, int(top + runner_up), 0.5)
    return int(counts.argmax()) if p_value * _MARGIN <= alpha else None


def wilson_lower_bound(events: ArrayLike, trials: ArrayLike, deviations: float) -> NDArray[np.float64]:
    """The low end of Wilson's score interval, at z = `deviations`. Arrays broadcast, and counts may be fractional.

    It is approximate, so it serves to plan votes only. No guarantee rests on it.
    """
    events = np.asarray(events)
    trials = np.maximum(trials, 1e-9)
    z_squared = deviations**2
    variance = np.maximum(events * (1 - events / trials), 0)
    half_width = deviations * np.sqrt(variance + z_squared / 4)
    return np.maximum(events + z_squared / 2 - half_width, 0) / (trials + z_squared)
