"""`interpolation_errors` in NumPy."""

import numpy as np

from tss_kernels.geometry import Floats, Steps
from tss_kernels.ops.warp.reference import warp
from tss_kernels.shared.bilinear.reference import cells_met, centre_offsets, corners, visible


def interpolation_errors(image: Floats, steps: Steps, anchors: Floats, points: int) -> tuple[Floats, Floats]:
    """The squared distances [steps, 2, points] to each step's two anchors, and each step's Σ d·m_Δ·m̄."""
    _, height, width = image.shape
    radius = np.hypot(*centre_offsets(height, width))
    errors, sums = [], []
    by_step = zip(steps.middles, steps.half_lengths, steps.tracks(points), anchors, strict=True)
    for pose, half_length, (a, b), anchor_poses in by_step:
        hidden = np.tile(pose[2:], (points, 1))
        frames = warp(image, np.column_stack([a, b, hidden]), steps.is_rotation)
        anchor_frames = warp(image, anchor_poses, steps.is_rotation)
        errors.append(((frames[None] - anchor_frames[:, None]) ** 2).sum(axis=(2, 3, 4)))

        cells = cells_met(pose, half_length, height, width, steps.is_rotation)
        values = np.array([corners(image, in_y.cell, in_x.cell) for in_y, in_x in cells])  # [cells, corners, C, H, W]
        contrast = np.ptp(values, axis=1).max(axis=0)
        span = np.ptp([*values.reshape(-1, *image.shape), *anchor_frames, np.zeros(image.shape)], axis=0)
        sums.append((radius * contrast * span * visible(pose, height, width, steps.is_rotation)).sum())
    return np.array(errors), np.array(sums)
