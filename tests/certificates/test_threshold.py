"""Every threshold and radius against a numeric Neyman–Pearson computation."""

import math

import numpy as np
import pytest
from scipy import stats

from tss_ray.certificates.bounds.threshold import anchor_loss_lower_bound, largest_size
from tss_ray.smoothers import parse_smoother

DENSITIES = {
    ("brightness", "gaussian"): stats.norm(0, 0.3),
    ("brightness", "laplace"): stats.laplace(0, 0.3),
    ("brightness", "uniform"): stats.uniform(-0.3, 0.6),
    ("blur", "exponential"): stats.expon(0, 0.3),
    ("blur", "uniform"): stats.uniform(0, 0.3),
    ("blur", "folded_gaussian"): stats.halfnorm(0, 0.3),
}


def least_clean_mass(clean, attacked):
    """Fill half the attacked mass with the bins that cost the least clean mass."""
    clean, attacked = clean.ravel()[attacked.ravel() > 0], attacked.ravel()[attacked.ravel() > 0]
    order = np.argsort(clean / attacked)
    return np.interp(0.5, np.cumsum(attacked[order]), np.cumsum(clean[order]))


def bins(distribution, reach, count):
    return np.diff(distribution(np.linspace(-reach, reach, count + 1)), prepend=0, append=1)


def bound_of(threat, noise, paper=False):
    smoother = parse_smoother(threat, noise)
    return anchor_loss_lower_bound(smoother.threat, smoother.noise, paper)


def numeric_contrast_bound(factor, brightness, sigma, other=0.0):
    k = math.log(factor)
    first, second = stats.norm(math.hypot(k / sigma, other)), stats.norm(brightness / sigma, 1 / factor)
    clean = bins(stats.norm.cdf, 10, 500)
    return least_clean_mass(np.outer(clean, clean), np.outer(bins(first.cdf, 10, 500), bins(second.cdf, 10, 500)))


@pytest.mark.parametrize(("key", "name"), DENSITIES)
@pytest.mark.parametrize("win_rate", [0.55, 0.8, 0.99])
def test_each_radius_is_neyman_pearsons(key, name, win_rate):
    smoother = parse_smoother({key: 1}, {key: {"distribution": name, "scale": 0.3}})
    radius = largest_size(smoother.threat, smoother.noise, key, 1 - win_rate)
    cdf = DENSITIES[key, name].cdf
    numeric = least_clean_mass(bins(cdf, 6, 120_000), bins(lambda z: cdf(z - radius), 6, 120_000))
    assert numeric == pytest.approx(1 - win_rate, abs=4e-4)


@pytest.mark.parametrize(("key", "name"), DENSITIES)
@pytest.mark.parametrize("win_rate", [0.5, 0.3, 0.0])
def test_half_or_less_has_no_radius(key, name, win_rate):
    smoother = parse_smoother({key: 1}, {key: {"distribution": name, "scale": 0.3}})
    assert largest_size(smoother.threat, smoother.noise, key, 1 - win_rate) is None


@pytest.mark.parametrize(
    ("size", "brightness", "sigma"), [(0.4, 0.4, 0.4), (0.5, 0.5, 0.6), (0.1, 0.0, 0.3), (0.7, 0.1, 2.0)]
)
def test_the_contrast_floor_holds_over_the_whole_set_and_is_tight(size, brightness, sigma):
    threat, noise = {"contrast": size, "brightness": brightness}, {"contrast": sigma, "brightness": sigma}
    attacks = [(factor, b) for factor in np.linspace(1 - size, 1 + size, 7) for b in (brightness / 3, brightness)]
    numeric = min(numeric_contrast_bound(factor, b, sigma) for factor, b in attacks)
    assert 0.97 * numeric < bound_of(threat, noise) <= numeric
    assert 0 < bound_of(threat, noise, paper=True) <= numeric


def test_the_four_together():
    threat = {"blur": 10, "translation": 10, "contrast": 0.2, "brightness": 0.2}
    noise = {"blur": 5, "translation": 20, "contrast": 0.4, "brightness": 0.4}
    numeric = math.exp(-2) * min(numeric_contrast_bound(factor, 0.2, 0.4, other=0.5) for factor in (0.8, 1.2))
    assert bound_of(threat, noise, paper=True) < 0.97 * numeric < bound_of(threat, noise) <= numeric


@pytest.mark.parametrize("blur", ["exponential", "uniform", "folded_gaussian"])
@pytest.mark.parametrize("brightness", ["gaussian", "laplace", "uniform"])
def test_chained_noises_never_overstate_the_floor(blur, brightness):
    first, second = DENSITIES["blur", blur].cdf, DENSITIES["brightness", brightness].cdf
    clean = np.outer(bins(first, 3, 600), bins(second, 3, 600))
    attacked = np.outer(bins(lambda z: first(z - 0.05), 3, 600), bins(lambda z: second(z - 0.1), 3, 600))
    noise = {key: {"distribution": name, "scale": 0.3} for key, name in (("blur", blur), ("brightness", brightness))}
    numeric = least_clean_mass(clean, attacked)
    assert 0.5 * numeric < bound_of({"blur": 0.05, "brightness": 0.1}, noise) <= numeric + 1e-4


def test_contrast_covers_the_far_corner():
    assert bound_of({"contrast": 0.5}, {"contrast": 0.4}) == pytest.approx(stats.norm.sf(math.log(2) / 0.4))


def test_lopsided_contrast_and_brightness_are_measured_from_their_anchor():
    """From the anchor (f, m), the attack (c, b) is the factor c / f after the brightness f·(b − m)."""
    middle = math.sqrt(1.2 * 2)
    numeric = min(numeric_contrast_bound(factor / middle, middle * 0.15, 0.4) for factor in np.linspace(1.2, 2, 5))
    bound = bound_of({"contrast": [1.2, 2], "brightness": [0.1, 0.4]}, {"contrast": 0.4, "brightness": 0.4})
    assert 0.97 * numeric < bound <= numeric
