"""The quintic B-spline through an image's pixels: the constants and the mirroring that its operations share.

The spline is a sum of shifted copies of the B-spline, one at each pixel, and its coefficients are their heights. At
the pixels it equals the coefficients filtered by (1, 26, 66, 26, 1) / 120 along each axis.
"""

import numpy as np
from numpy.typing import NDArray

# The roots of z⁴ + 26z³ + 66z² + 26z + 1 inside the unit circle, which are the poles of that filter's inverse.
POLES = (-0.4305753470999738, -0.04309628820326465)
# The pixels beyond which the inverse's response is left out. What is left out adds up to less than 3e-14.
REACH = 39


def mirrored(indexes: NDArray[np.int64], size: int) -> NDArray[np.int64]:
    """The pixel that each index shows, on a line that is mirrored beyond its ends without repeating the end pixels."""
    period = 2 * (size - 1)
    phases = indexes % period
    return np.minimum(phases, period - phases)
