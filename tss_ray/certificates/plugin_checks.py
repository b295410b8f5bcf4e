"""Trying what a plug-in declares on the image at hand, before any vote. This finds mistakes, and is no proof."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tss_ray.errors import InputError
from tss_ray.sampling.streams import NoiseStream
from tss_ray.smoothers import Smoother
from tss_ray.threats.combinations import noise_divisors
from tss_ray.transformations.base import Transformation
from tss_ray.transformations.path import rounding_allowance
from tss_ray.transformations.plugins import guarded_apply, users_code
from tss_ray.transformations.registry import apply_all

_TRIALS = 32
_SKETCHED = (-0.3, 0.05, 0.6, 7.0)  # from the identity
_FLOAT64_SHARE = 2.0**-16  # of the allowance for float32
_NUDGE = 0.02  # of a step: a difference this short shows a wiggle that a whole step would average out
_VALUES_AT_ONCE = 2**22
_TOLERANCE = 1e-5  # of the largest pixel


class FalseDeclaration(InputError):
    """In a pilot, it refuses the whole job."""


def plugin_entry(*smoothers: Smoother, shape: Sequence[int] | None = None) -> dict[str, Any]:
    """For a fingerprint: each plug-in's code and, given a shape, what it does to one image, which no edit can hide."""
    digests = {}
    for key, plugin in (one for each in smoothers for one in (each.threat.plugins | each.noise.plugins).items()):
        sketch = shape and _sketch(plugin.transformation, shape)
        digests[key] = hashlib.sha256(f"{plugin.digest} {sketch}".encode()).hexdigest()
    return {"plugins": digests} if digests else {}


def _sketch(transformation: Transformation, shape: Sequence[int]) -> list[str]:
    image, weights = torch.from_numpy(np.random.default_rng(0).random((2, *shape)))
    domain = transformation.domain
    values = (domain.identity + torch.tensor(_SKETCHED, dtype=torch.float64)).clamp(domain.least, domain.most)
    changes = guarded_apply(transformation, image[None], values) - image
    return [f"{round(each, 9) + 0.0:.5g}" for each in (changes * weights).sum(dim=(1, 2, 3)).tolist()]


def check_plugins(smoother: Smoother, image: torch.Tensor) -> None:
    threat = smoother.threat
    for key, plugin in threat.plugins.items():
        _check_values(plugin.transformation, image.double(), threat[key])
        if not plugin.transformation.composes:
            check_speed(plugin.transformation, image, threat[key])
    if smoother.noise.plugins:
        check_composition(smoother, image)


def check_speed(transformation: Transformation, image: torch.Tensor, span: tuple[float, float]) -> None:
    """Finite differences, at the ends of every step of the path and within it."""
    with users_code(f"{transformation.key}'s speed"):
        arcs = transformation.arcs(image, span)
    for arc in arcs:
        knots = np.arange(len(arc.times))
        inner = knots[:-1] + np.random.default_rng(0).uniform(0, 1 - _NUDGE, len(knots) - 1)
        marks = np.interp(np.sort([*knots, *inner, *inner + _NUDGE]), knots, arc.distances)
        at_once = max(_VALUES_AT_ONCE // image.numel(), 1)
        for start in range(0, len(marks) - 1, at_once):
            part = marks[start : start + at_once + 1]
            values = arc.values_at(part)
            frames = guarded_apply(transformation, image.double()[None], torch.from_numpy(values))
            moved, bound = frames.diff(dim=0).flatten(1).norm(dim=1).cpu().numpy(), np.diff(part)
            if not (excess := moved - bound).max() <= _FLOAT64_SHARE * rounding_allowance(image, arc.peak):
                worst = int(excess.argmax())
                raise FalseDeclaration(
                    f"{transformation.key}'s speed is too low, or it jumps: from {values[worst]:.6g} to "
                    f"{values[worst + 1]:.6g} the image moves by {moved[worst]:.3g}, over its bound {bound[worst]:.3g}"
                )


def check_composition(smoother: Smoother, image: torch.Tensor) -> None:
    """Noise after an attack must be one change, by their sum: the floors rest on that."""
    threat, members, pixels = smoother.threat, smoother.noise.transformations, image.double()[None]
    stream = NoiseStream(np.random.SeedSequence(0), torch.device("cpu"))
    chances = stream.uniform(len(threat.keys), _TRIALS).numpy()
    chances[:, ::2] = chances[:, ::2].round()  # the corners
    attack = {
        key: threat.domains[key].sample(threat[key], own, towards_ends=True)
        for key, own in zip(threat.keys, chances, strict=True)
    }
    draws = {key: each.numpy() for key, each in smoother.noise.draw(stream, _TRIALS).items()}
    for key in draws.keys() & attack.keys():  # half of them as wide as the range: narrow noise hides a fault
        draws[key][_TRIALS // 2 :] *= np.ptp(threat.domains[key].extent(threat[key])) / smoother.noise.scale(key) / 2
    noise, sums = {key: members[key].domain.value(each) for key, each in draws.items()}, dict(attack)
    for key, each in members.items():
        factors = [attack[other] for other in noise_divisors(threat, key)]
        start = each.domain.coordinate(attack[key]) if key in attack else 0
        sums[key] = each.domain.value(start + draws[key] / np.prod(factors, axis=0))
    twice = apply_all(smoother.threat.apply(pixels, attack), noise, members, threat.borders)
    if not _alike(twice, apply_all(pixels, sums, threat.transformations | members, threat.borders)):
        raise FalseDeclaration(
            f"{' and '.join(smoother.noise.plugins)} must compose with {', '.join(sums)}, but noise after an attack "
            "is not one change by their sum; use it alone, or remove composes and give it a speed bound"
        )


def _check_values(transformation: Transformation, image: torch.Tensor, span: tuple[float, float]) -> None:
    values = torch.tensor([transformation.domain.identity, *np.linspace(*span, 3)], dtype=torch.float64)
    images = torch.stack([image, 1 - image, image, image / 2])
    together = guarded_apply(transformation, images, values)
    apart = [guarded_apply(transformation, *each) for each in zip(images[:, None], values[:, None], strict=True)]
    if not _alike(together, torch.cat(apart)):
        raise FalseDeclaration(
            f"{transformation.key}'s apply must change each image by its own value, and by nothing else"
        )
    if not _alike(together[0], image):
        raise FalseDeclaration(
            f"{transformation.key}'s apply must change nothing at {values[0]:g}, its domain's identity"
        )


def _alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool((first - second).abs().max() <= _TOLERANCE * first.abs().max().clamp(min=1))
