"""Images in one array, which a process loads whole (CIFAR-10's 150 MB at most) or maps on its first read."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tss_ray.data.labels import Labels
from tss_ray.data.source import Source
from tss_ray.data.spec import DataSpec
from tss_ray.errors import InputError
from tss_ray.models.loaded import InputForm

_LOADING = threading.Lock()  # or each thread would load a copy


class SmallSet(Source):
    def __init__(self, title: str, labels: Labels, load: Callable[[], np.ndarray]) -> None:
        """`load` is picklable and returns uint8 `[N, H, W, C]`, or `[N, H, W]` for gray."""
        super().__init__(labels)
        self._title = title
        self._load = load
        self._images: np.ndarray | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_images": None}

    def _image(self, index: int) -> np.ndarray:
        with _LOADING:
            if self._images is None:
                self._images = self._load()
        return self._images[index]

    def _name(self, index: int) -> str:
        return f"{self._title}/{index}"

    def _stored(self, index: int) -> bytes:
        return self._image(index).tobytes()

    def _pixels(self, index: int, form: InputForm) -> np.ndarray:
        return np.atleast_3d(np.array(self._image(index)))


def is_training_split(spec: DataSpec) -> bool:
    if spec.split not in ("train", "test"):
        raise InputError(f"data.split: {spec.source} has the splits train and test, not {spec.split!r}")
    return spec.split == "train"
