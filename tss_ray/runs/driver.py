"""One sitting of a job: check, resume, pilot, then store rows as an engine finishes them."""

import contextlib
import time
from dataclasses import asdict
from typing import Any

from tss_dashboards.wording import duration
from tss_ray.errors import InputError
from tss_ray.jobs.job import Job
from tss_ray.models.pace import Pace
from tss_ray.runs.engine import Engine, Observer
from tss_ray.runs.interrupts import deferred_interrupts
from tss_ray.runs.overdue import Overdue
from tss_ray.runs.plan import Plan, prepare
from tss_ray.runs.resume import Earlier, earlier_work
from tss_ray.runs.rows import Row
from tss_ray.runs.store import Store
from tss_ray.runs.stored import FORMAT, Run, load
from tss_ray.runs.task import Task
from tss_ray.storage.upload import as_given
from tss_ray.versions import package_versions


def drive(job: Job, task: Task, engine: Engine, observer: Observer) -> Run:
    plan, out = prepare(job, task), task.folder(job)
    with Store.locked(out, task.kind) as store:
        earlier = earlier_work(plan, out)
        todo = {index: label for index, label in plan.labels.items() if index not in earlier.indexes}
        if earlier.indexes:
            observer.note(f"{len(earlier.indexes):,} of {len(plan.indexes):,} images are already finished in {out}")
        manifest = _manifest(plan, earlier)
        if todo:
            for note in (*plan.model.notes, _preprocessing_in_words(plan)):
                observer.note(note)
            stored = (manifest["pilot"] or {}).get("pace")
            pilot = task.pilot(plan.at(stored and Pace(**stored)))
            plan = plan.at(pilot.pace)
            manifest["pilot"] = asdict(pilot)
            for warning in pilot.warnings:
                observer.warn(warning)
        store.drop_errors()
        store.write_manifest(manifest | {"state": "running" if todo else "finished"})
        if todo:
            _sit(plan, todo, earlier, manifest, store, engine, observer)
    return load(out)


def _sit(
    plan: Plan,
    todo: dict[int, int | None],
    earlier: Earlier,
    manifest: dict[str, Any],
    store: Store,
    engine: Engine,
    observer: Observer,
) -> None:
    started, verdicts, waiting = time.monotonic(), earlier.verdicts, set(todo)

    def close() -> None:
        store.flush()
        seconds = manifest["seconds"] + time.monotonic() - started
        store.write_manifest(manifest | {"state": "stopped" if waiting else "finished", "seconds": seconds})

    with deferred_interrupts() as interrupted, contextlib.ExitStack() as stack:
        try:
            running = stack.enter_context(engine(plan.assignment, todo, observer))
            estimate = duration(manifest["pilot"]["seconds_an_image"] * len(todo) / running.workers)
            if running.like_the_pilot:
                observer.note(
                    f"Time estimate: about {estimate} on {running.workers} worker(s), more if many images are hard"
                )
            overdue = Overdue(manifest["pilot"]["seconds_an_image"], plan.assignment.source.name, observer.warn)
            for rows in running.ticks:
                overdue.follow(rows, running.in_hand())
                for row in rows:
                    waiting.remove(row["index"])
                    verdicts[row["verdict"]] += 1
                if _learn_sizes(manifest["sizes"], rows):
                    store.write_manifest(manifest)
                store.add(rows)
                observer.progress(verdicts, len(plan.indexes))
                if interrupted.is_set() and waiting:
                    raise KeyboardInterrupt
        except BaseException:
            with contextlib.suppress(InputError):  # a full disk must not hide what went wrong first
                close()
            raise
        close()  # before the engine, which may take seconds to wind down


def _preprocessing_in_words(plan: Plan) -> str:
    form, normalisation = plan.assignment.form, plan.model.normalisation
    steps = [f"{form.interpolation} resize to {form.resize}" if form.resize else "" if form.size else "no resize"]
    steps.append(f"{'' if form.resize else 'resize and '}crop to {form.size[0]} × {form.size[1]}" if form.size else "")
    if normalisation:
        mean, std = (", ".join(f"{value:g}" for value in values) for values in normalisation)
        steps.append(f"mean ({mean}) and std ({std})")
    else:
        steps.append("no normalisation, so the model gets pixels in [0, 1]")
    return f"Preprocessing: {', '.join(filter(None, steps))}"


def _learn_sizes(sizes: list[list[int]] | None, rows: list[Row]) -> bool:
    """Whether `sizes` grew. Two are enough to tell that images vary. None stands for earlier rows of unknown size."""
    if sizes is None:
        return False
    known = len(sizes)
    for size in filter(None, (row.get("size") for row in rows)):
        if len(sizes) < 2 and size not in sizes:
            sizes.append(size)
    return len(sizes) > known


def _manifest(plan: Plan, earlier: Earlier) -> dict[str, Any]:
    behaviour = plan.assignment.behaviour
    return earlier.manifest | {  # what a task added, such as an attack's broken certificates, stays meanwhile
        "format": FORMAT,
        "kind": plan.assignment.task.kind,
        "state": "running",
        "job": as_given(plan.assignment.job.as_json()),
        "fingerprint": plan.fingerprint,
        "behaviour": earlier.manifest.get("behaviour") or (behaviour and asdict(behaviour)),
        "sizes": earlier.manifest.get("sizes") if earlier.indexes else [],
        "selection": {"start": plan.indexes.start, "stop": plan.indexes.stop, "step": plan.indexes.step},
        "labelled": any(label is not None for label in plan.labels.values()),
        "class_names": plan.model.class_names,
        "model_notes": plan.model.notes,
        "versions": package_versions(),
        "pilot": earlier.manifest.get("pilot"),
        "seconds": earlier.manifest.get("seconds", 0.0),
    }
