"""`noisy_warp` in NumPy."""

from tss_kernels.geometry import Floats, disk
from tss_kernels.ops.warp.reference import warp


def noisy_warp(image: Floats, poses: Floats, shifts: Floats, noise: Floats, sigma: float, is_rotation: bool) -> Floats:
    """[poses, C, H, W]: the warped image plus its brightness shift and noise. Rotation masks the noise too."""
    noisy = warp(image, poses, is_rotation) + shifts[:, None, None, None] + sigma * noise
    return noisy * disk(*image.shape[1:]) if is_rotation else noisy
