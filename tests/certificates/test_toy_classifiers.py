"""Every threat and method against a classifier whose robust set is known: it ends at `edge`."""

import math

import pytest
import torch

import tss_ray as tss
from support.toys import Rule, always_right, blob, half_space

pytestmark = pytest.mark.usefixtures("each_device")
IMAGE = blob()
WAVE = 0.5 + 0.4 * torch.cos(torch.linspace(0, math.pi, 12)).expand(1, 12, 12)
COLUMN = torch.zeros(1, 4, 41).index_fill(2, torch.tensor([20]), 1.0)
CHANGE = torch.full_like(IMAGE, 0.5 / 12)  # of norm 0.5


def mean_below(limit):
    return Rule(lambda images: limit - images.mean(dim=(1, 2, 3)))


def wave_survives(blur):
    """The wave is one DCT-I mode, so its amplitude tells the total blur."""
    least = 0.8 * math.exp(-blur * (math.pi / 11) ** 2 / 2)
    return Rule(lambda images: images[:, 0, 0, 0] - images[:, 0, 0, -1] - least)


def one_sided(name, scale, median):
    return WAVE, wave_survives(6 + median), "blur", 6, {"blur": {"distribution": name, "scale": scale}}


def two_sided(name):
    return (
        IMAGE,
        mean_below(IMAGE.mean() + 0.2),
        "brightness",
        0.2,
        {"brightness": {"distribution": name, "scale": 0.3}},
    )


CASES = {
    "rotation": (IMAGE, half_space(IMAGE, tss.transform(IMAGE, rotation=20)), "rotation", 20, {"pixel": 0.25}),
    "scaling": (IMAGE, half_space(IMAGE, tss.transform(IMAGE, scaling=1.3)), "scaling", 0.3, {"pixel": 0.25}),
    "l2": (IMAGE, half_space(IMAGE, IMAGE + CHANGE), "l2", 0.5, {"pixel": 0.3}),
    "gaussian brightness": two_sided("gaussian"),
    "laplace brightness": two_sided("laplace"),
    "uniform brightness": two_sided("uniform"),
    "exponential blur": one_sided("exponential", 5, 5 * math.log(2)),
    "uniform blur": one_sided("uniform", 16, 8),
    "folded blur": one_sided("folded_gaussian", 6, 6 * 0.6744897),
    "contrast": (IMAGE, Rule(lambda x: x.mean(dim=(1, 2, 3)) - 0.7 * IMAGE.mean()), "contrast", 0.3, {"contrast": 0.3}),
    "translation": (COLUMN, Rule(lambda x: 25.5 - x[:, 0, 0].argmax(dim=1)), "translation", 5.5, {"translation": 3}),
}
every_case = pytest.mark.parametrize("case", CASES)


def certify(case, share, method="auto", **options):
    image, model, key, edge, noise = CASES[case]
    if method == "paper":
        options |= {"anchors": 40, "steps": 50} if key in ("rotation", "scaling") else {"max_samples": 10_000}
    return tss.certify(model, image, 0, {key: share * edge}, noise, method, **options)


@every_case
@pytest.mark.parametrize("method", ["auto", "paper"])
@pytest.mark.slow
def test_well_inside_is_certified(case, method):
    certificate = certify(case, 0.7, method)
    assert (certificate.verdict, certificate.prediction) == ("certified", 0)
    assert certificate.witness is certificate.reason is certificate.radius is None


@every_case
@pytest.mark.parametrize("method", ["auto", "paper"])
@pytest.mark.slow
def test_just_outside_is_not_certified(case, method):
    options = {"max_samples": 20_000} if method == "auto" else {}
    assert certify(case, 1.1 if case == "translation" else 1.005, method, **options).verdict != "certified"


@every_case
def test_well_outside_is_refuted_with_a_witness_that_works(case):
    image, model, key, edge, noise = CASES[case]
    certificate = certify(case, 1.7)
    assert certificate.verdict == "refuted" and list(certificate.witness) == [key]
    value = torch.tensor(certificate.witness[key]).double() - float(key in ("scaling", "contrast"))
    assert edge <= value.norm() <= 1.7 * edge + 1e-6
    smoothed = tss.SmoothedClassifier(model, {key: edge}, noise, samples=4000, seed=1)
    assert smoothed.predict(tss.transform(image, **certificate.witness)[None]) == [1]


