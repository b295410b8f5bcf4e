"""What every model source gives the rest of the product."""

from dataclasses import dataclass
from typing import Literal

from torch import nn

Interpolation = Literal["nearest", "bilinear", "bicubic"]


@dataclass(frozen=True)
class InputForm:
    """The images that a model expects. None means that its source does not say."""

    channels: int | None = None
    size: tuple[int, int] | None = None  # height and width, after any crop
    resize: int | None = None  # the shorter side, before the centre crop to `size`
    interpolation: Interpolation = "bilinear"


@dataclass(frozen=True)
class LoadedModel:
    module: nn.Module  # pixels in [0, 1] to logits: normalisation included, float32, on the CPU, in eval mode
    form: InputForm
    class_names: tuple[str, ...] | None
    digest: str  # of the code, weights and normalisation, not of where they are kept
    normalisation: tuple[tuple[float, ...], tuple[float, ...]] | None = None  # mean and deviation
    notes: tuple[str, ...] = ()  # on choices that loading made
    unloaded: tuple[str, ...] = ()  # tensors that have no trained values
    stored_names: tuple[str, ...] | None = None  # class names in the checkpoint, which count if they fit
