"""The task of `tss attack`."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from tss_ray.commands.attack.broken import record_breaks
from tss_ray.commands.attack.comparison import Certificates, contradiction_in_words
from tss_ray.commands.attack.methods import usual_passes
from tss_ray.commands.attack.rows import SCHEMA
from tss_ray.commands.attack.worker import AttackWorker
from tss_ray.commands.certify.driver_memory import guarded_memory
from tss_ray.config.attack_section import AttackSpec
from tss_ray.config.job import Job
from tss_ray.data.corruptions import Corruptions, find_corruptions
from tss_ray.errors import InputError
from tss_ray.runs.execution.description import describe
from tss_ray.runs.execution.driver import run_task
from tss_ray.runs.execution.engine import Engine, Observer
from tss_ray.runs.execution.local_engine import pilot_device
from tss_ray.runs.execution.plan import prepare
from tss_ray.runs.execution.task import Pilot, Plan, Task, WorkerConfig
from tss_ray.runs.execution.worker import one_torch_thread
from tss_ray.runs.reader import StoredRun, read_run
from tss_ray.runs.writer import RunWriter
from tss_ray.sampling.descent import ascent_direction
from tss_ray.sampling.loop import run_alone
from tss_ray.storage import Place, as_place

_PASSES_A_PREDICTION = 20
_WARNINGS = 20


@dataclass(frozen=True)
class Attack(Task):
    claims: Certificates | None = None
    corruptions: Corruptions | None = None

    kind = "attack"
    schema = SCHEMA

    def folder(self, job: Job) -> Place:
        return job.out / "attack"

    def settings(self, job: Job) -> dict[str, Any]:
        """The certification is left out: it may come later, or grow, and is compared anew at each attempt."""
        spec = job.attack or AttackSpec()
        settings = spec.model_dump(mode="json", include={"methods", "models", "starts", "steps", "votes"})
        settings["sets"] = [each.model_dump(mode="json", exclude_none=True) for each in spec.sets(job.threat)]
        return {"attack": settings | {"corruptions": self.corruptions and self.corruptions.digests}}

    def pilot(self, plan: Plan, note: Callable[[str], None]) -> Pilot:
        device = pilot_device(plan.job)
        with guarded_memory(plan, device):
            return self._trial(plan, device)

    def _trial(self, plan: Plan, device: str) -> Pilot:
        """Times one batch of votes: a whole attack on a large model would take minutes."""
        job, warnings = plan.job, []
        for index in plan.indexes:  # `prepare` has found that one can be read
            with contextlib.suppress(InputError):
                image = plan.source.read(index, plan.form)
                break
        voter = AttackWorker(plan.worker_config, device, plan.model).voter(image, "smoothed")
        classifier, identity = voter.classifier, job.threat.identity
        count = classifier.batch_for(image.numel())
        with one_torch_thread(), classifier.evaluating():
            leader = int(run_alone(classifier, voter.measure(identity, 1, 0))[0][0])  # warms the kernels up too
            started = time.perf_counter()
            run_alone(classifier, voter.measure(identity, count, leader))
            rate = (time.perf_counter() - started) / count
            if job.threat.ball and ascent_direction(voter, identity, leader, copies=count) is None:
                warnings.append("The model gives no gradient, so its ℓ₂ changes are random, which is a weak attack.")
        spec = job.attack or AttackSpec()
        corrupted = len(self.corruptions.sets) if self.corruptions else 0
        votes = usual_passes(spec, job.threat) + corrupted * _PASSES_A_PREDICTION
        return Pilot(rate * votes, warnings, {}, votes_an_image=votes)

    def worker(self, worker_config: WorkerConfig, device: str) -> AttackWorker:
        attacker = AttackWorker(worker_config, device)
        attacker.claims, attacker.corruptions = self.claims, self.corruptions
        return attacker


def attack(job: Job, engine: Engine, observer: Observer) -> StoredRun:
    """Attack the job's images into `job.out / "attack"`, or finish doing so, and check any certificates on them."""
    task, fingerprint = checked_task(job)
    if task.claims and not task.claims.by_index:
        observer.warn(f"The certification in {task.claims.out} has finished none of these images.")
    try:
        run = run_task(job, task, engine, observer)
    except KeyboardInterrupt:
        with contextlib.suppress(InputError):  # it may have stopped before anything was stored
            run = read_run(task.folder(job), task.kind, SCHEMA)
            if run.manifest["fingerprint"] == fingerprint:
                _compared(run, task.claims, observer)
        raise
    return _compared(run, task.claims, observer)


def checked_task(job: Job) -> tuple[Attack, dict[str, Any]]:
    """The task, with all that it reads opened and checked, and its fingerprint."""
    spec = job.attack or AttackSpec()
    spec.sets(job.threat)
    plan, corruptions = prepare(job, Attack()), None
    if job.require and job.require.empirical_accuracy:
        if set(plan.labels.values()) == {None}:
            raise InputError("require.empirical_accuracy needs labels, and these images have none")
        if not spec.methods:
            raise InputError("require.empirical_accuracy needs an attack, and attack.methods is empty")
    if spec.corruptions:
        found = find_corruptions(spec.corruptions, spec.corruption_names, spec.severities)
        corruptions = Corruptions.open(found, plan.source, plan.indexes, plan.model.class_names, plan.classes)
    task = Attack(Certificates.find(plan, spec), corruptions)
    return task, plan.fingerprint | task.settings(job)


def _compared(run: StoredRun, claims: Certificates | None, observer: Observer) -> StoredRun:
    if claims is None:
        return run
    comparison = claims.compare(run)
    manifest = run.manifest | {"certification": comparison}
    manifest["description"] = describe(manifest)
    with RunWriter.locked(run.out, SCHEMA) as store:
        store.write_manifest(manifest)
    for contradiction in comparison["contradictions"][:_WARNINGS]:
        observer.warn(f"BROKEN CERTIFICATE: {contradiction_in_words(contradiction, manifest['description'])}")
    compared = replace(run, manifest=manifest)
    record_breaks(compared, as_place(claims.out))
    return compared
