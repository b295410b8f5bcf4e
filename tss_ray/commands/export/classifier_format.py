"""What a kind of file provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from tss_ray.commands.export.voting_step import Round

METADATA = "tss"  # the key of the JSON in a file

Runner = Callable[..., Sequence[torch.Tensor]]


class Format(ABC):
    """A part is the intake or the round, in the format's own terms."""

    way_round: str  # for a classifier that it cannot hold

    @abstractmethod
    def part(self, program: ExportedProgram) -> Any: ...

    @abstractmethod
    def saved(self, part: Any) -> bytes: ...

    @abstractmethod
    def joined(self, preprocessor: Any, step: Any, plan: Round, classes: int, metadata: str) -> bytes:
        """The file: the intake, and then each image's rounds, each with noise of its own."""

    @abstractmethod
    def loaded(self, file: bytes) -> Runner:
        """In the runtime that users have."""
