"""Running a study: check, resume, search, then certify the winner."""

import contextlib
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from tss_ray.commands.certify.rows import summarise
from tss_ray.commands.certify.task import Certification
from tss_ray.commands.tune import folder
from tss_ray.commands.tune.default_space import with_default_space
from tss_ray.commands.tune.preparation import Prepared, prepare_study
from tss_ray.commands.tune.rows import KIND, SCHEMA, best
from tss_ray.commands.tune.space import NoiseSpace, noise_in_words
from tss_ray.commands.tune.study import Study
from tss_ray.commands.tune.trained import with_trained_model
from tss_ray.commands.tune.trial import job_at
from tss_ray.config.fetching import fetched
from tss_ray.config.job import Job
from tss_ray.errors import InputError, RunError
from tss_ray.models import load_model
from tss_ray.runs.execution.driver import run_task
from tss_ray.runs.execution.engine import Engine, Observer
from tss_ray.runs.execution.interrupts import deferred_interrupts
from tss_ray.runs.execution.recorder import RunRecorder
from tss_ray.runs.execution.threat_list import run_each_threat
from tss_ray.runs.folder import refuse_changes
from tss_ray.runs.reader import StoredRun, earlier_run, read_run
from tss_ray.runs.rows import ERROR, Row
from tss_ray.runs.threat_rows import worst_rows
from tss_ray.runs.writer import RunWriter
from tss_ray.sampling.streams import search_seed
from tss_ray.storage import Place
from tss_ray.storage.upload import as_given

# Entering one runs trials until none is left or the function says to stop. Its workers last until it is left.
Search = Callable[[Study, Callable[[], bool]], AbstractContextManager[None]]


def run_study(job: Job, search: Search, engine: Engine, observer: Observer) -> StoredRun:
    if not (job.tune and job.tune.noise):
        job = with_default_space(job, observer)
    assert job.tune
    space, out = NoiseSpace(job, job.tune), folder.study_folder(job)
    prepared = prepare_study(job, job.tune, observer)
    if prepared.caveat:
        observer.warn(prepared.caveat)
    with RunWriter.locked(out, SCHEMA) as store, contextlib.ExitStack() as stack:
        behaviour = prepared.plan.worker_config.behaviour if prepared.plan else None
        recorder = RunRecorder(store, KIND, job, prepared.fingerprint, behaviour)
        study = Study(prepared.runner, space, store, _earlier_rows(out, prepared, recorder), observer)
        recorder.manifest |= _own_entries(job, prepared)
        recorder.select(range(study.planned))
        with recorder.running():
            try:
                _search(study, search, stack)
            finally:
                recorder.select(range(study.planned))  # the search may have run out of noises
            if trial := best(study.trials.values()):
                winner = _winning_job(job, trial)
                folder.write_winner(job, winner)
                recorder.write(winner={"trial": trial["trial"], "job": folder.WINNER_JOB, "out": winner.out.name})
                if job.tune.certify_winner:
                    recorder.manifest["winner"]["test"] = _certify(winner, trial, engine, observer)
            recorder.finished = True
    return read_run(out, KIND, SCHEMA)


def _search(study: Study, search: Search, stack: contextlib.ExitStack) -> None:
    if study.earlier:
        study.observer.note(f"{study.planned - study.remaining:,} of {study.planned:,} trials are already over")
    else:
        study.observer.note(f"{study.planned:,} trials on {study.images:,} validation images")
    if not study.remaining:
        return
    folder.remove_winner(study.runner.job)
    with deferred_interrupts() as interrupted:
        stack.enter_context(search(study, interrupted.is_set))
    if interrupted.is_set():
        raise KeyboardInterrupt
    if study.remaining:  # Tune returns as if done however it was stopped
        raise RunError(
            f"Ray Tune ended with {study.remaining:,} trials unfinished; the same command goes on from there"
        )


def _winning_job(job: Job, trial: Row) -> Job:
    winner = job_at(job, trial)
    if job.tune and job.tune.train:
        winner = with_trained_model(winner, trial["trial"])
    if load_model(fetched(winner.model)).digest != trial["model"]:
        raise InputError(f"{winner.model.source} is no longer the model that won the search; choose another out")
    return winner.model_copy(update={"tune": None, "out": folder.winner_folder(job, trial["trial"])})


def _certify(winner: Job, trial: Row, engine: Engine, observer: Observer) -> dict[str, Any]:
    """Returns the summary of the winner's run."""
    observer.next_stage()
    observer.note(f"Certifying the winner ({noise_in_words(json.loads(trial['noise']))}) on the job's own images")
    task = Certification(in_a_list=bool(winner.threats))
    if winner.threats:
        runs = run_each_threat(winner, task, lambda member: run_task(member, task, engine, observer), observer)
        run, table = (
            next(iter(runs.values())),
            worst_rows({name: each.table for name, each in runs.items()}, task.schema),
        )
        seconds = sum(each.manifest["seconds"] for each in runs.values())
        recorders = max(each.manifest.get("attempts", 1) for each in runs.values())
        return summarise(table, len(run.indexes), run.manifest | {"seconds": seconds, "attempts": recorders})
    run = run_task(winner, task, engine, observer)
    return summarise(run.table, len(run.indexes), run.manifest)


def _own_entries(job: Job, prepared: Prepared) -> dict[str, Any]:
    """What only a study's manifest has."""
    validation = prepared.runner.validation
    return {
        "validation": {
            "data": as_given(validation.data.model_dump(mode="json", exclude_none=True)),
            "indexes": validation.indexes,
            "caveat": prepared.caveat,
        },
        "search_seed": str(search_seed(job.seed)),  # too long for most readers of JSON numbers
        "winner": None,
    }


def _earlier_rows(out: Place, prepared: Prepared, recorder: RunRecorder) -> list[Row]:
    if (earlier := earlier_run(out, KIND, SCHEMA)) is None:
        return []
    rows = earlier.table.to_pylist()
    changes = recorder.changes_since(earlier, prepared.plan.model.module if prepared.plan else None)
    if changes and not any(row["images"] for row in rows):
        # All failed or were too small, and the change is the cure. This keeps only rows with a verdict: none.
        recorder.writer.drop(ERROR)
        return []
    refuse_changes(f"{out} holds another study", changes)
    recorder.resume(earlier)
    recorder.writer.tidy()
    return rows
