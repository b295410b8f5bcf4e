"""Reading a job from a YAML file or a dict, with `key.sub=value` overrides."""

import copy
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from tss_ray.errors import InputError
from tss_ray.jobs.job import Job

MAX_JOB_BYTES = 2**20
_MAX_VALUES = 200_000  # a few nested aliases can stand for billions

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


class _Loader(yaml.SafeLoader):
    """Safe YAML without its silent surprises: a repeated key, 030 as octal, 1:30 as ninety, names as dates."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
            seen.add(key.value if isinstance(key, yaml.ScalarNode) else None)
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        if ":" in node.value or re.fullmatch(r"[-+]?0[\d_]+", node.value):
            return node.value  # read as a decimal where a number is wanted, and kept where a name is
        return self.construct_yaml_int(node) if node.tag.endswith("int") else self.construct_yaml_float(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_JOB_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the job file {path}: {error.strerror}") from None
    if len(content) > MAX_JOB_BYTES:
        raise InputError(f"{path} is over the job-file limit of 1 MiB; is it a job file?")
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeError:
        text = content.decode("cp1252", "replace")  # Windows' "ANSI"
    # Text pasted from a web page is often indented with no-break spaces.
    text = re.sub(r"(?m)^[ \xa0]+|(?<=:)\xa0", lambda spaces: " " * len(spaces[0]), text)
    settings = _parse(text, str(path))
    if not isinstance(settings, dict):
        raise InputError(f"{path} is not a job: it needs the keys model, data, threat and noise")
    return settings


def _parse(text: str, where: str) -> Any:
    try:
        root = yaml.compose(text, _Loader)
        pending, count = [root], 0
        while pending:
            node, count = pending.pop(), count + 1
            if count + len(pending) > _MAX_VALUES:
                raise InputError(f"{where} expands to more than {_MAX_VALUES:,} values")
            if isinstance(node, yaml.CollectionNode):
                pending += [each for item in node.value for each in (item if isinstance(item, tuple) else [item])]
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; indent with spaces" if "'\\t'" in str(error.problem) else ""
        raise InputError(f"{where}{line} is not valid YAML: {error.problem}{hint}") from None
    except InputError:
        raise
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"{where} is not valid YAML: {str(error).splitlines()[0]}") from None


def _override(settings: dict[str, Any], text: str) -> list[str]:
    name, equals, value = text.partition("=")
    keys = name.strip().split(".")
    if not equals or not all(keys):
        raise InputError(f"{text!r} is not an override; write key.sub=value")
    is_path = keys in (["out"], ["data", "source"], ["data", "root"], ["model", "source"], ["model", "weights"])
    if not value.strip():
        raise InputError(f"{name} has no value; write {name}=null to remove it")
    _put(settings, keys, value if is_path and value != "null" else _parse(value, f"the value of {name}"))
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
