"""The folder that holds an unfinished training, and the writing of its model file."""

import io
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from tss_ray.errors import InputError, one_line
from tss_ray.files import PARTIAL, write_whole
from tss_ray.models import read_card

FORMAT = 1
STATE = "state.pt"
_DIGESTS = {"model": "the starting model changed", "data": "the training images or their labels changed"}


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / ".lock")
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"another training is using {folder}; wait for it, or choose another out") from None
    try:
        for leftover in folder.glob(f".*{PARTIAL}"):
            leftover.unlink()
        yield
    finally:
        lock.release()


def save_state(folder: Path, fingerprint: dict[str, Any], state: dict[str, Any]) -> None:
    content = io.BytesIO()
    torch.save({"format": FORMAT, "fingerprint": fingerprint, **state}, content)
    with _writing(folder):
        write_whole(folder / STATE, content.getvalue())


def load_state(folder: Path, fingerprint: dict[str, Any]) -> dict[str, Any] | None:
    path = folder / STATE
    if not path.exists():
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        version = state["format"]
    except Exception as error:
        raise InputError(f"{path} is damaged ({one_line(error, 120)}); delete it to start again") from error
    if version != FORMAT:
        raise InputError(f"{path} has the format {version!r}, not {FORMAT}; upgrade tss-ray")
    if changes := _changes(state["fingerprint"], fingerprint):
        raise InputError(
            f"{folder} holds an unfinished training with other settings: {'; '.join(changes)}. "
            f"Undo that, choose another out, or delete {STATE} there to start again"
        )
    return state


def is_finished(output: Path, fingerprint: dict[str, Any]) -> bool:
    """Whether `output` is this training's model. Anything else there is refused, never overwritten."""
    if not os.path.lexists(output):
        return False
    try:
        card = read_card(output)
    except InputError:
        card = None
    changes = _changes(card.training, fingerprint) if card else ["this training did not write it"]
    if changes:
        raise InputError(
            f"{output} exists and will not be overwritten: {'; '.join(changes)}. "
            "Move it away, or name another file with train.output"
        )
    return True


def check_writable(output: Path) -> None:
    """Now, rather than after hours of training."""
    with _writing(output.parent):
        output.parent.mkdir(parents=True, exist_ok=True)
        trial = _scratch(output)
        trial.touch()
        trial.unlink()


def write_model(output: Path, content: bytes, fingerprint: dict[str, Any]) -> None:
    whole = _scratch(output)
    with _writing(output.parent):
        try:
            write_whole(whole, content)
            try:
                output.hardlink_to(whole)  # unlike a rename, it fails if a file has appeared there meanwhile
            except OSError:
                if not is_finished(output, fingerprint):
                    whole.replace(output)  # a disk without hard links
        finally:
            whole.unlink(missing_ok=True)


def _scratch(output: Path) -> Path:
    return output.with_name(f".{uuid.uuid4().hex}.model")


def _changes(stored: Any, wanted: Any, name: str = "") -> list[str]:
    if stored == wanted:
        return []
    if isinstance(stored, dict) and isinstance(wanted, dict):
        found = (_changes(stored.get(key), wanted.get(key), f"{name}.{key}".lstrip(".")) for key in stored | wanted)
        return [change for changes in found for change in changes]
    was, now = ("not set" if value is None else json.dumps(value)[:80] for value in (stored, wanted))
    return [_DIGESTS.get(name) or f"{name} was {was} and is now {now}"]


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "a file is in the way" if isinstance(error, FileExistsError | NotADirectoryError) else error.strerror
        raise InputError(
            f"cannot write to {folder}: {cause}. Once that is mended, the same command goes on from its last save"
        ) from None
