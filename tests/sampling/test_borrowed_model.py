"""`tss.certify` and `SmoothedClassifier` vote with the caller's own module, perhaps from several threads."""

import copy
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import tss_ray as tss
from support.toys import Rule, always_right, blob
from tss_ray.models.classifier import Classifier

SHIFTS = {"threat": {"translation": 1, "padding": "black"}, "device": "cpu"}


@pytest.mark.parametrize("wrap", [lambda model: model, nn.Sequential], ids=["one module", "shared layers"])
def test_a_thread_that_is_done_does_not_put_anothers_model_back_in_training_mode(wrap):
    model = nn.Sequential(nn.BatchNorm2d(1), nn.Flatten(), nn.Linear(144, 2))
    model[2].eval()
    before, first, second = copy.deepcopy(model.state_dict()), Classifier(model, "cpu"), Classifier(wrap(model), "cpu")
    early, late = first.evaluating(), second.evaluating()
    with ThreadPoolExecutor(1) as other:
        other.submit(early.__enter__).result()
        with late:
            other.submit(early.__exit__, None, None, None).result()
            second.logits(torch.rand(8, 1, 12, 12))
    assert all(torch.equal(before[key], value) for key, value in model.state_dict().items())
    assert [layer.training for layer in model.modules()] == [True, True, True, False]


def test_threads_do_not_get_each_others_answers_from_a_module_that_keeps_its_input():
    class Keeping(nn.Module):
        def forward(self, images):
            self.margin = 0.5 - images[:, :, 4:8, 4:8].mean(dim=(1, 2, 3))
            time.sleep(0.005)
            return torch.stack([self.margin, 0 * self.margin], dim=1)

    model, start = Keeping(), threading.Barrier(4)

    def verdict(shade):
        start.wait()
        return tss.certify(model, torch.full((1, 12, 12), shade), 0, **SHIFTS).verdict

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(verdict, [0.1, 0.9] * 4)) == ["certified", "refuted"] * 4


@pytest.mark.parametrize("draw", [lambda: float(torch.rand(())), random.random, np.random.random])
def test_a_draw_that_seldom_shows_is_refused(draw):
    seldom = Rule(lambda images: torch.ones(len(images)) - 2 * (draw() < 1e-9))
    with pytest.raises(tss.InputError, match="draws random numbers"):
        tss.certify(seldom, blob(), 0, **SHIFTS)


def test_a_draw_on_noisy_inputs_alone_is_refused():
    model = Rule(lambda images: torch.ones(len(images)) + (torch.rand(()) * 1e-9 if images.min() < 0 else 0))
    with pytest.raises(tss.InputError, match="draws random numbers"):
        tss.certify(model, blob(), 0, {"rotation": 5}, {"pixel": 0.1}, device="cpu")


def test_a_draw_by_someone_else_meanwhile_is_not_the_models():
    model = always_right()
    once = model.register_forward_pre_hook(lambda *_: (torch.rand(()), once.remove())[1])
    assert tss.certify(model, blob(), 0, **SHIFTS).verdict == "certified"
