"""Everything in a study's folder that is not a stored run's own: the winner's job, and where trials keep models."""

import yaml

from tss_ray.errors import InputError
from tss_ray.jobs.job import Job
from tss_ray.runs.stored import MANIFEST, Run, load, part_files
from tss_ray.storage import Place, write_whole
from tss_ray.storage.upload import as_given

WINNER_JOB = "winner.yaml"


def study_folder(job: Job) -> Place:
    return job.out / "tune"


def training_folder(job: Job, trial: int) -> Place:
    return study_folder(job) / f"trial-{trial}"


def model_file(job: Job, trial: int) -> Place:
    return training_folder(job, trial) / "model.safetensors"


def winner_folder(job: Job, trial: int) -> Place:
    """Named for the trial, because a later sitting with more trials may find another winner."""
    return study_folder(job) / f"winner-{trial}"


def stored_study(job: Job) -> Run | None:
    folder = study_folder(job)
    if not (folder / MANIFEST).exists():
        if part_files(folder):
            raise InputError(f"{folder} holds results, but no {MANIFEST}; choose another out")
        return None
    return load(folder)


def write_winner(job: Job, winner: Job) -> None:
    heading = "# The winner of `tss tune`, which writes this file afresh each time. Copy it before changing it.\n"
    settings = as_given(winner.as_json())
    first = {key: settings[key] for key in ("model", "data", "threat", "noise")}
    path = study_folder(job) / WINNER_JOB
    try:
        write_whole(path, (heading + yaml.safe_dump(first | settings, sort_keys=False, allow_unicode=True)).encode())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def remove_winner(job: Job) -> None:
    (study_folder(job) / WINNER_JOB).unlink(missing_ok=True)
