"""A study's stored rows and its headline figures (docs/tuning.md).

A row is one report of one trial. Its counts are the trial's totals so far, so a trial's last row is how it stands.
"""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from tss_ray.runs.rows import Row

KIND = "tune"
RUNNING, FINISHED, STOPPED_EARLY, TOO_SMALL, FAILED = "running", "finished", "stopped_early", "too_small", "failed"
STATES = (FINISHED, STOPPED_EARLY, TOO_SMALL, FAILED, RUNNING)

SCHEMA = pa.schema(
    [
        ("index", pa.int64()),  # of the report, in order of arrival
        ("trial", pa.int64()),
        ("noise", pa.string()),  # JSON: a job's `noise` section
        ("state", pa.string()),
        ("reason", pa.string()),  # why it ended before its last image
        ("images", pa.int64()),
        ("certified", pa.int64()),
        ("correct", pa.int64()),  # by the smoothed classifier, on the clean image
        ("certified_accuracy", pa.float64()),  # these two are shares of `images`
        ("clean_accuracy", pa.float64()),
        ("votes", pa.int64()),
        ("seconds", pa.float64()),
        ("model", pa.string()),  # the digest of the model that voted
        ("image", pa.int64()),  # these two are about the image that this report adds, if it adds one
        ("verdict", pa.string()),
    ]
)
_OF_THE_REPORT = ("index", "image", "verdict")


def last_rows(rows: Iterable[Row]) -> dict[int, Row]:
    """By trial. `rows` are in order of arrival."""
    return dict(sorted({row["trial"]: row for row in rows}.items()))


def best(trials: Iterable[Row]) -> Row | None:
    """Only trials that finished every image compete. A tie goes to fewer votes, and certifying nothing wins nothing."""
    entrants = [trial for trial in trials if trial["state"] == FINISHED and trial["certified"]]
    return min(entrants, key=lambda trial: (-trial["certified"], trial["votes"], trial["trial"]), default=None)


def summarise(table: pa.Table, selected: int, manifest: dict[str, Any]) -> dict[str, Any]:
    """`selected` is the number of trials planned. Accuracies are on validation images, but for those under `test`."""
    trials = [
        {key: value for key, value in row.items() if key not in _OF_THE_REPORT} | {"noise": json.loads(row["noise"])}
        for row in last_rows(table.to_pylist()).values()
    ]
    states, images = Counter(trial["state"] for trial in trials), len(manifest["validation"]["indexes"])
    unfinished = selected - len(trials) + states[RUNNING]
    cut = [trial for trial in trials if trial["state"] == STOPPED_EARLY]
    return {
        "state": manifest["state"],
        "images": images,
        "planned": selected,
        **{state: states[state] for state in STATES},
        "unfinished": unfinished,
        "trials": trials,
        "winner": None if unfinished else best(trials),
        "votes": sum(trial["votes"] for trial in trials),
        "images_skipped": sum(images - trial["images"] for trial in cut),
        # Each stopped trial's mean votes an image, times the images that it skipped.
        "votes_saved_estimate": round(sum(trial["votes"] * (images / trial["images"] - 1) for trial in cut)),
        "test": (manifest.get("winner") or {}).get("test"),  # the summary of the winner's own certification
        "seconds": manifest.get("seconds"),
    }
