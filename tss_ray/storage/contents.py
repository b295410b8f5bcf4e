"""Reading and writing whole files, on a disk or on S3."""

import functools
import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tss_ray import files
from tss_ray.errors import StorageError, kind_of
from tss_ray.storage.places import Place
from tss_ray.storage.s3_requests import S3Error, endpoint

_READ_ATTEMPTS = 8
_CHUNK_BYTES = 2**24


def write_whole(place: Place, content: bytes, scratch: Place | None = None) -> None:
    """Write so that a reader sees the old content or the new, never a part. `scratch` is a folder on the same disk."""
    if isinstance(place, Path):
        files.write_whole(place, content, scratch if isinstance(scratch, Path) else None)
    else:
        place.write_bytes(content)


def save(place: Place, content: bytes, advice: str = "") -> None:
    """Write a file that the user asked for, and the folders above it."""
    with writing(place, advice):
        place.parent.mkdir(parents=True, exist_ok=True)
        write_whole(place, content)


@contextmanager
def writing(place: Place, advice: str = "") -> Iterator[None]:
    """Turn a write that fails in the block into a StorageError or an InputError that names the place and the cause."""
    try:
        yield
    except OSError as error:
        if isinstance(error, FileExistsError | NotADirectoryError):
            cause = "a file is in the way, where a folder must be"
        else:
            cause = error.strerror or str(error)
        message = f"cannot write to {place}: {cause}"
        raise kind_of(error)(f"{message}; {advice}" if advice else message) from None


def version_of(place: Place) -> str:
    """Text that changes when a file's content does."""
    if isinstance(place, Path):
        return str(place.stat().st_mtime_ns)
    return place.fs.ukey(place.path)


def read_whole(place: Place) -> bytes:
    """Read one version of a file that may be replaced meanwhile. On S3, its size and its bytes are two requests."""
    if isinstance(place, Path):
        return place.read_bytes()
    for _ in range(_READ_ATTEMPTS):
        version = version_of(place)
        try:
            content = place.read_bytes()
        except S3Error:
            if version_of(place) == version:
                raise
        else:
            if version_of(place) == version:
                return content
    raise StorageError(f"{place} changes faster than it can be read; try again")


def arrow_source(place: Place) -> Any:
    """A file in the form that Arrow's readers take. They then fetch only the ranges that they need."""
    if isinstance(place, Path):
        return place
    return place.fs.open_arrow_file(place.path)


def local_copy(place: Place) -> Path:
    """A file on this machine with the same content. Each version of an S3 object is fetched once, into the cache."""
    if isinstance(place, Path):
        return place
    version = version_of(place)
    digest = hashlib.sha256(f"{endpoint()} {place} {version}".encode()).hexdigest()[:32]
    copy = files.cache_folder() / "s3" / digest / place.name
    if copy.exists():
        return copy
    writing_to_cache = functools.partial(writing, files.cache_folder(), "TSS_CACHE names another folder")
    with writing_to_cache():
        copy.parent.mkdir(parents=True, exist_ok=True)
    partial = copy.with_name(f".{uuid.uuid4().hex}{files.PARTIAL}")
    try:
        with place.open("rb") as source:
            while chunk := source.read(_CHUNK_BYTES):
                with writing_to_cache(), partial.open("ab") as target:
                    target.write(chunk)
        if version_of(place) != version:
            raise StorageError(f"{place} changed while it was being read; try again")
        with writing_to_cache():
            partial.touch()  # an empty object has no chunk
            partial.replace(copy)
    finally:
        partial.unlink(missing_ok=True)
    return copy
