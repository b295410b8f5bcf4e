"""`geometry: affine`: rotation, scaling, shear and shift as one bilinear resampling, with black beyond the image."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from tss_kernels import affine, affine_grams, affine_warp
from tss_kernels.geometry import Floats
from tss_ray.transformations.domains import Range
from tss_ray.transformations.link import Link, Net
from tss_ray.transformations.path import Patch, patch_over, widened

Spans = tuple[tuple[str, Range], ...]  # by the names of `tss_kernels.affine`, in the order of the axes

LIMITS = (
    "Warps are bilinear, with a black border: not nearest-neighbour (torchvision's default), antialiased or in "
    "perspective."
)
_STEP_PIXELS = 0.045  # how far the fastest source point moves in a step, for each axis that there is
_MOST_WORK, _SMALL_IMAGE = (2**25, 2**30), 3 * 64 * 64  # boxes times values: for small images, and for large ones
_EDGES = 2  # the most weight on the difference of two neighbours, over that on a pixel
_DIFFERENCES = 8  # the largest eigenvalue of a grid's Laplacian


class AffinePart(Link):
    """A key that `Affine` applies and measures together with the others."""

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return Affine().apply(images, {self.key: values})

    def reach(self, allowed: Any, low: float, high: float) -> Range:
        return min(low, 0), max(high, 0)

    def limits(self, allowed: Any) -> str:
        return LIMITS


class Affine(Link):
    """Its values, and what is allowed, are by key."""

    def apply(self, images: torch.Tensor, values: Any) -> torch.Tensor:
        columns = {key: torch.as_tensor(each).cpu().double().numpy() for key, each in values.items()}
        if (shifts := columns.pop("shift", None)) is not None:
            columns["down"], columns["right"] = shifts.T
        return affine_warp(images, affine.matrices(columns))

    def gain(self, allowed: Mapping[str, Any], shape: tuple[int, ...]) -> float:
        return warp_gain(_spans(allowed))

    def measure(self, net: Net, allowed: Mapping[str, Any]) -> Patch:
        spans, shape = _spans(allowed), tuple(net.images.shape[1:])
        knots, boxes = _grid(spans, shape)
        if boxes:
            grams = np.max([affine_grams(image, boxes) for image in net.images], axis=0)
            grams = grams.reshape(*(len(each) - 1 for each in knots), len(spans), len(spans))
        else:  # too many boxes to look at one by one
            framed = torch.nn.functional.pad(net.images, (1, 1, 1, 1))
            differences = math.hypot(*(net.largest_norm(framed.diff(dim=axis)) for axis in (2, 3)))
            speeds = _speeds_a_difference(spans, shape) * differences
            grams = np.outer(speeds, speeds).reshape(*[1] * len(spans), len(spans), len(spans))
        return patch_over(knots, widened(grams, sag_speeds(spans, shape, net.sag)))


@lru_cache(maxsize=64)
def warp_gain(spans: Spans) -> float:
    return math.sqrt(affine.max_source_weight(dict(spans)))


def sag_speeds(spans: Spans, shape: tuple[int, ...], sag: float) -> Floats:
    """Along each axis, the most speed of an image of that norm."""
    return _speeds_a_difference(spans, shape) * math.sqrt(_DIFFERENCES) * sag if sag else np.zeros(len(spans))


def _speeds_a_difference(spans: Spans, shape: tuple[int, ...]) -> Floats:
    """Times the norm of the differences between an image's neighbouring pixels, these bound its speeds."""
    return affine.max_source_speeds(dict(spans), *shape[1:]) * math.sqrt(_EDGES) * warp_gain(spans)


def _spans(allowed: Mapping[str, Any]) -> Spans:
    return tuple(each for key, own in allowed.items() for each in (own.items() if key == "shift" else [(key, own)]))


@lru_cache(maxsize=8)
def _grid(spans: Spans, shape: tuple[int, ...]) -> tuple[list[Floats], affine.Enclosure | None]:
    moves = affine.max_source_speeds(dict(spans), *shape[1:]) * [high - low for _, (low, high) in spans]
    step, most = _STEP_PIXELS * max(int(np.count_nonzero(moves)), 1), _MOST_WORK[math.prod(shape) > _SMALL_IMAGE]
    # Odd counts, since at the identity every pixel is on a kink, which would spoil the steps on both sides of a knot.
    while np.prod(counts := moves / step // 2 * 2 + 1) * max(math.prod(shape), 512) > most and counts.max() > 1:
        step *= 1.1
    knots = {name: np.linspace(*span, int(count) + 1) for (name, span), count in zip(spans, counts, strict=True)}
    if affine.within_two_cells(boxes := affine.enclosures(knots), *shape[1:]):
        return list(knots.values()), boxes
    return [np.array(span) for _, span in spans], None
