"""Writing files so that they appear whole or not at all."""

import os
import uuid
from pathlib import Path

PARTIAL = ".partial"


def write_whole(path: Path, content: bytes, scratch: Path | None = None) -> None:
    """Write beside `path`, or in `scratch` on the same disk, then rename."""
    partial = (scratch or path.parent) / f".{uuid.uuid4().hex}{PARTIAL}"
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def cache_folder() -> Path:
    if named := os.environ.get("TSS_CACHE"):
        return Path(named).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "tss-ray"
