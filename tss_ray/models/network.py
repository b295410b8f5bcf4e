"""A network as its source gives it, and the wrapper that makes it take pixels and return logits."""

from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import nn

from tss_ray.models.architecture_spec import ArchitectureSpec
from tss_ray.models.loaded import ChannelOrder, InputForm
from tss_ray.models.outputs import Steps, logits_of
from tss_ray.models.weights import Checkpoint
from tss_ray.stable_names import stable_name


@dataclass(frozen=True)
class Network:
    """A network without its normalisation, and what its source says about its inputs and classes."""

    module: nn.Module
    code: bytes  # for the digest: whatever decides the computation, apart from the tensors
    architecture: ArchitectureSpec
    form: InputForm = field(default_factory=InputForm)
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    class_names: tuple[str, ...] | None = None
    output: Steps = ()
    notes: tuple[str, ...] = ()  # these three as in its `Checkpoint`
    unloaded: tuple[str, ...] = ()
    stored_names: tuple[str, ...] | None = None
    channel_order: ChannelOrder = "rgb"
    warnings: tuple[str, ...] = ()

    def with_checkpoint(self, checkpoint: Checkpoint | None) -> Self:
        """The network with what was learnt while these weights were loaded into it."""
        if checkpoint is None:
            return self
        names = checkpoint.class_names or self.stored_names
        return replace(self, notes=checkpoint.notes, unloaded=checkpoint.unloaded, stored_names=names)

    def as_pixels_to_logits(self) -> "PixelsToLogits":
        return PixelsToLogits(self.module, self.mean, self.std, self.output, self.channel_order)


@stable_name
class PixelsToLogits(nn.Module):
    """A network that takes pixels. It normalises them and never clips, since the noise leaves [0, 1] on purpose."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(
        self,
        network: nn.Module,
        mean: tuple[float, ...],
        std: tuple[float, ...],
        output: Steps = (),
        channel_order: ChannelOrder = "rgb",
    ) -> None:
        super().__init__()
        self.network = network
        self.output = output
        self.channel_order = channel_order
        self.normalises = any(value != 0 for value in mean) or any(value != 1 for value in std)
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        if self.channel_order == "bgr":
            pixels = pixels.flip(1)
        if self.normalises:
            pixels = (pixels - self.mean) / self.std
        return logits_of(self.network(pixels), self.output)
