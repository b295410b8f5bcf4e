"""Reading a job from a YAML file or a dict, with `key.sub=value` overrides."""

import copy
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tss_ray.errors import InputError
from tss_ray.jobs.job import Job
from tss_ray.jobs.yaml_file import parse_yaml, read_yaml

JobSource = str | os.PathLike[str] | Mapping[str, Any] | Job


def read_job(given: JobSource, overrides: Iterable[str] = ()) -> Job:
    """Paths in a file are relative to the file; those in a dict or an override, to the working directory."""
    here = Path.cwd()
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        settings, base, name = _read_file(path), path.absolute().parent, path.stem
    elif isinstance(given, Mapping | Job):
        settings, base, name = given.as_json() if isinstance(given, Job) else copy.deepcopy(dict(given)), here, "job"
    else:
        raise InputError(f"a job is a file's path or a dict, not {type(given).__name__}")
    changed = [_override(settings, text) for text in overrides]
    if settings.get("out") is None:
        settings["out"] = f"runs/{name}"

    job = Job.parse(settings)
    job.check(job.smoothing)
    resolved, from_here = job.resolved(base).as_json(), job.resolved(here).as_json()
    for keys in changed:
        _put(resolved, keys[:2], _get(from_here, keys[:2]))
    return Job.parse(resolved)


def _read_file(path: Path) -> dict[str, Any]:
    settings = read_yaml(path)
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a job: it needs the keys model, data, threat and noise")
    return settings


def _override(settings: dict[str, Any], text: str) -> list[str]:
    name, equals, value = text.partition("=")
    keys = name.strip().split(".")
    if not equals or not all(keys):
        raise InputError(f"{text!r} is not an override; write key.sub=value")
    is_path = keys in (["out"], ["data", "source"], ["data", "root"], ["model", "source"], ["model", "weights"])
    if not value.strip():
        raise InputError(f"{name} has no value; write {name}=null to remove it")
    _put(settings, keys, value if is_path and value != "null" else parse_yaml(value, f"the value of {name}"))
    return keys


def _get(settings: Any, keys: list[str]) -> Any:
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings


def _put(settings: dict[str, Any], keys: list[str], value: Any) -> None:
    """None removes the key."""
    for key in keys[:-1]:
        inner = settings.get(key, {})
        if not isinstance(inner, Mapping):  # the short forms `data: mnist` and `brightness: 0.2`
            inner = {"source" if key in ("model", "data") else "scale": inner}
        settings[key] = dict(inner)
        settings = settings[key]
    if value is None:
        settings.pop(keys[-1], None)
    else:
        settings[keys[-1]] = value
