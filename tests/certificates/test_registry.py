"""Every transformation that has a size, two plug-ins, and pairs of them. No key is named here.

Two paths differ from two others in their distance bound alone, which test_camera_effects.py tries for
every pair. So a path is paired here with the next, and with every key that is none.
"""

import itertools
import math
from functools import cache

import numpy as np
import pytest
import torch
from scipy import stats

import tss_ray as tss
from support.plugins import Fade, Slope
from support.toys import Recorder, Rule, blob, half_space, speckle
from tss_ray.certificates.plugin_checks import check_composition
from tss_ray.certificates.pooled.cells import Cells
from tss_ray.smoothers import parse_smoother
from tss_ray.stats.lattice import centre_of
from tss_ray.transformations import registry
from tss_ray.transformations.compound_domains import Box, Switch
from tss_ray.transformations.domains import Amount, Ball, Disk, Interval
from tss_ray.transformations.plugins import Plugin

IMAGE = blob(9, 11) * torch.tensor([0.85, 0.1, 0.5]).view(3, 1, 1)
PLUGINS = {each.key: Plugin.of(each) for each in (Fade, Slope)}
MEMBERS = {key: each.transformation for key, each in PLUGINS.items()} | {
    key: each for key, each in registry.BUILT_IN.items() if not isinstance(each.domain, Switch)
}
PATHS = [key for key, each in MEMBERS.items() if not (each.composes or type(each.domain) is Ball)]
PIXEL = 0.12
TWO_SIDED = {"gaussian": stats.norm(), "laplace": stats.laplace(), "uniform": stats.uniform(-1, 2)}
ONE_SIDED = {"exponential": stats.expon(), "uniform": stats.uniform(), "folded_gaussian": stats.halfnorm()}


@pytest.fixture(autouse=True)
def with_plugins(monkeypatch):
    for key, plugin in PLUGINS.items():
        monkeypatch.setitem(registry.PLUGINS, key, plugin)


def far_end(key, size):
    domain = MEMBERS[key].domain
    if isinstance(domain, Interval):
        return domain.of_size(size)[1]
    if isinstance(domain, Box):
        return size, 0
    return (0, math.floor(size)) if isinstance(domain, Disk) else (size * IMAGE / IMAGE.norm()).double().numpy()


@cache
def size_of(key):
    """One that moves the image well, and for a ball one that pixel noise can cover."""
    if isinstance(MEMBERS[key].domain, Ball):
        return 2 if MEMBERS[key].composes else 1.5 * PIXEL
    sizes = (1.2**power for power in range(-25, 25))
    return next(size for size in sizes if (tss.transform(IMAGE, **{key: far_end(key, size)}) - IMAGE).norm() > 0.7)


def smoothing_of(sizes, sigmas, law=None):
    """Each key's own noise is a `sigmas`-th of its usual range."""
    noise = {}
    for key in sizes:
        domain = MEMBERS[key].domain
        if MEMBERS[key].composes:
            scale = float(np.ptp(domain.extent(domain.of_size(size_of(key))))) / sigmas
            noise[key] = {"scale": scale} | ({"distribution": law} if law in domain.laws else {})
        else:
            noise["pixel"] = PIXEL
    return parse_smoother(sizes, noise)


def usual(keys, sigmas, law=None):
    return smoothing_of({key: size_of(key) for key in keys}, sigmas, law)


def allowed(keys, law=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "PLUGINS", PLUGINS)
        try:
            if (smoother := usual(keys, 4, law)).noise.plugins:
                check_composition(smoother, IMAGE)
        except tss.InputError:
            return False
    return True


THREATS = [
    keys
    for count in (1, 2)
    for keys in itertools.combinations(MEMBERS, count)
    if (len(set(keys) & set(PATHS)) < 2 or keys in itertools.pairwise(PATHS)) and allowed(keys)
]
LAWS = [(key, law) for key, each in MEMBERS.items() if each.composes for law in each.domain.laws]
WITH_CELLS = [
    pytest.param(keys, law, id=f"{'-'.join(keys)}-{law}")
    for keys in THREATS
    if any(type(MEMBERS[key].domain) is not Ball for key in keys)
    for law in [
        None,
        *sorted({law for key, law in LAWS if key in keys and law != next(iter(MEMBERS[key].domain.laws))}),
    ]
    if allowed(keys, law)
]


def distribution(smoother, key):
    domain, setting = MEMBERS[key].domain, smoother.noise[key]
    name = setting["distribution"] if isinstance(setting, dict) else "gaussian"
    return (ONE_SIDED if isinstance(domain, Amount) else TWO_SIDED)[name]


