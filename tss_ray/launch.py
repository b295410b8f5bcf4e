"""The commands as functions.

Each also finishes its own earlier run. Ctrl-C or SIGTERM stores what is finished, then raises KeyboardInterrupt.
"""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from tss_ray.commands import train as training
from tss_ray.commands.attack import command as attacks
from tss_ray.commands.attack.task import Attack
from tss_ray.commands.certify.noise_search import choose_noise
from tss_ray.commands.certify.task import Certification
from tss_ray.config.in_memory import InputCopies
from tss_ray.config.job import Job
from tss_ray.config.job_file import JobSource, read_job
from tss_ray.config.settings import read_settings
from tss_ray.errors import InputError
from tss_ray.results import Run, as_run, load
from tss_ray.runs.execution.driver import run_task
from tss_ray.runs.execution.engine import Engine, Observer
from tss_ray.runs.execution.local_engine import local_engine
from tss_ray.runs.execution.task import Task
from tss_ray.runs.execution.threat_list import run_each_threat
from tss_ray.runs.reader import MANIFEST, StoredRun
from tss_ray.spec import resolve_path
from tss_ray.storage import Place

if TYPE_CHECKING:
    from tss_ray.commands.tune.driver import Search


def run(job: JobSource = None, overrides: Iterable[str] = (), *, observer: Observer | None = None, **keys: Any) -> Run:
    """Certify a job's images, or finish its earlier run, as `tss certify` does.

    Args:
        job: A job file's path, or the same settings as a dict (docs/jobs.md).
        overrides: Changes to the job, each as `key.sub=value`.
        observer: Told of notes, warnings and progress. By default notes are logged and warnings are Python's.
        **keys: More of the job, or all of it. `model` may be a module, and `data` a Dataset or `(images, labels)`.

    Returns:
        The run that is stored in the job's `out`. For a job with `threats`, each has its own in `.threats`.

    Raises:
        InputError: For a mistake in the job or its files, or if `out` holds another job's results.
        KeyboardInterrupt: After Ctrl-C or SIGTERM, once the finished rows are stored.

    Example:
        >>> tss.run("job.yaml", ["data.limit=100"]).summary["certified_accuracy"]
    """
    observer = _or_default(observer)
    with InputCopies("certify") as copies:
        settings = read_job(_with_keys(job, keys), overrides, copies=copies)
        settings = _with_stored_noise(settings)
        search = None
        if settings.wants_noise:
            settings, search = choose_noise(settings, observer)
        task = Certification(in_a_list=bool(settings.threats), noise_search=search)

        def run_one(member: Job) -> StoredRun:
            return run_task(member, task, engine_for(member), observer)

        return _run_threats(settings, task, run_one, observer)


def train(
    job: JobSource = None, overrides: Iterable[str] = (), *, observer: Observer | None = None, **keys: Any
) -> Place:
    """Train a model on the job's threat and noise in this process, or finish training it.

    Args:
        job: A job file's path or a dict. Its `train` section says what to train (docs/training.md).
        overrides: Changes to the job, each as `key.sub=value`.
        observer, **keys: As for `run`.

    Returns:
        The model's safetensors file.

    Example:
        >>> model = tss.train("job.yaml", ["train.epochs=5"])
        >>> tss.run("job.yaml", [f"model={model}"])
    """
    with InputCopies("train") as copies:
        return training.train(read_job(_with_keys(job, keys), overrides, copies=copies), observer=observer)


def tune(job: JobSource = None, overrides: Iterable[str] = (), *, observer: Observer | None = None, **keys: Any) -> Run:
    """Search for the noise on validation images, then certify the winner on the job's own.

    Args:
        job: A job file's path or a dict. Its `tune` section lists the noises to try (docs/tuning.md).
        overrides: Changes to the job, each as `key.sub=value`.
        observer, **keys: As for `run`.

    Returns:
        The study, which is stored in `OUT/tune`. Its summary has the `trials`, the `winner` and the winner's `test`.

    Example:
        >>> tss.tune("job.yaml", ["tune.noise.pixel=[0.12, 0.25]"]).summary["winner"]["noise"]
    """
    from tss_ray.commands.tune.driver import run_study  # it imports Optuna

    with InputCopies("tune") as copies:
        settings = read_job(_with_keys(job, keys), overrides, copies=copies)
        return as_run(run_study(settings, _search_for(settings), engine_for(settings), _or_default(observer)))


def attack(
    job: JobSource = None, overrides: Iterable[str] = (), *, observer: Observer | None = None, **keys: Any
) -> Run:
    """Attack the job's images, and check any certificates on them.

    Args:
        job: A job file's path or a dict, perhaps with an `attack` section (docs/attacks.md).
        overrides: Changes to the job, each as `key.sub=value`.
        observer, **keys: As for `run`. A broken certificate is a warning.

    Returns:
        The attack, which is stored in `OUT/attack`. With `attack.software` alone, the measurement in `OUT/software`.

    Example:
        >>> tss.attack("job.yaml", ["attack.starts=20"]).summary["empirical_accuracy"]
    """
    observer = _or_default(observer)
    with InputCopies("attack") as copies:
        settings = read_job(_with_keys(job, keys), overrides, certifying=False, copies=copies)
        settings = _with_stored_noise(settings)
        first_member = next(iter(settings.members().values())) if settings.threats else None
        task = attacks.checked_main_task(first_member) if first_member else Attack()

        def run_one(member: Job) -> StoredRun:
            return attacks.attack_and_measure(member, engine_for(member), observer)

        return _run_threats(settings, task, run_one, observer)


def _with_keys(job: JobSource, keys: dict[str, Any]) -> JobSource:
    """The job with the keyword arguments in place of its own sections."""
    if not keys:
        return job
    if isinstance(job, str | os.PathLike):
        written = read_settings(job, ())
        out = resolve_path(str(written.settings["out"]), written.folder)
        replaced = [key for key in keys if written.settings.get(key)]
        return {"extends": job, "out": str(out), "replace": replaced} | keys
    settings = job.as_json() if isinstance(job, Job) else dict(job or {})
    return settings | keys


def _with_stored_noise(job: Job) -> Job:
    """Give a job that names no noise that of its earlier run, and that run's budget."""
    if not (job.wants_noise and (job.out / MANIFEST).exists()):
        return job
    earlier = load(job.out)
    threat_runs = earlier.threats.values() or [earlier]
    has_verdicts = any(len(run.table) > run.summary.get("errors", 0) for run in threat_runs)
    if not has_verdicts and earlier.manifest.get("attempts", 1) <= 1:
        return job
    stored = earlier.manifest["job"]
    try:
        job = job.with_noise(stored["noise"])
    except InputError:
        raise InputError(
            f"{job.out} holds results of another job, whose noise does not suit this threat; choose another out"
        ) from None
    return job.model_copy(update={"max_samples": job.max_samples or stored.get("max_samples")})


def _run_threats(job: Job, task: Task, run_one: Callable[[Job], StoredRun], observer: Observer) -> Run:
    """Run the job's threat, or each of its `threats`."""
    if not job.threats:
        return as_run(run_one(job))
    run_each_threat(job, task, run_one, observer)
    return load(task.folder(job))


def engine_for(job: Job) -> Engine:
    if job.engine == "local":
        return local_engine
    from tss_ray.cluster.engine import ray_engine

    return ray_engine


def _search_for(job: Job) -> "Search":
    if job.engine == "local":
        from tss_ray.commands.tune.local import local_search

        return local_search
    from tss_ray.cluster.tune import ray_search

    return ray_search


def _or_default(observer: Observer | None) -> Observer:
    return Observer() if observer is None else observer
