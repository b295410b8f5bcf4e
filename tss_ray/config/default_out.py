"""The `out` of a job that is given as one line: its model, data and threat in words, then a digest of its settings."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

_LONGEST_NAME, _DIGEST_LENGTH = 100, 8
# Lines that differ only in these share a folder: a run resumes across them, or another command reads them.
_FREE = {
    *("out", "require", "train", "tune", "attack", "max_samples"),
    *("engine", "address", "workers", "device", "batch_size", "channels_last", "compile", "images_at_once"),
}
_FREE_WITHIN = {"data": "limit", "model": "trust", "denoiser": "trust"}
_PATHS = ("source", "weights", "root", "image_folder")


def default_out(settings: Mapping[str, Any]) -> str:
    deciding = _deciding(settings)
    name = _in_words(settings)
    digest = hashlib.sha256(json.dumps(_spelt_alike(deciding), sort_keys=True, default=str).encode()).hexdigest()
    own, without_digest = Path("runs", f"{name}-{digest[:_DIGEST_LENGTH]}"), Path("runs", name)
    if not os.path.isdir(own) and os.path.isdir(without_digest) and _holds(without_digest, deciding):  # noqa: PTH112
        return str(without_digest)
    return str(own)


def _in_words(settings: Mapping[str, Any]) -> str:
    sections = [settings.get(key) for key in ("model", "data")]
    sources = [each.get("source") or each if isinstance(each, Mapping) else each for each in sections]
    words = [Path(str(each).split(":")[-1]).name for each in sources]
    words.append(str(settings.get("threat") or settings.get("threats")))
    return re.sub(r"[^\w.]+", "-", " ".join(words))[:_LONGEST_NAME].strip("-.")


def _deciding(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that make a job another job."""
    kept = {key: _section(key, value) for key, value in settings.items() if key not in _FREE}
    if str(kept.get("noise")).lower() in ("auto", "{}"):
        del kept["noise"]
    return kept


def _section(name: str, given: Any) -> Any:
    if name not in _FREE_WITHIN:
        return given
    section = given if isinstance(given, Mapping) else {"source": given}
    return {key: _section(key, value) for key, value in section.items() if key != _FREE_WITHIN[name]}


def _spelt_alike(value: Any, key: str = "") -> Any:
    """So that `photos/` is `./photos`, and 2 is 2.0."""
    if isinstance(value, Mapping):
        return {str(name): _spelt_alike(each, name) for name, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_spelt_alike(each) for each in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and key in _PATHS:
        return os.path.normpath(value).removeprefix(f"{Path.cwd()}{os.sep}")
    return value


def _holds(folder: Path, deciding: dict[str, Any]) -> bool:
    """Whether a folder that was named without a digest holds this job's work. In doubt it does, and the run judges."""
    from tss_ray.config.job import Job  # it imports torch
    from tss_ray.threats.noise import is_setting

    manifests = [path for part in ("", "attack", "tune") if (path := folder / part / "run.json").is_file()]
    if not manifests:
        return (folder / "train").is_dir() or any(folder.glob("*.safetensors"))
    try:
        stored = Job.parse(json.loads(manifests[0].read_bytes())["job"])
        # As seen from where the stored run was started, since the whole project may have moved.
        wanted = Job.parse(deciding | {"out": folder}).resolved(Path(str(stored.out)).parents[1])
    except (OSError, ValueError, LookupError, TypeError):
        return True
    theirs, ours = _deciding(stored.as_json()), _deciding(wanted.as_json())
    for each in (theirs, ours):
        each["data"].pop("root", None)  # the default depends on the machine
        each.pop("plugins", None)  # only the stored paths are absolute
    if "noise" not in ours:
        theirs.pop("noise", None)
    else:  # a run fills in its smoother's settings
        theirs["noise"] = {
            key: value for key, value in theirs.get("noise", {}).items() if key in ours["noise"] or not is_setting(key)
        }
    return theirs == ours
