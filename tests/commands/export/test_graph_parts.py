"""The parts of an export, run as they are beside the product's own code. test_files.py runs what is traced."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from support.plugins import Slope
from support.toys import Recorder, speckle
from tss_ray.commands.export import checks
from tss_ray.commands.export.draws import GivenDraws
from tss_ray.commands.export.preprocessor import GraphPreprocessor
from tss_ray.commands.export.voting_step import voting_step_for
from tss_ray.data.preprocessor import Preprocessor
from tss_ray.errors import InputError
from tss_ray.models import InputForm
from tss_ray.models.classifier import Classifier
from tss_ray.sampling.streams import NoiseStream
from tss_ray.smoothed_classifier import SmoothedClassifier
from tss_ray.smoothers import parse_smoother
from tss_ray.stats.laws import ONE_SIDED, TWO_SIDED
from tss_ray.transformations.plugins import Plugin
from tss_ray.transformations.registry import preferring

SHAPE = (3, 12, 14)
LIGHT = {"brightness": {"distribution": "laplace", "scale": 0.2}, "contrast": 0.3}
NOISES = {
    "disk": ({"rotation": 10, "brightness": 0.1}, {"pixel": 0.2, "brightness": 0.1}),
    "no disk": ({"scaling": 0.1}, {"pixel": 0.2}),
    "affine": ({"rotation": 10, "scaling": 0.1, "geometry": "affine"}, {"pixel": 0.2}),
    "mirrored blur": ({"blur": 2}, {"blur": {"distribution": "folded_gaussian", "scale": 3}}),
    "periodic blur": ({"blur": 2, "translation": 2}, {"blur": 3, "translation": 4, **LIGHT}),
    "steered": ({"rotation": 10, "brightness": 0.1}, {"pixel": 0.2, "rotation": 200, "brightness": 0.3}),
    "plug-in": ({"slope": 0.1}, {"slope": 0.3, **LIGHT}),
}


def normals(count):
    return torch.randn(count, generator=torch.Generator().manual_seed(1))


def linear():
    model = nn.Sequential(nn.Flatten(), nn.Linear(np.prod(SHAPE), 4, bias=False))
    weights = speckle(4, np.prod(SHAPE))
    model[1].weight.data = weights - weights.mean(dim=1, keepdim=True)
    return model


def step_for(classifier, votes, shape=SHAPE):
    return voting_step_for(classifier, Classifier(classifier.model, "cpu"), shape, votes)


def shares(step, image):
    return sum(step(image[None], torch.tensor(each), normals(step.normals_per_step))[0] for each in range(step.steps))


@pytest.mark.parametrize("shape", [SHAPE, (1, 13, 11)])
@pytest.mark.parametrize("name", NOISES)
def test_the_same_numbers_make_the_same_noisy_images(name, shape):
    with preferring({"slope": Plugin.of(Slope)}):
        smoother = parse_smoother(*NOISES[name])
    image, ours, theirs = speckle(1, *shape), GivenDraws(normals(9000)), GivenDraws(normals(9000))
    noisy = smoother.for_export(shape).add_noise(image, 9, ours)
    torch.testing.assert_close(noisy, smoother.add_noise(image, 9, theirs), atol=2e-5, rtol=0)
    assert ours.used == theirs.used > 0


@pytest.mark.parametrize("law", [*TWO_SIDED.values(), *ONE_SIDED.values()])
def test_each_law_is_made_of_normal_numbers(law):
    theirs = law.draw(NoiseStream(np.random.SeedSequence(0), torch.device("cpu")), 50_000)
    assert stats.ks_2samp(law.draw(GivenDraws(normals(100_000)), 50_000), theirs).statistic < 0.015
    assert law.draw(GivenDraws(torch.tensor([9.0, -9, -9, 9])), 2).isfinite().all()


@pytest.mark.parametrize(
    ("threat", "noise", "method"),
    [
        ({"translation": 2}, {"translation": 0.4}, "counted"),
        ({"translation": 2}, {"translation": 5}, "counted"),
        ({"translation": 2, "padding": "black"}, None, "plain"),
    ],
)
def test_a_classifier_without_chance_gives_the_same_shares(threat, noise, method):
    classifier, image = SmoothedClassifier(linear(), threat, noise), speckle(*SHAPE, seed=2)
    step = step_for(classifier, 10)
    assert (step.method, step.normals_per_step) == (method, 0)
    torch.testing.assert_close(shares(step, image).float(), classifier(image[None])[0])


def test_many_shifts_are_counted_only_within_the_votes():
    classifier, shape = SmoothedClassifier(Recorder(), {"translation": 2}, {"translation": 20}), (1, 70, 70)
    steps = [step_for(classifier, votes, shape) for votes in (4899, 4900)]
    assert [(each.method, each.votes) for each in steps] == [("sampled", 4899), ("counted", 4900)]
    classifier.exact = False
    assert step_for(classifier, 4900, shape).method == "sampled"


def test_steps_are_small_and_their_spare_votes_count_for_nothing():
    classifier = SmoothedClassifier(Recorder(), *NOISES["disk"])
    assert step_for(classifier, 256, (3, 224, 224)).batch_size == 13
    step = step_for(classifier, 131)
    assert step.steps * step.batch_size > 131
    assert shares(step, speckle(*SHAPE)).tolist() == pytest.approx([1, 0], abs=1e-12)


@pytest.mark.parametrize(
    ("logits", "expected"),
    [([1, -np.inf], [1, 0]), ([2, 2], [1, 0]), ([1, np.nan], None), ([np.inf, 0], None), ([-np.inf, -np.inf], None)],
)
def test_logits_that_are_no_vote_give_nan(logits, expected):
    step, image = step_for(SmoothedClassifier(Recorder(), *NOISES["disk"]), 1), speckle(1, *SHAPE)
    tally = step.tally(image, image, torch.tensor([logits], dtype=torch.float32), torch.tensor(0))
    np.testing.assert_array_equal(tally, expected or [np.nan, np.nan])


@pytest.mark.parametrize("eight_bit", [True, False])
@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("channels", "size", "resize"),
    [
        (3, (12, 14), 17),
        (1, (12, 14), 13),
        (3, (12, 14), None),
        (None, None, 12),
        (3, None, None),
        (3, (12, 14), (15, 19)),
    ],
)
@pytest.mark.slow
def test_images_are_prepared_or_refused_as_by_the_run(channels, size, resize, interpolation, eight_bit):
    preprocessor = Preprocessor(InputForm(channels, size, resize, interpolation), size, -0.2, 1.2, eight_bit)
    shape = (channels or 3, 12, 14)
    graph, answered = GraphPreprocessor(preprocessor, shape), 0
    for given in [shape, (4 - shape[0], 12, 14), (3, 24, 28), (1, 7, 9), (3, 71, 34), (3, 17, 50), (2, 12, 14)]:
        image, levels = speckle(*given), (256 * speckle(*given)).byte()
        images = [image, 1.3 * image - 0.15, 255 * image, 4 * image - 2, image.where(image < 0.9, torch.nan)]
        for theirs, ours in zip([levels, *images], graph(torch.stack([levels / 255, *images])), strict=True):
            try:
                expected = preprocessor(theirs)
            except InputError:
                expected = None
            if expected is None or expected.shape != shape:
                assert ours.isnan().all()
            else:
                torch.testing.assert_close(ours, expected, atol=1e-6, rtol=0)
                answered += 1
    assert answered >= 3


def test_a_run_on_images_of_both_depths_exports_only_what_needs_no_rounding():
    graph = GraphPreprocessor(Preprocessor(InputForm(3, (12, 14), 16), (12, 14), 0, 1, eight_bit=None), SHAPE)
    gray = speckle(1, 1, 12, 14)
    assert torch.equal(graph(gray), gray.expand(1, *SHAPE))
    assert graph(speckle(1, 3, 24, 28)).isnan().all()


@pytest.mark.parametrize(("output", "words"), [(0, "counts votes wrongly"), (1, "noise differs"), (2, "logits differ")])
def test_a_step_that_is_off_by_a_hundredth_is_refused(output, words):
    classifier = SmoothedClassifier(linear(), *NOISES["disk"])
    step, base = step_for(classifier, 8), Classifier(classifier.model, "cpu")

    def off(*arguments):
        return [each * (1.01 if place == output else 1) for place, each in enumerate(step(*arguments))]

    with base.evaluating():
        checks.check_step(step, step, base, checks.example_arguments(step, SHAPE))
        with pytest.raises(InputError, match=words):
            checks.check_step(off, step, base, checks.example_arguments(step, SHAPE))


def test_another_resize_is_refused():
    forms = [InputForm(3, (12, 14), 16, each) for each in ("bilinear", "bicubic")]
    bilinear, bicubic = (Preprocessor(form, None, 0, 1, eight_bit=True) for form in forms)
    with pytest.raises(InputError, match="prepares an image"):
        checks.check_preprocessor(lambda images: [GraphPreprocessor(bicubic, SHAPE)(images)], bilinear, SHAPE)
