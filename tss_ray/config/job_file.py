"""From a job as it is given to one that is checked, with absolute paths."""

import contextlib
import copy
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tss_ray.config.in_memory import IN_MEMORY, InputCopies, set_aside
from tss_ray.config.job import Job
from tss_ray.config.plugin_files import read_plugins
from tss_ray.config.settings import Folders, Written, put_setting, read_settings, setting_at
from tss_ray.data.spec import NAMED_SETS, DataSpec
from tss_ray.errors import InputError, mistakes
from tss_ray.spec import resolve_path
from tss_ray.transformations import registry

JobSource = str | os.PathLike[str] | Mapping[str, Any] | Job | None


def read_job(
    given: JobSource, overrides: Iterable[str] = (), certifying: bool = True, copies: InputCopies | None = None
) -> Job:
    """Paths in a file are relative to that file; those in a dict or an override, to the working directory.

    Modules and images in memory are stored through `copies`, which removes them again if the job is refused.
    """
    own, held = given.as_json() if isinstance(given, Job) else given, {}
    if isinstance(own, Mapping):
        own, held = dict(own), dict(set_aside(own))
        for keys in held:
            put_setting(own, (*keys, "source") if isinstance(setting_at(own, keys), Mapping) else keys, IN_MEMORY)
    settings, folder, folders, extends = written = read_settings(own, overrides)
    if settings.get("plugins") is not None:
        settings["plugins"] = _plugin_files(settings["plugins"], folders.get(("plugins",), folder))
        for plugin in read_plugins(settings["plugins"]).values():
            registry.add(plugin)
    _complete_the_start(written)
    try:
        if found := Job.mistakes_in(settings):
            raise mistakes(found + _missing_data(written))
        job = Job.parse(settings)
        job.check_threats(certifying)
    except InputError as error:
        raise InputError(f"{error} (with what the job inherits from {extends})" if extends else str(error)) from None
    job = _with_absolute_paths(job, folder, folders)
    absolute = job.as_json()
    copies = copies or InputCopies("certify")
    for keys, each in held.items():
        if setting_at(settings, (*keys, "source")) == IN_MEMORY:  # unless an override has replaced it
            put_setting(absolute, keys, setting_at(absolute, keys) | copies.store(each, keys, job))
    return Job.parse(absolute) if held else job


def _complete_the_start(written: Written) -> None:
    """A `train.model` without a source is the job's own model, but for what it states."""
    settings, folders = written.settings, written.folders
    start, model = setting_at(settings, ("train", "model")), settings.get("model")
    if isinstance(start, dict) and "source" not in start and model is not None:
        shared = model if isinstance(model, dict) else {"source": model}
        for key in shared.keys() - start.keys():
            place = folders.get(("model",)) or folders.get(("model", key), written.folder)
            start[key], folders["train", "model", key] = shared[key], place


def _missing_data(written: Written) -> list[str]:
    """Beside other mistakes. By itself it gets a fuller message when the data is opened."""
    folder = written.folders.get(("data",)) or written.folders.get(("data", "source"), written.folder)
    with contextlib.suppress(InputError, OSError):
        source = DataSpec.parse(written.settings.get("data")).source
        if source not in (*NAMED_SETS, IN_MEMORY) and isinstance(path := resolve_path(source, folder), Path):
            return [] if path.exists() else [f"data.source: {path} does not exist"]
    return []


def _plugin_files(given: Any, folder: Path) -> list[str]:
    names = given if isinstance(given, list | tuple) else [given]
    paths = [resolve_path(str(name), folder) for name in names]
    if not all(isinstance(path, Path) and path.suffix == ".py" for path in paths):
        raise InputError(f"plugins: needs the paths of Python files on this machine, not {given!r:.80}")
    return list(map(str, paths))


def _with_absolute_paths(job: Job, folder: Path, folders: Folders) -> Job:
    """`Job.resolved` knows which settings are paths. Each takes the value that it has from its own folder."""
    seen_from = {each: job.resolved(each).as_json() for each in {folder, *folders.values()}}
    settings = copy.deepcopy(seen_from[folder])
    for keys, start in folders.items():
        if (value := setting_at(seen_from[start], keys)) is not None:
            put_setting(settings, keys, value)
    return Job.parse(settings)
