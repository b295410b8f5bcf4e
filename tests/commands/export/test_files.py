"""Exported files, run in one process that has only their runtimes."""

import contextlib
import io
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from support.plugins import Slope
from support.toys import Rule, blob
from tss_ray.commands.export import classifier as exporting
from tss_ray.commands.export import voting_step
from tss_ray.commands.export.classifier import export_classifier
from tss_ray.data.preprocessor import Preprocessor
from tss_ray.errors import InputError
from tss_ray.models import InputForm
from tss_ray.models.seeding import fixed_seeds
from tss_ray.smoothed_classifier import SmoothedClassifier
from tss_ray.transformations.plugins import Plugin
from tss_ray.transformations.registry import preferring

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("export")]  # the files are made once

SHAPE, VOTES = (3, 12, 14), 10_001
GAP = 0.05  # between two estimates of a share; exceeded with a chance under 2 exp(−VOTES · GAP²) = 3e-11
PREPROCESSOR = Preprocessor(InputForm(3, SHAPE[1:], 16, "bicubic"), SHAPE[1:], -0.5, 200, eight_bit=True)
LAPLACE = {"distribution": "laplace", "scale": 0.1}
SMOOTHINGS = {
    "mixed": (
        {"blur": 2, "translation": 2},
        {"slope": 0.1, "blur": 2, "translation": 1, "brightness": LAPLACE, "contrast": 0.2, "pixel": 0.1},
    ),
    "steered": ({"rotation": 10}, {"pixel": 0.1, "rotation": 30, "brightness": 0.1}),
    "counted": ({"translation": 2}, {"translation": 1.5}),
}
SAMPLED = ["mixed.pt2", "mixed.onnx", "steered.onnx"]
FILES = [*SAMPLED, "counted.pt2"]
IMAGE = blob(12, 14, 3)
BATCHES = {
    "twins": torch.stack([IMAGE, IMAGE]),
    "again": IMAGE[None],
    "photo": blob(41, 29).flip(2)[None],
    "bad": torch.stack([255 * IMAGE, IMAGE - 1, IMAGE + 150, IMAGE.where(IMAGE < 0.5, torch.nan), 1 - IMAGE]),
}


