"""`tss train`: train a job's model in view, then say how to use it."""

import json
import time
from pathlib import Path

from tss_dashboards.wording import duration
from tss_ray.cli.terminal import Terminal
from tss_ray.models import ModelSpec
from tss_ray.runs.job import Job
from tss_ray.runs.job_file import read_job
from tss_ray.training import train, trained_model
from tss_ray.training.loop import Progress, TrainingObserver

_DRAW_SECONDS, _LOG_SECONDS = 0.1, 15


class TrainingTerminal(Terminal, TrainingObserver):
    def __init__(self) -> None:
        super().__init__()
        self.latest: Progress | None = None
        self._first_step: tuple[float, int] | None = None
        self._shown = 0.0

    def stepped(self, progress: Progress) -> None:
        now, self.latest = time.monotonic(), progress
        since, first = self._first_step = self._first_step or (now, progress.step)
        left = progress.steps - progress.step
        if left and now - self._shown < (_DRAW_SECONDS if self._console.is_terminal else _LOG_SECONDS):
            return
        self._shown, status = now, str(progress)
        if left and progress.step > first:
            status += f", {duration((now - since) / (progress.step - first) * left)} left"
        if self._console.is_terminal:
            self._bar.update(self._task, completed=progress.step, total=progress.steps, description=status)
            self._bar.start()
            self._bar.refresh()
        else:
            self.note(f"{progress.step:,}/{progress.steps:,} {status}")


def train_and_report(job_file: Path, overrides: list[str]) -> int:
    """Returns the exit status."""
    job = read_job(job_file, overrides)
    with TrainingTerminal() as terminal:
        try:
            path = train(job, observer=terminal)
        except KeyboardInterrupt:
            terminal.note("Stopped. The same command goes on from here.")
            return 1
    terminal.table([("Model", str(path)), ("Next", _next_step(job, path))])
    return 0


def _next_step(job: Job, path: Path) -> str:
    wanted, model = trained_model(job, path), job.model
    if model.weights == str(path) or (
        model.source == str(path) and (model.trust or wanted == ModelSpec(source=str(path)))
    ):
        return "tss certify, with the same job"
    section = json.dumps(wanted.model_dump(exclude_defaults=True), ensure_ascii=False)
    return f"tss certify, with this in the job: model: {section}"
