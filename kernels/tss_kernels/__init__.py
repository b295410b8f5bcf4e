"""Warp, path-speed and interpolation-error kernels."""