def test_every_transformation_stands_alone_and_in_some_pair():
    assert {keys[0] for keys in THREATS if len(keys) == 1} == set(MEMBERS)
    assert {key for keys in THREATS if len(keys) == 2 for key in keys} == set(MEMBERS)


@pytest.mark.parametrize(
    ("keys", "key", "sigmas"),
    [
        (keys, key, sigmas)
        for keys in THREATS
        for key in keys
        for sigmas in (10, 1.5)[: 1 + any(MEMBERS[each].composes for each in keys)]  # it sets their own noise only
    ],
    ids=str,
)
@pytest.mark.slow
def test_no_key_is_ignored(keys, key, sigmas):
    """The classifier fails at one key's far end. Without that key's range it is certified, so this can tell."""
    smoother = smoothing_of({each: size_of(each) * (1 if each == key else 0.01) for each in keys}, sigmas)
    threat, noise, size = smoother.threat, smoother.noise.model_dump(), size_of(key)
    edge = tss.transform(IMAGE, **{key: far_end(key, size)})
    plane, recorder = half_space(IMAGE, edge), Recorder()
    tss.SmoothedClassifier(recorder, threat, noise, samples=2000, seed=1, exact=False)(edge[None])
    level = plane.margin(recorder.inputs).quantile(0.55) + 1e-5
    model = Rule(lambda images: plane.margin(images) - level)
    assert tss.SmoothedClassifier(model, threat, noise, samples=2000, seed=0)(edge[None])[0, 0] < 0.5
    assert tss.certify(model, IMAGE, 0, threat, noise, max_samples=5000).verdict != "certified"
    if sigmas == 10:
        assert tss.certify(model, IMAGE, 0, threat.resized(key, 0), noise).verdict == "certified"


@pytest.mark.parametrize(("key", "law"), [*LAWS, *((key, None) for key, each in MEMBERS.items() if not each.composes)])
@pytest.mark.slow
def test_the_deployed_classifier_draws_the_noise_that_the_bounds_assume(key, law):
    smoother, domain, model, count = usual([key], 3, law), MEMBERS[key].domain, Recorder(), 4000
    tss.SmoothedClassifier(model, smoother.threat, smoother.noise, samples=count, seed=0, exact=False)(IMAGE[None])
    copies = IMAGE.expand(count, -1, -1, -1)
    if law:
        draws = distribution(smoother, key).rvs((count, *np.shape(domain.identity)), random_state=0)
        expected = tss.transform(copies, **{key: domain.value(smoother.noise.scale(key) * draws)})
    else:
        noise = PIXEL * torch.randn(copies.shape, generator=torch.Generator().manual_seed(0))
        expected = smoother.masked(copies + noise)
    seen, wanted = (
        (each * speckle(*IMAGE.shape)).sum(dim=(1, 2, 3)).round(decimals=3) for each in (model.inputs, expected)
    )
    assert stats.ks_2samp(seen, wanted).pvalue > 1e-4


def true_loss_rate(smoother, attack, vote):
    """By Neyman and Pearson, on a grid: the least that the vote loses, if the attack loses half."""
    threat, noise, members = smoother.threat, smoother.noise, smoother.threat.transformations
    moved = [
        smoother.threat.apply(IMAGE.double()[None], {k: at[k] for k in at if not members[k].composes})
        for at in (attack, vote)
    ]
    squares, pairs = float((moved[0] - moved[1]).square().sum()) / PIXEL**2, []
    for key in noise.transformations:
        law, stretching = (
            distribution(smoother, key),
            ["contrast"] if key == "brightness" and "contrast" in members else [],
        )
        means = [threat.domains[key].coordinate(at[key][0]) for at in (attack, vote)]
        scales = [noise.scale(key) / math.prod(at[other][0] for other in stretching) for at in (attack, vote)]
        if law is TWO_SIDED["gaussian"] and not stretching:
            squares += float(np.sum(((means[0] - means[1]) / scales[0]) ** 2))
        else:
            pairs.append((law, (means[0] - means[1]) / scales[1], scales[0] / scales[1]))
    pairs += [(stats.norm, math.sqrt(squares), 1)] * bool(squares or not pairs)
    attacked = clean = np.ones(1)
    for law, shift, scale in pairs:
        edges = np.linspace(min(shift, 0) - 7, max(shift, 0) + 7, 4000 if len(pairs) == 1 else 200)
        attacked = np.outer(attacked, np.diff(law.cdf((edges - shift) / scale), prepend=0, append=1)).ravel()
        clean = np.outer(clean, np.diff(law.cdf(edges), prepend=0, append=1)).ravel()
    clean, attacked = clean[attacked > 0], attacked[attacked > 0]
    order = np.argsort(clean / attacked)
    return np.interp(0.5, *(np.append(0, np.cumsum(each[order])) for each in (attacked, clean)))


