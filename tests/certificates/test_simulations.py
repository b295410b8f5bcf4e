"""Whole certificates, schedule included, against simulated votes at their worst."""

import numpy as np
import pytest
from scipy.special import ndtr

import tss_ray as tss
from support.simulation import SimulatedVoter, run_pooled, settled, straight_path
from support.toys import always_right, speckle
from tss_ray.certificates import one_anchor, tss_dr
from tss_ray.certificates.bounds.threshold import anchor_loss_lower_bound
from tss_ray.certificates.counterexample import CounterexampleTest
from tss_ray.certificates.options import Options
from tss_ray.smoothers import parse_smoother
from tss_ray.threats.threat import Threat

ALPHA = 0.2


def pooled_runs(cells, win_rate, runs, budget=300, **options):
    return [run_pooled(cells, SimulatedVoter(win_rate, seed, budget), alpha=ALPHA, **options) for seed in range(runs)]


def share(findings, verdict="certified"):
    return np.mean([each.verdict == verdict for each in findings])


@pytest.mark.parametrize(
    ("cells", "win_rate"),
    [
        (straight_path(1), lambda rotation: ndtr(rotation + 1)),
        (straight_path(1, l2=0.5), lambda rotation, l2: ndtr(rotation + 1.5)),
        (straight_path(0.5, 0.5), lambda rotation, brightness: ndtr(np.hypot(rotation + 0.5, brightness - 0.5))),
    ],
    ids=["end", "l2", "corner"],
)
@pytest.mark.slow
def test_pooled_false_certificates_stay_under_alpha(cells, win_rate):
    assert 0.03 < share(pooled_runs(cells, win_rate, 400)) <= ALPHA


@pytest.mark.parametrize(
    ("key", "cells", "win_rate", "truth"),
    [
        ("rotation", straight_path(2), lambda rotation: ndtr(abs(rotation - 1.01)), 1.01),
        ("brightness", straight_path(0.25, 1), lambda rotation, brightness: ndtr(abs(brightness - 0.51)), 0.51),
        ("l2", straight_path(0.25, l2=1), lambda rotation, l2: ndtr(rotation + 0.25 + 0.5), 0.5),
    ],
)
@pytest.mark.slow
def test_pooled_false_radii_stay_under_alpha(key, cells, win_rate, truth):
    radii = np.array([each.radius or 0 for each in pooled_runs(cells, win_rate, 100, 10_000, radius=key)])
    assert np.mean(radii >= truth) <= ALPHA and np.median(radii) > truth / 2


def test_a_path_where_all_win_costs_little_more_than_the_limit():
    voter = SimulatedVoter(lambda rotation: 1.0)
    assert run_pooled(straight_path(200), voter).verdict == "certified"
    assert 7.2 < voter.samples / 400 < 8.7


@pytest.mark.slow
def test_refitted_bets_keep_false_certificates_under_alpha():
    """Bets are refitted only on paths that are long enough to have neighbours."""
    findings = pooled_runs(straight_path(8), lambda rotation: ndtr(rotation + 8), 400, budget=1000)
    assert 0.03 < share(findings) <= ALPHA


def test_the_products_own_cells_cost_under_eight_votes_a_sigma_when_all_win():
    image, threat = speckle(1, 12, 12), {"rotation": 90}
    votes = tss.certify(always_right(), image, 0, threat, {"pixel": 0.05}).samples
    assert 7.2 < votes / (tss.path_length(image, threat) / 0.05) < 8.0


def test_a_long_stretch_that_the_budget_cannot_pay_for_is_given_up_early():
    voters = [SimulatedVoter(lambda rotation: np.where(rotation > 0, 0.6, 1), seed) for seed in range(5)]
    assert all(run_pooled(straight_path(200), each).verdict == "undecided" for each in voters)
    assert np.mean([each.samples for each in voters]) < 20_000


def test_a_stray_loss_is_no_reason_to_give_up():
    voters = [SimulatedVoter(lambda **_: 0.995, seed) for seed in range(5)]
    assert all(run_pooled(straight_path(100, l2=1), each).verdict == "certified" for each in voters)


def test_brightness_as_an_axis_needs_no_margin_at_the_centre():
    """With one column the win rate would have to exceed Φ(2) = 0.977."""
    assert run_pooled(straight_path(3, 2), SimulatedVoter(lambda **_: 0.85)).verdict == "certified"


@pytest.mark.parametrize("budget", [1, 5, 40, 333])
@pytest.mark.parametrize("radius", [None, "rotation"])
def test_a_small_budget_ends_undecided(budget, radius):
    finding = run_pooled(straight_path(100), SimulatedVoter(lambda rotation: 1.0, budget=budget), radius=radius)
    assert finding.verdict == "undecided" and "max_samples" in finding.reason


def test_a_plurality_without_a_majority_is_undecided_and_cheap():
    voter = SimulatedVoter(lambda rotation: 0.35, rivals=9)
    finding = run_pooled(straight_path(100), voter)
    assert finding.verdict == "undecided" and "no majority" in finding.reason and voter.samples < 3000


@pytest.mark.parametrize("rivals", [1, 2])
@pytest.mark.slow
def test_false_refutations_stay_under_alpha_however_often_a_tie_is_challenged(rivals):
    threat, wrong = Threat.parse({"rotation": 1}), 0
    for seed in range(150):
        counterexamples = CounterexampleTest(
            SimulatedVoter(lambda rotation: 1 / (rivals + 1), seed, rivals=rivals), threat, 0, ALPHA
        )
        findings = [settled(counterexamples.challenge(threat.identity)).finding for _ in range(6)]
        wrong += any(each and each.verdict == "refuted" for each in findings)
    assert wrong / 150 <= ALPHA


@pytest.mark.parametrize("options", [{}, {"method": "paper"}, {"radius": "blur"}])
@pytest.mark.slow
def test_threshold_false_certificates_stay_under_alpha(options):
    smoother, options = parse_smoother({"blur": 10}, {"blur": 10}), Options(alpha=ALPHA, **options)
    edge, method = (
        1 - anchor_loss_lower_bound(smoother.threat, smoother.noise),
        one_anchor.OneAnchor(None, smoother, options),
    )

    def runs(win_rate, count):
        for seed in range(count):
            voter = SimulatedVoter(lambda blur: win_rate, seed, budget=150)
            yield settled(method.prove(voter, CounterexampleTest(voter, smoother.threat, 0, ALPHA), 0))

    assert 0.02 < share(list(runs(edge, 1000))) <= ALPHA
    assert share(list(runs(0.95, 50))) > 0.9


def test_progressive_sampling_false_certificates_stay_under_alpha():
    threat = Threat.parse({"rotation": 1})
    anchors = tss_dr.ProgressiveSampling({"rotation": np.array([-1.0, 1.0])}, 0.2, 400)

    def runs(weakest, count):
        for seed in range(count):
            voter = SimulatedVoter(lambda rotation: np.where(rotation < 0, weakest, 1.0), seed)
            yield settled(anchors.prove(voter, CounterexampleTest(voter, threat, 0, ALPHA), ALPHA, 0))

    assert 0.01 < share(list(runs(0.8, 500))) <= ALPHA
    assert share(list(runs(0.85, 50))) == 1
