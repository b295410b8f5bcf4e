"""Modules and images that a job holds in memory. Each becomes a file in `OUT/inputs`, named for its content."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from functools import reduce
from pathlib import Path
from typing import Any, Self

from torch import nn

from tss_ray.config.job import Job
from tss_ray.data import DataSpec
from tss_ray.data.datasets import is_in_memory, refuse_splits
from tss_ray.data.in_memory import write_images
from tss_ray.errors import InputError
from tss_ray.models import ModelSpec
from tss_ray.models.files import file_digest
from tss_ray.models.in_memory import module_file_content
from tss_ray.storage import Place, read_whole, save, writing

IN_MEMORY = "(in memory)"  # stands as the source until the job is known to be sound
_MODELS, _DATA = ("model", "denoiser"), ("data",)
_SECTIONS = ("model", "train", "tune")
_MANIFEST = "run.json"


def set_aside(settings: Mapping[str, Any], keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each object, with the keys of the section whose source it is."""
    for key, given in settings.items():
        source = given.get("source") if isinstance(given, Mapping) else given
        if key in _DATA:
            refuse_splits(given, ".".join((*keys, key)))
        if (key in _MODELS and isinstance(source, nn.Module)) or (key in _DATA and is_in_memory(source)):
            yield (*keys, key), source
        if key in _SECTIONS and isinstance(given, Mapping):
            yield from set_aside(given, (*keys, key))


class InputCopies:
    """Stores a job's objects. Around a command, it removes them again if that fails before a stored run names them."""

    def __init__(self, command: str) -> None:
        self._command = command
        self._files: list[Place] = []  # only those that were not there before
        self._folders: list[Path] = []  # likewise, the innermost first

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            return
        with contextlib.suppress(OSError, InputError):  # this must not hide what went wrong first
            for file in self._files:
                if not _is_named_by_a_run(file):
                    file.unlink(missing_ok=True)
            for folder in filter(Path.exists, self._folders):
                folder.rmdir()  # it fails on the first one that holds something

    def store(self, given: Any, keys: tuple[str, ...], job: Job) -> dict[str, Any]:
        """Returns the settings that lead to the file of `given`, which is the source of the section at `keys`."""
        section = reduce(getattr, keys, job)
        setting, folder = ".".join(keys), job.out / "inputs"
        is_module = isinstance(given, nn.Module)
        with writing(folder), tempfile.TemporaryDirectory(prefix="tss-input-") as scratch:
            file = Path(scratch, "input")
            if isinstance(section, ModelSpec):
                file.write_bytes(module_file_content(given, setting, is_normalised=bool(section.mean or section.std)))
            elif isinstance(section, DataSpec):
                write_images(given, file, setting, None if self._reads_all(setting, job) else section)
            place = folder / f"{setting}-{file_digest(file).hex()[:16]}.{'pt' if is_module else 'parquet'}"
            if not place.exists():
                self._move(file, place)
        return {"source": str(place)} | ({"trust": True} if is_module else {})

    def _reads_all(self, setting: str, job: Job) -> bool:
        """Training and validation images that have no section of their own come from beyond another's selection."""
        has_training_data = bool(job.train and job.train.data)
        validates = self._command == "tune" and not (job.tune and job.tune.data)
        trains = self._command == "train" or (self._command == "tune" and bool(job.tune and job.tune.train))
        if setting == "data":
            return (trains or validates) and not has_training_data
        return setting == "train.data" and validates

    def _move(self, file: Path, place: Place) -> None:
        self._files.append(place)
        if not isinstance(place, Path):
            save(place, file.read_bytes())
            return
        self._folders += [folder for folder in place.parents if not folder.exists()]
        place.parent.mkdir(parents=True, exist_ok=True)
        partial = place.with_name(f".{file.parent.name}")
        try:
            Path(shutil.move(file, partial)).replace(place)
        finally:
            partial.unlink(missing_ok=True)


def _is_named_by_a_run(file: Place) -> bool:
    """A certification keeps its manifest in `out`; an attack and a study keep theirs one folder below."""
    out = file.parent.parent
    manifests = [folder / _MANIFEST for folder in (out, *out.iterdir())]
    return any(manifest.is_file() and file.name.encode() in read_whole(manifest) for manifest in manifests)
