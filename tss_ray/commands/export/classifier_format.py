"""What a file format for the smoothed classifier must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram

from tss_ray.commands.export.voting_step import VotingStep

METADATA = "tss"  # the key of the JSON in a file

Runner = Callable[..., Sequence[torch.Tensor]]


class ClassifierFormat(ABC):
    """A file has two traced graphs, the preprocessor and the voting step, and a loop that joins them."""

    alternative: str  # the advice for a classifier that this format cannot hold

    @abstractmethod
    def convert(self, program: ExportedProgram) -> Any:
        """Turns a traced module into a graph of this format. InputError if the format cannot hold it."""

    @abstractmethod
    def serialise(self, graph: Any) -> bytes:
        """Writes one graph as a file, so that it can be checked alone."""

    @abstractmethod
    def assemble(
        self, preprocessor_graph: Any, step_graph: Any, step: VotingStep, classes: int, metadata: str
    ) -> bytes:
        """Writes the whole file. It preprocesses the images, and runs each one's steps, each with fresh noise."""

    @abstractmethod
    def load(self, file: bytes) -> Runner:
        """Opens a file in the runtime that users will have."""
