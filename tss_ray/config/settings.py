"""A job's settings as they are written: over the files that they extend, and under `key.sub=value` overrides.

This needs no torch, so that a command finds these mistakes at once.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tss_ray.config.default_out import default_out
from tss_ray.config.yaml_file import parse_yaml, read_yaml
from tss_ray.errors import InputError, all_mistakes
from tss_ray.spec import resolve_path, suggest

MAX_CHAIN = 16  # files that extend one another
_SOURCE_SECTIONS = ("model", "data", "denoiser")
_PATHS = ("out", "data", "data.source", "data.root", "model", "model.source", "model.weights", "model.denoiser")

Keys = tuple[str, ...]  # a setting's place, such as ("train", "data", "source")
Folders = dict[Keys, Path]  # where each setting's relative paths start


class Written(NamedTuple):
    settings: dict[str, Any]
    folder: Path  # for the paths that `folders` does not name
    folders: Folders
    extends: Any


def read_settings(given: str | os.PathLike[str] | Mapping[str, Any] | None, overrides: Iterable[str]) -> Written:
    """Without a file or a dict, the overrides are the whole job, and name its `out`."""
    files: list[Path] = []
    folders: Folders = {}
    if isinstance(given, str | os.PathLike):
        path = Path(given).expanduser()
        own, folder, name = _read_file(path, files), path.absolute().parent, path.stem
    elif isinstance(given, Mapping | None):
        own, folder, name = dict(given or {}), Path.cwd(), "job"
    else:
        raise InputError(f"a job is a file's path or a dict, not {type(given).__name__}")
    extends = own.get("extends")
    settings = _extended(own, folder, files, folders)
    with all_mistakes() as checked:
        for text in overrides:
            with checked():
                folders[_override(settings, text)] = Path.cwd()
    if settings.get("out") is None:
        settings["out"] = default_out(settings) if given is None else f"runs/{name}"
    return Written(settings, folder, folders, extends)


def _read_file(path: Path, files: list[Path]) -> dict[str, Any]:
    """`files` holds those that extend this one, and gains it."""
    settings = read_yaml(path)
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a job: it needs the keys model, data, threat and noise")
    if any(map(path.samefile, files)):
        raise InputError(f"extends: the files form a circle: {' → '.join(map(str, [*files, path]))}")
    if len(files) == MAX_CHAIN:
        raise InputError(f"extends: {files[0]} starts a chain of more than {MAX_CHAIN} files")
    files.append(path)
    return settings


def _extended(own: dict[str, Any], folder: Path, files: list[Path], folders: Folders) -> dict[str, Any]:
    """`own` over all that it inherits."""
    extends, replaced = own.pop("extends", None), own.pop("replace", None) or []
    where, inherited = f"{files[-1]}: " if files else "", {}
    in_a_file = bool(files)
    if extends is not None:
        if not isinstance(extends, str | os.PathLike):
            raise InputError(f"{where}extends: needs the path of one job file")
        path = resolve_path(str(extends), folder)
        if not (isinstance(path, Path) and os.path.isfile(path)):  # noqa: PTH113 (never raises)
            raise InputError(f"{where}extends: there is no file {path} on this machine")
        inherited = _extended(_read_file(path, files), path.parent, files, folders)
        inherited.pop("out", None)  # or two jobs would write to one folder
        folders.pop(("out",), None)
    for name in map(str, replaced if isinstance(replaced, list | tuple) else [replaced]):
        if setting_at(inherited, keys := tuple(name.split("."))) is None:
            hint = suggest(name, map(str, inherited)) if inherited else "it goes with extends"
            raise InputError(f"{where}replace: the job inherits no {name!r}; {hint}")
        put_setting(inherited, keys, None)
    if "require" in own:  # a dict's None is what os.environ.get gives, so only a file's null removes anything
        _refuse_empty(("require",), own["require"], removable=inherited if in_a_file else {}, where=where)
    return _merged(inherited, own, (), folder, folders)


def _refuse_empty(keys: Keys, value: Any, removable: dict[str, Any], where: str = "") -> None:
    """An empty value must never turn a requirement off. A null may remove a setting that `removable` holds."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            _refuse_empty((*keys, str(key)), inner, removable, where)
        return
    is_blank = isinstance(value, str) and not value.strip()
    if is_blank or (value is None and setting_at(removable, keys) is None):
        name = ".".join(keys)
        raise InputError(
            f"{where}{name} has no value, most likely because a variable is unset. Give it one, or leave the key out"
        )


def _merged(under: Any, over: Any, keys: Keys, folder: Path, folders: Folders) -> Any:
    if isinstance(over, str | os.PathLike) and keys[-1] in _SOURCE_SECTIONS:
        over = {"source": over}
    # `blur: 4` is a scale
    if keys[-2:-1] == ("noise",) and keys[0] != "tune" and under is not None and over is not None:
        under, over = (each if isinstance(each, Mapping) else {"scale": each} for each in (under, over))
    if not isinstance(over, Mapping):
        if over is not None:
            folders[keys] = folder
        return over
    merged = dict(under) if isinstance(under, Mapping) else {}
    for key, value in over.items():
        if value is None and merged.get(key) is not None:
            del merged[key]
        else:  # a null that removes nothing is left for its section to judge
            merged[key] = _merged(merged.get(key), value, (*keys, key), folder, folders)
    return merged


def _override(settings: dict[str, Any], text: str) -> Keys:
    name, equals, value = text.partition("=")
    keys = tuple(name.strip().split("."))
    if not equals or not all(keys):
        raise InputError(f"{text!r} is not an override; write key.sub=value")
    if keys[0] in ("extends", "replace"):
        raise InputError(f"{keys[0]} cannot be overridden; write it in the job file")
    is_path = name.strip() in _PATHS and not (name.strip() in ("data", "model", "model.denoiser") and value[:1] == "{")
    parsed = value if is_path and value != "null" else parse_yaml(value, f"the value of {name}")
    if keys[0] == "require" and value.strip().lower() not in ("null", "~"):
        _refuse_empty(keys, parsed, removable={})
    if not value.strip():
        raise InputError(f"{name} has no value; write {name}=null to remove it")
    put_setting(settings, keys, parsed)
    return keys


def setting_at(settings: Any, keys: Keys) -> Any:
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings


def put_setting(settings: dict[str, Any], keys: Keys, value: Any) -> None:
    """None removes the key."""
    for key in keys[:-1]:
        inner = settings.get(key)
        inner = {} if inner is None or (key == "noise" and str(inner).lower() == "auto") else inner
        if not isinstance(inner, Mapping):  # the short forms `data: mnist` and `brightness: 0.2`
            inner = {"source" if key in _SOURCE_SECTIONS else "scale": inner}
        settings[key] = dict(inner)
        settings = settings[key]
    if value is None:
        settings.pop(keys[-1], None)
    else:
        settings[keys[-1]] = value