@every_case
@pytest.mark.slow
def test_the_radius_is_just_under_the_edge(case):
    _, _, key, edge, _ = CASES[case]
    certificate = certify(case, 1.7, radius=key, max_samples=20_000)
    assert 0.85 * edge < certificate.radius < edge and certificate.verdict == "refuted"
    assert certify(case, 0.5, radius=key).radius >= 0.5 * edge


@every_case
def test_the_wrong_label_is_refuted_at_the_clean_image_and_none_means_the_predicted_one(case):
    image, model, key, edge, noise = CASES[case]
    wrong = tss.certify(model, image, 1, {key: edge / 4}, noise, radius=key)
    assert (wrong.verdict, wrong.prediction, wrong.radius) == ("refuted", 0, None)
    unlabelled = tss.certify(model, image, None, {key: edge / 4}, noise)
    assert (unlabelled.verdict, unlabelled.label, unlabelled.prediction) == ("certified", 0, 0)


@pytest.mark.parametrize("method", ["auto", "paper"])
@pytest.mark.parametrize(
    ("threat", "noise"),
    [
        ({"rotation": 0}, {"pixel": 0.2}),
        ({"l2": 0}, {"pixel": 0.2}),
        ({"brightness": 0}, {"brightness": 0.2}),
        ({"brightness": 0.01, "contrast": 0.01}, {"brightness": 0.2, "contrast": 0.2}),
    ],
)
@pytest.mark.parametrize("handicap", [0, 0.05])
def test_half_or_less_never_certifies(method, threat, noise, handicap):
    coin = Rule(lambda images: images[:, 0, 6, 6] - handicap)
    certificate = tss.certify(coin, torch.zeros(1, 12, 12), 0, threat, noise, method, max_samples=12_000)
    assert certificate.verdict != "certified"


def test_a_range_need_not_hold_the_identity():
    bright, noise = Rule(lambda images: images.mean(dim=(1, 2, 3)) - IMAGE.mean() - 0.2), {"brightness": 0.1}
    certificate = tss.certify(bright, IMAGE, 0, {"brightness": [0.25, 0.5]}, noise)
    assert (certificate.verdict, certificate.prediction) == ("certified", 1)
    assert tss.certify(bright, IMAGE, 0, {"brightness": [0.19, 0.5]}, noise).verdict != "certified"
    turned = half_space(tss.transform(IMAGE, rotation=40), tss.transform(IMAGE, rotation=15))
    assert tss.certify(turned, IMAGE, 0, {"rotation": [25, 40]}, {"pixel": 0.2}).verdict == "certified"


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_brightness_and_l2_each_count_on_top_of_rotation(method):
    def verdict(model, **more):
        grid = {"anchors": 20, "steps": 50} if method == "paper" else {"max_samples": 20_000}
        noise = {"pixel": 0.25, "brightness": 0.2} if "brightness" in more else {"pixel": 0.25}
        return tss.certify(model, IMAGE, 0, {"rotation": 3, **more}, noise, method, **grid).verdict

    dark = Rule(lambda images: 0.3 + IMAGE[:, 3:9, 3:9].mean() - images[:, :, 3:9, 3:9].mean(dim=(1, 2, 3)))
    assert verdict(dark, brightness=0.2) == "certified" != verdict(dark, brightness=0.31)
    near = half_space(IMAGE, IMAGE + IMAGE / IMAGE.norm() / 2)
    assert verdict(near, l2=0.3) == "certified" != verdict(near, l2=0.53)


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_a_model_that_errs_only_when_the_border_ring_shows_is_not_certified_up_to_one(method):
    ring = Rule(lambda images: 0.5 - images[:, 0, 0].mean(dim=1))
    white, noise = torch.ones(1, 12, 12), {"pixel": 0.1}
    options = {"anchors": 20, "steps": 500} if method == "paper" else {}
    assert tss.certify(ring, white, 0, {"scaling": [0.8, 0.999]}, noise, method, **options).verdict == "certified"
    certificate = tss.certify(ring, white, 0, {"scaling": [0.8, 1]}, noise, method, **options)
    assert (certificate.verdict, certificate.witness) == ("refuted", {"scaling": 1.0})


def test_the_one_point_piece_is_tested_even_away_from_the_identity():
    second_ring = Rule(lambda images: 0.5 - images[:, 0, 1, 3:8].mean(dim=1))
    certificate = tss.certify(second_ring, torch.ones(1, 11, 11), 0, {"scaling": [0.7, 0.8]}, {"pixel": 0.1})
    assert (certificate.verdict, certificate.witness) == ("refuted", {"scaling": 0.8})


