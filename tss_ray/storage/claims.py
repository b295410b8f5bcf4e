"""Being the only writer to a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tss_ray.errors import InputError
from tss_ray.files import PARTIAL
from tss_ray.storage.lease import Lease
from tss_ray.storage.places import Place
from tss_ray.storage.s3 import GUARDS, S3Path


@contextmanager
def claimed(folder: Place, refusal: str) -> Iterator[None]:
    """InputError with `refusal` if another process holds the folder."""
    with _leased(folder, refusal) if isinstance(folder, S3Path) else _locked(folder, refusal):
        yield


@contextmanager
def _locked(folder: Path, refusal: str) -> Iterator[None]:
    """The lock is the operating system's, so it ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(refusal) from None
    try:
        for leftover in folder.glob(f".*{PARTIAL}"):
            leftover.unlink()
        yield
    finally:
        lock.release()


@contextmanager
def _leased(prefix: S3Path, refusal: str) -> Iterator[None]:
    lease = Lease(prefix)
    if prefix in GUARDS or not lease.acquire():
        raise InputError(refusal)
    GUARDS[prefix] = lease.check
    try:
        yield
    finally:
        del GUARDS[prefix]
        lease.release()
