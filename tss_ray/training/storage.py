"""The folder that holds an unfinished training, and the writing of its model file."""

import io
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from tss_ray.errors import InputError, one_line
from tss_ray.models import read_card
from tss_ray.runs.changes import describe_changes
from tss_ray.storage import Place, S3Path, claimed, local_copy, write_whole

FORMAT = 1
STATE = "state.pt"
_DIGESTS = {"model": "the starting model changed", "data": "the training images or their labels changed"}


@contextmanager
def locked(folder: Place) -> Iterator[None]:
    with ExitStack() as stack:
        with _writing(folder):
            stack.enter_context(
                claimed(folder, f"another training is using {folder}; wait for it, or choose another out")
            )
        yield


def save_state(folder: Place, fingerprint: dict[str, Any], state: dict[str, Any]) -> None:
    content = io.BytesIO()
    torch.save({"format": FORMAT, "fingerprint": fingerprint, **state}, content)
    with _writing(folder):
        write_whole(folder / STATE, content.getvalue())


def load_state(folder: Place, fingerprint: dict[str, Any]) -> dict[str, Any] | None:
    path = folder / STATE
    if not path.exists():
        return None
    content = io.BytesIO(path.read_bytes()) if isinstance(path, S3Path) else path
    try:
        state = torch.load(content, map_location="cpu", weights_only=True)
        version = state["format"]
    except Exception as error:
        raise InputError(f"{path} is damaged ({one_line(error, 120)}); delete it to start again") from error
    if version != FORMAT:
        raise InputError(f"{path} has the format {version!r}, not {FORMAT}; upgrade tss-ray")
    if changes := describe_changes(state["fingerprint"], fingerprint, _DIGESTS):
        raise InputError(
            f"{folder} holds an unfinished training with other settings: {'; '.join(changes)}. "
            f"Undo that, choose another out, or delete {STATE} there to start again"
        )
    return state


def is_finished(output: Place, fingerprint: dict[str, Any]) -> bool:
    """Whether `output` is this training's model. Anything else there is refused, never overwritten."""
    if not (output.exists() if isinstance(output, S3Path) else os.path.lexists(output)):
        return False
    file = local_copy(output)
    try:
        card = read_card(file)
    except InputError:
        card = None
    changes = describe_changes(card.training, fingerprint, _DIGESTS) if card else ["this training did not write it"]
    if changes:
        raise InputError(
            f"{output} exists and will not be overwritten: {'; '.join(changes)}. "
            "Move it away, or name another file with train.output"
        )
    return True


def check_writable(output: Place) -> None:
    """Now, rather than after hours of training."""
    with _writing(output.parent):
        output.parent.mkdir(parents=True, exist_ok=True)
        trial = output.with_name(f".{uuid.uuid4().hex}.trial")
        trial.write_bytes(b"")
        trial.unlink()


def write_model(output: Place, content: bytes, fingerprint: dict[str, Any]) -> None:
    if isinstance(output, S3Path):
        if not is_finished(output, fingerprint):
            with _writing(output.parent):
                write_whole(output, content)
        return
    whole = output.with_name(f".{uuid.uuid4().hex}.model")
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


@contextmanager
def _writing(folder: Place) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "a file is in the way" if isinstance(error, FileExistsError | NotADirectoryError) else error.strerror
        raise InputError(
            f"cannot write to {folder}: {cause or error}. "
            "Once that is mended, the same command goes on from its last save"
        ) from None