def attack_in(smoother, chances):
    """Chances of 0 and 1 give the corners. A ball's change is as long as it may be."""
    threat = smoother.threat
    point = {
        key: domain.sample(threat[key], np.array([chance]))
        for (key, domain), chance in zip(threat.domains.items(), chances, strict=True)
    }
    return point | ({threat.ball: far_end(threat.ball, threat[threat.ball])[None]} if threat.ball else {})


def cell_of(cells, attack):
    values = [
        (axis, value) for key in cells.axes for axis, value in zip(cells.axes[key], attack[key].ravel(), strict=True)
    ]
    places = [min(np.searchsorted(axis.highs, value), len(axis.highs) - 1) for axis, value in values]
    assert all(
        axis.lows[at] - 1e-12 <= value <= axis.highs[at] + 1e-12
        for (axis, value), at in zip(values, places, strict=True)
    )
    return int(np.ravel_multi_index(places, cells.shape))


def votes_around(cells, cell, random, count):
    """The cell itself and others of its piece, on both sides, each with the bound that it is given."""
    shape, centre = cells.lattice.shape, np.array(centre_of(cells.loss_lower_bounds.shape))
    place, found = np.array(np.unravel_index(cell, shape)), {}
    lows, highs = np.zeros_like(shape), shape.copy()
    lows[0], highs[0] = cells.lattice.limits[place[0]]
    for spread in np.linspace(0, 1.2, count):
        offset = np.rint(random.uniform(-spread, spread, len(shape)) / np.maximum(cells.widths, 1e-3)).astype(int)
        vote = np.clip(place - offset, lows, highs - 1)
        found[int(np.ravel_multi_index(vote, shape))] = cells.loss_lower_bounds[tuple(centre + place - vote)]
    return found


@pytest.mark.parametrize(("keys", "law"), WITH_CELLS)
@pytest.mark.slow
def test_loss_lower_bounds_lie_under_neyman_and_pearsons_for_real_attacks(keys, law):
    smoother, random, ratios = usual(keys, 4, law), np.random.default_rng(0), []
    cells = Cells.of(IMAGE, smoother)
    for chances in [*itertools.product((0, 1), repeat=len(keys)), *random.random((2, len(keys)))]:
        attack = attack_in(smoother, chances)
        cell = cell_of(cells, attack)
        assert cells.needed[cell]
        for vote, bound in votes_around(cells, cell, random, 5).items():
            truth = true_loss_rate(smoother, attack, cells.points(np.array([vote])))
            assert bound <= truth + 1e-9
            ratios.append(bound / max(truth, 1e-9))
    assert max(ratios) > 0.7


def has_few_cells(keys):
    return len(keys) == 1 or not any(isinstance(MEMBERS[key].domain, Box) for key in keys)


@pytest.mark.parametrize(("keys", "law"), [each for each in WITH_CELLS if has_few_cells(each.values[0])])
@pytest.mark.slow
def test_a_corner_that_wins_half_its_votes_is_seldom_cleared(keys, law):
    """Every vote wins as often as any classifier's could. The cell is counted, since others would hide its error."""
    smoother, random, alpha, cleared = usual(keys, 1, law), np.random.default_rng(0), 0.2, []
    cells = Cells.of(IMAGE, smoother)
    for end in (0, 1):
        cell = cell_of(cells, attack := attack_in(smoother, [end] * len(keys)))
        votes = np.array(list(votes_around(cells, cell, random, 5)))
        loss_rates = [true_loss_rate(smoother, attack, cells.points(vote[None])) for vote in votes]
        for _ in range(30):
            evidence = cells.evidence(alpha)
            for size in (3, 30, 3000):
                losses = random.binomial(size, loss_rates)
                evidence.add(votes, size - losses, losses)
            cleared.append(evidence.cleared[cell])
    assert np.mean(cleared) <= alpha


@pytest.mark.parametrize("key", [key for key, each in MEMBERS.items() if isinstance(each.domain, Interval)])
def test_a_classifier_that_is_wrong_in_a_narrow_band_is_refuted_there(key):
    smoother, size = usual([key], 100), size_of(key)
    noise = smoother.noise.model_dump() if MEMBERS[key].composes else {"pixel": 0.004}
    start, middle, end = (tss.transform(IMAGE, **{key: far_end(key, size * share)}) for share in (0.55, 0.6, 0.65))
    after, before = half_space(middle, start), half_space(middle, end)
    model = Rule(lambda images: -torch.minimum(after.margin(images), before.margin(images)))
    certificate = tss.certify(model, IMAGE, 0, smoother.threat, noise)
    assert certificate.verdict == "refuted"
    assert far_end(key, size * 0.52) < certificate.witness[key] < far_end(key, size * 0.66)
