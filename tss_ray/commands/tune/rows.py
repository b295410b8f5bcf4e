"""A study's stored rows and its headline figures (docs/tuning.md).

A row is one report of one trial. Its counts are the trial's totals so far, so a trial's last row is its state.
"""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from tss_ray.runs.rows import Row

KIND = "tune"
RUNNING = "running"
FINISHED = "finished"
STOPPED_EARLY = "stopped_early"
TOO_SMALL = "too_small"  # the noise is too weak for any model to be certified within the budget
FAILED = "failed"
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
_REPORT_COLUMNS = ("index", "image", "verdict")


def last_rows(rows: Iterable[Row]) -> dict[int, Row]:
    """Returns each trial's last row, by its number. `rows` must be in order of arrival."""
    return dict(sorted({row["trial"]: row for row in rows}.items()))


def best(trials: Iterable[Row]) -> Row | None:
    """Returns the trial that certified most, among those that finished and certified any. Fewer votes win a tie."""
    eligible = [trial for trial in trials if trial["state"] == FINISHED and trial["certified"]]
    return min(eligible, key=lambda trial: (-trial["certified"], trial["votes"], trial["trial"]), default=None)


def summarise(table: pa.Table, selected: int, manifest: dict[str, Any]) -> dict[str, Any]:
    """Returns a study's headline figures. `selected` is the number of trials planned.

    Accuracies are on the validation images, except for those under `test`.
    """
    trials = [
        {key: value for key, value in row.items() if key not in _REPORT_COLUMNS} | {"noise": json.loads(row["noise"])}
        for row in last_rows(table.to_pylist()).values()
    ]
    states = Counter(trial["state"] for trial in trials)
    images = len(manifest["validation"]["indexes"])
    unfinished = selected - len(trials) + states[RUNNING]
    stopped = [trial for trial in trials if trial["state"] == STOPPED_EARLY]
    return {
        "state": manifest["state"],
        "images": images,
        "planned": selected,
        **{state: states[state] for state in STATES},
        "unfinished": unfinished,
        "trials": trials,
        "winner": None if unfinished else best(trials),
        "votes": sum(trial["votes"] for trial in trials),
        "images_skipped": sum(images - trial["images"] for trial in stopped),
        # Each stopped trial's mean votes per image, times the images that it skipped.
        "votes_saved_estimate": round(sum(trial["votes"] * (images / trial["images"] - 1) for trial in stopped)),
        "test": (manifest.get("winner") or {}).get("test"),  # the summary of the winner's own certification
        "seconds": manifest.get("seconds"),
    }
