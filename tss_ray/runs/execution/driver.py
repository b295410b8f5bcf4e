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

# The manifest's lists of what the images are like, and each one's key in a row.
_IMAGE_FACTS = {"sizes": "size", "eight_bit": "eight_bit"}
_VALUES_KEPT = 2  # in each list: enough to tell that images vary


def run_task(job: Job, task: Task, engine: Engine, observer: Observer) -> StoredRun:
    """Give each of the job's images a row, keeping those that earlier attempts stored, and return the stored run."""
    plan = prepare(job, task)
    out = task.folder(job)
    with RunWriter.locked(out, task.schema) as writer:
        recorder = RunRecorder(writer, task.kind, plan.job, plan.fingerprint, plan.worker_config.behaviour)
        done = finished_rows(plan, recorder)
        _note_resuming(plan, len(done), recorder.manifest, observer)
        plan = plan.with_seed(int(recorder.manifest["noise_seed"]))
        _record_plan(plan, recorder, resumed=len(done) > 0)
        if len(done) < len(plan.labels):
            plan = _run_pilot(plan, recorder, observer)
            _make_rows(plan, done, recorder, engine, observer)
        else:
            drop_unsettled(recorder)
            recorder.write(state="finished")
    return read_run(out, task.kind, task.schema)


def _note_resuming(plan: Plan, done: int, manifest: dict[str, Any], observer: Observer) -> None:
    if done:
        observer.note(f"{done:,} of {len(plan.indexes):,} images are already finished in {plan.worker_config.folder}")
    if manifest.get(REOPENING):
        observer.note(
            "max_samples is larger, so the undecided images are tried again. That raises an image's chance of a "
            f"false certificate to at most {significance_level(manifest):g}"
        )


def _record_plan(plan: Plan, recorder: RunRecorder, resumed: bool) -> None:
    """Add to the manifest what is known before the pilot. Nothing is written yet."""
    recorder.select(plan.indexes)
    image_facts: dict[str, Any] = {entry: recorder.manifest.get(entry) if resumed else [] for entry in _IMAGE_FACTS}
    recorder.manifest |= {
        **plan.task.entries(),
        **image_facts,
        "labelled": plan.labelled,
        "class_names": plan.model.class_names,
        "model_notes": plan.model.notes,
        "pilot": recorder.manifest.get("pilot"),
    }


def _run_pilot(plan: Plan, recorder: RunRecorder, observer: Observer) -> Plan:
    """Try the task on a few images, and return the plan with the pace and the forecast that this found."""
    for note in (*plan.model.notes, _preprocessing_in_words(plan)):
        observer.note(note)
    early_warnings = input_warnings(plan)
    for warning in early_warnings:  # before the pilot, since they may be why it fails
        observer.warn(warning)
    stored_pace = (recorder.manifest["pilot"] or {}).get("pace")
    pilot = plan.task.pilot(plan.with_pace(stored_pace and Pace(**stored_pace)), observer.note)
    recorder.manifest["pilot"] = asdict(pilot) | {"warnings": [*early_warnings, *pilot.warnings]}
    for warning in pilot.warnings:
        observer.warn(warning)
    return plan.with_pace(pilot.pace, Forecast(pilot.votes_an_image, pilot.seconds_an_image))


def _make_rows(plan: Plan, done: pa.Table, recorder: RunRecorder, engine: Engine, observer: Observer) -> None:
    """Start the engine on the images that are not done, and store their rows as they come."""
    selected = np.arange(plan.indexes.start, plan.indexes.stop, plan.indexes.step)
    left = selected[~np.isin(selected, done["index"].to_numpy())]
    todo = {index: plan.labels[index] for index in left.tolist()}
    waiting = set(todo)
    verdicts = count_verdicts(done)
    pilot = recorder.manifest["pilot"]
    drop_unsettled(recorder)
    # In this order the attempt is closed before the engine, which may take seconds to wind down.
    with deferred_interrupts() as interrupted, ExitStack() as stack, recorder.running():
        running = stack.enter_context(engine(plan.worker_config, todo, observer))
        if running.like_the_pilot:
            seconds_an_image = pilot["mean_seconds"] or pilot["seconds_an_image"]
            _note_time_estimate(running, seconds_an_image * len(todo), observer)
        slow_images = SlowImageWatch(pilot["seconds_an_image"], plan.source.name, observer.warn)
        for rows in running.new_rows:
            slow_images.follow(running.in_progress())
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


def _note_time_estimate(running: RunningEngine, worker_seconds: float, observer: Observer) -> None:
    seconds = running.start_seconds + worker_seconds / running.workers
    observer.note(f"Time estimate: about {duration(seconds)} on {running.workers} worker(s), more if many are hard")
    if isinstance(observer, Observer):  # any object with `note`, `warn` and `progress` may watch
        observer.expect(seconds)


def _preprocessing_in_words(plan: Plan) -> str:
    form = plan.form
    steps = []
    if form.resize:
        target = " × ".join(map(str, form.resize)) if isinstance(form.resize, tuple) else form.resize
        steps.append(f"{form.interpolation} resize to {target}")
    elif not form.size:
        steps.append("no resize")
    if form.size and form.size != form.resize:
        verb = "crop" if form.resize else "resize and crop"
        steps.append(f"{verb} to {form.size[0]} × {form.size[1]}")
    if plan.model.channel_order == "bgr":
        steps.append("blue first")
    if plan.model.normalisation:
        mean, std = (", ".join(f"{value:g}" for value in values) for values in plan.model.normalisation)
        steps.append(f"mean ({mean}) and std ({std})")
    else:
        steps.append("no normalisation, so the model gets pixels in [0, 1]")
    return f"Preprocessing: {', '.join(steps)}"


def _record_image_facts(manifest: dict[str, Any], rows: list[Row]) -> bool:
    """Add the sizes and bit depths that are new to the manifest, and say whether any were."""
    changed = False
    for entry, key in _IMAGE_FACTS.items():
        known = manifest[entry]
        if known is None:  # earlier rows were stored without this list, so it could never be complete
            continue
        for row in rows:
            value = row.get(key)
            if value is not None and value not in known and len(known) < _VALUES_KEPT:
                known.append(value)
                changed = True
    return changed
