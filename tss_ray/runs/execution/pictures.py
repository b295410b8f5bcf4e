"""Small pictures, stored with a run so that a report needs neither the data nor the model."""

import io

import torch
from PIL import Image

_LARGEST_SIDE = 96
_LOSSLESS_SIDE = 48


def thumbnail(image: torch.Tensor) -> bytes:
    """PNG for small images and JPEG for photos. Values are clipped, and channels other than RGB averaged."""
    shown = image if len(image) == 3 else image.mean(dim=0, keepdim=True)
    pixels = (shown.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).squeeze(2).cpu().numpy()
    picture = Image.fromarray(pixels)
    picture.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    file = io.BytesIO()
    picture.save(file, "PNG" if max(picture.size) <= _LOSSLESS_SIDE else "JPEG", quality=80)
    return file.getvalue()
