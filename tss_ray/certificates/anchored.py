"""The paper's TSS-DR: anchors, an interpolation bound, and progressive sampling (docs/methods.md, "TSS-DR")."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.special import ndtr

from tss_ray.certificates.options import Options
from tss_ray.certificates.result import OUT_OF_VOTES, TOO_LITTLE_NOISE, Finding, Verdict
from tss_ray.certificates.votes import Voter, pick, votes_at
from tss_ray.certificates.witness import Challenger
from tss_ray.stats.confidence import rate_upper_bound
from tss_ray.threats import interpolation
from tss_ray.threats.base import Points
from tss_ray.threats.bound_cache import cached_bound
from tss_ray.threats.path import rounding_allowance
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.threshold import anchor

_VOTES_AN_ANCHOR = 10_000
_BATCHES = (400, 256, 128)
_MARGIN = 1 - 1e-9


@dataclass(frozen=True)
class Anchors:
    points: Points
    floor: float  # if some attack loses half its votes, its nearest anchor loses at least this share
    batch: int

    @classmethod
    def of(cls, image: torch.Tensor, smoothing: Smoothing, options: Options) -> Self:
        threat, noise, transformation = smoothing.threat, smoothing.noise, smoothing.threat.geometric
        if transformation is None or noise.pixel is None:
            raise ValueError("TSS-DR needs rotation or scaling, and pixel noise")
        span, size = getattr(threat, transformation.key), transformation.size(image)
        count, steps = interpolation.grid(transformation, span, *size, options.anchors, options.steps)
        reach = cached_bound(image, transformation, span, count, steps) + rounding_allowance(image, threat.brightness)
        points = {key: np.repeat(values, count) for key, values in anchor(threat).items()}
        points[transformation.key] = interpolation.anchor_values(transformation, span, *size, count)
        return cls(points, _floor(smoothing, reach), _BATCHES[interpolation.size_class(*size)])

    def __len__(self) -> int:
        return len(next(iter(self.points.values())))


def _floor(smoothing: Smoothing, reach: float) -> float:
    threat, noise, brightness = smoothing.threat, smoothing.noise, 0.0
    if threat.brightness and noise.brightness:
        middle = anchor(threat)["brightness"][0]
        brightness = max(abs(end - middle) for end in threat.brightness) / noise.brightness.scale
    assert noise.pixel is not None
    return float(ndtr(-math.hypot((reach + (threat.l2 or 0)) / noise.pixel, brightness))) * _MARGIN


def least_votes(image: torch.Tensor, smoothing: Smoothing, options: Options) -> float:
    """One batch an anchor; infinite where even an anchor with no gap around it could not pass."""
    transformation, size = smoothing.threat.geometric, (image.shape[1], image.shape[2])
    assert transformation is not None
    count, _ = interpolation.grid(
        transformation, getattr(smoothing.threat, transformation.key), *size, options.anchors, options.steps
    )
    if not rate_upper_bound(0, _VOTES_AN_ANCHOR, options.alpha / count) < _floor(smoothing, 0.0):
        return math.inf
    return count * _BATCHES[interpolation.size_class(*size)]


def prove(voter: Voter, challenger: Challenger, anchors: Anchors, options: Options, label: int) -> Finding:
    """A false verdict needs one fixed anchor to pass at one of its looks, so alpha / looks would do (the
    intersection–union test). The paper divides by the number of anchors, so the larger of the two is used."""
    looks = _VOTES_AN_ANCHOR // anchors.batch
    level = options.alpha / max(len(anchors), looks)
    if not rate_upper_bound(0, looks * anchors.batch, level) < anchors.floor:
        return Finding(Verdict.UNDECIDED, f"{TOO_LITTLE_NOISE.reason}, or the anchors are too few")
    for index in range(len(anchors)):
        point, losses = pick(anchors.points, index), 0
        for look in range(1, looks + 1):
            if voter.remaining < anchors.batch:
                return OUT_OF_VOTES
            losses += anchors.batch - int(votes_at(voter, point, anchors.batch, label).wins[0])
            if rate_upper_bound(losses, look * anchors.batch, level) < anchors.floor:
                break
        else:
            unmet = f"an anchor's win rate was not shown to be above {1 - anchors.floor:.6g}"
            return challenger.challenge(point).finding or Finding(Verdict.UNDECIDED, unmet)
    return Finding(Verdict.CERTIFIED)
