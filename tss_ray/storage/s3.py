"""An `s3://` address that behaves like the part of `pathlib.Path` that runs and data need."""

import fnmatch
import io
import posixpath
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Self, TypeVar

import pyarrow.fs as arrow

from tss_ray.errors import InputError
from tss_ray.storage.s3_requests import S3Error, ask

T = TypeVar("T")

_BUCKET = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_CHUNK_BYTES = 2**24

# By prefix, what must pass before this process changes anything under it. A lease puts its check here.
GUARDS: dict["S3Path", Callable[[], None]] = {}


@dataclass(frozen=True, order=True)
class S3Path:
    """It has no `__fspath__`, so that code for disks fails on it rather than making a folder called `s3:`."""

    bucket: str
    key: str = ""

    @classmethod
    def parse(cls, address: str) -> Self:
        rest = address[3:].lstrip("/")
        bucket, _, key = rest.partition("/")
        if not _BUCKET.fullmatch(bucket) or re.search(r"\?.*=", key):  # not quoted: it may hold a secret
            raise InputError(
                "an S3 address is s3://BUCKET/PREFIX and no more; give keys in AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, and another server in AWS_ENDPOINT_URL"
            )
        return cls(bucket) / key

    def __str__(self) -> str:
        return f"s3://{self._location}"

    def __truediv__(self, more: str) -> Self:
        return type(self)(self.bucket, posixpath.normpath(f"/{self.key}/{more}").lstrip("/"))

    @property
    def parts(self) -> tuple[str, ...]:
        return PurePosixPath(self._location).parts

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Self:
        return self / ".."

    def with_name(self, name: str) -> Self:
        return self.parent / name

    def exists(self) -> bool:
        return self.info().type != arrow.FileType.NotFound

    def is_file(self) -> bool:
        return self.info().is_file

    def is_dir(self) -> bool:
        return self.info().type == arrow.FileType.Directory

    def info(self) -> arrow.FileInfo:
        return self._ask(lambda server: server.get_file_info(self._location))

    def listing(self, recursive: bool = False) -> dict[str, arrow.FileInfo]:
        """What lies under this prefix, by relative path."""
        selector = arrow.FileSelector(self._location, allow_not_found=True, recursive=recursive)
        found = self._ask(lambda server: server.get_file_info(selector))
        return {each.path.removeprefix(f"{self._location}/"): each for each in found}

    def iterdir(self) -> Iterator[Self]:
        return self.glob("*")

    def glob(self, pattern: str) -> Iterator[Self]:
        return (self / name for name in self.listing() if fnmatch.fnmatchcase(name, pattern))

    def reader(self) -> Any:
        """A seekable Arrow file that fetches only the ranges that are read."""
        return self._ask(lambda server: server.open_input_file(self._location))

    def chunks(self) -> Iterator[bytes]:
        """The content, for an object that may not fit in memory."""
        with self.reader() as file:
            for start in range(0, file.size(), _CHUNK_BYTES):
                yield self._ask(lambda _, start=start: file.read_at(_CHUNK_BYTES, start))  # type: ignore[misc]

    def version(self) -> str:
        """Text that changes when the content does."""
        with self.reader() as file:
            return f"{file.size()} {file.metadata().get('ETag')!r} {file.metadata().get('Last-Modified')!r}"

    def read_bytes(self) -> bytes:
        def read(server: arrow.S3FileSystem) -> bytes:
            with server.open_input_file(self._location) as file:
                return file.read()

        with suppress(S3Error):  # Arrow tries a request again, but not a transfer that breaks off
            return self._ask(read)
        return self._ask(read)

    def open(self, mode: str = "rb") -> io.BytesIO:
        if mode != "rb":
            raise io.UnsupportedOperation("objects are written whole")
        return io.BytesIO(self.read_bytes())

    def write_bytes(self, content: bytes) -> None:
        # Off the main thread, since Ctrl-C inside the `with` would close the stream, which stores what it has so far.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self.put, content, self._pass_guards).result()

    def unlink(self, missing_ok: bool = False) -> None:
        self.delete(missing_ok, self._pass_guards)

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """A prefix needs no making."""

    def put(self, content: bytes, guard: Callable[[], None] = lambda: None) -> None:
        """`guard` goes before each try, since a lease may lapse during an outage. The lease's own object has none."""

        def write(server: arrow.S3FileSystem) -> None:
            guard()
            with server.open_output_stream(self._location, compression=None) as stream:
                stream.write(content)

        self._ask(write)

    def delete(self, missing_ok: bool = True, guard: Callable[[], None] = lambda: None) -> None:
        def remove(server: arrow.S3FileSystem) -> None:
            guard()
            server.delete_file(self._location)

        try:
            self._ask(remove)
        except FileNotFoundError:
            if not missing_ok:
                raise

    @property
    def _location(self) -> str:
        return f"{self.bucket}/{self.key}".rstrip("/")

    def _pass_guards(self) -> None:
        for prefix, guard in list(GUARDS.items()):
            if self.parts[: len(prefix.parts)] == prefix.parts:
                guard()

    def _ask(self, request: Callable[[arrow.S3FileSystem], T]) -> T:
        return ask(self.bucket, str(self), request)
