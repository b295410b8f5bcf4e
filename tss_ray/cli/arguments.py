"""A command's words: a job file and overrides, or overrides alone."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tss_ray.config.settings import read_settings
from tss_ray.errors import InputError
from tss_ray.storage.upload import submitted_words


@dataclass(frozen=True)
class JobArguments:
    file: Path | None
    overrides: list[str]

    @classmethod
    def read(cls, words: list[str] | None) -> Self:
        """Raises what can be found without importing torch."""
        if not words:
            raise InputError("give a job file, or the job itself, as in: model=timm:resnet18 data=photos threat.blur=4")
        is_file = "=" not in words[0] or os.path.isfile(words[0])  # noqa: PTH113 (never raises)
        read = cls(Path(words[0]), words[1:]) if is_file else cls(None, words)
        read_settings(read.file, read.overrides)
        return read

    def again(self, command: str, *changes: str) -> str:
        """For a shell: the same job with these overrides, in place of any that they would undo.

        On a cluster, it is the `tss submit` that does so from the user's own machine.
        """
        undone = tuple(change.partition("=")[0] + end for change in changes for end in "=.")
        undone += ("train.", "train=") if command == "certify" else ()
        sent = submitted_words()
        file, overrides = (sent["file"], sent["overrides"]) if sent else (self.file, self.overrides)
        job = [*([str(file)] if file else []), *(each for each in overrides if not each.startswith(undone)), *changes]
        if not sent:
            return shlex.join(["tss", command, *job])
        options = sent["options"] + ([] if command == "certify" else ["--command", command])
        return shlex.join(["tss", "submit", *job, *options])
