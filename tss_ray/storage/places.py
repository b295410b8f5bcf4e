"""Reading and writing whole files, wherever they are."""

import functools
import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tss_ray import files
from tss_ray.errors import InputError, StorageError, kind_of
from tss_ray.storage.s3 import S3Path
from tss_ray.storage.s3_requests import S3Error, endpoint

Place = Path | S3Path

_READS = 8


def as_place(given: str | os.PathLike[str] | S3Path) -> Place:
    """`s3:/` is taken too, since that is what `Path` makes of `s3://`."""
    if isinstance(given, S3Path):
        return given
    text = os.fspath(given)
    if text[:4].lower() == "s3:/":
        return S3Path.parse(text)
    if scheme := re.match(r"([A-Za-z][\w+]+):/", text):
        raise InputError(f"{scheme[1]}:// is not an address that can be used; give a folder, or s3://BUCKET/PREFIX")
    return Path(text)


def write_whole(place: Place, content: bytes, scratch: Place | None = None) -> None:
    """A reader sees the old content or the new, never a part. `scratch` is a folder on the same disk."""
    if isinstance(place, S3Path):
        place.write_bytes(content)
    else:
        files.write_whole(place, content, scratch if isinstance(scratch, Path) else None)


def save(place: Place, content: bytes, advice: str = "") -> None:
    """Write a file that the user asked for, and the folders above it."""
    with writing(place, advice):
        place.parent.mkdir(parents=True, exist_ok=True)
        write_whole(place, content)


@contextmanager
def writing(place: Place, advice: str = "") -> Iterator[None]:
    """A write that fails in the block becomes a StorageError or an InputError that names the place and the cause."""
    try:
        yield
    except OSError as error:
        blocked = isinstance(error, FileExistsError | NotADirectoryError)
        cause = "a file is in the way, where a folder must be" if blocked else error.strerror or error
        raise kind_of(error)(f"cannot write to {place}: {cause}" + (advice and f"; {advice}")) from None


def read_whole(place: Place) -> bytes:
    """One version of a file that may be replaced meanwhile. On S3 its size and its bytes are two requests."""
    if isinstance(place, Path):
        return place.read_bytes()
    for _ in range(_READS):
        before = place.version()
        try:
            content = place.read_bytes()
        except S3Error:
            if place.version() == before:
                raise
        else:
            if place.version() == before:
                return content
    raise StorageError(f"{place} changes faster than it can be read; try again")


def local_copy(place: Place) -> Path:
    """For readers that need a real file. An object is fetched once a version, into this machine's cache."""
    if isinstance(place, Path):
        return place
    version = place.version()
    key = hashlib.sha256(f"{endpoint()} {place} {version}".encode()).hexdigest()[:32]
    copy = files.cache_folder() / "s3" / key / place.name
    if copy.exists():
        return copy
    in_cache = functools.partial(writing, files.cache_folder(), "TSS_CACHE names another folder")
    with in_cache():
        copy.parent.mkdir(parents=True, exist_ok=True)
    partial = copy.with_name(f".{uuid.uuid4().hex}{files.PARTIAL}")
    try:
        for chunk in place.chunks():
            with in_cache(), partial.open("ab") as target:
                target.write(chunk)
        if place.version() != version:
            raise StorageError(f"{place} changed while it was being read; try again")
        with in_cache():
            partial.touch()  # an empty object has no chunk
            partial.replace(copy)
    finally:
        partial.unlink(missing_ok=True)
    return copy
