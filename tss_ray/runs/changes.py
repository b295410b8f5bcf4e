"""Saying how two fingerprints differ."""

import json
from collections.abc import Mapping
from typing import Any

_MODEL = {"model": "the model changed (its code, weights or normalisation)"}


def describe_changes(stored: Any, wanted: Any, digests: Mapping[str, str] = _MODEL, name: str = "") -> list[str]:
    """One phrase a changed setting. `digests` words the entries whose values would tell a reader nothing."""
    if stored == wanted:
        return []
    if isinstance(stored, dict) and isinstance(wanted, dict):
        inner = ((stored.get(key), wanted.get(key), digests, f"{name}.{key}".lstrip(".")) for key in stored | wanted)
        return [change for each in inner for change in describe_changes(*each)]
    was, now = ("not set" if value is None else json.dumps(value)[:80] for value in (stored, wanted))
    return [digests.get(name) or f"{name} was {was} and is now {now}"]
