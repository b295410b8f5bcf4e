"""Fetches a named set's file: whole and checksummed, or not at all."""

import hashlib
import logging
import shutil
import uuid
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from tss_ray.errors import InputError, one_line
from tss_ray.storage import Place, S3Path

_STALL_SECONDS = 30

log = logging.getLogger(__name__)


def download(target: Place, mirrors: Sequence[str], md5: str) -> None:
    """Put the file of `target`'s name there, from the first mirror that has it intact."""
    if isinstance(target, S3Path):
        raise InputError(f"{target} is missing; put it there, or leave data.root out to have each machine download it")
    # Each process has its own partial file, so two that download at once both end well.
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except OSError as error:
        raise InputError(
            f"{target} is missing and cannot be downloaded there ({error.strerror}); "
            "set data.root or $TSS_DATA to a folder that has it, or to one that can be written"
        ) from None
    failures = []
    try:
        for url in (mirror + target.name for mirror in mirrors):
            log.info("Downloading %s", url)
            try:
                if _fetch(url, partial) == md5:
                    partial.replace(target)
                    return
                failures.append(f"{url}: wrong checksum")
            except (OSError, HTTPException) as error:
                failures.append(f"{url}: {one_line(error, 120)}")
    finally:
        partial.unlink(missing_ok=True)
    raise InputError(
        f"{target} is missing and could not be downloaded ({'; '.join(failures)}); "
        "put it there, or set data.root or $TSS_DATA to a folder that has it"
    )


def _fetch(url: str, path: Path) -> str:
    with urlopen(url, timeout=_STALL_SECONDS) as response, path.open("w+b") as file:
        shutil.copyfileobj(response, file)
        file.seek(0)
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
