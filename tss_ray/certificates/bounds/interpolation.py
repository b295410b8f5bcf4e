"""The paper's two-level bound on how far any warp lies from its nearest anchor (docs/methods.md, "TSS-DR")."""

import math

import numpy as np
import torch

from tss_kernels import interpolation_errors
from tss_kernels.geometry import LONGEST_STEP, Floats, Steps, max_source_speed
from tss_ray.errors import InputError
from tss_ray.transformations.domains import Range
from tss_ray.transformations.warp import Warp

MAX_WARPS = 10**9
_POINTS_AT_ONCE = 2**19
_SUM_MARGIN = 1 + 1e-8


def size_class(height: int, width: int) -> int:
    """0, 1 or 2: whether the paper's settings for MNIST, CIFAR-10 or ImageNet suit this size."""
    return int(np.searchsorted([28, 64], max(height, width)))


def grid(
    transformation: Warp, span: Range, height: int, width: int, anchors: int | None, steps: int | None
) -> tuple[int, int]:
    """The anchors and steps asked for; by default, as dense as the paper's."""
    kind = size_class(height, width)
    if transformation.is_rotation:
        intervals, usual = (span[1] - span[0]) / (0.18, 0.036, 0.009)[kind], (1000, 2000, 500)[kind]
    else:
        intervals, usual = (1 / span[0] - 1 / span[1]) * 0.75 * (2499, 1999, 3999)[kind], (500, 1000, 1000)[kind]
    anchors, steps = anchors or max(math.floor(intervals + 1e-6) + 1, 2), steps or usual
    if anchors * steps > MAX_WARPS:
        raise InputError(f"anchors × steps is {anchors * steps:,}, over the limit of {MAX_WARPS:,}")
    return anchors, steps


def anchor_values(transformation: Warp, span: Range, height: int, width: int, anchors: int) -> Floats:
    """Ascending and evenly spaced in time, from one end of the span to the other."""
    pieces = transformation.pieces(span, height, width)
    ends = np.array([pieces[0][0], pieces[-1][1]])
    start, end = transformation.time(ends)
    values = np.clip(transformation.value(np.linspace(start, end, anchors)), ends[0], ends[1])
    values[[0, -1]] = ends
    return values


def bound(image: torch.Tensor, transformation: Warp, span: Range, anchors: int, steps: int) -> float:
    """√M: no warp in the span is further than this, in ℓ₂, from the nearer of the two anchors around it."""
    height, width = transformation.size(image)
    values = anchor_values(transformation, span, height, width, anchors)
    poses = transformation.poses(values, height, width)
    segments, intervals, splits = _segments(transformation, span, height, width, values)
    points = math.ceil((steps - 1) / splits) + 1

    largest_mean = largest_sum = np.float64(0)
    at_once = max(_POINTS_AT_ONCE // points, 1)
    for start in range(0, len(segments), at_once):
        part = slice(start, start + at_once)
        around = np.stack([poses[intervals[part]], poses[intervals[part] + 1]], axis=1)
        errors, sums = interpolation_errors(image, segments[part], around, points)
        largest_mean = np.maximum(largest_mean, (errors[..., 1:] + errors[..., :-1]).min(axis=1).max() / 2)
        largest_sum = np.maximum(largest_sum, sums.max())
    lipschitz = (2 if transformation.is_rotation else math.sqrt(2)) * largest_sum
    result = math.sqrt(largest_mean + lipschitz * 2 * segments.half_lengths.max() / (points - 1)) * _SUM_MARGIN
    if not math.isfinite(result):
        raise FloatingPointError("the interpolation bound is not a number")
    return result


def _segments(
    transformation: Warp, span: Range, height: int, width: int, values: Floats
) -> tuple[Steps, np.ndarray, int]:
    """The intervals between anchors, cut at jumps and split until short; each one's interval; and the splits."""
    starts, ends, hidden, intervals = [], [], [], []
    for low, high in transformation.pieces(span, height, width):
        cuts = np.concatenate([[low], values[(values > low) & (values < high)], [high]])
        starts.append(transformation.time(cuts[:-1]))
        ends.append(transformation.time(cuts[1:]))
        hidden.append(transformation.poses(cuts[:-1], height, width)[:, 2:])
        intervals.append(np.minimum(np.searchsorted(values, cuts[:-1], side="right") - 1, len(values) - 2))
    whole = Steps(transformation.is_rotation, *map(np.concatenate, (starts, ends, hidden)))
    moved = 2 * whole.half_lengths * max_source_speed(height, width, whole.is_rotation, whole.hidden)
    splits = max(math.ceil(moved.max() / LONGEST_STEP), 1)
    times = np.linspace(whole.starts, whole.ends, splits + 1, axis=1)
    segments = Steps(
        whole.is_rotation, times[:, :-1].ravel(), times[:, 1:].ravel(), np.repeat(whole.hidden, splits, axis=0)
    )
    return segments, np.repeat(np.concatenate(intervals), splits), splits
