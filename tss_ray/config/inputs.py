"""The settings of a job that name files to read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tss_ray.config.attack_section import NO_CERTIFICATION
from tss_ray.config.job import Job
from tss_ray.data import DataSpec
from tss_ray.data.spec import NAMED_SETS
from tss_ray.models import ModelSpec
from tss_ray.storage import Place, as_place, is_remote


@dataclass(frozen=True)
class Input:
    setting: str  # as in an override: `train.data.source`
    place: Place
    section: ModelSpec | DataSpec | None = None
    for_workers: bool = True


def inputs(job: Job, command: str) -> list[Input]:
    """Those of a resolved job that `command` reads: the model's first, then the data's."""
    training = job.train if command == "train" or (command == "tune" and job.tune and job.tune.train) else None
    models = {"model": job.model, "train.model": training and training.model}
    data = {
        "data": job.data,
        "train.data": training and training.data,
        "tune.data": job.tune.data if job.tune and command == "tune" else None,
    }
    found = [each for name, model in models.items() if model for each in _of_model(name, model)]
    if (
        training
        and training.architecture
        and (built := ModelSpec(source=training.architecture)).origin.kind == "python"
    ):
        found.append(Input("train.architecture", as_place(built.origin.location), built))
    found += [Input(f"plugins.{n}", as_place(path), for_workers=False) for n, path in enumerate(job.plugins or ())]
    found += [each for name, spec in data.items() if spec for each in _of_data(name, spec)]
    if job.attack and command == "attack":
        if job.attack.corruptions:
            found.append(Input("attack.corruptions", job.attack.corruptions))
        if job.attack.certification not in (None, NO_CERTIFICATION):
            found.append(Input("attack.certification", as_place(str(job.attack.certification)), for_workers=False))
    return found


def worker_places(job: Job, command: str) -> dict[str, Place]:
    """What a worker must see. One that the driver lacks too is either not needed or reported by whatever opens it."""
    return {each.setting: each.place for each in inputs(job, command) if each.for_workers and each.place.exists()}


def holder_of(settings: Any, setting: str) -> tuple[Any, Any]:
    """The section of a job's JSON that holds a setting, and the setting's key in it."""
    *sections, key = setting.split(".")
    for name in sections:
        settings = settings[name]
    return settings, int(key) if isinstance(settings, list) else key


def _of_model(name: str, model: ModelSpec) -> Iterator[Input]:
    if model.origin.kind in ("python", "file"):
        yield Input(f"{name}.source", as_place(model.origin.location), model)
    for key in ("weights", "classes"):
        if isinstance(path := getattr(model, key), str):
            yield Input(f"{name}.{key}", as_place(path))
    if model.denoiser:
        yield from _of_model(f"{name}.denoiser", model.denoiser)


def _of_data(name: str, data: DataSpec) -> Iterator[Input]:
    if data.source not in NAMED_SETS:
        yield Input(f"{name}.source", as_place(data.source), data)
        if data.image_folder:
            yield Input(f"{name}.image_folder", data.image_folder)
    elif data.root and data.source != "mnist-5k":
        downloads_its_own = data.source != "imagenet" and not is_remote(data.root)
        yield Input(f"{name}.root", data.root, data, for_workers=not downloads_its_own)
