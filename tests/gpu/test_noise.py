"""CUDA draws its own noise, so every law that a proof assumes is checked there again."""

import numpy as np
import pytest
import torch
from scipy import stats

import tss_ray as tss
from support.toys import Recorder, speckle
from support.voting import certify_with, without_checks
from tss_kernels.geometry import disk
from tss_ray.models.classifier import Classifier
from tss_ray.sampling.streams import NoiseStream
from tss_ray.smoothers import VoteSites, parse_smoother

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:Triton cannot run")]


def stream(seed=0):
    return NoiseStream(np.random.SeedSequence(seed), torch.device("cuda", 0))


@pytest.mark.parametrize(
    ("draw", "law"), [("pixels", "norm"), ("normal", "norm"), ("uniform", "uniform"), ("exponential", "expon")]
)
def test_each_draw_follows_its_law(draw, law):
    assert stats.kstest(getattr(stream(), draw)(10**6).cpu().numpy(), law).pvalue > 1e-3


def test_pixel_noise_has_gaussian_tails():
    source, draws, size, sigmas = stream(), 64, 2**26, (3, 4, 5, 5.7)
    beyond = np.zeros(len(sigmas), dtype=np.int64)
    for _ in range(draws):
        sizes = source.pixels(size).abs()
        beyond += [int((sizes > each).sum()) for each in sigmas]
    least, most = stats.poisson.interval(1 - 1e-4, 2 * stats.norm.sf(sigmas) * draws * size)
    assert least[-1] > 0 and np.all((least <= beyond) & (beyond <= most)), beyond


@pytest.mark.parametrize("size", [5, 1000, 2**20 + 3, 2**24])
def test_no_stretch_of_noise_comes_again_in_a_later_draw_or_from_another_seed(size):
    """Philox hands out counters by the size of a launch. Four equal floats in a row would not be chance."""
    sources = [stream(0), stream(1)]
    drawn = torch.cat([each.pixels(size)[: size // 4 * 4] for each in sources * 3]).view(torch.int64).view(-1, 2)
    assert len(drawn.unique(dim=0)) == len(drawn)
    wide = torch.cat([each.normal(min(size, 2**20)) for each in sources * 3])
    assert len(wide.unique()) == len(wide)


@pytest.mark.parametrize("points", [{}, {"rotation": np.array([30.0]), "brightness": np.zeros(1)}])
def test_votes_get_white_noise_and_one_brightness_each_inside_the_disk(points):
    smoother = parse_smoother({"rotation": 30, "brightness": 0.1}, {"pixel": 0.3, "brightness": 0.2})
    white, inside = torch.ones(3, 12, 12, device="cuda"), torch.from_numpy(disk(12, 12))
    inputs = smoother.vote_inputs(VoteSites.on(white, points, np.array([100_000])), stream()).cpu()
    values = inputs[..., inside].flatten(1).double()
    assert not inputs[..., ~inside].any() and (values.mean(dim=0) - 1).abs().max() < 0.006
    assert (values.T.cov() - 0.2**2 - 0.3**2 * torch.eye(values.shape[1])).abs().max() < 0.003


@pytest.mark.parametrize(
    "attack",
    [
        {"rotation": 33},
        {"scaling": 0.7},
        {"blur": 3},
        {"blur": 3, "translation": (2, -5), "brightness": 0.1, "contrast": 1.2},
        {"translation": (2, -5), "padding": "reflect"},
        {"translation": (2, -5), "padding": "black"},
    ],
)
def test_an_attack_is_the_same_on_both_devices(cuda, attack):
    image = speckle(3, 17, 24)
    assert torch.allclose(tss.transform(image.cuda(), **attack).cpu(), tss.transform(image, **attack), 0, 1e-6)


def test_the_batch_size_changes_no_vote(monkeypatch):
    without_checks(monkeypatch)
    smoother, seen = parse_smoother({"rotation": 2}, {"pixel": 0.5}), []
    for batch_size in (7, 64, 512):
        classifier = Classifier(Recorder(), "cuda", batch_size)
        found, model = certify_with(classifier, smoother, speckle(3, 224, 224)), classifier.module
        seen.append(model.inputs[:, :, 112, 112])
        assert (
            len(seen[-1].unique(dim=0)) == len(seen[-1]) >= found.samples - 4
            and max(map(len, model.batches)) <= batch_size
        )
    assert torch.equal(seen[0], seen[1]) and torch.equal(seen[0], seen[2])
