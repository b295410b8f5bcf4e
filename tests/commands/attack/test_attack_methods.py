import weakref

import numpy as np
import pytest
import torch

import tss_ray as tss
from support.toys import Recorder, Rule, blob, half_space, speckle
from support.voting import without_checks
from tss_ray.commands.attack.methods import Search
from tss_ray.commands.attack.space import SearchSpace
from tss_ray.commands.attack.target import Target
from tss_ray.config.attack_section import METHODS, AttackSpec
from tss_ray.models.classifier import Classifier
from tss_ray.sampling.descent import ascent_direction, descend
from tss_ray.sampling.loop import run_alone
from tss_ray.sampling.model_voter import ModelVoter
from tss_ray.sampling.streams import NoiseStream
from tss_ray.sampling.votes import pick
from tss_ray.smoothers import parse_smoother
from tss_ray.threats.threat import Threat

FOUR_WAY = {"blur": 2, "translation": 2.5, "brightness": 0.1, "contrast": 0.2}
FOUR_NOISES = {"blur": 0.01, "translation": 0.1, "brightness": 0.01, "contrast": 0.01}
# A threat, its noise, and a point near its edge.
CASES = [
    ({"rotation": 30}, {"pixel": 0.05}, {"rotation": 25}),
    ({"scaling": 0.3}, {"pixel": 0.05}, {"scaling": 1.25}),
    ({"blur": 4}, {"blur": 0.1}, {"blur": 3}),
    ({"brightness": [0.1, 0.3]}, {"brightness": 0.05}, {"brightness": 0.26}),
    ({"contrast": 0.4}, {"contrast": 0.05}, {"contrast": 0.68}),
    ({"translation": 3}, {"translation": 0.3}, {"translation": (0, -1)}),
    ({"translation": 3, "padding": "reflect"}, {}, {"translation": (1, 0), "padding": "reflect"}),
    ({"translation": 3, "padding": "black"}, {}, {"translation": (1, 0), "padding": "black"}),
    (FOUR_WAY, FOUR_NOISES, {"blur": 1, "translation": (1, 0), "brightness": 0.02}),
    ({"rotation": 20, "brightness": 0.1, "l2": 0.2}, {"pixel": 0.05, "brightness": 0.01}, {"rotation": 22}),
]


def voter(classifier, image, smoother, seed, smoothed):
    noise = NoiseStream.for_image(image, seed, classifier.device, purpose="attack")
    return ModelVoter(classifier, image, smoother, noise, 10**9, smoothed)


def searched(model, threat, noise, method, smoothed=True, image=None, seed=0, alpha=0.001, **spec):
    classifier, smoother = Classifier(model, "cpu"), parse_smoother(threat, noise)
    subject = voter(classifier, blob() if image is None else image, smoother, seed, smoothed)
    target = Target(subject, 0, smoother.threat, alpha)
    return run_alone(classifier, Search(target, SearchSpace(smoother.threat), AttackSpec.parse(spec)).run(method))


def stream():
    return NoiseStream(np.random.SeedSequence(0), torch.device("cpu"))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("threat", "noise", "edge"), CASES)
@pytest.mark.slow
def test_every_threat_is_broken_by_a_witness_that_replays(threat, noise, edge, method):
    model = half_space(blob(), tss.transform(blob(), **edge))
    for smoothed in (True, False):
        hit = searched(model, threat, noise, method, smoothed)
        attacked = tss.transform(blob(), **hit.finding.witness)[None]
        deployed = tss.SmoothedClassifier(model, threat, noise, samples=4000, seed=1) if smoothed else model
        assert Threat.parse(threat).holds(hit.point)
        assert deployed(attacked).argmax() == 1


@pytest.mark.parametrize("threat", [case[0] for case in CASES] + [{"translation": 0.5}, {"rotation": [7, 7]}])
def test_starts_and_steps_stay_inside_the_set(threat):
    space = SearchSpace(Threat.parse(threat))
    for towards_ends in (False, True):
        rows = space.draw(stream(), 30, towards_ends)
        for _ in range(2):
            rows = np.vstack([rows, *space.neighbours(rows)])
        points = space.points(rows)
        assert all(space.threat.holds(pick(points, index)) for index in range(len(rows)))
        assert not np.any(points.get("translation", 0) % 1)


def test_random_is_uniform_and_random_plus_follows_the_arcsine_law():
    space = SearchSpace(Threat.parse({"rotation": 10}))
    outer = [np.mean(np.abs(space.draw(stream(), 10_000, ends)[:, 0]) > 9) for ends in (False, True)]
    assert outer == pytest.approx([0.1, 2 / np.pi * np.arccos(0.9)], abs=0.015)


def test_random_plus_favours_long_shifts():
    space = SearchSpace(Threat.parse({"translation": 40}))
    uniform, outward = (np.linalg.norm(space.draw(stream(), 500, ends), axis=1).mean() for ends in (False, True))
    assert uniform == pytest.approx(2 / 3 * 40, abs=1.5)
    assert outward > uniform + 2


