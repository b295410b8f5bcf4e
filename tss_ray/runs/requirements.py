"""A job's `require`, held against a run's figures. This needs neither torch nor Ray."""

from typing import Any

BROKEN_CERTIFICATES = "broken_certificates"

# The keys of `require` that each command tests. One job file serves both commands, so it may hold keys for either.
TESTED_KEYS = {
    "certify": ("certified_accuracy", "certified_share", "smoothed_accuracy", "plain_accuracy", "images"),
    "attack": ("empirical_accuracy", "images"),
}


def required_of(command: str, job: dict[str, Any]) -> dict[str, float]:
    """The least value of each figure that this command tests."""
    return {key: least for key, least in job.get("require", {}).items() if key in TESTED_KEYS[command]}


def unmet(required: dict[str, float], figures: dict[str, Any]) -> dict[str, float]:
    """The requirements that the figures miss. A figure that is absent or NaN misses."""
    return {key: least for key, least in required.items() if not (figures[key] or 0) >= least}


def with_broken_certificates(summary: dict[str, Any], count: int, job: dict[str, Any]) -> dict[str, Any]:
    """One broken certificate puts the others in doubt, so it misses any `require`."""
    missed = {BROKEN_CERTIFICATES: 0} if count and job.get("require") else {}
    return summary | {BROKEN_CERTIFICATES: count, "unmet": summary["unmet"] | missed}
