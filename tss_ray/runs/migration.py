"""The descriptions of earlier runs, as today's would be. This needs no torch.

A run that stored none has only the first release's keys.
"""

import re
from typing import Any

_PADDINGS = {"wrap": "wrap around", "reflect": "mirror the border", "black": "leave a black border"}
_FACTORS = ("scaling", "contrast")
_LABELS = {
    "rotation": "rotation (degrees)",
    "scaling": "scaling factor",
    "blur": "blur (squared kernel radius)",
    "translation": "translation (pixels)",
    "l2": "ℓ₂ norm",
}
_UNITS, _NOUNS = {"rotation": "°", "translation": "px"}, {"translation": "shift (dy, dx)", "l2": "ℓ₂ change"}
_LIMITS = {
    "rotation": "Rotation is bilinear, and the classifier sees only the inscribed disk. Nearest-neighbour rotation "
    "(torchvision's default) and bicubic rotation are not covered.",
    "scaling": "Scaling is bilinear, without antialiasing, and a row or column is either whole or black. Shrinking "
    "that blends the border, as torchvision's does, is not covered.",
    "blur": "Blur is an ideal Gaussian filter, and the border {border}. Other kernels are not covered.",
    "translation": "Shifts are whole pixels, and {padding}. Other paddings and parts of a pixel are not covered.",
    "contrast": "Contrast scales pixels about black, not about their mean.",
}
_REWORDED_LIMITS = {
    "The geometry is one bilinear resampling about the centre, with black beyond the image, as torchvision's affine "
    "is with BILINEAR. Its default, nearest-neighbour, is not covered, nor are antialiasing, perspective and a real "
    "scene coming into view.": (
        "Warps are bilinear, with a black border: not nearest-neighbour (torchvision's default), antialiased or in "
        "perspective."
    ),
    "Rounding is to the nearest level; truncation and lossy compression are not covered.": (
        "Truncation and lossy compression are not covered."
    ),
    "Defocus is an even disk, the same at every pixel, and the border is mirrored.": (
        "Defocus is one even disk everywhere, with a mirrored border."
    ),
    "Exposure multiplies the stored values, not linear light, and adds no sensor noise.": (
        "Exposure in linear light and sensor noise are not covered."
    ),
    "Gamma is applied first; gamma after a warp or a blur is a slightly different change.": (
        "Gamma after a warp or a blur is not covered."
    ),
    "Haze is white and the same at every pixel; haze that grows with distance is not covered.": (
        "Uneven or coloured haze is not covered."
    ),
    "Motion blur is a straight, even streak, the same at every pixel, and the border is mirrored.": (
        "Motion blur is one straight, even streak everywhere, with a mirrored border."
    ),
}
_STILL_AXIS = re.compile(r"down from -?0px to 0px and | and right from -?0px to 0px")
_ONE_ANGLE = re.compile(r"at -?0° to 0°")
_IDENTITIES = {"translation": [0.0, 0.0], "shift": [0.0, 0.0], "motion_blur": [0.0, None], "clip": 1.0}
# The only key of `noise` that was no scale, before descriptions listed such keys.
_FIRST_NOISE_SETTINGS = ["band"]


def up_to_date(description: dict[str, Any]) -> dict[str, Any]:
    """A stored description in today's words, and with each key's identity."""
    threats = [each | {"words": _without_empty_ranges(each["words"])} for each in description["threats"]]
    keys = {key: {"identity": _identity(key, names)} | names for key, names in description["keys"].items()}
    limits = [_reworded(limit) for limit in description["limits"]]
    settings = description.get("noise_settings", _FIRST_NOISE_SETTINGS)
    return description | {"threats": threats, "limits": limits, "keys": keys, "noise_settings": settings}


def _without_empty_ranges(words: str) -> str:
    return _ONE_ANGLE.sub("at 0°", _STILL_AXIS.sub("", words))


def _reworded(limit: str) -> str:
    """In a list of threats, the names of those that it is about may stand before it."""
    for earlier, today in _REWORDED_LIMITS.items():
        limit = limit.replace(earlier, today)
    return limit


def _identity(key: str, names: dict[str, Any]) -> Any:
    """The label of its radius is the one place where an earlier run says that a key, or a plug-in, is a factor."""
    is_factor = names["radius"].endswith("(factor within 1 ± radius)")
    return _IDENTITIES.get(key, float(is_factor))


def threats_named(manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """The run's own, an attack's wider sets, and that of the certification which it is compared with."""
    compared = (manifest.get("certification") or {}).get("threat")
    attacked = manifest["fingerprint"].get("attack", {}).get("sets", ())
    return [manifest["job"]["threat"], *attacked, *filter(None, [compared])]


def first_description(manifest: dict[str, Any]) -> dict[str, Any]:
    job, threat = manifest["job"], manifest["job"]["threat"]
    keys, noise = [key for key in threat if key != "padding"], list(job.get("noise", ()))
    idle = {"translation": "No shift is covered by the verdicts, since shifts are whole pixels."}
    sentences = _LIMITS | (idle if threat.get("translation", 1) < 1 else {})
    border, padding = "wraps around" if "translation" in keys else "is mirrored", threat.get("padding", "wrap")
    limits = [sentences[key].format(border=border, padding=_PADDINGS[padding]) for key in keys if key in sentences]
    if keys[0] in ("rotation", "scaling") and keys[1:]:
        limits.append(f"The changes apply in the order {', '.join(keys)}; another order is not covered.")
    beyond = ", beyond what fits in the ℓ₂ norm" if threat.get("l2") else ""
    return {
        "threats": [{"threat": each, "words": _in_words(each)} for each in threats_named(manifest)],
        "limits": [*limits, f"Clipping the changed image to [0, 1] and rounding it to 8 bits are not covered{beyond}."],
        "smoothed": padding == "wrap",
        "noise_settings": _FIRST_NOISE_SETTINGS,
        "exact": padding != "wrap"
        or (keys == noise == ["translation"] and job["method"] == "auto" and not job.get("max_samples")),
        "lead": False,
        "size": _size(keys[0], threat[keys[0]]),
        "plotted": "rotation" if "rotation" in keys else "scaling",
        "keys": {key: _names(key) for key in keys},
    }


def _in_words(threat: dict[str, Any]) -> str:
    parts = []
    for key, allowed in threat.items():
        if key == "translation":
            shifts = f"translation up to {allowed:g} px ({threat.get('padding', 'wrap')} padding)"
            parts.append(shifts if allowed >= 1 else f"no shift (translation {allowed:g} is under a pixel)")
        elif key == "l2":
            parts.append(f"any change of ℓ₂ norm up to {allowed:g}")
        elif key != "padding":
            (low, high), unit = allowed, _UNITS.get(key, "")
            words = f"{key} ±{high:g}{unit}" if low == -high else f"{key} from {low:g}{unit} to {high:g}{unit}"
            parts.append(words + " (wrapping around the border too)" * (key == "blur" and "translation" in threat))
    return ", ".join(parts)


def _size(key: str, allowed: Any) -> float:
    if not isinstance(allowed, list):
        return allowed
    (low, high), identity = allowed, float(key in _FACTORS)
    below = (high if low == 0 else 0.0) if key == "blur" else identity - low
    return max(round(min(below, high - identity), 14), 0.0)


def _names(key: str) -> dict[str, Any]:
    label = _LABELS.get(key, key)
    radius = f"{key} (factor within 1 ± radius)" if key in _FACTORS else label
    names = {"label": label, "radius": radius, "unit": _UNITS.get(key, ""), "noun": _NOUNS.get(key, "")}
    return names | {"identity": _identity(key, names)}
