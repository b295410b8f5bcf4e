"""Warp, path-speed and interpolation-error kernels: a float64 `reference`, Numba (`cpu`) and Triton (`gpu`)."""

from tss_kernels.dispatch import backend_for, interpolation_errors, noisy_warp, path_speeds, sent, warp

__all__ = ["backend_for", "interpolation_errors", "noisy_warp", "path_speeds", "sent", "warp"]
