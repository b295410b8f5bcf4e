"""Naming an image that takes far longer than the others. Nothing is timed out."""

import time
from collections.abc import Callable, Iterable

from tss_ray.wording import duration

_LEAST_SECONDS = 60.0
_FACTOR = 5  # over the slowest image so far, or the pilot's forecast


class SlowImageWatch:
    def __init__(self, usual_seconds: float, name: Callable[[int], str], warn: Callable[[str], None]) -> None:
        self._slowest, self._name, self._warn = usual_seconds, name, warn
        self._since: dict[int, float] = {}
        self._named: set[int] = set()

    def follow(self, in_progress: Iterable[int]) -> None:
        now, before = time.monotonic(), self._since
        self._since = {index: before.get(index, now) for index in in_progress}
        self._slowest = max([self._slowest, *(now - before[index] for index in before.keys() - self._since.keys())])
        for index, since in self._since.items():
            if now - since > max(_LEAST_SECONDS, _FACTOR * self._slowest) and index not in self._named:
                self._named.add(index)
                self._warn(
                    f"{self._name(index)} (image {index}) has been at work for {duration(now - since)}, far longer "
                    "than the others. It may be hard, or the model or its file may hang"
                )
