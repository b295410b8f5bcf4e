"""`affine_grams` in NumPy."""

from itertools import product

import numpy as np

from tss_kernels.affine import BORDER, Enclosure
from tss_kernels.geometry import BOX_PADDING, Floats
from tss_kernels.shared.bilinear.reference import cell_of, corners, homogeneous_offsets


def affine_grams(image: Floats, boxes: Enclosure) -> Floats:
    """[boxes, axes, axes]: upper bounds on |⟨∂ₖφ, ∂ₗφ⟩| anywhere in each box."""
    bordered = np.pad(image, ((0, 0), (BORDER, BORDER), (BORDER, BORDER)))
    centre = (np.array(bordered.shape[1:])[:, None] - 1) / 2
    pixels = homogeneous_offsets(*image.shape[1:])
    grams = []
    for box_middle, box_radius in zip(boxes.middle, boxes.radius, strict=True):
        middles = box_middle @ pixels  # [1 + axes, 2, pixels]: the source points, and then their velocities
        radii = box_radius @ abs(pixels)
        source, reach = middles[0] + centre, radii[0] + BOX_PADDING
        velocities, velocity_errors = middles[1:], radii[1:]
        gradient, gradient_error = _enclose_gradient(bordered, source - reach, source + reach)

        derivatives = _chain_rule(velocities, gradient)
        error_from_gradient = _chain_rule(abs(velocities) + velocity_errors, gradient_error)
        error_from_velocity = _chain_rule(velocity_errors, abs(gradient))
        largest = abs(derivatives) + error_from_gradient + error_from_velocity
        grams.append(abs(_gram(derivatives)) + _gram(largest) - _gram(abs(derivatives)))
    return np.array(grams)


def _enclose_gradient(image: Floats, low: Floats, high: Floats) -> Enclosure:
    """[2, C, pixels]: the image's gradient between the corners `low` and `high`, each [2, pixels].

    In a cell each component is linear, so its extremes are at the edges of the box's part in that cell.
    """
    _, height, width = image.shape
    extremes = []
    for y, x, corner in product((low[0], high[0]), (low[1], high[1]), (low, high)):
        row, column = cell_of(y, height), cell_of(x, width)
        top_left, top_right, bottom_left, bottom_right = corners(image, row, column)
        twist = top_left - top_right - bottom_left + bottom_right
        down, right = np.clip(corner - [row, column], 0, 1)
        extremes.append([bottom_left - top_left + twist * right, top_right - top_left + twist * down])
    middle = (np.max(extremes, axis=0) + np.min(extremes, axis=0)) / 2
    return Enclosure(middle, np.ptp(extremes, axis=0) / 2)


def _chain_rule(velocities: Floats, gradient: Floats) -> Floats:
    """[axes, C, pixels] from [axes, 2, pixels] and [2, C, pixels]."""
    return np.einsum("kap,acp->kcp", velocities, gradient)


def _gram(vectors: Floats) -> Floats:
    return np.tensordot(vectors, vectors, ((1, 2), (1, 2)))
