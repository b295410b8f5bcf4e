"""An `s3://` address that behaves like the part of `pathlib.Path` that runs and data need."""

import errno
import fnmatch
import io
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any, Self

import pyarrow.fs as arrow

from tss_ray.errors import InputError, one_line

_BUCKET = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_TIMEOUT_SECONDS = 10

# By prefix, what must pass before this process changes anything under it. A lease puts its check here.
GUARDS: dict["S3Path", Callable[[], None]] = {}


class S3Error(InputError, OSError):
    """The server refused or did not answer."""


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
        with self._server() as server:
            return server.get_file_info(self._location)

    def listing(self, recursive: bool = False) -> dict[str, arrow.FileInfo]:
        """What lies under this prefix, by relative path."""
        with self._server() as server:
            found = server.get_file_info(arrow.FileSelector(self._location, allow_not_found=True, recursive=recursive))
        return {each.path.removeprefix(f"{self._location}/"): each for each in found}

    def iterdir(self) -> Iterator[Self]:
        return self.glob("*")

    def glob(self, pattern: str) -> Iterator[Self]:
        return (self / name for name in self.listing() if fnmatch.fnmatchcase(name, pattern))

    def reader(self) -> Any:
        """A seekable Arrow file that fetches only the ranges that are read."""
        with self._server() as server:
            return server.open_input_file(self._location)

    def version(self) -> str:
        """Text that changes when the content does."""
        with self.reader() as file:
            return f"{file.size()} {file.metadata().get('ETag')!r} {file.metadata().get('Last-Modified')!r}"

    def read_bytes(self) -> bytes:
        with suppress(S3Error):  # Arrow tries a request again, but not a transfer that breaks off
            return self._read_once()
        return self._read_once()

    def open(self, mode: str = "rb") -> io.BytesIO:
        if mode != "rb":
            raise io.UnsupportedOperation("objects are written whole")
        return io.BytesIO(self.read_bytes())

    def write_bytes(self, content: bytes) -> None:
        self._pass_guards()
        # Off the main thread, since Ctrl-C inside the `with` would close the stream, which stores what it has so far.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self.put, content).result()

    def unlink(self, missing_ok: bool = False) -> None:
        self._pass_guards()
        self.delete(missing_ok)

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """A prefix needs no making."""

    def put(self, content: bytes) -> None:
        """Unguarded, like `delete`: for the lease's own object."""
        with self._server() as server, server.open_output_stream(self._location, compression=None) as stream:
            stream.write(content)

    def delete(self, missing_ok: bool = True) -> None:
        try:
            with self._server() as server:
                server.delete_file(self._location)
        except FileNotFoundError:
            if not missing_ok:
                raise

    @property
    def _location(self) -> str:
        return f"{self.bucket}/{self.key}".rstrip("/")

    def _read_once(self) -> bytes:
        with self._server(), self.reader() as file:
            return file.read()

    def _pass_guards(self) -> None:
        for prefix, guard in list(GUARDS.items()):
            if self.parts[: len(prefix.parts)] == prefix.parts:
                guard()

    @contextmanager
    def _server(self) -> Iterator[arrow.S3FileSystem]:
        try:
            settings = tuple(sorted(each for each in os.environ.items() if each[0].startswith("AWS_")))
            yield _connect(self.bucket, endpoint(), settings, os.getpid())
        except S3Error:
            raise
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, "No such object", str(self)) from None
        except OSError as error:
            cause = one_line(error, 300).removeprefix("OSError: ")
            raise S3Error(f"{self}: {cause} (check the bucket, the AWS credentials and AWS_ENDPOINT_URL)") from None


def endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None


@lru_cache(maxsize=16)
def _connect(bucket: str, server: str | None, _settings: object, _process: int) -> arrow.S3FileSystem:
    """Credentials come from AWS's usual chain. Only AWS itself is asked for a bucket's region."""
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if server is None:
        try:
            region = arrow.resolve_s3_region(bucket)
        except OSError:
            if region is None:
                raise
    scheme, _, host = (server or "").rpartition("://")
    return arrow.S3FileSystem(
        region=region or "us-east-1",
        scheme=scheme or "https",
        endpoint_override=host.rstrip("/") or None,
        connect_timeout=_TIMEOUT_SECONDS,
        request_timeout=_TIMEOUT_SECONDS,
        allow_delayed_open=True,  # a small file is then one request
        background_writes=False,
    )
