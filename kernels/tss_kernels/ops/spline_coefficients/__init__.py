"""The coefficients of the quintic B-spline through an image's pixels."""

import numpy as np
import torch

from tss_kernels.backends import Backend, check_indexable, uses_triton
from tss_kernels.ops.spline_coefficients import cpu


def spline_coefficients(images: torch.Tensor, backend: Backend | None = None) -> torch.Tensor:
    """[…, H, W] in float64: the coefficients of each image, mirrored beyond its edges without repeating the edge pixel.

    This is `scipy.ndimage.spline_filter(order=5, mode="mirror")` over the last two axes. A pixel that is not finite
    gives coefficients that are not finite.

    The error is under 1e-11 times the image's largest |pixel|, M, at every size and short of under- or overflow:

    - Along one axis the exact filter's weights add up to 7.5 in size. So no coefficient exceeds 56.25·M.
    - Both fast forms leave out pixels beyond `spline.REACH`, and mirror a short line as often as it takes to get there.
      That costs at most 3e-14·M on each axis, which the other axis can multiply by 7.5: under 5e-13·M in all.
    - Numba runs eight first-order recursions. A step multiplies earlier errors by 0.44 or less, so they do not grow
      with the line's length: a recursion errs by under 8·2⁻⁵³ of the bound on its output. Later recursions multiply
      that error and that bound alike. Triton sums 79 products on each axis. With the rounding of the constants, either
      form errs by under 300·2⁻⁵³·56.25·M, which is less than 2e-12·M.
    """
    if images.ndim < 2 or images.dtype not in (torch.float32, torch.float64):
        raise ValueError("spline_coefficients takes float32 or float64 images [..., H, W]")
    check_indexable(images)
    planes = images.detach().reshape(-1, *images.shape[-2:]).contiguous()
    if uses_triton(images, backend):
        from tss_kernels.ops.spline_coefficients import gpu

        return gpu.spline_coefficients(planes).reshape(images.shape)
    out = np.empty(planes.shape)
    cpu.spline_coefficients(planes.cpu().numpy(), out)
    return torch.from_numpy(out).reshape(images.shape).to(images.device)