def test_a_failure_just_across_a_rounded_jump_is_neither_certified_nor_a_witness():
    second_ring = Rule(lambda images: images[:, 0, 1, 3:8].mean(dim=1) - 0.5)
    assert (
        tss.certify(second_ring, torch.ones(1, 11, 11), 0, {"scaling": [0.8, 0.9]}, {"pixel": 0.1}).verdict
        == "undecided"
    )


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_the_jump_at_one_is_exact(method):
    def verdict(low):
        grid = {"anchors": 20, "steps": 500} if method == "paper" else {}
        return tss.certify(
            needs_ring, torch.ones(1, 12, 12), 0, {"scaling": [low, 1.3]}, {"pixel": 0.1}, method, **grid
        ).verdict

    needs_ring = Rule(lambda images: images[:, 0, 0].mean(dim=1) - 0.5)
    assert (verdict(1), verdict(math.nextafter(1, 0))) == ("certified", "refuted")


@pytest.mark.parametrize(
    ("threat", "noise", "most"),
    [
        ({"brightness": 0.5}, {"brightness": 0.02}, 600),
        ({"blur": 36}, {"blur": 1}, 600),
        ({"contrast": 0.4, "brightness": 0.4}, {"contrast": 0.1, "brightness": 0.1}, 900),
        ({"translation": 4, "brightness": 0.1}, {"translation": 1, "brightness": 0.1}, 700),
        ({"blur": 36}, {"blur": 10}, 1000),
        ({"contrast": 0.4, "brightness": 0.4}, {"contrast": 0.4, "brightness": 0.4}, 500),
        ({"translation": 8}, {"translation": 10}, 28 * 28 + 2),
    ],
)
def test_a_perfect_classifier_is_certified_cheaply(threat, noise, most):
    certificate = tss.certify(always_right(), blob(28, 28), 0, threat, noise)
    assert certificate.verdict == "certified" and certificate.samples <= most


@pytest.mark.parametrize(
    ("threat", "noise"),
    [
        ({"brightness": 1}, {"brightness": 0.0001}),
        ({"rotation": 5, "l2": 3}, {"pixel": 0.1}),
        ({"rotation": 3, "l2": 0.6}, {"pixel": 0.1}),
    ],
)
def test_too_little_noise_is_said_without_spending_the_budget(threat, noise):
    certificate = tss.certify(always_right(), IMAGE, 0, threat, noise)
    assert (
        certificate.verdict == "undecided" and "noise is too small" in certificate.reason and certificate.samples < 500
    )


def test_l2_on_top_of_rotation_is_searched_for_a_witness():
    model = half_space(IMAGE, IMAGE + IMAGE / IMAGE.norm() / 2)
    certificate = tss.certify(model, IMAGE, 0, {"rotation": 3, "l2": 1}, {"pixel": 0.25})
    assert certificate.verdict == "refuted" and torch.tensor(certificate.witness["l2"]).norm() <= 1
    assert model(tss.transform(IMAGE, **certificate.witness)[None]).argmax() == 1


def test_asking_for_a_radius_does_not_lose_a_costly_certificate():
    certificate = tss.certify(
        always_right(), torch.ones(1, 2, 2), 0, {"brightness": 0.34}, {"brightness": 0.1}, radius="brightness"
    )
    assert certificate.verdict == "certified" and certificate.radius >= 0.34


def test_out_of_reach_has_no_radius_but_a_ladder_keeps_the_rungs_below():
    setting = {"threat": {"rotation": 1, "l2": 0.8}, "noise": {"pixel": 0.1}, "max_samples": 3000}
    along, ladder = (tss.certify(always_right(), IMAGE, 0, **setting, radius=key) for key in ("rotation", "l2"))
    assert (along.verdict, along.radius, ladder.verdict) == ("undecided", None, "undecided")
    assert 0.15 < ladder.radius < 0.3


def test_the_paper_method_refutes_even_where_its_anchors_are_too_few():
    _, model, key, edge, noise = CASES["rotation"]
    certificate = tss.certify(model, IMAGE, 0, {key: 2 * edge}, noise, "paper", anchors=2, steps=2)
    assert certificate.verdict == "refuted" and abs(certificate.witness[key]) > edge
