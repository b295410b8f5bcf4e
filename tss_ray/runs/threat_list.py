"""Running a job's `threats` in turn. Each is a run of its own, and the list's manifest names them."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from tss_ray.errors import InputError
from tss_ray.jobs.job import Job
from tss_ray.runs.attempt import Attempt
from tss_ray.runs.description import describe
from tss_ray.runs.engine import Observer
from tss_ray.runs.folder import locked
from tss_ray.runs.plan import prepare
from tss_ray.runs.resume import finished_rows
from tss_ray.runs.store import Store, write_manifest
from tss_ray.runs.stored import FORMAT, MANIFEST, StoredRun, read_manifest
from tss_ray.runs.task import Plan, Task
from tss_ray.runs.threat_rows import RECORDS_ITS_END, list_kind
from tss_ray.storage import Place
from tss_ray.storage.upload import as_given

_SHARED = ("model", "preprocessing", "noise", "precision", "alpha", "seed")  # of the members' fingerprints


def drive_each(job: Job, task: Task, run: Callable[[Job], StoredRun], observer: Observer) -> dict[str, StoredRun]:
    members, out, runs = job.members(), task.folder(job), {}
    plan = prepare(job, task)
    first = _for_member(plan, next(iter(plan.assignment.job.members().values())))
    manifest = {
        "format": FORMAT,
        "kind": list_kind(task.kind),
        "state": "running",
        RECORDS_ITS_END: True,
        "job": as_given(job.as_json()),
        "fingerprint": {key: first.fingerprint[key] for key in _SHARED},
        "selection": {"start": plan.indexes.start, "stop": plan.indexes.stop, "step": plan.indexes.step},
        "labelled": any(label is not None for label in plan.labels.values()),
    }
    manifest["description"] = describe(manifest)
    with locked(out):
        _refuse_another(plan, manifest["kind"])
        with _running(out, manifest):
            for number, (name, member) in enumerate(members.items(), 1):
                observer.next_stage()
                observer.note(f"Threat {number} of {len(members)}, {name}: {member.threat.in_words()}")
                runs[name] = run(member)
    return runs


@contextlib.contextmanager
def _running(out: Place, manifest: dict[str, Any]) -> Iterator[None]:
    """Stores the list's manifest, and again with the way that the block ends."""
    write_manifest(out, manifest)
    try:
        yield
    except BaseException:
        with contextlib.suppress(InputError, OSError):  # a full disk must not hide what went wrong first
            write_manifest(out, manifest | {"state": "stopped"})
        raise
    write_manifest(out, manifest | {"state": "finished"})


def _refuse_another(plan: Plan, kind: str) -> None:
    """Every member must be able to resume before the list's manifest speaks for its rows. Nothing is written."""
    task, out = plan.assignment.task, plan.assignment.folder
    if (out / MANIFEST).exists() and (earlier := read_manifest(out)["kind"]) != kind:
        raise InputError(f"{out} holds the results of tss {earlier}, for one threat; choose another out")
    for member in plan.assignment.job.members().values():
        own = _for_member(plan, member)
        store = Store(own.assignment.folder, task.schema)
        finished_rows(own, Attempt(store, task.kind, member, own.fingerprint, own.assignment.behaviour))


def _for_member(plan: Plan, member: Job) -> Plan:
    return replace(plan, assignment=replace(plan.assignment, job=member))
