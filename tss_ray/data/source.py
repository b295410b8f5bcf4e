"""What every kind of data gives the rest of the product."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch

from tss_ray.data.decoding import decode
from tss_ray.data.fitting import fit
from tss_ray.data.labels import Label, Labels
from tss_ray.data.spec import DataSpec
from tss_ray.errors import InputError, RunError, one_line
from tss_ray.models.loaded import InputForm
from tss_ray.pixels import as_image
from tss_ray.storage import Place


class Source(ABC):
    """A list of images in a fixed order. It pickles without its pixels, and threads may share it.

    A subclass passes one label for each image to `__init__`, and defines `_name` and `_stored`. If it holds arrays, it
    defines `_pixels` too. If it only reads forwards, name it in `commands/train/batches.py`, which shuffles for that.
    """

    bit_depth: int | None = None
    label_offset = 0
    warnings: tuple[str, ...] = ()  # on files that may hold labels or images, and are not read

    def __init__(self, labels: Labels) -> None:
        self.stored_labels = labels

    def adjusted(self, spec: DataSpec) -> Self:
        """Apply the settings that every kind of source takes, and return this source."""
        self.bit_depth = spec.bit_depth
        self.label_offset = spec.label_offset or 0
        self.stored_labels = self.stored_labels.shifted(self.label_offset)
        return self

    def __len__(self) -> int:
        return len(self.stored_labels.values)

    def name(self, index: int) -> str:
        """What to call an image in results and messages. Bytes of a file name that are not UTF-8 are escaped."""
        return utf8_safe(self._name(index))

    def digest(self, index: int) -> str:
        """16 hex digits that change when the stored image does. InputError if its bytes cannot be read."""
        try:
            stored = self._stored(index)
        except Exception:
            with reading(self.name(index)):  # only now: it would double the time that resuming takes
                raise
        if self.bit_depth:
            stored = f"{self.bit_depth} bits".encode() + stored
        return hashlib.sha256(stored).hexdigest()[:16]

    def digests(self, indexes: Iterable[int]) -> Iterator[str]:
        return map(self.digest, indexes)

    def files(self) -> Iterator[Place]:
        """The paths of those images that are separate files, whether or not they exist."""
        return iter(())

    def read(self, index: int, form: InputForm) -> torch.Tensor:
        """One float32 `[C, H, W]` image in [0, 1], in the given form."""
        return self.read_with_depth(index, form)[0]

    def read_with_depth(self, index: int, form: InputForm) -> tuple[torch.Tensor, bool]:
        """The same, and whether it was an 8-bit image, which is rounded as it is resized."""
        name = self.name(index)
        with reading(name):
            pixels = self._pixels(index, form)
            return as_image(fit(pixels, form, name), name), pixels.dtype == np.uint8

    def labels(self, indexes: Iterable[int], class_names: tuple[str, ...] | None, class_count: int) -> list[int | None]:
        """The labels of these images as the model's class numbers; None where an image has no label."""
        numbers = self.stored_labels.numbering(class_names, class_count)
        labels = (self.stored_labels.values[index] for index in indexes)
        return [None if label is None else numbers[label] for label in labels]

    def numbered_alike(self, numbers: Sequence[Label | None]) -> Labels:
        """Bare class numbers from a copy of this set, with the names that this set gives them."""
        return Labels(numbers, self.stored_labels.names).shifted(self.label_offset)

    @abstractmethod
    def _name(self, index: int) -> str: ...

    @abstractmethod
    def _stored(self, index: int) -> bytes:
        """An image's bytes as they are stored, which its digest is made from."""

    def _pixels(self, index: int, form: InputForm) -> np.ndarray:
        """Pixels as `[H, W, C]`, in uint8 or float32 in [0, 1]. A source that holds no image files overrides this."""
        return decode(self._stored(index), self.name(index), form, self.bit_depth)


@contextmanager
def reading(what: object) -> Iterator[None]:
    """Name the file in whatever a decoder raises: on damaged input they raise nearly every type there is."""
    try:
        yield
    except RunError:  # the storage is down, which says nothing about the file
        raise
    except InputError as error:
        raise InputError(utf8_safe(str(error))) from None
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else one_line(error)
        raise InputError(utf8_safe(f"{what} cannot be read: {cause}")) from error


def utf8_safe(text: str) -> str:
    """Text with the bytes of a file name that are not UTF-8 escaped."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
