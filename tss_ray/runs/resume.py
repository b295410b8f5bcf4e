"""Deciding whether a job may go on in a folder that already holds rows."""

from tss_ray.data import Source
from tss_ray.models.behaviour import first_changed
from tss_ray.runs.attempt import Attempt
from tss_ray.runs.folder import refuse
from tss_ray.runs.rows import ERROR, Row
from tss_ray.runs.stored import earlier_run
from tss_ray.runs.task import Plan

_COMPARED = ["index", "name", "label", "verdict", "digest", "plain_prediction"]
_ASKED_AGAIN = 16  # images


def finished_rows(plan: Plan, attempt: Attempt) -> list[Row]:
    """What earlier attempts finished, by index; `attempt` then resumes their run. Error rows do not count."""
    task = plan.assignment.task
    earlier = earlier_run(plan.assignment.folder, task.kind, task.schema)
    stored = earlier.table.select(_COMPARED).to_pylist() if earlier else []
    rows = [row for row in stored if row["verdict"] != ERROR]
    if earlier and rows:
        changes = attempt.changes_since(earlier, plan.model.module)
        if not changes and (change := _data_change(plan, rows, stored) or _answer_change(plan, rows)):
            changes = [change]
        refuse(f"{earlier.out} holds results of another job", changes)
        attempt.resume(earlier)
    return rows


def _data_change(plan: Plan, rows: list[Row], stored: list[Row]) -> str | None:
    source = plan.assignment.source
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
    answered = [row for row in rows if row["plain_prediction"] is not None]
    asked = answered[:: len(answered) // _ASKED_AGAIN + 1]
    images = [plan.assignment.source.read(row["index"], plan.assignment.form) for row in asked]
    if (place := first_changed(plan.model.module, images, [row["plain_prediction"] for row in asked])) is None:
        return None
    return f"the model no longer gives class {asked[place]['plain_prediction']} for {asked[place]['name']}"


def _first_gone(source: Source, stored: list[Row]) -> str | None:
    """Error rows count here: the file that a user deletes is the damaged one."""
    names = set(map(source.name, range(len(source))))
    return next((row["name"] for row in stored if row["name"] not in names), None)
