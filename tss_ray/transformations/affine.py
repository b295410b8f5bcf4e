"""`geometry: affine`: rotation, scaling, shear and shift as one bilinear resampling, with black beyond the image.

docs/camera-proofs.md, "The warp", derives the bounds.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from tss_kernels import affine, affine_grams, affine_warp
from tss_kernels.geometry import Floats
from tss_ray.transformations.chainable import Chainable, Cover, largest_norm
from tss_ray.transformations.domains import Range
from tss_ray.transformations.path import DistanceBound, bound_from_grams, widened_grams

Spans = tuple[tuple[str, Range], ...]  # each axis's range, by its name in `tss_kernels.affine`

LIMITS = (
    "Warps are bilinear, with a black border: not nearest-neighbour (torchvision's default), antialiased or in "
    "perspective."
)
_STEP_PIXELS = 0.045  # how far the fastest source point moves in a step, times the number of axes
_SMALL_IMAGE_VALUES = 3 * 64 * 64
_MAX_WORK_SMALL = 2**25  # boxes times an image's values
_MAX_WORK_LARGE = 2**30
_DIFFERENCE_WEIGHT = 2  # the most weight on the difference of two neighbours, over that on a pixel
_LAPLACIAN_NORM = 8  # the largest eigenvalue of a grid's Laplacian


class AffinePart(Chainable):
    """A key that `Affine` applies and measures together with the others."""

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return Affine().apply(images, {self.key: values})

    def reach(self, allowed: Any, low: float, high: float) -> Range:
        return min(low, 0), max(high, 0)

    def limits(self, allowed: Any) -> str:
        return LIMITS


class Affine(Chainable):
    """The whole warp. Its `values` and `allowed` are mappings from the keys of its parts."""

    def apply(self, images: torch.Tensor, values: Any) -> torch.Tensor:
        columns = {key: torch.as_tensor(column).cpu().double().numpy() for key, column in values.items()}
        if "shift" in columns:
            columns["down"], columns["right"] = columns.pop("shift").T
        return affine_warp(images, affine.matrices(columns))

    def lipschitz_constant(self, allowed: Mapping[str, Any], shape: tuple[int, ...]) -> float:
        return warp_lipschitz_constant(_spans(allowed))

    def measure(self, cover: Cover, allowed: Mapping[str, Any]) -> DistanceBound:
        """A speed is convex in the image, so the cover's images bound it on their whole convex hull."""
        spans = _spans(allowed)
        shape = tuple(cover.images.shape[1:])
        knots, boxes = _grid(spans, shape)
        if boxes:
            grams = np.max([affine_grams(image, boxes) for image in cover.images], axis=0)
        else:  # too many boxes to look at one by one
            speeds = _speeds_per_difference(spans, shape) * _largest_difference_norm(cover.images)
            grams = np.outer(speeds, speeds)
        box_counts = [len(axis_knots) - 1 for axis_knots in knots]
        grams = grams.reshape(*box_counts, len(spans), len(spans))
        return bound_from_grams(knots, widened_grams(grams, speeds_at_norm(spans, shape, cover.hull_distance)))


@lru_cache(maxsize=64)
def warp_lipschitz_constant(spans: Spans) -> float:
    """By Schur's test: an output's weights add up to at most 1, and those on one source to `max_source_weight`."""
    return math.sqrt(affine.max_source_weight(dict(spans)))


def speeds_at_norm(spans: Spans, shape: tuple[int, ...], norm: float) -> Floats:
    """For each axis, a bound on the speed of any image of this ℓ₂ norm."""
    if not norm:
        return np.zeros(len(spans))
    return _speeds_per_difference(spans, shape) * math.sqrt(_LAPLACIAN_NORM) * norm


def _speeds_per_difference(spans: Spans, shape: tuple[int, ...]) -> Floats:
    """For each axis, a bound on an image's speed over the norm of the differences between its neighbouring pixels."""
    source_speeds = affine.max_source_speeds(dict(spans), *shape[1:])
    return source_speeds * math.sqrt(_DIFFERENCE_WEIGHT) * warp_lipschitz_constant(spans)


def _largest_difference_norm(images: torch.Tensor) -> float:
    """A bound on the norm of each image's differences between neighbouring pixels, its black frame included."""
    framed = torch.nn.functional.pad(images, (1, 1, 1, 1))
    return math.hypot(largest_norm(framed.diff(dim=2)), largest_norm(framed.diff(dim=3)))


def _spans(allowed: Mapping[str, Any]) -> Spans:
    spans: list[tuple[str, Range]] = []
    for key, ranges in allowed.items():
        spans += ranges.items() if key == "shift" else [(key, ranges)]
    return tuple(spans)


@lru_cache(maxsize=8)
def _grid(spans: Spans, shape: tuple[int, ...]) -> tuple[list[Floats], affine.Enclosure | None]:
    """Each axis's knots, and the boxes between them. Where those would be too large for the kernel, there are none."""
    counts = _step_counts(spans, shape)
    knots = {name: np.linspace(*span, int(count) + 1) for (name, span), count in zip(spans, counts, strict=True)}
    boxes = affine.enclosures(knots)
    if affine.within_two_cells(boxes, *shape[1:]):
        return list(knots.values()), boxes
    return [np.array(span) for _, span in spans], None


def _step_counts(spans: Spans, shape: tuple[int, ...]) -> Floats:
    """The steps along each axis: short ones, as far as the limit on the work allows."""
    widths = [high - low for _, (low, high) in spans]
    moves = affine.max_source_speeds(dict(spans), *shape[1:]) * widths
    values = math.prod(shape)
    max_work = _MAX_WORK_LARGE if values > _SMALL_IMAGE_VALUES else _MAX_WORK_SMALL
    step = _STEP_PIXELS * max(int(np.count_nonzero(moves)), 1)
    while True:
        # Odd, since at the identity every pixel is on a kink, which would spoil the steps on both sides of a knot.
        counts = moves / step // 2 * 2 + 1
        too_many = np.prod(counts) * max(values, 512) > max_work and counts.max() > 1
        if not too_many:
            return counts
        step *= 1.1