@pytest.mark.parametrize("smoothed", [True, False])
def test_pgd_climbs_to_a_corner_that_sampling_misses(smoothed):
    model, image = Rule(lambda images: 0.978 - images.mean(dim=(1, 2, 3))), torch.full((1, 6, 6), 0.5)
    threat, noise = {"brightness": 0.2, "contrast": 0.4}, {"brightness": 1e-4, "contrast": 1e-4}
    assert searched(model, threat, noise, "random", smoothed, image, starts=10) is None
    hit = searched(model, threat, noise, "pgd", smoothed, image, starts=10)
    assert hit.finding.witness == pytest.approx({"brightness": 0.2, "contrast": 1.4}, abs=0.003)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("smoothed", [True, False])
def test_the_gradient_finds_a_plane_just_inside_the_ball_and_none_just_outside(method, smoothed):
    direction = speckle(1, 12, 12) - 0.5
    plane = half_space(blob(), blob() + direction / direction.norm())
    sure = Rule(lambda images: 300 * plane.margin(images))  # its float32 cross-entropy has no gradient at all
    hit = searched(sure, {"l2": 1.05}, {"pixel": 0.05}, method, smoothed)
    assert 1 < np.linalg.norm(hit.finding.witness["l2"]) <= 1.05
    assert searched(sure, {"l2": 0.99}, {"pixel": 0.05}, method, smoothed) is None


def test_a_model_without_gradients_still_gets_a_change_inside_the_ball():
    model = Rule(lambda images: 0.5 - (images - blob()).flatten(1).norm(dim=1).detach())
    hit = searched(model, {"l2": 0.6}, {"pixel": 0.05}, "random", smoothed=False)
    assert 0.59 < np.linalg.norm(hit.finding.witness["l2"]) <= 0.6


class Cramped(Rule):
    """Has memory for the graphs of `room` images, however many batches they come in."""

    def __init__(self, room):
        super().__init__(lambda images: images.mean(dim=(1, 2, 3)))
        self.room, self.kept = room, []

    def forward(self, images):
        if torch.is_grad_enabled():
            if len(images) + sum(len(each()) for each in self.kept if each() is not None) > self.room:
                raise torch.OutOfMemoryError("CUDA out of memory")
            ones = torch.ones_like(images)  # it lives as long as the graph does
            self.kept.append(weakref.ref(ones))
            images = images * ones
        return super().forward(images)


def test_gradients_that_do_not_fit_get_a_smaller_batch_and_leave_the_votes_theirs():
    classifier, smoother = Classifier(Cramped(5), "cpu", 64), parse_smoother({"l2": 1}, {"pixel": 0.05})
    direction = ascent_direction(voter(classifier, blob(), smoother, 0, True), smoother.threat.identity, 0, copies=32)
    assert direction == pytest.approx(np.full((1, 12, 12), -1 / 12))
    assert (classifier.gradient_batch_size, classifier.batch_size) == (4, 64)


def test_a_gradient_that_never_fits_stops_an_attack_but_not_a_certificates_search():
    with pytest.raises(tss.InputError, match=r"needs gradients, and one image's does not fit"):
        searched(Cramped(0), {"l2": 0.1}, {"pixel": 0.05}, "pgd", smoothed=False)
    classifier, smoother = Classifier(Cramped(0), "cpu"), parse_smoother({"l2": 1}, {"pixel": 0.05})
    subject, threat = voter(classifier, blob(), smoother, 0, True), smoother.threat
    assert threat.holds(run_alone(classifier, descend(subject, threat.identity, threat, 0, steps=2, copies=4)))


@pytest.mark.slow
def test_a_coin_flip_is_called_broken_no_more_often_than_alpha():
    """Every point is a tie, so screening always finds some that look lost."""
    coin, image = Rule(lambda images: images[:, 0, 1, 1] - images[:, 0, 2, 2]), torch.full((1, 4, 4), 0.5)
    smoother, classifier, broken = parse_smoother({"rotation": 5}, {"pixel": 0.5}), Classifier(coin, "cpu"), 0
    for seed in range(60):
        target = Target(voter(classifier, image, smoother, seed, True), 0, smoother.threat, alpha=0.1)
        search = Search(target, SearchSpace(smoother.threat), AttackSpec(starts=20))
        broken += any([run_alone(classifier, search.run(method)) for method in METHODS])  # noqa: C419 (every method must run)
    assert broken <= 6


def test_a_class_that_leads_without_a_majority_is_not_broken():
    class Plurality(torch.nn.Module):
        def forward(self, images):
            return images[:, 0, 5, 4:8] + torch.tensor([0.25, 0, 0, 0])  # class 0 takes about 39% of the votes

    image = torch.zeros(1, 12, 12)
    assert not any(searched(Plurality(), {"rotation": 5}, {"pixel": 0.5}, each, image=image) for each in METHODS)


def test_a_sure_model_costs_few_votes_and_never_sees_the_same_noise_twice(monkeypatch):
    without_checks(monkeypatch)
    model = Recorder()
    assert searched(model, {"rotation": 30}, {"pixel": 0.1}, "random") is None
    assert len(model.inputs.unique(dim=0)) == len(model.inputs) < 700
