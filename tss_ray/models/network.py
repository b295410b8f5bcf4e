"""A network as its source gives it, and the wrapper that makes it take pixels and return logits."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import nn

from tss_ray.models.blueprint import Blueprint
from tss_ray.models.loaded import InputForm

MASKED_LOGIT = -1e3  # lower logits switch a class off, and must not widen a tolerance for the others


@dataclass(frozen=True)
class Network:
    module: nn.Module
    code: bytes  # whatever decides the computation, apart from the tensors
    blueprint: Blueprint
    form: InputForm = field(default_factory=InputForm)
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    class_names: tuple[str, ...] | None = None


class PixelsToLogits(nn.Module):
    """Normalises after the noise is added, and never clips: the noise leaves [0, 1] on purpose."""

    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, network: nn.Module, mean: tuple[float, ...], std: tuple[float, ...]) -> None:
        super().__init__()
        self.network = network
        self.normalises = any(value != 0 for value in mean) or any(value != 1 for value in std)
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return logits_of(self.network((pixels - self.mean) / self.std if self.normalises else pixels))


def logits_of(output: torch.Tensor) -> torch.Tensor:
    """Unwrap the output objects of Hugging Face's and torchvision's models."""
    if isinstance(output, Mapping) and "logits" in output:
        return output["logits"]
    return getattr(output, "logits", output)
