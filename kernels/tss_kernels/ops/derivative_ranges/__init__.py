"""How much the pixels' derivatives vary within a step of a rotation, which bounds the path's distance from a chord."""

import torch

from tss_kernels.backends import Backend, check_indexable, numba_arguments, triton_arguments, uses_triton
from tss_kernels.geometry import Floats, Steps, triangle_filter
from tss_kernels.ops.derivative_ranges import cpu


def derivative_ranges(image: torch.Tensor, steps: Steps, stride: int, backend: Backend | None = None) -> Floats:
    """[2, steps]: ‖w‖₂ and ‖A w‖₂ for each step of a rotation of the image [C, H, W].

    Each pixel's derivative stays in a range of width w, and A is `triangle_filter` along both axes. In a step of Δ
    radians, a pixel's chord error is at most Δ·w/4 (docs/steered-certificate.md, "The proof").
    """
    _, height, width = image.shape
    steps.check(height, width)
    arrays = steps.middles, steps.half_lengths, triangle_filter(height, stride), triangle_filter(width, stride)
    check_indexable(image, *arrays)
    if uses_triton(image, backend):
        from tss_kernels.ops.derivative_ranges import gpu

        return gpu.derivative_ranges(*triton_arguments(image, *arrays)).cpu().numpy()
    return cpu.derivative_ranges(*numba_arguments(image, *arrays))
