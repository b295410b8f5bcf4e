"""One sitting of a study: check, resume, search, then certify the winner."""

import contextlib
import json
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict
from typing import Any

from tss_ray.certification.task import Certification
from tss_ray.errors import InputError, RunError
from tss_ray.jobs.fetching import fetched
from tss_ray.jobs.job import Job
from tss_ray.models import load_model
from tss_ray.models.behaviour import CHANGED, behaves_as_stored
from tss_ray.runs.changes import describe_changes
from tss_ray.runs.driver import drive
from tss_ray.runs.engine import Engine, Observer
from tss_ray.runs.interrupts import deferred_interrupts
from tss_ray.runs.rows import Row
from tss_ray.runs.store import Store
from tss_ray.runs.stored import FORMAT, Run, load
from tss_ray.storage.upload import as_given
from tss_ray.tuning import folder
from tss_ray.tuning.preparation import Prepared, prepare_study
from tss_ray.tuning.rows import best
from tss_ray.tuning.space import Space, noise_in_words
from tss_ray.tuning.study import Study
from tss_ray.tuning.trained import with_trained_model
from tss_ray.tuning.trial import job_at, search_seed
from tss_ray.versions import package_versions

# Entering one runs trials until none is left or the function says to stop. Its workers last until it is left.
Search = Callable[[Study, Callable[[], bool]], AbstractContextManager[None]]


class StagedObserver(Observer):
    def next_stage(self) -> None:
        """The search is over. From here on, progress is that of the winner's certification."""


def run_study(job: Job, search: Search, engine: Engine, observer: Observer) -> Run:
    if job.tune is None:
        raise InputError("tune.noise is missing: list what to try, as in tune: {noise: {pixel: [0.06, 0.12, 0.25]}}")
    space, out = Space(job, job.tune), folder.study_folder(job)
    prepared = prepare_study(job, job.tune, observer)
    work, manifest = prepared.work, _manifest(job, prepared)
    if prepared.caveat:
        observer.warn(prepared.caveat)
    with Store.locked(out, "tune") as store, contextlib.ExitStack() as stack:
        rows, manifest["seconds"] = _earlier_work(job, prepared, store)
        study, started = Study(work, space, store, rows, observer), time.monotonic()

        def write(state: str) -> None:
            selection = {"start": 0, "stop": study.planned, "step": 1}
            seconds = manifest["seconds"] + time.monotonic() - started
            store.write_manifest(manifest | {"state": state, "selection": selection, "seconds": seconds})

        write("running")
        try:
            _search(study, search, stack)
            if trial := best(study.trials.values()):
                winner = _winning_job(job, trial)
                folder.write_winner(job, winner)
                manifest["winner"] = {"trial": trial["trial"], "job": folder.WINNER_JOB, "out": winner.out.name}
                write("running")
                if job.tune.certify_winner:
                    manifest["winner"]["test"] = _certify(winner, trial, engine, observer).summary
        except BaseException:
            with contextlib.suppress(InputError):  # a full disk must not hide what went wrong first
                write("stopped")
            raise
        write("finished")
    return load(out)


def _search(study: Study, search: Search, stack: contextlib.ExitStack) -> None:
    if study.earlier:
        study.observer.note(f"{study.planned - study.left:,} of {study.planned:,} trials are already over")
    else:
        study.observer.note(f"{study.planned:,} trials on {study.images:,} validation images")
    if not study.left:
        return
    folder.remove_winner(study.work.job)
    with deferred_interrupts() as interrupted:
        stack.enter_context(search(study, interrupted.is_set))
    if interrupted.is_set():
        raise KeyboardInterrupt
    if study.left:  # Tune returns as if done however it was stopped
        raise RunError(f"Ray Tune ended with {study.left:,} trials unfinished; the same command goes on from there")


def _winning_job(job: Job, trial: Row) -> Job:
    winner = job_at(job, trial)
    if job.tune and job.tune.train:
        winner = with_trained_model(winner, trial["trial"])
    if load_model(fetched(winner.model)).digest != trial["model"]:
        raise InputError(f"{winner.model.source} is no longer the model that won the search; choose another out")
    return winner.model_copy(update={"tune": None, "out": folder.winner_folder(job, trial["trial"])})


def _certify(winner: Job, trial: Row, engine: Engine, observer: Observer) -> Run:
    if isinstance(observer, StagedObserver):
        observer.next_stage()
    observer.note(f"Certifying the winner ({noise_in_words(json.loads(trial['noise']))}) on the job's own images")
    return drive(winner, Certification(), engine, observer)


def _manifest(job: Job, prepared: Prepared) -> dict[str, Any]:
    validation, behaviour = prepared.work.validation, prepared.plan and prepared.plan.assignment.behaviour
    return {
        "format": FORMAT,
        "kind": "tune",
        "job": as_given(job.as_json()),
        "fingerprint": prepared.fingerprint,
        "behaviour": behaviour and asdict(behaviour),
        "validation": {
            "data": as_given(validation.data.model_dump(mode="json", exclude_none=True)),
            "indexes": validation.indexes,
            "caveat": prepared.caveat,
        },
        "search_seed": str(search_seed(job.seed)),  # too long for most readers of JSON numbers
        "versions": package_versions(),
        "winner": None,
    }


def _earlier_work(job: Job, prepared: Prepared, store: Store) -> tuple[list[Row], float]:
    """The stored rows, and the seconds that they took."""
    if (earlier := folder.stored_study(job)) is None:
        return [], 0.0
    if earlier.manifest["kind"] != "tune":
        raise InputError(f"{earlier.out} holds the results of tss {earlier.manifest['kind']}; choose another out")
    stored, fingerprint = earlier.manifest["fingerprint"], prepared.fingerprint
    changes = describe_changes(stored | {"validation": None}, fingerprint | {"validation": None})
    if stored.get("validation") != fingerprint["validation"]:
        changes.append("the validation images, their labels or their preprocessing changed")
    if not changes and prepared.plan and not behaves_as_stored(earlier.manifest, prepared.plan.model.module):
        changes.append(CHANGED)
    rows = earlier.table.to_pylist()
    if changes and not any(row["images"] for row in rows):
        # All failed or were too small, and the change is the cure. This keeps only rows with a verdict: none.
        store.drop_errors()
        return [], 0.0
    if changes:
        raise InputError(f"{earlier.out} holds another study: {'; '.join(changes)}. Undo that, or choose another out")
    return rows, earlier.manifest.get("seconds", 0.0)
