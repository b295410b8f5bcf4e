"""`tss train`: train a job's model in view, then say how to use it."""

import json
import os
from pathlib import Path

from tss_ray.cli.terminal import Terminal
from tss_ray.jobs.job import Job
from tss_ray.jobs.job_file import read_job
from tss_ray.models import ModelSpec
from tss_ray.storage import Place
from tss_ray.training import train, trained_model
from tss_ray.training.loop import Progress, TrainingObserver


class TrainingTerminal(Terminal, TrainingObserver):
    def stepped(self, progress: Progress) -> None:
        self.show(progress.step, progress.steps, str(progress))


def train_and_report(job_file: Path, overrides: list[str]) -> int:
    """Returns the exit status."""
    job, terminal = read_job(job_file, overrides), TrainingTerminal()
    if not (path := terminal.watch(lambda: _train(job, terminal))):
        return 1
    terminal.table([("Model", str(path)), ("Next", _next_step(job, path))])
    return 0


def _train(job: Job, terminal: TrainingTerminal) -> Place:
    """Ray is joined only where a cluster is named, as it is in a submitted job."""
    if (
        job.engine == "local"
        or job.device == "cpu"
        or (job.address or os.environ.get("RAY_ADDRESS") or "local") == "local"
    ):
        return train(job, observer=terminal)
    from tss_ray.cluster.training import train_on_cluster

    return train_on_cluster(job, terminal)


def _next_step(job: Job, path: Place) -> str:
    wanted, model = trained_model(job, path), job.model
    if model.weights == str(path) or (
        model.source == str(path) and (model.trust or wanted == ModelSpec(source=str(path)))
    ):
        return "tss certify, with the same job"
    section = json.dumps(wanted.model_dump(exclude_defaults=True), ensure_ascii=False)
    return f"tss certify, with this in the job: model: {section}"
