"""Deciding whether a job may go on in a folder that already holds rows."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from tss_ray.data import Source
from tss_ray.errors import InputError
from tss_ray.models.behaviour import CHANGED, behaves_as_stored, first_changed
from tss_ray.runs.changes import describe_changes
from tss_ray.runs.kinds import KINDS
from tss_ray.runs.plan import Plan
from tss_ray.runs.rows import ERROR, Row
from tss_ray.runs.stored import MANIFEST, RESULTS, part_files, read_manifest, read_part
from tss_ray.storage import Place

_COMPARED = ["index", "name", "label", "verdict", "digest", "plain_prediction"]
_ASKED_AGAIN = 16  # images


@dataclass
class Earlier:
    """What earlier sittings finished. Error rows do not count."""

    indexes: set[int] = field(default_factory=set)
    verdicts: Counter[str] = field(default_factory=Counter)
    manifest: dict[str, Any] = field(default_factory=dict)


def earlier_work(plan: Plan, out: Place) -> Earlier:
    if not (out / MANIFEST).exists():
        if (out / RESULTS).is_dir() and any((out / RESULTS).iterdir()):
            raise InputError(f"{out / RESULTS} holds files, but there is no {MANIFEST} beside it; choose another out")
        return Earlier()
    earlier = Earlier(manifest=read_manifest(out))
    kind = plan.assignment.task.kind
    if earlier.manifest["kind"] != kind:
        raise InputError(f"{out} holds the results of tss {earlier.manifest['kind']}; choose another out")
    changes = describe_changes(earlier.manifest["fingerprint"], plan.fingerprint)
    if not changes and not behaves_as_stored(earlier.manifest, plan.model.module):
        changes = [CHANGED]
    parts = (read_part(path, KINDS[kind].schema).select(_COMPARED) for path in part_files(out))
    stored = [row for part in parts for row in part.to_pylist()]
    rows = [row for row in stored if row["verdict"] != ERROR]
    if rows and (change := "; ".join(changes) or _data_change(plan, rows, stored) or _answer_change(plan, rows)):
        raise InputError(f"{out} holds results of another job: {change}. Undo that, or choose another out")
    earlier.indexes.update(row["index"] for row in rows)
    earlier.verdicts.update(row["verdict"] for row in rows)
    return earlier if earlier.indexes else Earlier()


def _data_change(plan: Plan, rows: list[Row], stored: list[Row]) -> str | None:
    source, rows = plan.assignment.source, sorted(rows, key=lambda row: row["index"])
    for row in rows:
        index, name = row["index"], row["name"]
        if (index >= len(source) or source.name(index) != name) and (gone := _first_gone(source, stored)):
            return f"the data changed: {gone} is gone, which renumbers the images after it"
        if index not in plan.labels:
            return f"the data selection no longer includes image {index} ({name}), and may only grow"
        if source.name(index) != name:
            return f"the data changed: image {index} was {name} and is now {source.name(index)}"
    for row, digest in zip(rows, source.digests([row["index"] for row in rows]), strict=True):
        index, name = row["index"], row["name"]
        if digest != row["digest"]:
            return f"the data changed: image {index} ({name}) has other content"
        if plan.labels[index] != row["label"]:
            return f"the data or the model's classes changed: {name} had label {row['label']}, now {plan.labels[index]}"
    return None


def _answer_change(plan: Plan, rows: list[Row]) -> str | None:
    """The run's own images can show a change that the fixed ones do not, also where no behaviour was stored."""
    answered = sorted((row for row in rows if row["plain_prediction"] is not None), key=lambda row: row["index"])
    asked = answered[:: len(answered) // _ASKED_AGAIN + 1]
    images = [plan.assignment.source.read(row["index"], plan.assignment.form) for row in asked]
    if (place := first_changed(plan.model.module, images, [row["plain_prediction"] for row in asked])) is None:
        return None
    return f"the model no longer gives class {asked[place]['plain_prediction']} for {asked[place]['name']}"


def _first_gone(source: Source, stored: list[Row]) -> str | None:
    """Error rows count here: the file that a user deletes is the damaged one."""
    names = set(map(source.name, range(len(source))))
    return next((row["name"] for row in sorted(stored, key=lambda row: row["index"]) if row["name"] not in names), None)
