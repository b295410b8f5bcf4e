"""Images in one array, which a process loads whole (CIFAR-10's 150 MB at most) or maps on its first read."""

from collections.abc import Callable

import numpy as np

from tss_ray.data.labels import Labels
from tss_ray.data.source import Lazy, Source
from tss_ray.data.spec import DataSpec
from tss_ray.errors import InputError
from tss_ray.models.loaded import InputForm


class SmallSet(Source):
    def __init__(self, title: str, labels: Labels, load: Callable[[], np.ndarray]) -> None:
        """`load` is picklable and returns uint8 `[N, H, W, C]`, or `[N, H, W]` for gray."""
        super().__init__(labels)
        self._title = title
        self._images = Lazy(load)

    def _name(self, index: int) -> str:
        return f"{self._title}/{index}"

    def _stored(self, index: int) -> bytes:
        return self._images.get()[index].tobytes()

    def _pixels(self, index: int, form: InputForm) -> np.ndarray:
        return np.atleast_3d(np.array(self._images.get()[index]))


def is_training_split(spec: DataSpec) -> bool:
    if spec.split not in ("train", "test"):
        raise InputError(f"data.split: {spec.source} has the splits train and test, not {spec.split!r}")
    return spec.split == "train"
