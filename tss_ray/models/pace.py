"""The batch size and memory format at which a model is fastest, found by a short measurement."""

import math
import time
from dataclasses import dataclass, replace

import torch

from tss_ray.errors import InputError
from tss_ray.models.classifier import Classifier

_SECONDS, _SECONDS_A_TRIAL, _MOST_REPEATS = 1.5, 0.06, 8
_BATCH_FACTORS = (2, 0.5, 4)
# A smaller gain may be noise. Another layout must gain more, because it also rounds differently.
_BATCH_GAIN, _LAYOUT_GAIN = 1.05, 1.2


@dataclass(frozen=True)
class Pace:
    device: str  # the kind of device that it suits
    batch_size: int
    channels_last: bool

    def apply(self, classifier: Classifier) -> None:
        if classifier.device.type == self.device:
            classifier.batch_size, classifier.channels_last = self.batch_size, self.channels_last


def find_pace(
    classifier: Classifier, shape: tuple[int, ...], batch_size: int | None = None, channels_last: bool | None = None
) -> Pace:
    """Measures what is not given, starting from the usual choice, and leaves the classifier at the result."""
    deadline, start = time.perf_counter() + _SECONDS, batch_size or classifier.batch_for(math.prod(shape))
    best = Pace(classifier.device.type, start, classifier.channels_last if channels_last is None else channels_last)
    changes: list[tuple[dict, float]] = []
    if channels_last is None and best.channels_last:
        changes.append(({"channels_last": False}, _LAYOUT_GAIN))
    if batch_size is None:
        changes += [({"batch_size": max(int(start * factor), 1)}, _BATCH_GAIN) for factor in _BATCH_FACTORS]
    least = seconds_a_pass(classifier, shape, best) if changes else math.inf
    for change, gain in changes:
        if time.perf_counter() < deadline:
            other = replace(best, **change)
            if (seconds := seconds_a_pass(classifier, shape, other)) * gain < least:
                best, least = other, seconds
    best.apply(classifier)
    return best


def seconds_a_pass(classifier: Classifier, shape: tuple[int, ...], pace: Pace) -> float:
    """The best of a few batches; infinite where the model or the memory refuses this pace."""
    pace.apply(classifier)
    inputs = torch.rand(pace.batch_size, *shape, generator=torch.Generator().manual_seed(0)).to(classifier.device)
    times: list[float] = []
    try:
        with classifier.evaluating():
            while len(times) < 2 or (sum(times[1:]) < _SECONDS_A_TRIAL and len(times) < _MOST_REPEATS):
                started = time.perf_counter()
                classifier.logits(inputs).cpu()  # the copy waits for a GPU
                times.append(time.perf_counter() - started)
    except InputError:
        return math.inf
    kept = (classifier.batch_size, classifier.channels_last) == (pace.batch_size, pace.channels_last)
    return min(times) / pace.batch_size if kept else math.inf
