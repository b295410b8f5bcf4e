"""The trace of a forward pass: what changes it, and what must not."""

from dataclasses import asdict
from functools import cached_property

import numpy as np
import pytest
import torch
from torch import nn

from tss_ray.identity import same_behaviour
from tss_ray.models.behaviour import Behaviour
from tss_ray.models.devices import move
from tss_ray.models.trace import record_trace

SHAPE = (3, 8, 8)


class WithStep(nn.Module):
    """Its step moves no logit, so only the trace can show a change in it."""

    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, images):
        return images.mean(dim=(2, 3)) + 0 * self.step(images).sum()


def written(images, value):
    images = images.clone()
    images[:, 0, 0, 0] = value
    return images


def changed_through_a_view(images, is_changed):
    images = images.clone()
    if is_changed:
        images[:, 0].neg_()
    return images


def one_changed(size, value):
    values = np.ones(size)
    values[-1] += value
    return values


def record(step):
    return asdict(Behaviour.of(WithStep(step), SHAPE))


@pytest.mark.parametrize(
    "step",
    [
        lambda images, n: (torch.relu, torch.tanh)[n](images),
        lambda images, n: images.clamp(max=2 + n / 1000),
        lambda images, n: images.clamp(max=[2.0, float("inf")][n]),
        lambda images, n: images.flip(2 + n),
        lambda images, n: images[:, n:],
        lambda images, n: [images.abs(), images.neg()][n],
        lambda images, n: nn.functional.interpolate(images, 4, mode=["nearest", "area"][n]),
        lambda images, n: images.to([torch.half, torch.bfloat16][n]),
        lambda images, n: torch.tensor([0.5, 0.25 + n]),
        lambda images, n: torch.tensor([n / 100, -1e9]),
        lambda images, n: torch.tensor([[-4.0, -1e4][n]]),
        lambda images, n: torch.from_numpy(one_changed(10_000, n)),
        lambda images, n: torch.from_numpy(np.array([[1, 2], [2, 1]][n])),
        lambda images, n: written(images, n),
        lambda images, n: changed_through_a_view(images, n),
        lambda images, n: torch.from_numpy((torch.relu, torch.tanh)[n](images).numpy()),
        lambda images, n: images if images.mean() < 5 + n else -images,
    ],
)
def test_a_change_that_moves_no_logit_is_seen(step):
    first, again, other = (record(lambda images, n=n: step(images, n)) for n in (0, 0, 1))
    assert first == again and first["sketch"] == other["sketch"]
    assert not same_behaviour(first, other) and first["trace"]["digest"] != other["trace"]["digest"]


@pytest.mark.parametrize(
    "step",
    [
        lambda images, rounding: images * (0.3 * rounding),
        lambda images, rounding: torch.from_numpy(np.linspace(-1, 1, 500) * rounding),
        lambda images, rounding: torch.from_numpy(images.numpy() * rounding**1000),
        lambda images, rounding: images / (images.mean().item() * rounding**1000),
        lambda images, rounding: torch.from_numpy(np.full(3, rounding**1000)).zero_(),
    ],
)
def test_another_machines_rounding_is_no_change(step):
    first, other = (record(lambda images, each=rounding: step(images, each)) for rounding in (1.0, 1 + 1e-6))
    assert same_behaviour(first, other)


def test_a_model_that_warns_only_once_is_the_same_afterwards():
    seen = []

    def step(images):
        if not seen and images.max() > 1:
            seen.append("a pixel is above 1")
        return images

    fresh = record(step)
    step(torch.tensor(2.0))
    used = record(step)
    assert fresh != used and same_behaviour(fresh, used)


def test_a_large_change_inside_numpy_is_seen_in_the_logits():
    class Clipped(nn.Module):
        def __init__(self, most):
            super().__init__()
            self.most = most

        def forward(self, images):
            return torch.from_numpy(images.numpy().clip(0, self.most)).mean(dim=(2, 3))

    assert not Behaviour.of(Clipped(1), SHAPE).fits(Clipped(0.7))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.utils.parametrizations.spectral_norm(nn.Conv2d(3, 4, 3))
        self.norm = nn.BatchNorm2d(4)
        self.attention = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)

    @cached_property
    def scale(self):
        return torch.linspace(1, 2, 4)

    def forward(self, images):
        features = self.norm(self.convolution(images)).reshape(len(images), 4, -1)
        return self.attention(features.mT).mean(dim=1) * self.scale


def test_the_trace_is_the_same_fresh_or_used_in_any_layout_and_on_any_device(cuda):
    torch.manual_seed(0)
    network = Network().eval()
    images = torch.rand(2, 1, *SHAPE)
    fresh = record_trace(network, *images)
    assert record_trace(network, *images) == fresh
    channels_last = [image.contiguous(memory_format=torch.channels_last) for image in images]
    assert record_trace(network.to(memory_format=torch.channels_last), *channels_last) == fresh
    move(network, torch.device("cuda", 0))
    assert record_trace(network, *images.to("cuda")) == fresh


def test_a_compiled_module_is_traced_as_it_was_written():
    def never(graph, inputs):
        raise AssertionError("tracing compiled the module")

    plain = WithStep(torch.relu)
    images = torch.rand(2, 1, *SHAPE)
    assert record_trace(torch.compile(plain, backend=never), *images) == record_trace(plain, *images)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["script", "pt2", "onnx"])
def test_a_whole_model_file_behaves_the_same_each_time_it_is_loaded(load, tmp_path, kind):
    network = nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(72, 3)).eval()
    path = tmp_path / f"model.{kind}"
    example = (torch.rand(2, *SHAPE),)
    if kind == "script":
        torch.jit.save(torch.jit.script(network), path)
    elif kind == "pt2":
        torch.export.save(torch.export.export(network, example), path)
    else:
        pytest.importorskip("onnxruntime")
        torch.onnx.export(network, example, path, dynamo=False)
    used = load(str(path), trust=True).module
    for size in (1, 2, 3, 4):
        used(torch.rand(size, *SHAPE))
    assert Behaviour.of(used, SHAPE) == Behaviour.of(load(str(path), trust=True).module, SHAPE)
