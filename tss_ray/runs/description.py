"""What a run stores about its threat, so that reports need neither the registry nor the user's plug-ins."""

from typing import Any

from tss_ray.runs.migration import threats_named
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Transformation
from tss_ray.transformations.domains import Factor

_ON_TRUST = "{} is a plug-in. What it declares was tried on each image, but is not proved: the certificate rests on it."
_STEERED = "The classifier is steered: the model sees only a low band of the image, turned by a random angle."


def describe(manifest: dict[str, Any]) -> dict[str, Any]:
    job = manifest["job"]
    smoothing = Smoothing.parse(job["threat"], job.get("noise"))
    threat, first = smoothing.threat, smoothing.threat.keys[0]
    members = {key: each.within(threat.borders) for key, each in threat.transformations.items()}
    limits = [each.limits(threat[key]) for key, each in members.items()] + list(map(_ON_TRUST.format, threat.plugins))
    if smoothing.noise.steering:
        limits.append(_STEERED)
    beyond = ", beyond what fits in the ℓ₂ norm" if threat.ball else ""
    limits.append(f"Clipping the changed image to [0, 1] and rounding it to 8 bits are not covered{beyond}.")
    # Under `max_samples` it depends on each image's size; the bound of alpha holds either way.
    counted = job["method"] == "auto" and not job.get("max_samples")
    return {
        "threats": [
            {"threat": each, "words": _in_words(Threat.parse(each, "threat"))} for each in threats_named(manifest)
        ],
        "limits": list(filter(None, limits)),
        "smoothed": bool(smoothing.noise.keys),
        "exact": smoothing.only_shifts and (counted or not smoothing.noise.keys),
        "size": threat.domains[first].size_within(threat[first]),
        "plotted": threat.plotted,
        "keys": {key: _names(each) for key, each in members.items()},
    }


def _in_words(threat: Threat) -> str:
    return ", ".join(each.within(threat.borders).in_words(threat[key]) for key, each in threat.transformations.items())


def _names(each: Transformation) -> dict[str, str]:
    label = each.label or each.key + (f" ({each.unit})" if each.unit else "")
    radius = f"{each.key} (factor within 1 ± radius)" if isinstance(each.domain, Factor) else label
    return {"label": label, "radius": radius, "unit": each.unit, "noun": each.noun}
