"""`derivative_ranges` in NumPy."""

import numpy as np

from tss_kernels.geometry import Floats, Steps, triangle_filter
from tss_kernels.shared.derivatives.reference import derivative_bounds


def derivative_ranges(image: Floats, steps: Steps, stride: int) -> Floats:
    """[2, steps]: the norm of the widths of the pixels' derivative bounds, as they are and blurred."""
    _, height, width = image.shape
    filter_y, filter_x = triangle_filter(height, stride), triangle_filter(width, stride)
    norms = []
    for low, high in derivative_bounds(image, steps):
        widths = high - low
        norms.append([np.linalg.norm(widths), np.linalg.norm(filter_y @ widths @ filter_x.T)])
    return np.array(norms).T