class Distance(nn.Module):
    """Its classes grade how far the input is from the clean image, so they follow the noise's scale."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm2d(3)
        self.register_buffer("clean", IMAGE.clone())
        self.grades = nn.Parameter(torch.tensor([0.05, 0.1, 0.14, 0.18, 0.24, 0.35, 0.6]))

    def forward(self, images):
        distances = self.norm(images).sub_(self.clean).square().mean(dim=(1, 2, 3)).sqrt()[:, None]
        broken = (10 - distances).log() - 100  # NaN for a very bright image
        return torch.cat([-(distances - self.grades).abs(), broken], dim=1)


def classifier(file, factor=1):
    threat, noise = SMOOTHINGS[file.split(".")[0]]
    with preferring({"slope": Plugin.of(Slope)}):
        noise = SmoothedClassifier(Distance(), threat, noise).smoother.noise.times(factor)
        smoothed = SmoothedClassifier(Distance(), threat, noise, samples=VOTES, seed=0)
    smoothed.preprocessor = PREPROCESSOR
    return smoothed


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, preprocessors, trace = tmp_path_factory.mktemp("shipped"), {}, exporting._checked_preprocessor

    def traced_once(kind, *others):  # the files have one preprocessor, which takes longest
        if type(kind) not in preprocessors:
            preprocessors[type(kind)] = trace(kind, *others)
        return preprocessors[type(kind)]

    with pytest.MonkeyPatch.context() as patch, contextlib.redirect_stderr(said := io.StringIO()):
        patch.setattr(exporting, "_checked_preprocessor", traced_once)
        with contextlib.redirect_stdout(said), warnings.catch_warnings(record=True, action="always") as warned:
            for file in FILES:
                patch.setattr(voting_step, "_MAX_BATCH_SIZE", 700 if file in SAMPLED else 40)
                made = export_classifier(
                    classifier(file), SHAPE, file.split(".")[1], VOTES, {"statement": "Within ±10°."}
                )
                (folder / file).write_bytes(made)
    assert (said.getvalue(), warned) == ("", [])
    return folder


@pytest.fixture(scope="module")
def results(folder):
    np.savez(folder / "batches.npz", **BATCHES)
    subprocess.run([sys.executable, "-I", Path(__file__).with_name("standalone.py"), folder], check=True, timeout=300)
    return pickle.loads((folder / "results.pickle").read_bytes())


@pytest.fixture(scope="module")
def expected():
    images = BATCHES["again"], BATCHES["photo"], BATCHES["bad"][-1:]
    return {name: torch.cat(list(map(classifier(name), images))).numpy() for name in SMOOTHINGS}


@pytest.mark.parametrize("file", FILES)
def test_shares_agree_with_the_smoothed_classifier(results, expected, file):
    shares = np.concatenate([results[file]["twins"], results[file]["photo"], results[file]["bad"][-1:]])
    gap = GAP if file in SAMPLED else 1e-6
    np.testing.assert_allclose(shares, expected[file.split(".")[0]][[0, 0, 1, 2]], rtol=0, atol=gap)
    np.testing.assert_allclose(shares.sum(axis=1), 1, atol=1e-6)


@pytest.mark.parametrize("name", ["mixed", "steered"])
def test_that_would_notice_a_wrong_scale(expected, name):
    assert np.abs(classifier(name, 1.4)(IMAGE[None])[0].numpy() - expected[name][0]).max() > 2 * GAP


@pytest.mark.parametrize("file", SAMPLED)
def test_each_image_call_and_seed_has_fresh_noise(results, file):
    shares = np.concatenate([results[file][key] for key in ("twins", "again", "reseeded") if key in results[file]])
    assert len(np.unique(shares, axis=0)) == len(shares)
    np.testing.assert_allclose(shares * VOTES, np.round(shares * VOTES), atol=0.01)


@pytest.mark.parametrize("file", FILES)
def test_bad_pixels_and_nan_logits_spoil_only_their_own_row(results, file):
    assert np.isnan(results[file]["bad"][:-1]).all()
    assert np.isfinite(results[file]["bad"][-1]).all()


@pytest.mark.parametrize("file", FILES)
def test_a_file_says_what_it_is_and_not_where_it_was_made(folder, results, file):
    metadata = results[file]["metadata"]
    assert metadata["statement"] == "Within ±10°."
    assert (metadata["method"], metadata["votes"]) == (("sampled", VOTES) if file in SAMPLED else ("counted", 12 * 14))
    assert metadata["preprocessing"] == {
        **{"channels": 3, "size": [12, 14], "resize": 16, "interpolation": "bicubic"},
        **{"shape": [3, 12, 14], "range": [-0.5, 200], "eight_bit": True},
    }
    assert str(Path(exporting.__file__).parent).encode() not in (folder / file).read_bytes()


def refusal(model, format="pt2", key="brightness", votes=4):
    smoothed = SmoothedClassifier(model, {key: 0.1}, {key: 0.1})
    with pytest.raises(InputError) as caught:
        export_classifier(smoothed, SHAPE, format, votes, {})
    assert "\n" not in str(caught.value)
    return str(caught.value)


def mean(images):
    return images.mean(dim=(1, 2, 3))


def test_a_model_that_branches_is_refused_quietly(capfd):
    with fixed_seeds():
        state = torch.get_rng_state()
        message = refusal(Rule(lambda images: mean(images) if images.max() > 2 else -mean(images)))
        assert torch.equal(torch.get_rng_state(), state)
    assert "branches on the values" in message and "run.classifier()" in message
    assert capfd.readouterr() == ("", "")


def test_a_model_that_is_traced_as_another_is_refused():
    model = Rule(lambda images: mean(images) + torch.compiler.is_exporting())
    assert "logits differ from the model's" in refusal(model)


def test_a_model_that_needs_another_library_is_refused():
    @torch.library.custom_op("shipping_test::doubled", mutates_args=())
    def doubled(values: torch.Tensor) -> torch.Tensor:
        return 2 * values

    doubled.register_fake(torch.empty_like)
    assert "shipping_test.doubled" in refusal(Rule(lambda images: doubled(mean(images))))


def test_a_plugin_that_does_not_trace_is_named():
    class InNumpy(Slope):
        def apply(self, images, values):
            return images + torch.from_numpy(values.numpy()).view(-1, 1, 1, 1)

    with preferring({"slope": Plugin.of(InNumpy)}):
        assert "plug-in slope cannot be exported" in refusal(Rule(mean), key="slope")


def test_onnx_without_its_extra_names_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "tss_ray.commands.export.onnx_file", raising=False)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "tss-ray[onnx]" in refusal(Rule(mean), "onnx")


@pytest.mark.parametrize("votes", [0, 2.5, True, 10**10])
def test_votes_must_be_a_count(votes):
    assert "votes must be" in refusal(Rule(mean), votes=votes)
