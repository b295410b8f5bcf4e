"""When two stored runs are about the same classifier. Resuming, attacks and reports must agree on that.

It needs no torch, so that a report can ask too. `models/behaviour.py` makes the records that are compared here.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

CLASSIFIER = ("model", "preprocessing", "noise", "precision", "plugins")  # keys of a run's fingerprint

_LOGIT_TOLERANCE = 0.01  # of the largest value; machines round differently, most of all at 8 or 16 bits
_CONSTANT_TOLERANCE = 1e-5  # of a constant's norm; the model may have computed it from its weights


def same_behaviour(stored: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two records of behaviour, on images of one shape, can be those of one model."""
    if stored["packed"] != other["packed"]:
        return False
    tolerance = _LOGIT_TOLERANCE * np.abs(stored["sketch"]).max()
    if not np.allclose(other["sketch"], stored["sketch"], rtol=0, atol=tolerance):
        return False
    return not (_are_comparable(stored, other) and _traces_differ(stored["trace"], other["trace"]))


def behaviour_to_keep(stored: dict[str, Any] | None, today: dict[str, Any] | None) -> dict[str, Any] | None:
    """The record that a resumed run stores: its first one, with today's trace if its own can no longer be compared."""
    if not stored or not today:
        return stored or today
    if stored["shape"] != today["shape"] or _are_comparable(stored, today):
        return stored
    return stored | {"trace": today["trace"]}


def _are_comparable(stored: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two records have traces from the same libraries. An upgrade may itself change the operators."""
    return "trace" in stored and "trace" in other and stored["trace"]["libraries"] == other["trace"]["libraries"]


def _traces_differ(stored: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    if stored["output"]["operators"] != other["output"]["operators"]:
        return True
    if _constants_differ(stored["output"], other["output"]):
        return True
    # Side steps may come and go, as when a model warns only once. While they stay, their constants must stay too.
    has_same_side_steps = stored["side"]["operators"] == other["side"]["operators"]
    return has_same_side_steps and _constants_differ(stored["side"], other["side"])


def _constants_differ(stored: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    if stored["exact_constants"] != other["exact_constants"]:
        return True
    pairs = zip(stored["float_constants"], other["float_constants"], strict=True)
    for (norm, projection), (other_norm, other_projection) in pairs:
        tolerance = _CONSTANT_TOLERANCE * norm
        if abs(other_norm - norm) > tolerance or abs(other_projection - projection) > tolerance:
            return True
    return False
