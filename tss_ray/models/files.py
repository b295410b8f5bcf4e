"""Telling model files apart by their contents, since their endings vary."""

import hashlib
import zipfile
from pathlib import Path
from typing import Literal

from tss_ray.errors import InputError, one_line

Format = Literal["safetensors", "torch", "torchscript", "export"]


def first_bytes(path: Path, setting: str) -> bytes:
    """The first bytes of a file. If there is no usable file, an InputError says what is there instead."""
    if path.is_dir():
        raise InputError(f"{setting}: {path} is a folder; name the file inside it")
    if not path.is_file():
        raise InputError(f"{setting}: {path} does not exist")
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise InputError(f"{setting}: cannot read {path} ({one_line(error)})") from None
    if not start:
        raise InputError(f"{setting}: {path} is empty")
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{setting}: {path} is a Git LFS pointer, not the file itself; run `git lfs pull`")
    return start


def file_format(path: Path, setting: str) -> Format:
    start = first_bytes(path, setting)
    if start.startswith(b"PK\x03\x04"):
        return _archive_format(path, setting)
    if start[8:9] == b"{":
        return "safetensors"
    if start.startswith(b"\x80"):  # a bare pickle, as torch wrote before 1.6
        return "torch"
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise InputError(f"{setting}: {path} is a web page, not a model; download it again")
    raise InputError(f"{setting}: {path} is not a safetensors file, a torch checkpoint, TorchScript or a .pt2 export")


def _archive_format(path: Path, setting: str) -> Format:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] or name for name in archive.namelist()}
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
        raise damaged(path, setting, error) from None
    if names & {"archive_format", "serialized_exported_program.json"}:
        return "export"
    if "constants.pkl" in names:
        return "torchscript"
    if "data.pkl" in names:
        return "torch"
    raise InputError(f"{setting}: {path} is a zip archive that torch did not write; unpack it and name the model file")


def damaged(path: Path, setting: str, error: BaseException) -> InputError:
    return InputError(f"{setting}: {path} is truncated or damaged; copy it again ({one_line(error, 200)})")


def untrusted(path: Path, setting: str, what: str) -> InputError:
    return InputError(
        f"{setting}: {path} {what}, so loading it can run any code. If you trust its author, set model.trust: true"
    )


def file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
