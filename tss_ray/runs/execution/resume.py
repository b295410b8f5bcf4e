"""Deciding whether a job may go on in a folder that already holds rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tss_ray.data import Source
from tss_ray.models.behaviour import first_changed
from tss_ray.models.denoiser import without_denoiser
from tss_ray.runs.execution.recorder import RunRecorder
from tss_ray.runs.execution.task import Plan
from tss_ray.runs.folder import refuse_changes
from tss_ray.runs.reader import earlier_run
from tss_ray.runs.rows import ERROR

UNDECIDED = "undecided"
REOPENING = "reopening"  # in the manifest, until the undecided rows of a smaller budget are gone

_COMPARED = ["index", "name", "label", "verdict", "digest", "plain_prediction", "samples"]
_ASKED_AGAIN = 16  # images
_ROWS_AT_ONCE = 2**14


def finished_rows(plan: Plan, recorder: RunRecorder) -> pa.Table:
    """The index and verdict of each row that need not be made again; `recorder` then resumes their run."""
    task = plan.task
    schema = pa.schema(map(task.schema.field, _COMPARED))
    earlier = earlier_run(plan.worker_config.folder, task.kind, schema)
    stored = earlier.table if earlier else schema.empty_table()
    rows = stored.filter(pc.field("verdict") != ERROR)
    if earlier and (len(rows) or "attempts" in earlier.manifest):
        undecided = rows.filter(pc.field("verdict") == UNDECIDED)
        budget = recorder.manifest["fingerprint"].get("max_samples")
        if raised := _is_raised(budget, earlier.manifest["fingerprint"].get("max_samples"), rows):
            earlier.manifest["fingerprint"]["max_samples"] = budget
        changes = recorder.changes_since(earlier, plan.model.module)
        if not changes and (change := _data_change(plan, rows, stored) or _answer_change(plan, rows)):
            changes = [change]
        refuse_changes(f"{earlier.out} holds results of another job", changes)
        recorder.resume(earlier)
        if raised and len(undecided):
            recorder.manifest |= {"attempts": earlier.manifest.get("attempts", 1) + 1, REOPENING: True}
        if recorder.manifest.get(REOPENING):
            rows = rows.filter(pc.field("verdict") != UNDECIDED)
    return rows.select(["index", "verdict"])


def drop_unsettled(recorder: RunRecorder) -> None:
    """The rows that `finished_rows` left out. The larger level is stored first, so that no kill can hide an attempt."""
    if recorder.manifest.get(REOPENING):
        recorder.write()
        recorder.writer.drop(UNDECIDED)
        del recorder.manifest[REOPENING]
        recorder.write()
    recorder.writer.drop(ERROR)


def _is_raised(budget: int | None, before: int | None, rows: pa.Table) -> bool:
    """The default differs by image, so any budget counts as larger that is over what any image spent."""
    return budget is not None and budget > (before or pc.max(rows["samples"]).as_py() or 0)


def _in_parts(rows: pa.Table, *columns: str) -> Iterator[list[list]]:
    for part in rows.select(columns).to_batches(_ROWS_AT_ONCE):
        yield [column.to_pylist() for column in part.columns]


def _data_change(plan: Plan, rows: pa.Table, stored: pa.Table) -> str | None:
    source, count = plan.source, len(plan.source)
    for indexes, names in _in_parts(rows, "index", "name"):
        for index, name in zip(indexes, names, strict=True):
            renamed = index >= count or source.name(index) != name
            if renamed and (gone := _first_gone(source, stored)):
                return f"the data changed: {gone} is gone, which renumbers the images after it"
            if index not in plan.labels:
                return f"the data selection no longer includes image {index} ({name}), and may only grow"
            if renamed:
                return f"the data changed: image {index} was {name} and is now {source.name(index)}"
    for indexes, digests, labels in _in_parts(rows, "index", "digest", "label"):
        for index, digest, label, now in zip(indexes, digests, labels, source.digests(indexes), strict=True):
            if now != digest:
                return f"the data changed: image {index} ({source.name(index)}) has other content"
            if plan.labels[index] != label:
                changed = f"{source.name(index)} had label {label}, now {plan.labels[index]}"
                hint = " (data.label_column=none reads no labels from a table)" if label is None else ""
                return f"the data or the model's classes changed: {changed}{hint}"
    return None


def _answer_change(plan: Plan, rows: pa.Table) -> str | None:
    """The run's own images can show a change that the fixed ones do not, also where no behaviour was stored."""
    answered = np.flatnonzero(rows["plain_prediction"].is_valid())
    asked = rows.take(answered[:: len(answered) // _ASKED_AGAIN + 1]).to_pylist()
    images = [plan.source.read(row["index"], plan.form) for row in asked]
    if (
        place := first_changed(without_denoiser(plan.model.module), images, [row["plain_prediction"] for row in asked])
    ) is None:
        return None
    return f"the model no longer gives class {asked[place]['plain_prediction']} for {asked[place]['name']}"


def _first_gone(source: Source, stored: pa.Table) -> str | None:
    """Error rows count here: the file that a user deletes is the damaged one."""
    names = set(map(source.name, range(len(source))))
    return next((name for name in stored["name"].to_pylist() if name not in names), None)
