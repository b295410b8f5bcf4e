"""Interpolation bounds kept on disk. They depend on the image and the grid, never on the model."""

import contextlib
import hashlib
import math

import torch

from tss_ray.certificates.bounds import interpolation
from tss_ray.files import cache_folder, write_whole
from tss_ray.transformations.domains import Range
from tss_ray.transformations.warp import Warp

_VERSION = 2  # raise it whenever the bound or the placing of anchors changes


def cached_bound(image: torch.Tensor, transformation: Warp, span: Range, anchors: int, steps: int) -> float:
    """`interpolation.bound`, from the cache if it is there."""
    settings = (_VERSION, transformation.key, span, anchors, steps, list(image.shape))
    digest = hashlib.sha256(repr(settings).encode())
    digest.update(image.cpu().numpy().tobytes())
    key = digest.hexdigest()
    path = cache_folder() / "bounds" / key[:2] / key
    with contextlib.suppress(OSError, ValueError):
        text, checksum = path.read_text().split()
        if checksum == _checksum(key, text) and 0 <= float(text) < math.inf:  # a damaged entry could be too small
            return float(text)
    bound = interpolation.bound(image, transformation, span, anchors, steps)
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, f"{bound!r} {_checksum(key, repr(bound))}\n".encode())
    return bound


def _checksum(key: str, text: str) -> str:
    return hashlib.sha256(f"{key} {text}".encode()).hexdigest()[:16]
