"""Bounds on the Gram matrix of an affine warp's partial derivatives, which limit how far the image moves in a box."""

import torch

from tss_kernels.affine import Enclosure, with_border, within_two_cells
from tss_kernels.backends import Backend, check_indexable, numba_arguments, triton_arguments, uses_triton
from tss_kernels.geometry import Floats
from tss_kernels.ops.affine_grams import cpu


def affine_grams(image: torch.Tensor, boxes: Enclosure, backend: Backend | None = None) -> Floats:
    """[boxes, axes, axes]: for the image [C, H, W], upper bounds on |⟨∂ₖφ, ∂ₗφ⟩| anywhere in each box.

    `boxes` comes from `affine.enclosures`. Interval arithmetic gives each pixel's derivative along axis k as mₖ ± dₖ,
    and the bound is |Σ mₖmₗ| + Σ ((|mₖ| + dₖ)(|mₗ| + dₗ) − |mₖmₗ|) (docs/camera-proofs.md, "The warp").
    """
    if not within_two_cells(boxes, *image.shape[1:]):
        raise ValueError("a box may move a source point by less than a pixel only")
    bordered = with_border(image)
    check_indexable(bordered, boxes.middle, boxes.radius)
    if uses_triton(image, backend):
        from tss_kernels.ops.affine_grams import gpu

        return gpu.affine_grams(*triton_arguments(bordered, boxes.middle, boxes.radius)).cpu().numpy()
    return cpu.affine_grams(*numba_arguments(bordered, boxes.middle, boxes.radius))
