"""`tss train`: train a job's model in view, then say how to use it."""

import json
import os

from tss_ray.cli.arguments import JobArguments
from tss_ray.cli.terminal import Terminal
from tss_ray.commands.train import train, trained_model
from tss_ray.commands.train.loop import Progress, TrainingObserver
from tss_ray.config.job import Job
from tss_ray.config.job_file import read_job
from tss_ray.models import ModelSpec
from tss_ray.runs.reader import MANIFEST
from tss_ray.storage import Place
from tss_ray.storage.upload import as_given


class TrainingTerminal(Terminal, TrainingObserver):
    def stepped(self, progress: Progress) -> None:
        self.show(progress.step, progress.steps, str(progress))


def train_and_report(words: JobArguments) -> int:
    """Returns the exit status."""
    job, terminal = read_job(words.file, words.overrides), TrainingTerminal()
    if not (path := terminal.watch(lambda: _train(job, terminal))):
        return 1
    terminal.table([("Model", str(path)), ("Next", _next_step(words, job, path))])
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


def _next_step(words: JobArguments, job: Job, path: Place) -> str:
    wanted, model, changes = trained_model(job, path), job.model, list[str]()
    if wanted.denoiser:
        changes += [] if wanted.denoiser == model.denoiser else [f"model.denoiser={path}"]
    elif wanted.weights and wanted.source == model.source:
        changes += [] if model.weights == str(path) else [f"model.weights={path}"]
        changes += ["model.weights_key=null"] if model.weights_key else []
    elif model.source != str(path) or not (model.trust or wanted == ModelSpec(source=str(path))):
        section = as_given(wanted.model_dump(mode="json", exclude_defaults=True))
        changes.append(f"model={json.dumps(section, ensure_ascii=False) if len(section) > 1 else path}")
    if changes and (words.file is None or (job.out / MANIFEST).exists()):
        changes.append(f"out={job.out}-{path.stem}")
    return words.again("certify", *changes)
