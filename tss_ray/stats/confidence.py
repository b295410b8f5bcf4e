"""Fixed-size binomial bounds and tests."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

_MARGIN = 1 + 1e-9  # covers the error of SciPy's inverse


def rate_upper_bound(events: int, trials: int, alpha: float) -> float:
    """Clopper and Pearson's (1934) bound: the true rate is above it with probability at most alpha."""
    if not (0 <= events <= trials and 0 < alpha < 1):
        raise ValueError("a bound needs 0 ≤ events ≤ trials and 0 < alpha < 1")
    if events == trials:
        return 1.0
    return min(float(special.betainccinv(events + 1, trials - events, alpha)) * _MARGIN, 1.0)


def rate_interval(events: int, trials: int, confidence: float = 0.95) -> tuple[float, float]:
    """The two-sided Clopper–Pearson interval."""
    tail = (1 - confidence) / 2
    return 1 - rate_upper_bound(trials - events, trials, tail), rate_upper_bound(events, trials, tail)


def clear_leader(counts: NDArray[np.int64], alpha: float) -> int | None:
    """The class with most votes, if it beats the runner-up in a two-sided sign test; otherwise None.

    It is not the most likely class with probability at most alpha (Hung and Fithian 2019, as used for smoothed
    classifiers in Proposition 1 of Cohen, Rosenfeld and Kolter 2019).
    """
    second, first = np.sort(counts)[-2:]
    significant = first > second and 2 * special.bdtr(second, int(first + second), 0.5) * _MARGIN <= alpha
    return int(counts.argmax()) if significant else None


def hopeful_rate(events: ArrayLike, trials: ArrayLike, deviations: float) -> NDArray[np.float64]:
    """The low end of Wilson's interval. For schedules only: no guarantee rests on it."""
    events, trials, square = np.asarray(events), np.maximum(trials, 1e-9), deviations**2
    variance = np.maximum(events * (1 - events / trials), 0)
    return np.maximum(events + square / 2 - deviations * np.sqrt(variance + square / 4), 0) / (trials + square)
