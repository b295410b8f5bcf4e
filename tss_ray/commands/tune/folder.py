"""The files in a study's folder beside its rows and manifest: the winner's job and run, and the trials' models."""

from tss_ray.config.job import Job
from tss_ray.config.yaml_file import format_yaml
from tss_ray.storage import Place, save
from tss_ray.storage.upload import as_given

WINNER_JOB = "winner.yaml"


def study_folder(job: Job) -> Place:
    return job.out / "tune"


def training_folder(job: Job, trial: int) -> Place:
    return study_folder(job) / f"trial-{trial}"


def model_file(job: Job, trial: int) -> Place:
    return training_folder(job, trial) / "model.safetensors"


def winner_folder(job: Job, trial: int) -> Place:
    """Names the winner's run after its trial, because a later attempt with more trials may find another winner."""
    return study_folder(job) / f"winner-{trial}"


def write_winner(job: Job, winner: Job) -> None:
    heading = "# The winner of `tss tune`, which writes this file afresh each time. Copy it before changing it.\n"
    settings = as_given(winner.as_json())
    first = {key: settings[key] for key in ("model", "data", "threat", "threats", "noise") if key in settings}
    text = heading + format_yaml(first | settings)
    save(study_folder(job) / WINNER_JOB, text.encode())


def remove_winner(job: Job) -> None:
    (study_folder(job) / WINNER_JOB).unlink(missing_ok=True)
