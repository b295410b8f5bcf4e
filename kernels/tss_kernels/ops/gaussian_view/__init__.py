"""A frame seen through an affine map and a Gaussian, in one gather. The frame is mirrored beyond its edges.

`accuracy` has the cut-off and the bound on rounding.
"""

import numpy as np
import torch

from tss_kernels.backends import Backend, check_indexable, triton_arguments, uses_triton
from tss_kernels.geometry import Floats
from tss_kernels.ops.gaussian_view import cpu
from tss_kernels.ops.gaussian_view.accuracy import (
    CUT_OFF,
    LARGEST_COORDINATE,
    LARGEST_DEVIATION,
    LEAST_DEVIATION,
    relative_error,
)
from tss_kernels.shared.bilinear.reference import Indexes

__all__ = ["CUT_OFF", "LARGEST_COORDINATE", "LARGEST_DEVIATION", "LEAST_DEVIATION", "gaussian_view", "relative_error"]


def gaussian_view(
    images: torch.Tensor,
    sources: Indexes,
    matrices: Floats,
    deviations: Floats,
    size: tuple[int, int],
    backend: Backend | None = None,
) -> torch.Tensor:
    """[N, C, h, w] in float32: views of `size` (h, w) of the float32 frames `images` [M, C, H, W].

    View n is of the frame `sources[n]`. `matrices[n]` [2, 3] takes its pixel (dy, dx, 1), measured from its centre, to
    a point measured from the frame's centre. The pixel is the sum of the frame's pixels, weighted by a Gaussian of
    `deviations[n]` about that point. On each axis the Gaussian is cut off at CUT_OFF deviations, and not renormalised.

    A view is the same, bit for bit, in any batch. A pixel that is not finite spoils every output that weighs it, and
    may spoil their neighbours.
    """
    sources = np.asarray(sources)
    matrices = np.ascontiguousarray(matrices, np.float64)
    deviations = np.asarray(deviations, np.float64)
    _check_shapes(images, sources, matrices, deviations, size)
    _check_ranges(images, sources, matrices, deviations, size)
    if uses_triton(images, backend):
        from tss_kernels.ops.gaussian_view import gpu

        return gpu.gaussian_view(size, *triton_arguments(images, sources.astype(np.int64), matrices, deviations))

    pixels = images.detach().cpu().contiguous().numpy()
    out = np.empty((len(sources), images.shape[1], *size), np.float32)
    for view, source, matrix, deviation in zip(out, sources, matrices, deviations, strict=True):
        cpu.gaussian_view(pixels[source], matrix, deviation, view)
    return torch.from_numpy(out).to(images.device)


def _check_shapes(
    images: torch.Tensor, sources: Indexes, matrices: Floats, deviations: Floats, size: tuple[int, int]
) -> None:
    if images.ndim != 4 or images.dtype != torch.float32:
        raise ValueError(f"gaussian_view takes float32 frames [M, C, H, W], not {images.dtype} {list(images.shape)}")
    if sources.ndim != 1 or matrices.shape != (len(sources), 2, 3) or deviations.shape != sources.shape:
        raise ValueError("gaussian_view takes one source, one matrix [2, 3] and one deviation for each view")
    if len(size) != 2 or min(size) < 1:
        raise ValueError(f"a view's size must be a positive height and width, not {size}")


def _check_ranges(
    images: torch.Tensor, sources: Indexes, matrices: Floats, deviations: Floats, size: tuple[int, int]
) -> None:
    """Refuse what would lead a kernel outside the frames, or is not covered by `relative_error`."""
    check_indexable(images, matrices)
    if sources.dtype.kind not in "iu" or not np.all((sources >= 0) & (sources < len(images))):
        raise ValueError(f"each source must be the index of one of the {len(images)} frames")
    if not np.all((deviations >= LEAST_DEVIATION) & (deviations <= LARGEST_DEVIATION)):
        raise ValueError(f"each deviation must be from {LEAST_DEVIATION:g} to {LARGEST_DEVIATION:g} pixels")
    farthest = np.abs(matrices) @ [size[0] / 2, size[1] / 2, 1] + max(images.shape[2:]) / 2
    if np.any(farthest > LARGEST_COORDINATE):
        raise ValueError(f"a view must stay within {LARGEST_COORDINATE:.0f} pixels of its frame's corner")
