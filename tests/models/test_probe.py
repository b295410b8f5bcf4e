import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from tss_ray.errors import InputError
from tss_ray.models import InputForm, LoadedModel, probe_model


class Applies(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images.flatten(1)[:, :4])


def probe(module, prefer=3, channels=None, names=None, size=(8, 8)):
    return probe_model(LoadedModel(module.eval(), InputForm(channels), names, ""), size, prefer)


@pytest.mark.parametrize(("takes", "prefer"), [(1, 3), (3, 1), (4, 4), (6, 3)])
def test_channels_are_found_by_trying(takes, prefer):
    assert probe(nn.Sequential(nn.Conv2d(takes, 2, 8), nn.Flatten()), prefer) == (takes, 2)


def test_known_channels_come_before_preferred_ones():
    assert probe(nn.Flatten(), prefer=1) == (1, 64)
    assert probe(nn.Flatten(), prefer=1, channels=2) == (2, 128)


def test_a_wrong_size_quotes_the_error_of_the_right_channels(tiny):
    with pytest.raises(InputError, match=r"9 × 9.*with 3 it raised RuntimeError: mat1.*data\.resize"):
        probe(tiny, prefer=1, size=(9, 9))


def test_class_names_must_match_the_outputs(tiny):
    with pytest.raises(InputError, match="5 outputs but 2 class names"):
        probe(tiny, names=("cat", "dog"))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: SimpleNamespace(logits=x),
        lambda x: {"logits": x},
        lambda x: x.sub_(0.5),
        lambda x: x + torch.tensor([0, 0, 0, -torch.inf]),
        lambda x: x * 0,
    ],
    ids=["object", "dict", "in place", "masked class", "constant"],
)
def test_accepted_outputs(function):
    assert probe(Applies(function)) == (3, 4)


CALLS = itertools.count()
REFUSED = {
    "tuple": (lambda x: (x, x), r"0: a tensor .*, 1: a tensor .*model.output"),
    "one logit": (lambda x: x[:, :1], "model.output to logit or probability"),
    "feature map": (lambda x: x.reshape(-1, 2, 2), r"gave \[4, 2, 2\]"),
    "integers": (lambda x: x.long(), "floating-point"),
    "nan": (lambda x: x * torch.nan, "NaN"),
    "nan outside the range": (lambda x: (1 - x).sqrt(), "outside"),
    "squeeze": (lambda x: x.squeeze(), "batch of 1"),
    "fixed batch": (lambda x: x.reshape(4, 4), "any size"),
    "dropout": (functional.dropout, "chance"),
    "rare dropout": (lambda x: functional.dropout(x, 1e-9), "chance"),
    "rare python draw": (lambda x: x + (random.random() < 1e-9), "chance"),
    "rare numpy draw": (lambda x: x + (np.random.rand() < 1e-9), "chance"),
    "state": (lambda x: x + next(CALLS) % 2, "earlier calls"),
    "batch norm": (nn.BatchNorm1d(4, track_running_stats=False), "batch"),
    "faint batch mean": (lambda x: x - 1e-3 * x.mean(), "rest of its batch"),
    "batch maximum": (lambda x: x / x.max().clamp(min=1), "rest of its batch"),
    "earlier rows": (lambda x: x.cumsum(0), "rest of its batch"),
    "beside a masked class": (lambda x: x - x.mean() - torch.tensor([0, 0, 0, 1e9]), "rest of its batch"),
    "batch size": (lambda x: x / len(x), "rest of its batch"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_refused_outputs(case):
    function, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        probe(Applies(function))
