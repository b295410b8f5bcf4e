"""The batch size and memory format at which a model is fastest, found by a short measurement."""

import math
import statistics
import time
from dataclasses import dataclass, replace

import torch

from tss_ray.errors import InputError
from tss_ray.models.classifier import Classifier

_SECONDS, _TURNS = 2.5, 5
_SECONDS_A_TRIAL, _MOST_REPEATS = 0.02, 3
# What a change must gain, by factor on the batch. Smaller batches rarely win but by chance.
_BATCH_HANDICAPS = {4: 1.01, 2: 1.01, 0.5: 1.1}
_LAYOUT_GAIN = 1.2  # more, because another layout also rounds differently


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
    size, layout = batch_size or classifier.batch_size_for(math.prod(shape)), classifier.channels_last
    usual = Pace(classifier.device.type, size, layout if channels_last is None else channels_last)
    handicaps = {usual: 1.0}
    if channels_last is None and layout:
        handicaps[replace(usual, channels_last=False)] = _LAYOUT_GAIN
    for factor, handicap in _BATCH_HANDICAPS.items() if batch_size is None else ():
        handicaps.setdefault(replace(usual, batch_size=max(int(size * factor), 1)), handicap)
    deadline, ratios = time.perf_counter() + _SECONDS, {pace: list[float]() for pace in handicaps if pace != usual}
    for pace in list(ratios) * _TURNS:
        if time.perf_counter() < deadline:  # side by side, because a shared machine's speed drifts
            ours, usuals = (seconds_per_image(classifier, shape, each) for each in (pace, usual))
            ratios[pace].append(ours / usuals * handicaps[pace] if math.isfinite(ours) else math.inf)
    scores = {usual: 1.0} | {pace: statistics.median_high(found) for pace, found in ratios.items() if found}
    best = min(scores, key=scores.__getitem__)
    best.apply(classifier)
    return best


def seconds_per_image(classifier: Classifier, shape: tuple[int, ...], pace: Pace) -> float:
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
