"""What every model source gives the rest of the product."""

from dataclasses import dataclass
from typing import Literal

from torch import nn

Interpolation = Literal["nearest", "bilinear", "bicubic"]
ChannelOrder = Literal["rgb", "bgr"]


@dataclass(frozen=True)
class InputForm:
    """The images that a model expects, which `Source.read` gives as `[channels, *size]`. None keeps the image's own.

    Args:
        channels: Gray and RGB are converted into each other.
        size: `(height, width)` of the centre crop. An image of just that size is left alone.
        resize: Before the crop: the length of the shorter side, or `(height, width)` to squash to. Without it, the
            image is resized to just cover `size`.
        interpolation: Of the resize: `"nearest"`, `"bilinear"` or `"bicubic"`.

    Example:
        >>> imagenet = InputForm(channels=3, size=(224, 224), resize=256)
    """

    channels: int | None = None
    size: tuple[int, int] | None = None
    resize: int | tuple[int, int] | None = None
    interpolation: Interpolation = "bilinear"


@dataclass(frozen=True)
class LoadedModel:
    """A model that is ready to vote, and what is known about it."""

    module: nn.Module  # pixels in [0, 1] to logits: normalisation included, float32, on the CPU, in eval mode
    form: InputForm
    class_names: tuple[str, ...] | None
    digest: str  # of the code, weights and normalisation, not of where they are kept
    normalisation: tuple[tuple[float, ...], tuple[float, ...]] | None = None  # mean and deviation
    notes: tuple[str, ...] = ()  # on choices that loading made
    unloaded: tuple[str, ...] = ()  # tensors that have no trained values
    stored_names: tuple[str, ...] | None = None  # class names in the model's file, which count if they fit
    channel_order: ChannelOrder = "rgb"  # of the network inside `module`, which itself takes RGB
    warnings: tuple[str, ...] = ()  # on settings that may be missing
