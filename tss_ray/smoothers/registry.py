"""The smoothers by name, and which of them a threat and a noise ask for."""

from typing import Any, TypeVar

from tss_ray.errors import InputError
from tss_ray.smoothers.base import Smoother
from tss_ray.threats.noise import NOISE_KEYS, PIXEL, Noise
from tss_ray.threats.threat import Threat

SmootherClass = TypeVar("SmootherClass", bound=type[Smoother])

SMOOTHERS: dict[str, type[Smoother]] = {}


def register_smoother(kind: SmootherClass) -> SmootherClass:
    """Jobs may then ask for it, and `noise` takes its keys."""
    SMOOTHERS[kind.name] = kind
    NOISE_KEYS.update(kind.noise_keys)
    return kind


def smoothers_of(threat: Threat) -> list[type[Smoother]]:
    """Those that exist in the threat's geometry."""
    return [kind for kind in SMOOTHERS.values() if (threat.geometry or "paper") in kind.geometries]


def smoother_for(threat: Threat, noise: Noise) -> Smoother:
    """It can be trained on and attacked, even where no certificate covers it."""
    kinds = smoothers_of(threat)
    _refuse_keys_of_other_geometries(noise, kinds, threat.geometry or "paper")
    chosen = [kind for kind in kinds if kind.is_chosen_by(threat, noise)]
    if len(chosen) != 1:
        names = " and ".join(kind.name for kind in chosen) or "none"
        raise InputError(f"noise: its keys must choose one smoothed classifier, and they choose {names}")
    smoother = chosen[0](threat, noise)
    smoother.check_noise()
    return smoother


def _refuse_keys_of_other_geometries(noise: Noise, kinds: list[type[Smoother]], geometry: str) -> None:
    for key in noise.keys:
        owners = [kind for kind in SMOOTHERS.values() if key in kind.noise_keys]
        if owners and not set(owners) & set(kinds):
            advice = f"use noise.{PIXEL}" if key in noise.transformations else "leave it out"
            raise InputError(
                f"noise.{key} needs threat.geometry: {owners[0].geometries[0]}; in the {geometry} geometry, {advice}"
            )


def parse_smoother(threat: Any, noise: Any) -> Smoother:
    """From the two sections as a user writes them. InputError unless the threat can be certified under the noise."""
    smoother = smoother_for(Threat.parse(threat, "threat"), Noise.parse({} if noise is None else noise, "noise"))
    smoother.check_certifiable()
    return smoother
