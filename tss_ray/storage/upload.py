"""The folder that `tss submit` sends: the packages, the job, and the user's files under `inputs/` by their full paths.

Each node unpacks it in a place of its own, and imports this package from there.
"""

import io
import json
import pickle
from pathlib import Path
from typing import Any

INPUTS = "inputs"
JOB_FILE = "job.yaml"
NOTES = "submission.json"

_PACKAGE_ROOT = Path(__file__).resolve().parents[2]
ROOT = _PACKAGE_ROOT if (_PACKAGE_ROOT / NOTES).is_file() else None  # None outside a submitted job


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
    pickler = _UploadPickler(content) if ROOT else pickle.Pickler(content)
    pickler.dump(value)
    return content.getvalue()


def unpack(content: bytes) -> Any:
    """Load what `pack` made, with its paths in this node's copy of the upload."""
    return _UploadUnpickler(io.BytesIO(content)).load()


class _UploadPickler(pickle.Pickler):
    """Stores a path into the upload as whether it is a `Path`, and its part after the upload's folder."""

    def persistent_id(self, value: Any) -> tuple[bool, str] | None:
        if isinstance(value, str | Path) and str(value).startswith(f"{ROOT}/"):
            return isinstance(value, Path), str(value).removeprefix(f"{ROOT}/")
        return None


class _UploadUnpickler(pickle.Unpickler):
    def persistent_load(self, stored: tuple[bool, str]) -> str | Path:
        is_path, relative = stored
        return _PACKAGE_ROOT / relative if is_path else f"{_PACKAGE_ROOT}/{relative}"
