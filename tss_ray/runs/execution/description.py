"""What a run stores about its threat, so that reports need neither the registry nor the user's plug-ins."""

from typing import Any

import numpy as np

from tss_ray.runs.migration import threats_named
from tss_ray.smoothers import smoother_for
from tss_ray.threats.combinations import only_shifts
from tss_ray.threats.noise import Noise, setting_keys
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Transformation
from tss_ray.transformations.compound_domains import Box
from tss_ray.transformations.domains import Factor

_ON_TRUST = "{} is a plug-in. What it declares was tried on each image, but is not proved: the certificate rests on it."
_ONE_AT_A_TIME = "Each threat is certified by itself. A mixture of changes from two of them is not covered."
_LAST_STEPS = {"clip": "clipping {} to [0, 1]", "bits": "rounding {} to 8 bits"}


def describe(manifest: dict[str, Any]) -> dict[str, Any]:
    job = manifest["job"]
    if "threats" in job:
        return _of_a_list(manifest)
    smoother = smoother_for(Threat.parse(job["threat"], "threat"), Noise.parse(job.get("noise") or {}, "noise"))
    threat, first, members = smoother.threat, smoother.threat.keys[0], smoother.threat.placed
    limits = [each.limits(threat[key]) for key, each in members.items()] + list(map(_ON_TRUST.format, threat.plugins))
    if smoother.paths and len(threat.keys) > 1:
        limits.append(f"The changes apply in the order {', '.join(threat.keys)}; another order is not covered.")
    limits.append(smoother.description)
    taken = {"clip": "clip" in threat.keys, "bits": "bits" in threat.keys and threat["bits"] <= 8}
    if left := [words for key, words in _LAST_STEPS.items() if not taken[key]]:
        beyond = ", beyond what fits in the ℓ₂ norm" if threat.ball else ""
        steps = " and ".join(left).replace("{}", "the changed image", 1).replace("{}", "it")
        limits.append(f"{steps[0].upper()}{steps[1:]} {'are' if left[1:] else 'is'} not covered{beyond}.")
    # Under `max_samples` it depends on each image's size; the bound of alpha holds either way.
    counted = job["method"] == "auto" and not job.get("max_samples")
    exact = only_shifts(threat, smoother.noise) and (counted or not smoother.noise.keys)
    return {
        "threats": [
            {"threat": each, "words": Threat.parse(each, "threat").in_words()} for each in threats_named(manifest)
        ],
        "limits": list(dict.fromkeys(filter(None, limits))),
        "smoothed": bool(smoother.noise.keys),
        "noise_settings": setting_keys(),
        "exact": exact,
        "lead": exact and manifest.get("lead_required", False),
        "size": threat.domains[first].size_within(threat[first]),
        "plotted": threat.plotted,
        "keys": {key: _names(each) for key, each in members.items()},
    }


def _of_a_list(manifest: dict[str, Any]) -> dict[str, Any]:
    job = {key: value for key, value in manifest["job"].items() if key != "threats"}
    own = {
        name: describe({"job": job | {"threat": each}, "fingerprint": {}})
        for name, each in manifest["job"]["threats"].items()
    }
    words = "; ".join(f"{name} ({each['threats'][0]['words']})" for name, each in own.items())
    texts = dict.fromkeys(text for each in own.values() for text in each["limits"])
    exact = all(each["exact"] for each in own.values())
    return {
        "threats": [{"threat": manifest["job"]["threats"], "words": f"any one of {words}"}],
        "limits": [_ONE_AT_A_TIME, *(_for_some(text, own) for text in texts)],
        "smoothed": bool(job.get("noise")),
        "noise_settings": setting_keys(),
        "exact": exact,
        "lead": exact and manifest.get("lead_required", False),
        "size": 0.0,
        "plotted": None,
        "keys": {key: names for each in own.values() for key, names in each["keys"].items()},
    }


def _for_some(limit: str, descriptions: dict[str, dict[str, Any]]) -> str:
    names = [name for name, each in descriptions.items() if limit in each["limits"]]
    return limit if len(names) == len(descriptions) else f"({', '.join(names)}) {limit}"


def _names(each: Transformation) -> dict[str, Any]:
    label = each.label or each.key + (f" ({each.unit})" if each.unit else "")
    radius = f"{each.key} (factor within 1 ± radius)" if isinstance(each.domain, Factor) else label
    return {"label": label, "radius": radius, "unit": each.unit, "noun": each.noun, "identity": _identity(each)}


def _identity(each: Transformation) -> Any:
    """The value that changes nothing. A part that then has no effect, such as a direction, is None."""
    if isinstance(each.domain, Box):
        return [None if name in each.domain.defaults else 0.0 for name in each.domain.parts]
    return np.asarray(each.domain.identity).tolist()
