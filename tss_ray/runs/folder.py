"""What every command does with its folder: lock it, word a failed write, and refuse another job's work."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from tss_ray.errors import InputError
from tss_ray.storage import Place, claimed, writing

# The entries of a fingerprint whose values would tell a reader nothing.
_DIGESTS = {
    "model": "the model changed (its code, weights or normalisation)",
    "plugins": "the plug-ins or their code changed",
    "data": "the training images or their labels changed",
    "validation": "the validation images, their labels or their preprocessing changed",
}


@contextmanager
def locked(folder: Place, rival: str = "another run is writing to") -> Iterator[None]:
    """Be the folder's only writer, or raise InputError."""
    with ExitStack() as stack:
        with saving(folder):
            stack.enter_context(claimed(folder, f"{rival} {folder}; wait for it, or choose another out"))
        yield


def saving(folder: Place) -> AbstractContextManager[None]:
    """Word a failed write inside the block, for work that can be resumed."""
    return writing(folder, "what is stored is intact, and once that is mended, the same command goes on from there")


def describe_changes(stored: Any, wanted: Any, **digests: str) -> list[str]:
    """How two fingerprints differ, in one phrase a setting. `digests` has other words for a changed digest."""
    as_stored = json.loads(json.dumps(wanted))  # tuples become lists
    return list(_changes(stored, as_stored, _DIGESTS | digests, ""))


def refuse_changes(conflict: str, changes: list[str], advice: str = "Undo that, or choose another out") -> None:
    """Raise InputError if there are changes, with the conflict, the changes and the advice."""
    if changes:
        raise InputError(f"{conflict}: {'; '.join(changes)}. {advice}")


def _changes(stored: Any, wanted: Any, digests: Mapping[str, str], name: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(wanted, dict) and name not in digests:
        for key in stored | wanted:
            yield from _changes(stored.get(key), wanted.get(key), digests, f"{name}.{key}".lstrip("."))
    elif stored != wanted:
        yield digests.get(name) or f"{name} was {_shown(stored)} and is now {_shown(wanted)}"


def _shown(value: Any) -> str:
    return "not set" if value is None else json.dumps(value)[:80]
