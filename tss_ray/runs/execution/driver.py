"""Running a task over a job's images: check, resume, pilot, then store rows as an engine finishes them."""

from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from tss_ray.config.job import Job
from tss_ray.models.pace import Pace
from tss_ray.runs.execution.engine import Engine, Observer, RunningEngine
from tss_ray.runs.execution.interrupts import deferred_interrupts
from tss_ray.runs.execution.plan import input_warnings, prepare
from tss_ray.runs.execution.recorder import RunRecorder
from tss_ray.runs.execution.resume import REOPENING, drop_unsettled, finished_rows
from tss_ray.runs.execution.slow_images import SlowImageWatch
from tss_ray.runs.execution.task import Forecast, Plan, Task
from tss_ray.runs.reader import StoredRun, read_run
from tss_ray.runs.rows import ERROR, Row, count_verdicts
from tss_ray.runs.writer import RunWriter
from tss_ray.wording import duration, significance_level

_ABOUT_THE_IMAGES = {"sizes": "size", "eight_bit": "eight_bit"}  # the manifest's lists, and each one's key in a row
_VALUES_KEPT = 2  # in each: enough to tell that images vary


def run_task(job: Job, task: Task, engine: Engine, observer: Observer) -> StoredRun:
    plan, out = prepare(job, task), task.folder(job)
    with RunWriter.locked(out, task.schema) as writer:
        recorder = RunRecorder(writer, task.kind, plan.job, plan.fingerprint, plan.worker_config.behaviour)
        if len(done := finished_rows(plan, recorder)):
            observer.note(f"{len(done):,} of {len(plan.indexes):,} images are already finished in {out}")
        if recorder.manifest.get(REOPENING):
            observer.note(
                "max_samples is larger, so the undecided images are tried again. That raises an image's chance of a "
                f"false certificate to at most {significance_level(recorder.manifest):g}"
            )
        plan = plan.with_seed(int(recorder.manifest["noise_seed"]))
        recorder.select(plan.indexes)
        recorder.manifest |= task.entries() | {
            **{entry: recorder.manifest.get(entry) if len(done) else [] for entry in _ABOUT_THE_IMAGES},
            "labelled": any(label is not None for label in plan.labels.values()),
            "class_names": plan.model.class_names,
            "model_notes": plan.model.notes,
            "pilot": recorder.manifest.get("pilot"),
        }
        if len(done) < len(plan.labels):
            _make_rows(_run_pilot(plan, recorder, observer), done, recorder, engine, observer)
        else:
            drop_unsettled(recorder)
            recorder.write(state="finished")
    return read_run(out, task.kind, task.schema)


def _run_pilot(plan: Plan, recorder: RunRecorder, observer: Observer) -> Plan:
    """Returns the plan at the pilot's pace."""
    for note in (*plan.model.notes, _preprocessing_in_words(plan)):
        observer.note(note)
    doubts = input_warnings(plan)
    for warning in doubts:  # before the pilot, since they may be why it fails
        observer.warn(warning)
    stored = (recorder.manifest["pilot"] or {}).get("pace")
    pilot = plan.task.pilot(plan.with_pace(stored and Pace(**stored)), observer.note)
    recorder.manifest["pilot"] = asdict(pilot) | {"warnings": [*doubts, *pilot.warnings]}
    for warning in pilot.warnings:
        observer.warn(warning)
    return plan.with_pace(pilot.pace, Forecast(pilot.votes_an_image, pilot.seconds_an_image))


def _make_rows(plan: Plan, done: pa.Table, recorder: RunRecorder, engine: Engine, observer: Observer) -> None:
    selected = np.arange(plan.indexes.start, plan.indexes.stop, plan.indexes.step)
    todo = {index: plan.labels[index] for index in selected[~np.isin(selected, done["index"].to_numpy())].tolist()}
    verdicts, waiting = count_verdicts(done), set(todo)
    pilot = recorder.manifest["pilot"]
    drop_unsettled(recorder)
    # In this order the attempt is closed before the engine, which may take seconds to wind down.
    with deferred_interrupts() as interrupted, ExitStack() as stack, recorder.running():
        started = stack.enter_context(engine(plan.worker_config, todo, observer))
        if started.like_the_pilot:
            _estimate(started, (pilot["mean_seconds"] or pilot["seconds_an_image"]) * len(todo), observer)
        slow_images = SlowImageWatch(pilot["seconds_an_image"], plan.source.name, observer.warn)
        for rows in started.new_rows:
            slow_images.follow(started.in_progress())
            for row in rows:
                waiting.remove(row["index"])
                verdicts[row["verdict"]] += 1
                if row["verdict"] == ERROR and verdicts[ERROR] == 1:  # its cause may spoil the rest of a long run too
                    observer.warn(f"the first error, on {row['name']}: {row['reason']}")
            if _record_image_facts(recorder.manifest, rows):
                recorder.write()
            recorder.writer.add(rows)
            recorder.finished = not waiting
            observer.progress(verdicts, len(plan.indexes))
            if interrupted.is_set() and waiting:
                raise KeyboardInterrupt


def _estimate(started: RunningEngine, work: float, observer: Observer) -> None:
    seconds = started.delay + work / started.workers
    observer.note(f"Time estimate: about {duration(seconds)} on {started.workers} worker(s), more if many are hard")
    if isinstance(observer, Observer):  # any object with `note`, `warn` and `progress` may watch
        observer.expect(seconds)


def _preprocessing_in_words(plan: Plan) -> str:
    form, normalisation = plan.form, plan.model.normalisation
    target = " × ".join(map(str, form.resize)) if isinstance(form.resize, tuple) else form.resize
    steps = [f"{form.interpolation} resize to {target}" if form.resize else "" if form.size else "no resize"]
    if form.size and form.size != form.resize:
        steps.append(f"{'' if form.resize else 'resize and '}crop to {form.size[0]} × {form.size[1]}")
    if plan.model.channel_order == "bgr":
        steps.append("blue first")
    if normalisation:
        mean, std = (", ".join(f"{value:g}" for value in values) for values in normalisation)
        steps.append(f"mean ({mean}) and std ({std})")
    else:
        steps.append("no normalisation, so the model gets pixels in [0, 1]")
    return f"Preprocessing: {', '.join(filter(None, steps))}"


def _record_image_facts(manifest: dict[str, Any], rows: list[Row]) -> bool:
    """Adds the sizes and bit depths that are new, and says whether any were. None stands for unknown earlier rows."""
    changed = False
    for entry, key in _ABOUT_THE_IMAGES.items():
        known = manifest[entry]
        for value in (row.get(key) for row in rows):
            if known is not None and value is not None and value not in known and len(known) < _VALUES_KEPT:
                known.append(value)
                changed = True
    return changed
