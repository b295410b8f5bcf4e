"""Being the only writer to a folder."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tss_ray.errors import InputError
from tss_ray.files import PARTIAL
from tss_ray.storage.lease import Lease
from tss_ray.storage.places import Place
from tss_ray.storage.s3 import GUARDS, S3Path


def claimed(folder: Place, refusal: str) -> AbstractContextManager[None]:
    """InputError with `refusal` if another process holds the folder."""
    return _leased(folder, refusal) if isinstance(folder, S3Path) else _locked(folder, refusal)


@contextmanager
def _locked(folder: Path, refusal: str) -> Iterator[None]:
    """The lock is the operating system's, so it ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(refusal) from None
    with held:
        for leftover in folder.glob(f".*{PARTIAL}"):
            leftover.unlink()
        yield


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
