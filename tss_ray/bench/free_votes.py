"""Each method when votes cost nothing and all win: what is left for the host, and how often it calls on the device."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import tss_kernels
from tss_ray.bench.certificates import AlwaysRight, empty_cache
from tss_ray.bench.figures import Figure, timed
from tss_ray.bench.own_work import certify_without_inputs
from tss_ray.certificates.certifier import Certifier
from tss_ray.certificates.options import Options
from tss_ray.models.classifier import Classifier
from tss_ray.sampling.loop import lock_step, run_alone
from tss_ray.smoothers import parse_smoother

# Each has a threat, a noise and a `method`.
METHODS: dict[str, tuple[dict[str, Any], dict[str, Any], str]] = {
    "one anchor": ({"l2": 0.1}, {"pixel": 0.25}, "auto"),
    "pooled, brightness": ({"brightness": 0.3}, {"brightness": 0.05}, "auto"),
    "pooled, rotation": ({"rotation": 30}, {"pixel": 0.12}, "auto"),
    "steered": ({"rotation": 30}, {"rotation": 8, "pixel": 0.2}, "auto"),
    "exact": ({"translation": 8}, {"translation": 4}, "auto"),
    "paper, rotation": ({"rotation": 1}, {"pixel": 0.12}, "paper"),
}
_BATCH_SIZE = 4096  # a GPU's, for these images
_KERNELS = {getattr(tss_kernels, name).__code__ for name in set(tss_kernels.__all__) - {"backend_for", "to_device"}}
_READ_BACKS = {"cpu", "item", "tolist", "__bool__", "__int__", "__float__"}
_NO_LAUNCH = ("empty", "lift_fresh", "_local_scalar", "normal_")  # the pixel noise is counted as draws


def measure(device: torch.device, count: int) -> Iterator[Figure]:
    """Measures each method on `count` blurred random 28 × 28 images, which share the sampling loop."""
    coarse = torch.rand(count, 1, 7, 7, generator=torch.Generator().manual_seed(0)) * 2 - 1
    images = torch.nn.functional.interpolate(coarse, size=28, mode="bilinear").clamp(0, 1)
    for name, (threat, noise, method) in METHODS.items():
        classifier = Classifier(AlwaysRight(), device, _BATCH_SIZE)
        certifier = Certifier(classifier, parse_smoother(threat, noise), Options.parse({"method": method}))
        with empty_cache():
            run_alone(classifier, certifier.certify(1 - images[0], 0))
            plans = [timed(partial(certify_without_inputs, certifier, image), device) for image in images]
        with empty_cache(), _counting_device_calls() as calls:
            lock_step(classifier, [certifier.certify(image, 0) for image in images])
        yield Figure(f"{name}: planning and geometry", "s", [seconds for seconds, _ in plans])
        blocks = [sum(len(request.blocks) for request in requests) for _, (_, requests) in plans]
        yield Figure(f"{name}: noise draws an image", "calls", blocks)
        for kind in ("launches", "read-backs"):
            yield Figure(f"{name}: {kind} an image", "calls", [calls[kind] / count])


@contextmanager
def _counting_device_calls() -> Iterator[Counter[str]]:
    """Counts launches and read-backs, even of the host's own tensors.

    A launch is one of our kernels, or outside those a torch operation that is no view.
    """
    calls = Counter[str]()
    kernel_depth = 0

    def count_kernels(frame: FrameType, event: str, result: Any) -> None:
        nonlocal kernel_depth
        if frame.f_code not in _KERNELS:
            return
        if event == "call":
            kernel_depth += 1
            calls["launches"] += 1
        elif event == "return":
            kernel_depth -= 1
            if not isinstance(result, torch.Tensor):
                calls["read-backs"] += 1

    class Launches(TorchDispatchMode):
        def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
            if not (kernel_depth or operation.is_view or operation.__name__.startswith(_NO_LAUNCH)):
                calls["launches"] += 1
            return operation(*arguments, **options or {})

    class Reads(TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
            if not kernel_depth and getattr(function, "__name__", "") in _READ_BACKS:
                calls["read-backs"] += 1
            return function(*arguments, **options or {})

    before = sys.getprofile()
    sys.setprofile(count_kernels)
    try:
        with Reads(), Launches():
            yield calls
    finally:
        sys.setprofile(before)
