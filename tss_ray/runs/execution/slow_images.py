"""Naming an image that takes far longer than the others. Nothing is timed out."""

import time
from collections.abc import Callable, Iterable

from tss_ray.wording import duration

_LEAST_SECONDS = 60.0
_FACTOR = 5  # over the slowest image so far, or the pilot's forecast


class SlowImageWatch:
    """Warns, once for each image, when it has been in progress far longer than any that has finished."""

    def __init__(self, usual_seconds: float, name: Callable[[int], str], warn: Callable[[str], None]) -> None:
        self._slowest = usual_seconds
        self._name = name
        self._warn = warn
        self._started_at: dict[int, float] = {}  # by index, for the images in progress
        self._warned: set[int] = set()

    def follow(self, in_progress: Iterable[int]) -> None:
        """Take in which images are in progress now."""
        now = time.monotonic()
        earlier = self._started_at
        self._started_at = {index: earlier.get(index, now) for index in in_progress}
        for finished in earlier.keys() - self._started_at.keys():
            self._slowest = max(self._slowest, now - earlier[finished])
        limit = max(_LEAST_SECONDS, _FACTOR * self._slowest)
        for index, since in self._started_at.items():
            if now - since > limit and index not in self._warned:
                self._warned.add(index)
                self._warn(
                    f"{self._name(index)} (image {index}) has been at work for {duration(now - since)}, far longer "
                    "than the others. It may be hard, or the model or its file may hang"
                )
