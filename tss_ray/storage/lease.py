"""One writer to a prefix on S3, which has no locks.

A claimant stores an object of its own under `.lease/`, then lists that folder. S3's listings show every finished
write, so of two claimants at least one sees the other, and steps back. A claim lapses unless it is renewed. Its age is
told by the server's clock alone.
"""

import contextlib
import json
import math
import os
import random
import threading
import time
import uuid

from tss_ray.errors import InputError, RunError
from tss_ray.storage.s3 import S3Path

FORMAT = 1
FOLDER = ".lease"

_SECONDS, _LEAST_SECONDS = 60.0, 2
_RENEW_AFTER, _WRITE_WITHIN = 0.1, 0.4  # shares of the lease; the rest lets a write that has begun arrive
_CLOCK_STEP = 1.0  # S3 gives times in whole seconds
_BACK_OFF_SECONDS = 0.5, 1.5
_ROUNDS = 3  # of a whole lease, after which claimants that keep colliding give up


class Lease:
    def __init__(self, prefix: S3Path) -> None:
        self._prefix, self._seconds = prefix, _lease_seconds()
        self._content = json.dumps({"format": FORMAT, "seconds": self._seconds}).encode()
        self._own = prefix / FOLDER / uuid.uuid4().hex
        self._renewed, self._lost = _Stopwatch(), False
        self._turn, self._released = threading.Lock(), threading.Event()
        self._heart = threading.Thread(target=self._keep_renewing, name="tss-lease", daemon=True)

    def acquire(self) -> bool:
        """False if a living run holds it. A dead run's claim is waited out."""
        first_seen: dict[str, float] = {}
        waited, longest = _Stopwatch(), self._seconds
        while waited.seconds < _ROUNDS * longest:
            self._own, self._renewed = self._own.with_name(uuid.uuid4().hex), _Stopwatch()
            self._own.put(self._content)
            rivals = self._claims()
            now = rivals.pop(self._own.name, None)
            if now is None:
                raise InputError(f"{self._prefix}: the server does not list what was just written, so it cannot be out")
            terms = {name: self._term(name) for name in rivals}
            if all(now - renewed > terms[name] + _CLOCK_STEP for name, renewed in rivals.items()):
                for name in rivals:
                    self._own.with_name(name).delete()
                self._heart.start()
                return True
            self._own.delete()
            if any(first_seen.setdefault(name, renewed) != renewed for name, renewed in rivals.items()):
                break
            longest = max(longest, *terms.values())
            time.sleep(random.SystemRandom().uniform(*_BACK_OFF_SECONDS))
        return False

    def check(self) -> None:
        """Before each write."""
        if self._overdue:
            self._renew()
        if self._lost or self._overdue:
            raise RunError(
                f"this run lost its claim on {self._prefix}, because it stalled or another run took over, so it writes "
                "no more. The same command goes on from what is stored"
            )

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        with contextlib.suppress(OSError):  # it lapses by itself
            self._own.delete()

    @property
    def _overdue(self) -> bool:
        return self._renewed.seconds > _WRITE_WITHIN * self._seconds

    def _keep_renewing(self) -> None:
        while not self._released.wait(_RENEW_AFTER * self._seconds):
            with contextlib.suppress(OSError):  # `check` reports an outage that lasts
                self._renew()

    def _renew(self) -> None:
        with self._turn:
            began = _Stopwatch()
            self._lost = self._lost or not self._own.is_file()  # whoever takes over deletes it
            if self._lost:
                return
            self._own.put(self._content)
            if self._renewed.seconds >= self._seconds:  # it had lapsed, so a claimant may be just now taking over
                self._lost = set(self._claims()) != {self._own.name} or began.seconds > _WRITE_WITHIN * self._seconds
            self._renewed = began

    def _claims(self) -> dict[str, float]:
        """When each was last renewed."""
        return {name: each.mtime_ns / 1e9 for name, each in self._own.parent.listing().items() if each.is_file}

    def _term(self, name: str) -> float:
        """A claim lasts as long as its holder said."""
        try:
            return float(json.loads(self._own.with_name(name).read_bytes())["seconds"])
        except (FileNotFoundError, json.JSONDecodeError, KeyError, TypeError):
            return self._seconds


class _Stopwatch:
    """The monotonic clock stands still while a laptop sleeps, and the wall clock can be set back."""

    def __init__(self) -> None:
        self._monotonic, self._wall = time.monotonic(), time.time()

    @property
    def seconds(self) -> float:
        return max(time.monotonic() - self._monotonic, time.time() - self._wall)


def _lease_seconds() -> float:
    given = os.environ.get("TSS_LEASE_SECONDS") or _SECONDS
    with contextlib.suppress(ValueError):
        if _LEAST_SECONDS <= float(given) < math.inf:
            return float(given)
    raise InputError(f"TSS_LEASE_SECONDS must be a number of at least {_LEAST_SECONDS}, not {given!r}")
