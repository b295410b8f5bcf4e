"""The folder that `tss submit` sends: the packages, the job, and the user's files under `inputs/` by their full paths.

Each node unpacks it in a place of its own, and imports this package from there.
"""

import io
import json
import pickle
from pathlib import Path
from typing import Any

INPUTS, JOB_FILE, NOTES = "inputs", "job.yaml", "submission.json"

_HOME = Path(__file__).resolve().parents[2]
ROOT = _HOME if (_HOME / NOTES).is_file() else None  # None outside a submitted job


def as_given(settings: Any) -> Any:
    """Settings with the user's own paths in place of the upload's, which end with the job."""
    if isinstance(settings, dict):
        return {key: as_given(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return list(map(as_given, settings))
    if ROOT and isinstance(settings, str) and settings.startswith(f"{ROOT / INPUTS}/"):
        return settings.removeprefix(str(ROOT / INPUTS))
    return settings


def submitted_words() -> dict[str, Any] | None:
    """In a submitted job: the `file`, `overrides` and `options` with which its user can submit it again."""
    return json.loads((ROOT / NOTES).read_bytes())["words"] if ROOT else None


def pack(value: Any) -> bytes:
    """A pickle whose paths into the upload hold on whichever node unpacks it."""
    content = io.BytesIO()
    (_Packer if ROOT else pickle.Pickler)(content).dump(value)
    return content.getvalue()


def unpack(content: bytes) -> Any:
    return _Unpacker(io.BytesIO(content)).load()


class _Packer(pickle.Pickler):
    def persistent_id(self, value: Any) -> tuple[bool, str] | None:
        if isinstance(value, str | Path) and str(value).startswith(f"{ROOT}/"):
            return isinstance(value, Path), str(value).removeprefix(f"{ROOT}/")
        return None


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, held: tuple[bool, str]) -> str | Path:
        is_path, within = held
        return _HOME / within if is_path else f"{_HOME}/{within}"
