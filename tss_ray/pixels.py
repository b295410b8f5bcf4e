"""What counts as an image: the one check that files, arrays and tensors all pass through."""

from typing import Any

import numpy as np
import torch

from tss_ray.errors import InputError

MAX_PIXELS = 4096 * 4096
RANGE_SLACK = 1e-3  # resampling filters overshoot a little


def as_tensor(given: Any, name: str = "image") -> torch.Tensor:
    if isinstance(given, np.ndarray) and given.dtype.kind in "uif":
        given = torch.from_numpy(np.array(given, dtype=given.dtype.newbyteorder("="), order="C"))
    if not isinstance(given, torch.Tensor):
        raise InputError(f"{name} must be a torch tensor or a NumPy array of numbers, not {type(given).__name__}")
    return given


def as_pixels(given: Any, name: str = "image") -> torch.Tensor:
    """A finite floating-point tensor of any shape; 8-bit values are scaled to [0, 1]."""
    given = as_tensor(given, name)
    if given.dtype == torch.uint8:
        return given.float() / 255
    if not given.is_floating_point():
        raise InputError(f"{name} holds {given.dtype} values; give floats in [0, 1], or uint8")
    if not bool(given.isfinite().all()):
        raise InputError(f"{name} holds NaN or infinite values")
    return given


def as_image(given: Any, name: str = "image") -> torch.Tensor:
    """One float32 `[C, H, W]` image in [0, 1], or an InputError that says which convention it follows instead."""
    image = as_pixels(given, name).detach()
    shape = list(image.shape)
    if image.ndim != 3 or image.numel() == 0:
        raise InputError(f"{name} must have the shape [C, H, W], not {shape}")
    if shape[2] in (1, 3, 4) and min(shape[:2]) > 4:
        raise InputError(f"{name} has the shape {shape}, with channels last; permute it to [C, H, W]")
    if shape[1] * shape[2] > MAX_PIXELS:
        raise InputError(f"{name} has {shape[1]} × {shape[2]} pixels, over the limit of 4096 × 4096; set data.resize")
    low = float(image.min())
    high = float(image.max())
    if low < -RANGE_SLACK:
        raise InputError(
            f"{name} runs from {low:.3g} to {high:.3g}, so it looks already normalised; "
            "give pixels in [0, 1] and let the model normalise them"
        )
    if high > 1 + RANGE_SLACK:
        raise InputError(
            f"{name} runs up to {high:.3g}, but pixels must be in [0, 1]; if they are 0–255, divide by 255"
        )
    return image.float().contiguous()
