"""`path_speeds` in NumPy."""

import numpy as np

from tss_kernels.geometry import Floats, Steps
from tss_kernels.shared.derivatives.reference import derivative_bounds


def path_speeds(image: Floats, steps: Steps) -> Floats:
    """[steps]: the ℓ₂ norm of the largest size that each pixel's derivative can have in each step."""
    return np.array([np.linalg.norm(np.maximum(high, -low)) for low, high in derivative_bounds(image, steps)])
