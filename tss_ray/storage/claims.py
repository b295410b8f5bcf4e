"""Being the only writer to a folder."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from upath import UPath

from tss_ray.errors import InputError
from tss_ray.files import PARTIAL
from tss_ray.storage.lease import Lease
from tss_ray.storage.places import Place
from tss_ray.storage.s3 import GUARDS


def claimed(folder: Place, refusal: str) -> AbstractContextManager[None]:
    """Hold a folder for the block. Raises an InputError with `refusal` if another process holds it."""
    return _locked(folder, refusal) if isinstance(folder, Path) else _leased(folder, refusal)


@contextmanager
def _locked(folder: Path, refusal: str) -> Iterator[None]:
    """Hold the operating system's lock, which ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(refusal) from None
    with lock:
        for leftover in folder.glob(f".*{PARTIAL}"):
            leftover.unlink()
        yield


@contextmanager
def _leased(prefix: UPath, refusal: str) -> Iterator[None]:
    lease = Lease(prefix)
    guarded = prefix.path.rstrip("/") + "/"
    if guarded in GUARDS or not lease.acquire():
        raise InputError(refusal)
    GUARDS[guarded] = lease.check
    try:
        yield
    finally:
        del GUARDS[guarded]
        lease.release()
