"""`warp` in NumPy."""

import numpy as np

from tss_kernels.geometry import Floats
from tss_kernels.shared.bilinear.reference import cell_of, corners, source_points, visible


def warp(image: Floats, poses: Floats, is_rotation: bool) -> Floats:
    """[poses, C, H, W]: the image [C, H, W] under each pose."""
    _, height, width = image.shape
    frames = []
    for pose in poses:
        y, x = source_points(pose, height, width)
        y, x = np.clip(y, 0, height - 1), np.clip(x, 0, width - 1)
        row, column = cell_of(y, height), cell_of(x, width)
        down, right = y - row, x - column
        top_left, top_right, bottom_left, bottom_right = corners(image, row, column)
        top = (1 - right) * top_left + right * top_right
        bottom = (1 - right) * bottom_left + right * bottom_right
        frame = (1 - down) * top + down * bottom
        frames.append(frame * visible(pose, height, width, is_rotation))
    return np.array(frames).reshape(len(poses), *image.shape)
