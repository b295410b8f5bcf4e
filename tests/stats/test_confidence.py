import numpy as np
import pytest
from scipy.stats import binom

from tss_ray.stats.confidence import rate_interval, rate_upper_bound, significant_top_class


@pytest.mark.parametrize(("events", "trials", "alpha"), [(0, 100_000, 1e-3), (3, 400, 2e-6), (50, 100, 0.2)])
def test_the_bound_is_clopper_pearsons_rounded_up(events, trials, alpha):
    assert alpha * (1 - 1e-5) < binom.cdf(events, trials, rate_upper_bound(events, trials, alpha)) <= alpha


def test_no_trials_bound_nothing():
    assert rate_upper_bound(0, 0, 0.001) == 1
    assert rate_interval(0, 10)[0] == 0 and rate_interval(10, 10)[1] == 1


def test_a_top_class_is_seldom_named_in_a_tie_and_always_when_unanimous():
    ties = np.random.default_rng(0).multinomial(200, [0.45, 0.45, 0.1], 2000)
    assert 0.03 < np.mean([significant_top_class(counts, 0.1) is not None for counts in ties]) <= 0.1
    assert significant_top_class(np.array([0, 0, 16]), 0.001) == 2
    assert significant_top_class(np.array([0, 0]), 0.999) is None
