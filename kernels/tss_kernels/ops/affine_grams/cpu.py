"""`affine_grams` in Numba. The image comes with its black border, which `height` and `width` include."""

import numpy as np

from tss_kernels.affine import BORDER
from tss_kernels.geometry import BOX_PADDING, Floats
from tss_kernels.shared.bilinear.cpu import apply_matrix, cell_slopes, clamp01, float_cell_of, kernel


def affine_grams(image: Floats, middles: Floats, radii: Floats) -> Floats:
    """[boxes, axes, axes], from the two halves of the boxes' enclosure, each [boxes, 1 + axes, 2, 3]."""
    return _grams(cell_slopes(image), image.shape, middles, radii)


@kernel
def _grams(slopes: Floats, shape: tuple[int, int, int], middles: Floats, radii: Floats) -> Floats:
    """For each box: the gradients where the image is not flat, then the derivatives there, then their products."""
    channels, height, width = shape
    axes = middles.shape[1] - 1
    size = (height - 2 * BORDER) * (width - 2 * BORDER) * channels
    grams = np.zeros((len(middles), axes, axes))
    gradients = np.zeros((6, size))
    all_derivatives, all_largest = np.zeros((axes, size)), np.zeros((axes, size))
    for box in range(len(middles)):
        count = _enclose_gradients(slopes, height, width, middles[box, 0], radii[box, 0], gradients)
        dys, dxs = gradients[0], gradients[1]
        slopes_y, slopes_x = gradients[2], gradients[3]
        slope_errors_y, slope_errors_x = gradients[4], gradients[5]
        for k in range(axes):
            velocity, velocity_radius = middles[box, 1 + k], radii[box, 1 + k]
            derivatives, largest = all_derivatives[k], all_largest[k]
            for n in range(count):
                speed_y, speed_x = apply_matrix(velocity, dys[n], dxs[n])
                error_y, error_x = apply_matrix(velocity_radius, abs(dys[n]), abs(dxs[n]))
                error = (abs(speed_y) + error_y) * slope_errors_y[n] + (abs(speed_x) + error_x) * slope_errors_x[n]
                derivatives[n] = speed_y * slopes_y[n] + speed_x * slopes_x[n]
                largest[n] = abs(derivatives[n]) + error + error_y * abs(slopes_y[n]) + error_x * abs(slopes_x[n])
            for other in range(k + 1):
                inner_product = slack = 0.0
                for n in range(count):
                    product = derivatives[n] * all_derivatives[other, n]
                    inner_product += product
                    slack += largest[n] * all_largest[other, n] - abs(product)
                grams[box, k, other] = grams[box, other, k] = abs(inner_product) + slack
    return grams


@kernel
def _enclose_gradients(slopes: Floats, height: int, width: int, matrix: Floats, radius: Floats, out: Floats) -> int:
    """Write a column of `out` for each output value whose gradient may not be 0, and return how many there are.

    A column is dy and dx, the gradient's middle in y and x, and its radius in y and x.
    """
    count = 0
    columns = width - 2 * BORDER
    cells = np.zeros((3, columns), np.uint32)  # the first cell that a box meets, and the further rows and columns
    edges = np.zeros((4, columns))  # the box's top, bottom, left and right, measured from that cell
    for i in range(BORDER, height - BORDER):
        dy = i - (height - 1) / 2
        for j in range(columns):
            dx = j - (columns - 1) / 2
            y, x = apply_matrix(matrix, dy, dx)
            reach_y, reach_x = apply_matrix(radius, abs(dy), abs(dx))
            y, x = y + (height - 1) / 2, x + (width - 1) / 2
            reach_y, reach_x = reach_y + BOX_PADDING, reach_x + BOX_PADDING
            row, column = float_cell_of(y - reach_y, height), float_cell_of(x - reach_x, width)
            cells[0, j] = np.int32(row * width + column)
            cells[1, j] = np.int32(float_cell_of(y + reach_y, height) - row)
            cells[2, j] = np.int32(float_cell_of(x + reach_x, width) - column)
            edges[0, j], edges[1, j] = y - reach_y - row, y + reach_y - row
            edges[2, j], edges[3, j] = x - reach_x - column, x + reach_x - column
        for c in range(len(slopes)):
            plane = slopes[c]
            for j in range(columns):
                low_y = low_x = np.inf
                high_y = high_x = -np.inf
                for down in range(cells[1, j] + 1):
                    for right in range(cells[2, j] + 1):
                        cell = np.uint32(cells[0, j] + down * width + right)
                        slope_y, slope_x, twist = plane[cell, 0], plane[cell, 1], plane[cell, 2]
                        for side in range(2):
                            along_y = slope_y + twist * clamp01(edges[2 + side, j] - right)
                            along_x = slope_x + twist * clamp01(edges[side, j] - down)
                            low_y, high_y = min(low_y, along_y), max(high_y, along_y)
                            low_x, high_x = min(low_x, along_x), max(high_x, along_x)
                out[0, count], out[1, count] = dy, j - (columns - 1) / 2
                out[2, count], out[3, count] = (high_y + low_y) / 2, (high_x + low_x) / 2
                out[4, count], out[5, count] = (high_y - low_y) / 2, (high_x - low_x) / 2
                count += (low_y != 0) | (high_y != 0) | (low_x != 0) | (high_x != 0)  # or the next overwrites it
    return count
