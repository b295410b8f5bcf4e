import io
from pathlib import Path

import pytest
import torch
from scipy.stats import norm
from torch import nn

import tss_ray as tss
from support.toys import Recorder, Rule
from tss_kernels.geometry import disk

SHADES = torch.tensor([0.1, 0.5, 0.6, 1.4]).view(-1, 1, 1, 1).expand(-1, 1, 8, 8)


def smoothed(**sampling):
    dark = Rule(lambda images: 0.5 - images.mean(dim=(1, 2, 3)))
    return tss.SmoothedClassifier(dark, threat={"brightness": 0.1}, noise={"brightness": 0.2}, **sampling)


def test_it_answers_where_it_can_and_abstains_on_a_tie():
    assert smoothed(seed=0).predict(SHADES) == [0, None, 1, 1]


def test_forward_gives_the_vote_shares():
    shares = smoothed(samples=4000, seed=0)(SHADES)
    assert shares[:, 0].tolist() == pytest.approx(norm.cdf([2, 0, -0.5, -4.5]), abs=0.03)


def test_with_a_seed_an_answer_does_not_depend_on_its_batch_and_without_one_noise_is_fresh():
    assert torch.equal(smoothed(seed=3)(SHADES)[2:3], smoothed(seed=3)(SHADES[2:3]))
    assert len(smoothed()(SHADES[1:2].expand(12, -1, -1, -1)).unique(dim=0)) > 1


def test_it_masks_after_the_noise_as_the_certificate_does():
    model = Recorder()
    tss.SmoothedClassifier(model, {"rotation": 10}, {"pixel": 0.1}).predict(SHADES)
    assert torch.equal(model.inputs.any(dim=0)[0], torch.from_numpy(disk(8, 8)))


def test_it_saves_loads_and_nests_like_any_module():
    torch.manual_seed(0)
    module = tss.SmoothedClassifier(nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), {"l2": 0.1}, {"pixel": 0.5}, seed=0)
    torch.save(module, file := io.BytesIO())
    again = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert torch.equal(nn.Sequential(nn.Identity(), again.train())(SHADES), module(SHADES))
    assert list(module.state_dict()) == ["model.1.weight", "model.1.bias"]


def test_one_image_without_a_batch_axis_is_refused():
    with pytest.raises(tss.InputError, match=r"\[B, C, H, W\]"):
        smoothed().predict(SHADES[0])


def test_a_failure_leaves_gradients_and_training_mode_on():
    module = tss.SmoothedClassifier(nn.Linear(3, 2), {"l2": 0.1}, {"pixel": 0.5})
    with pytest.raises(tss.InputError, match="the model failed") as held:
        module(SHADES)
    assert held.value and torch.is_grad_enabled() and module.model.training


def test_too_few_votes_to_ever_answer_are_refused():
    with pytest.raises(tss.InputError, match="use 12 or more"):
        smoothed(samples=10).predict(SHADES)


def test_a_classifier_that_the_first_release_saved_loads_and_draws_the_same_noise():
    saved = torch.load(Path(__file__).with_name("format-1") / "classifiers.pt", weights_only=False)
    for classifier, shares in zip(saved["classifiers"], saved["shares"], strict=True):
        assert torch.equal(classifier(saved["images"]), shares)
