"""CIFAR-10 in torchvision's layout, unpacked or not. Its pickles are read without running anything they name."""

import codecs
import pickle
import tarfile
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

import numpy as np

from tss_ray.data.download import download
from tss_ray.data.labels import Labels
from tss_ray.data.small_set import SmallSet, is_training_split
from tss_ray.data.source import Source, reading
from tss_ray.data.spec import DataSpec
from tss_ray.errors import InputError
from tss_ray.models.checkpoints import CIFAR_NAMES
from tss_ray.storage import Place, local_copy

# The address and checksum as torchvision publishes them.
MIRRORS = ("https://www.cs.toronto.edu/~kriz/",)
MD5 = "c58f30108f718f92721af3b95e74349a"

_FOLDER = "cifar-10-batches-py"
_ARCHIVE = "cifar-10-python.tar.gz"


class _Placeholder:
    """Stands in for a NumPy array or dtype, and only keeps the state that the pickle gives it."""

    state: tuple[Any, ...] = ()

    def __init__(self, *_arguments: object) -> None:
        pass

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state


def _latin1(text: str, _encoding: str) -> bytes:
    return codecs.latin_1_encode(text)[0]


class _BatchUnpickler(pickle.Unpickler):
    """Gives placeholders for the few names that a batch uses, and refuses any other."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Placeholder
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in an old protocol
            return _latin1
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which a CIFAR-10 batch does not")


def find_cifar10(root: Place) -> Place | None:
    """The unpacked folder, else the archive."""
    if root.name == _FOLDER:
        return root
    folders = (root, root / "cifar10")
    places = [folder / name for name in (_FOLDER, _ARCHIVE) for folder in folders]
    return next((place for place in places if place.exists()), None)


def open_cifar10(spec: DataSpec, root: Place) -> Source:
    names = tuple(f"data_batch_{number}" for number in range(1, 6)) if is_training_split(spec) else ("test_batch",)
    place = find_cifar10(root) or download(root / _ARCHIVE, MIRRORS, MD5)
    by_batch = {name: labels for name, _, labels in _batches(place, names)}
    labels = [label for name in names for label in by_batch[name]]
    return SmallSet(spec.title, Labels(labels, CIFAR_NAMES), partial(_images, place, names))


def _images(place: Place, names: tuple[str, ...]) -> np.ndarray:
    if not place.exists():  # on a cluster's node, which downloads its own
        place = download(place.with_name(_ARCHIVE), MIRRORS, MD5)
    by_batch = {name: images for name, images, _ in _batches(place, names)}
    return np.concatenate([by_batch[name] for name in names]).transpose(0, 2, 3, 1)


def _batches(place: Place, names: tuple[str, ...]) -> Iterator[tuple[str, np.ndarray, list[int]]]:
    """Each batch's name, images and labels, in the stored order, since a gzipped archive reads only forwards."""
    if place.is_dir():
        for name in names:
            with reading(place / name), (place / name).open("rb") as file:
                yield name, *_parse(file, place / name)
        return
    missing = set(names)
    with reading(place), tarfile.open(local_copy(place), "r:gz") as archive:
        for member in archive:
            name = member.name.removeprefix(f"{_FOLDER}/")
            stream = archive.extractfile(member) if name in missing else None
            if stream:
                missing.remove(name)
                yield name, *_parse(stream, place / name)
        while archive.fileobj and archive.fileobj.read(1 << 20):  # gzip checks its CRC only at the end
            pass
    if missing:
        raise InputError(f"{place} has no {min(missing)}; delete it to have it downloaded again")


def _parse(file: IO[bytes], path: Place) -> tuple[np.ndarray, list[int]]:
    stored = _BatchUnpickler(file, encoding="bytes").load()
    batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in stored.items()}
    labels = list(batch["labels"])
    _version, shape, _dtype, fortran_order, content = batch["data"].state
    has_right_shape = shape == (len(labels), 3072) and len(content) == 3072 * len(labels) and not fortran_order
    if not has_right_shape or not set(labels) <= set(range(10)):
        raise InputError(f"{path} is not a CIFAR-10 batch of 32 × 32 images with labels 0 to 9")
    return np.frombuffer(content, np.uint8).reshape(-1, 3, 32, 32), labels
