"""Running a job on the engine that it names."""

from collections.abc import Iterable

from tss_ray.runs.certification import Certification
from tss_ray.runs.driver import drive
from tss_ray.runs.engine import Engine, Observer
from tss_ray.runs.job import Job
from tss_ray.runs.job_file import JobSource, read_job
from tss_ray.runs.local import local_engine
from tss_ray.runs.stored import Run


def run(job: JobSource, overrides: Iterable[str] = (), *, observer: Observer | None = None) -> Run:
    """Certify the images of a job, given as a file or a dict, or finish its earlier run.

    `overrides` are `key.sub=value` texts. Ctrl-C or SIGTERM stores what is finished, then raises KeyboardInterrupt.
    """
    settings = read_job(job, overrides)
    return drive(settings, Certification(), engine_for(settings), Observer() if observer is None else observer)


def engine_for(job: Job) -> Engine:
    if job.engine == "local":
        return local_engine
    from tss_ray.cluster.engine import ray_engine

    return ray_engine
