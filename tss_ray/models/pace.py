"""The batch size and memory format at which a model is fastest, found by a short measurement."""

import math
import time
from dataclasses import dataclass, replace

import torch

from tss_ray.errors import InputError
from tss_ray.models.classifier import Classifier

_SECONDS, _TURNS = 2.0, 4
_SECONDS_A_TRIAL, _MOST_REPEATS = 0.03, 4
_BATCH_FACTORS = (2, 0.5, 4)
# A smaller gain may be noise. Another layout must gain more, because it also rounds differently.
_BATCH_GAIN, _LAYOUT_GAIN = 1.02, 1.2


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
    """Measures what is not given, around the usual choice, and leaves the classifier at the result."""
    size, layout = batch_size or classifier.batch_for(math.prod(shape)), classifier.channels_last
    usual = Pace(classifier.device.type, size, layout if channels_last is None else channels_last)
    handicaps = {usual: 1.0}
    if channels_last is None and layout:
        handicaps[replace(usual, channels_last=False)] = _LAYOUT_GAIN
    for factor in _BATCH_FACTORS if batch_size is None else ():
        handicaps.setdefault(replace(usual, batch_size=max(int(size * factor), 1)), _BATCH_GAIN)
    times, deadline = dict.fromkeys(handicaps, math.inf), time.perf_counter() + _SECONDS
    for pace in list(handicaps) * _TURNS if len(handicaps) > 1 else ():  # in turns, as a machine's speed drifts
        if time.perf_counter() < deadline:
            times[pace] = min(times[pace], seconds_a_pass(classifier, shape, pace) * handicaps[pace])
    best = min(times, key=times.__getitem__)
    best.apply(classifier)
    return best


def seconds_a_pass(classifier: Classifier, shape: tuple[int, ...], pace: Pace) -> float:
    """The best of a few batches; infinite where the model or the memory refuses this pace."""
    pace.apply(classifier)
    times: list[float] = []
    try:
        inputs = classifier.trial_batch(shape)
        with classifier.evaluating():
            while len(times) < 2 or (sum(times[1:]) < _SECONDS_A_TRIAL and len(times) < _MOST_REPEATS):
                started = time.perf_counter()
                classifier.logits(inputs).cpu()  # the copy waits for a GPU
                times.append(time.perf_counter() - started)
    except (InputError, torch.OutOfMemoryError):
        return math.inf
    kept = (classifier.batch_size, classifier.channels_last) == (pace.batch_size, pace.channels_last)
    return min(times) / len(inputs) if kept else math.inf
