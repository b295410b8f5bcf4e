"""Writing the demo's files. Those that exist are kept, so a second call changes nothing."""

from collections.abc import Callable
from pathlib import Path

from tss_ray.commands.train import train
from tss_ray.commands.train.loop import Progress, TrainingObserver
from tss_ray.config.job_file import read_job
from tss_ray.errors import RunError, kind_of
from tss_ray.files import write_whole

_PROGRESS_LINES = 5


class _BriefProgress(TrainingObserver):
    """Prints a few lines over the whole training."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self._note = note

    def note(self, text: str) -> None:
        self._note(text)

    def stepped(self, progress: Progress) -> None:
        if progress.step % max(progress.steps // _PROGRESS_LINES, 1) == 0:
            self._note(f"  {progress}")


def set_up(folder: Path, note: Callable[[str], None]) -> Path:
    """Writes the job file and trains its model, unless they exist. Returns the job file."""
    job_file = folder / "job.yaml"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not job_file.exists():
            write_whole(job_file, Path(__file__).with_name("job.yaml").read_bytes())
    except OSError as error:
        raise kind_of(error)(f"cannot write the demo to {folder}: {error.strerror}; choose another --out") from None
    job = read_job(job_file)
    if job.train and not Path(job.model.source).exists():
        try:
            train(job, observer=_BriefProgress(note))
        except KeyboardInterrupt:
            raise RunError("the training was stopped; run the same command to resume") from None
    note(f"The job is {job_file}")
    return job_file
