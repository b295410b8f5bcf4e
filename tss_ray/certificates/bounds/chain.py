"""How far the image can move as the keys under pixel noise change (docs/camera-proofs.md, "The chain").

One stage is changed at a time. Its patch holds for every image that the earlier stages can make, and the later ones
multiply a distance by their gains at most.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from tss_ray.certificates.bounds.loss_rates import Gap, path_allowance
from tss_ray.threats.noise import PIXEL
from tss_ray.threats.threat import Threat
from tss_ray.transformations.affine import Affine
from tss_ray.transformations.base import Points, Transformation
from tss_ray.transformations.link import Link, Net
from tss_ray.transformations.path import Patch, cut
from tss_ray.transformations.registry import apply_all, stages
from tss_ray.transformations.warp import Warp

_NET_IMAGES, _SMALL_IMAGE = (64, 12), 3 * 64 * 64  # for small images, and for large ones
_CHORDS = 8
_MARGIN = 1 + 1e-9  # of a gain or a chord; far above float64's rounding


class Stage(NamedTuple):
    keys: list[str]  # one for each axis
    patch: Patch


@dataclass(frozen=True)
class Chain:
    stages: list[Stage]
    allowance: float  # for rounding

    @classmethod
    def of(cls, image: torch.Tensor, threat: Threat, keys: list[str]) -> "Chain":
        if (known := _REMEMBERED.get()) is None:
            return cls._measured(image, threat, keys)
        name = (image, threat.model_dump_json(), tuple(keys))  # a tensor is hashed by its identity
        if name not in known:
            known[name] = cls._measured(image, threat, keys)
        return known[name]

    @classmethod
    def _measured(cls, image: torch.Tensor, threat: Threat, keys: list[str]) -> "Chain":
        net, found, (low, high), peak = Net(image[None].double()), list[Stage](), (0.0, 1.0), 0.0
        groups = stages({key: threat.transformations[key] for key in keys}, threat.borders)
        for place, (own, each) in enumerate(groups):
            allowed, gain = {key: threat[key] for key in own} if isinstance(each, Affine) else threat[own[0]], 1.0
            if place:
                gain = _link(each).gain(allowed, tuple(image.shape)) * _MARGIN
            if isinstance(each, Link):
                patch, rounding = each.measure(net, allowed), each.rounding
                for key in own:
                    low, high = threat.transformations[key].reach(threat[key], low, high)
            else:
                patch, rounding = Patch([each.arcs(image, threat[own[0]])]), 1
                low, high = -(size := max(arc.peak for arc in patch.axes[0])), size
            stage = Stage([key for key in own for _ in range(threat.identity[key].size)], patch)
            found = [*(Stage(one.keys, one.patch.times(gain)) for one in found), stage]
            peak = peak * gain + rounding * max(-low, high, 1)
            if later := [one for _, one in groups[place + 1 :]]:
                net = _moved(net, stage, gain, threat, later)
        return cls(found, path_allowance(threat, image, peak))

    def joined(self, gaps: list[Gap], sigma: float) -> list[Gap]:
        """The gaps along the chain's axes become one distance. Its keys keep a gap of 0, as they are accounted for."""
        distance = self.allowance
        for keys, patch in self.stages:
            sizes = [gap.size * sigma for key in dict.fromkeys(keys) for gap in gaps if gap.key == key]
            distance = distance + patch.distance(sizes)
        own = {key for stage in self.stages for key in stage.keys}
        return [Gap(PIXEL, 0, distance / sigma), *(Gap(gap.key, 0, 0) if gap.key in own else gap for gap in gaps)]


_REMEMBERED: ContextVar[dict[Any, Chain] | None] = ContextVar("chains", default=None)


@contextmanager
def remembering_chains() -> Iterator[None]:
    """For forecasts that try many noises on one image. A chain can take seconds, and does not depend on the noise."""
    token = _REMEMBERED.set({})
    try:
        yield
    finally:
        _REMEMBERED.reset(token)


def _link(each: Transformation) -> Link:
    if not isinstance(each, Link):
        raise ValueError(f"{each.key} has no gain, so it must come first")
    return each


def _moved(net: Net, stage: Stage, gain: float, threat: Threat, later: list[Transformation]) -> Net:
    """The net of the images that leave the stage."""
    patch, exact = stage.patch, len(net.images) == 1 and not net.radius
    if exact and isinstance(later[0], Affine | Warp) and len(patch.axes) == len(patch.axes[0]) == 1:
        # A path of the length L between two images c apart stays within an ellipse, and so √(L² − c²)/2 of the chord.
        (arc,) = patch.axes[0]
        images = _applied(net, stage, [arc.values_at(np.linspace(0, arc.length, _CHORDS + 1))], threat)
        length, chord = arc.length / _CHORDS * _MARGIN, float(images.diff(dim=0).flatten(1).norm(dim=1).min())
        return Net(images, length / 2, math.sqrt(max(length**2 - chord**2, 0)) / 2)
    most, counts = _NET_IMAGES[net.images[0].numel() > _SMALL_IMAGE] // len(net.images), [1] * len(patch.axes)
    most = round(most ** (1 / min(len(later), 2)))  # some room is left for the next stage
    while max(patch.lengths) and math.prod(counts) * 1.2 <= most:
        counts[int(np.argmax(np.divide(patch.lengths, counts)))] += 1
    cuts = [
        cut(arcs, count / (length or 1)) for arcs, count, length in zip(patch.axes, counts, patch.lengths, strict=True)
    ]
    radius = gain * net.radius + float(patch.distance([each.width / 2 for each in cuts]))
    return Net(_applied(net, stage, [each.centres for each in cuts], threat), radius, radius)


def _applied(net: Net, stage: Stage, axes: list[Any], threat: Threat) -> torch.Tensor:
    """Each image of the net at each point of the grid."""
    grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    points: Points = {
        key: grid[:, [each == key for each in stage.keys]].reshape(-1, *threat.identity[key].shape[1:])
        for key in stage.keys
    }
    return torch.cat([apply_all(image[None], points, threat.transformations, threat.borders) for image in net.images])
