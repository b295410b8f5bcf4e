"""S3 as an fsspec file system, and universal-pathlib's path over it.

The requests are Arrow's. s3fs would bring botocore, which finds credentials in other ways.
"""

import errno
import fnmatch
import posixpath
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self

import pyarrow.fs as arrow
from fsspec import AbstractFileSystem
from upath._chain import FSSpecChainParser
from upath.implementations.cloud import CloudPath

from tss_ray.storage.s3_requests import S3Error, send

# By prefix, as `BUCKET/PREFIX/`: a check that must pass before this process changes anything there. Leases add theirs.
GUARDS: dict[str, Callable[[], None]] = {}

# fsspec reads `a::b` as one file system inside another, but here `::` may be part of a key. No key holds a NUL.
_NO_CHAINING = FSSpecChainParser()
_NO_CHAINING.link = "\0"


class S3FileSystem(AbstractFileSystem):
    """Every request waits out a short outage. Paths are `BUCKET/KEY`.

    fsspec's own wrapper for Arrow answers "not a file" when the server is down, which would drop images in silence.
    """

    protocol = "s3"

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        info = send(path, lambda server: server.get_file_info(path))
        if info.type == arrow.FileType.NotFound:
            raise FileNotFoundError(errno.ENOENT, "No such object", f"s3://{path}")
        return _details(info)

    def exists(self, path: str, **_: Any) -> bool:
        return self._type(path) is not None

    def isfile(self, path: str) -> bool:
        return self._type(path) == "file"

    def isdir(self, path: str) -> bool:
        return self._type(path) == "directory"

    def ls(self, path: str, detail: bool = True, recursive: bool = False, **_: Any) -> list[Any]:
        selector = arrow.FileSelector(path.rstrip("/"), allow_not_found=True, recursive=recursive)
        infos = send(path, lambda server: server.get_file_info(selector))
        return [_details(info) if detail else info.path for info in infos]

    def ukey(self, path: str) -> str:
        with self.open_arrow_file(path) as file:
            return f"{file.size()} {file.metadata().get('ETag')!r} {file.metadata().get('Last-Modified')!r}"

    def open_arrow_file(self, path: str) -> Any:
        return send(path, lambda server: server.open_input_file(path))

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        def read(server: arrow.S3FileSystem) -> bytes:
            with server.open_input_file(path) as file:
                file.seek(start or 0)
                return file.read(None if end is None else end - file.tell())

        with suppress(S3Error):  # Arrow tries a request again, but not a transfer that breaks off
            return send(path, read)
        return send(path, read)

    def pipe_file(self, path: str, value: bytes, guarded: bool = True, **_: Any) -> None:
        """Store an object whole. The guards go before each try, since a lease may lapse during an outage."""

        def write(server: arrow.S3FileSystem) -> None:
            if guarded:
                _check_guards(path)
            with server.open_output_stream(path, compression=None) as stream:
                stream.write(value)

        send(path, write)

    def rm_file(self, path: str, guarded: bool = True) -> None:
        def delete(server: arrow.S3FileSystem) -> None:
            if guarded:
                _check_guards(path)
            server.delete_file(path)

        send(path, delete)

    def _type(self, path: str) -> str | None:
        try:
            return self.info(path)["type"]
        except FileNotFoundError:
            return None


class S3Path(CloudPath):
    """A path on that file system. It has no `__fspath__`, so code for disks fails rather than make a folder `s3:`."""

    __slots__ = ()

    def __new__(cls, *_segments: Any, **_options: Any) -> Self:
        # Not registered for `s3://`, because that would change what `UPath` gives to the rest of a user's program.
        return object.__new__(cls)

    def __init__(self, *segments: Any, **options: Any) -> None:
        super().__init__(*segments, chain_parser=_NO_CHAINING, **options)

    @classmethod
    def _fs_factory(cls, *_: Any) -> S3FileSystem:
        return S3FileSystem()

    def __str__(self) -> str:
        return f"s3://{self.path.rstrip('/')}"

    def __truediv__(self, relative: Any) -> Self:
        """Join and resolve `..`, which a table of images may hold, and which S3 would take as part of a key."""
        bucket, _, key = self.path.partition("/")
        joined = posixpath.normpath(f"/{key}/{relative}").lstrip("/")
        return self.with_segments(f"{bucket}/{joined}")

    def glob(self, pattern: str, **_: Any) -> Iterator[Self]:
        """The children whose names match. fsspec would take the brackets in a prefix like `run[1]` for a pattern."""
        names = map(posixpath.basename, self.fs.ls(self.path, detail=False))
        return (self / name for name in names if fnmatch.fnmatchcase(name, pattern))

    def iterdir(self) -> Iterator[Self]:
        """The children. An empty prefix cannot be told from a missing one, so neither is an error."""
        return self.glob("*")

    def read_bytes(self) -> bytes:
        return self.fs.cat_file(self.path)

    def write_bytes(self, data: Any) -> int:
        # Off the main thread, since Ctrl-C during the upload would close the stream, which stores what it has so far.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self.fs.pipe_file, self.path, data).result()
        return len(data)

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            self.fs.rm_file(self.path)
        except FileNotFoundError:
            if not missing_ok:
                raise


def _details(info: arrow.FileInfo) -> dict[str, Any]:
    """Arrow's description of an object or a prefix, in fsspec's form."""
    if info.is_file:
        return {"name": info.path, "type": "file", "size": info.size, "mtime": (info.mtime_ns or 0) / 1e9}
    return {"name": info.path, "type": "directory", "size": 0}


def _check_guards(path: str) -> None:
    for prefix, guard in list(GUARDS.items()):
        if path.startswith(prefix):
            guard()
