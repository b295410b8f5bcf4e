"""What a run stores about its threat, so that reports need neither the registry nor the user's plug-ins."""

from typing import Any

import numpy as np

from tss_ray.runs.migration import threats_named
from tss_ray.smoothers import Smoother, smoother_for
from tss_ray.smoothers.registry import smoothers_of
from tss_ray.threats.combinations import only_shifts
from tss_ray.threats.noise import Noise, is_setting
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Transformation
from tss_ray.transformations.compound_domains import Box
from tss_ray.transformations.domains import Factor

_ON_TRUST = "{} is a plug-in. What it declares was tried on each image, but is not proved: the certificate rests on it."
_ONE_AT_A_TIME = "Each threat is certified by itself. A mixture of changes from two of them is not covered."


def describe(manifest: dict[str, Any]) -> dict[str, Any]:
    """The manifest's `description`, which `Run.description` returns."""
    job = manifest["job"]
    if "threats" in job:
        return _describe_list(manifest)
    threat = Threat.parse(job["threat"], "threat")
    smoother = smoother_for(threat, Noise.parse(job.get("noise") or {}, "noise"))
    # Under `max_samples` it depends on each image's size; the bound of alpha holds either way.
    checks_every_shift = job["method"] == "auto" and not job.get("max_samples")
    exact = only_shifts(threat, smoother.noise) and (checks_every_shift or not smoother.noise.keys)
    first_key = threat.keys[0]
    return {
        "threats": [
            {"threat": named, "words": Threat.parse(named, "threat").in_words()} for named in threats_named(manifest)
        ],
        "limits": _limits(smoother),
        "smoothed": bool(smoother.noise.scaled_keys),
        "noise_settings": [key for kind in smoothers_of(threat) for key in kind.noise_keys if is_setting(key)],
        "exact": exact,
        "lead": exact and manifest.get("lead_required", False),
        "size": threat.domains[first_key].size_within(threat[first_key]),
        "plotted": threat.plotted,
        "keys": {key: _names(transformation) for key, transformation in threat.placed.items()},
    }


def _limits(smoother: Smoother) -> list[str]:
    """The sentences on what the certificates leave out, each once."""
    threat = smoother.threat
    limits = [transformation.limits(threat[key]) for key, transformation in threat.placed.items()]
    limits += [_ON_TRUST.format(plugin) for plugin in threat.plugins]
    if smoother.paths and len(threat.keys) > 1:
        limits.append(f"The changes apply in the order {', '.join(threat.keys)}; another order is not covered.")
    limits.append(smoother.description)
    limits.append(_clipping_and_rounding_limit(threat))
    return list(dict.fromkeys(limit for limit in limits if limit))


def _clipping_and_rounding_limit(threat: Threat) -> str:
    clips = "clip" in threat.keys
    rounds = "bits" in threat.keys and threat["bits"] <= 8
    beyond = ", beyond what fits in the ℓ₂ norm" if threat.ball else ""
    if clips and rounds:
        return ""
    if clips:
        return f"Rounding the changed image to 8 bits is not covered{beyond}."
    if rounds:
        return f"Clipping the changed image to [0, 1] is not covered{beyond}."
    return f"Clipping the changed image to [0, 1] and rounding it to 8 bits are not covered{beyond}."


def _describe_list(manifest: dict[str, Any]) -> dict[str, Any]:
    job = {key: value for key, value in manifest["job"].items() if key != "threats"}
    members = {
        name: describe({"job": job | {"threat": threat}, "fingerprint": {}})
        for name, threat in manifest["job"]["threats"].items()
    }
    words = "; ".join(f"{name} ({member['threats'][0]['words']})" for name, member in members.items())
    limits = dict.fromkeys(limit for member in members.values() for limit in member["limits"])
    exact = all(member["exact"] for member in members.values())
    return {
        "threats": [{"threat": manifest["job"]["threats"], "words": f"any one of {words}"}],
        "limits": [_ONE_AT_A_TIME, *(_with_scope(limit, members) for limit in limits)],
        "smoothed": any(member["smoothed"] for member in members.values()),
        "noise_settings": next(iter(members.values()))["noise_settings"],
        "exact": exact,
        "lead": exact and manifest.get("lead_required", False),
        "size": 0.0,
        "plotted": None,
        "keys": {key: names for member in members.values() for key, names in member["keys"].items()},
    }


def _with_scope(limit: str, descriptions: dict[str, dict[str, Any]]) -> str:
    """The limit, after the names of the threats that it is about, unless that is all of them."""
    names = [name for name, member in descriptions.items() if limit in member["limits"]]
    return limit if len(names) == len(descriptions) else f"({', '.join(names)}) {limit}"


def _names(transformation: Transformation) -> dict[str, Any]:
    label = transformation.label or transformation.key + (f" ({transformation.unit})" if transformation.unit else "")
    radius = f"{transformation.key} (factor within 1 ± radius)" if isinstance(transformation.domain, Factor) else label
    return {
        "label": label,
        "radius": radius,
        "unit": transformation.unit,
        "noun": transformation.noun,
        "identity": _identity(transformation),
    }


def _identity(transformation: Transformation) -> Any:
    """The value that changes nothing. A part that then has no effect, such as a direction, is None."""
    if isinstance(transformation.domain, Box):
        return [None if name in transformation.domain.defaults else 0.0 for name in transformation.domain.parts]
    return np.asarray(transformation.domain.identity).tolist()
