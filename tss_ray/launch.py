"""The commands as functions. Each takes a job as a file or a dict, and `key.sub=value` overrides.

Each also finishes its own earlier run. Ctrl-C or SIGTERM stores what is finished, then raises KeyboardInterrupt.
"""

from collections.abc import Iterable

from tss_ray import training
from tss_ray.attacks import task as attacks
from tss_ray.certification.task import Certification
from tss_ray.jobs.job import Job
from tss_ray.jobs.job_file import JobSource, read_job
from tss_ray.runs.driver import drive
from tss_ray.runs.engine import Engine, Observer
from tss_ray.runs.local import local_engine
from tss_ray.runs.stored import Run
from tss_ray.storage import Place


def run(job: JobSource, overrides: Iterable[str] = (), *, observer: Observer | None = None) -> Run:
    """Certify the job's images."""
    settings = read_job(job, overrides)
    return drive(settings, Certification(), engine_for(settings), _or_default(observer))


def train(job: JobSource, overrides: Iterable[str] = (), *, observer: Observer | None = None) -> Place:
    """Train a model on the job's threat and noise, and return its file."""
    return training.train(read_job(job, overrides), observer=_or_default(observer))


def tune(job: JobSource, overrides: Iterable[str] = (), *, observer: Observer | None = None) -> Run:
    """Search for the noise on validation images, certify the winner on the job's own, and return the study."""
    from tss_ray.cluster.tune import tune as study

    return study(read_job(job, overrides), _or_default(observer))


def attack(job: JobSource, overrides: Iterable[str] = (), *, observer: Observer | None = None) -> Run:
    """Attack the job's images, and check any certificates on them."""
    settings = read_job(job, overrides)
    return attacks.attack(settings, engine_for(settings), _or_default(observer))


def engine_for(job: Job) -> Engine:
    if job.engine == "local":
        return local_engine
    from tss_ray.cluster.engine import ray_engine

    return ray_engine


def _or_default(observer: Observer | None) -> Observer:
    return Observer() if observer is None else observer
