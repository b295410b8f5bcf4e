"""One writer to a prefix on S3, which has no locks.

A claimant stores an object of its own under `.lease/`, then lists that folder. S3's listings show every finished
write, so of two claimants at least one sees the other, and steps back. A claim lapses unless it is renewed. Its age is
told by the server's clock alone.
"""

import contextlib
import json
import math
import os
import posixpath
import random
import threading
import time
import uuid

from upath import UPath

from tss_ray.errors import InputError, RunError

FORMAT = 1
FOLDER = ".lease"

_DEFAULT_SECONDS = 60.0
_LEAST_SECONDS = 2
_RENEW_AFTER = 0.1  # as a share of the lease
_WRITE_WITHIN = 0.4  # as a share of the lease; the rest lets a write that has begun arrive
_CLOCK_STEP = 1.0  # S3 gives times in whole seconds
_BACK_OFF_SECONDS = (0.5, 1.5)
_PATIENCE = 3  # whole leases, after which claimants that keep colliding give up


class Lease:
    """This process's claim on a prefix. Once it is acquired, a thread renews it until it is released."""

    def __init__(self, prefix: UPath) -> None:
        self._prefix = prefix
        self._folder = prefix / FOLDER
        self._seconds = _lease_seconds()
        self._name = uuid.uuid4().hex
        self._since_renewal = _Stopwatch()
        self._lost = False
        self._renewing = threading.Lock()
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name="tss-lease", daemon=True)

    def acquire(self) -> bool:
        """Claim the prefix, and return False if a living run holds it. A dead run's claim is waited out."""
        first_seen: dict[str, float] = {}
        waited = _Stopwatch()
        longest_term = self._seconds
        while waited.seconds < _PATIENCE * longest_term:
            self._name = uuid.uuid4().hex
            self._since_renewal = _Stopwatch()
            self._write_claim()
            rivals = self._renewal_times()
            now = rivals.pop(self._name, None)
            if now is None:
                raise InputError(
                    f"{self._prefix}: the server does not list a file that was just written, so it cannot keep two "
                    "runs from writing at once; choose another out"
                )
            terms = {name: self._term(name) for name in rivals}
            if all(now - renewed > terms[name] + _CLOCK_STEP for name, renewed in rivals.items()):
                for name in rivals:
                    self._delete_claim(name)
                self._renewer.start()
                return True
            self._delete_claim(self._name)
            first_seen = rivals | first_seen
            if any(renewed != first_seen[name] for name, renewed in rivals.items()):
                return False  # a rival has renewed its claim, so it is alive
            longest_term = max(longest_term, *terms.values())
            time.sleep(random.SystemRandom().uniform(*_BACK_OFF_SECONDS))
        return False

    def check(self) -> None:
        """Raise a RunError unless the claim will outlast a write that begins now."""
        if self._overdue:
            self._renew()
        if self._lost or self._overdue:
            raise RunError(
                f"this run lost its claim on {self._prefix}, because it stalled or another run took over, so it writes "
                "no more. The same command goes on from what is stored"
            )

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        with contextlib.suppress(OSError):  # the claim lapses by itself
            self._delete_claim(self._name)

    @property
    def _overdue(self) -> bool:
        return self._since_renewal.seconds > _WRITE_WITHIN * self._seconds

    def _keep_renewing(self) -> None:
        while not self._released.wait(_RENEW_AFTER * self._seconds):
            with contextlib.suppress(OSError):  # `check` reports an outage that lasts
                self._renew()

    def _renew(self) -> None:
        with self._renewing:
            since_start = _Stopwatch()
            self._lost = self._lost or not (self._folder / self._name).is_file()  # whoever takes over deletes it
            if self._lost:
                return
            self._write_claim()
            if self._since_renewal.seconds >= self._seconds:  # it had lapsed, so a rival may be taking over just now
                has_rivals = set(self._renewal_times()) != {self._name}
                self._lost = has_rivals or since_start.seconds > _WRITE_WITHIN * self._seconds
            self._since_renewal = since_start

    def _write_claim(self) -> None:
        claim = self._folder / self._name
        content = json.dumps({"format": FORMAT, "seconds": self._seconds}).encode()
        claim.fs.pipe_file(claim.path, content, guarded=False)  # the guard is this lease's own check

    def _delete_claim(self, name: str) -> None:
        claim = self._folder / name
        with contextlib.suppress(FileNotFoundError):
            claim.fs.rm_file(claim.path, guarded=False)

    def _renewal_times(self) -> dict[str, float]:
        """When each claim was last renewed, by the server's clock."""
        listing = self._folder.fs.ls(self._folder.path)
        return {posixpath.basename(entry["name"]): entry["mtime"] for entry in listing if entry["type"] == "file"}

    def _term(self, name: str) -> float:
        """The seconds for which a claim lasts, as its holder stated them."""
        try:
            return float(json.loads((self._folder / name).read_bytes())["seconds"])
        except (FileNotFoundError, json.JSONDecodeError, KeyError, TypeError):
            return self._seconds


class _Stopwatch:
    """Elapsed time by two clocks: the monotonic one stops while a laptop sleeps, and the wall clock can be set back."""

    def __init__(self) -> None:
        self._monotonic_start = time.monotonic()
        self._wall_start = time.time()

    @property
    def seconds(self) -> float:
        return max(time.monotonic() - self._monotonic_start, time.time() - self._wall_start)


def _lease_seconds() -> float:
    given = os.environ.get("TSS_LEASE_SECONDS") or _DEFAULT_SECONDS
    with contextlib.suppress(ValueError):
        if _LEAST_SECONDS <= float(given) < math.inf:
            return float(given)
    raise InputError(f"TSS_LEASE_SECONDS must be a number of at least {_LEAST_SECONDS}, not {given!r}")
