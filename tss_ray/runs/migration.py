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
_UNITS = {"rotation": "°", "translation": "px"}
_NOUNS = {"translation": "shift (dy, dx)", "l2": "ℓ₂ change"}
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
    threats = [entry | {"words": _without_empty_ranges(entry["words"])} for entry in description["threats"]]
    keys = {key: {"identity": _identity(key, names)} | names for key, names in description["keys"].items()}
    limits = [_reworded(limit) for limit in description["limits"]]
    settings = description.get("noise_settings", _FIRST_NOISE_SETTINGS)
    return description | {"threats": threats, "limits": limits, "keys": keys, "noise_settings": settings}


def _without_empty_ranges(words: str) -> str:
    return _ONE_ANGLE.sub("at 0°", _STILL_AXIS.sub("", words))


def _reworded(limit: str) -> str:
    """A limit in today's words. In a list of threats, the names of those that it is about may stand before it."""
    for earlier, today in _REWORDED_LIMITS.items():
        limit = limit.replace(earlier, today)
    return limit


def _identity(key: str, names: dict[str, Any]) -> Any:
    """The value that changes nothing. Only its radius's label tells that an earlier run's key is a factor."""
    is_factor = names["radius"].endswith("(factor within 1 ± radius)")
    return _IDENTITIES.get(key, 1.0 if is_factor else 0.0)


def threats_named(manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """Every threat that a run speaks of: its own, an attack's wider sets, and the compared certification's."""
    compared = (manifest.get("certification") or {}).get("threat")
    attacked = manifest["fingerprint"].get("attack", {}).get("sets", ())
    return [manifest["job"]["threat"], *attacked, *filter(None, [compared])]


def first_description(manifest: dict[str, Any]) -> dict[str, Any]:
    """The description of a run that stored none."""
    job = manifest["job"]
    threat = job["threat"]
    keys = [key for key in threat if key != "padding"]
    smoothed = threat.get("padding", "wrap") == "wrap"
    only_shifts = keys == list(job.get("noise", ())) == ["translation"]
    every_shift_checked = only_shifts and job["method"] == "auto" and not job.get("max_samples")
    return {
        "threats": [{"threat": named, "words": _in_words(named)} for named in threats_named(manifest)],
        "limits": _first_limits(threat, keys),
        "smoothed": smoothed,
        "noise_settings": _FIRST_NOISE_SETTINGS,
        "exact": not smoothed or every_shift_checked,
        "lead": False,
        "size": _size(keys[0], threat[keys[0]]),
        "plotted": "rotation" if "rotation" in keys else "scaling",
        "keys": {key: _names(key) for key in keys},
    }


def _first_limits(threat: dict[str, Any], keys: list[str]) -> list[str]:
    sentences = dict(_LIMITS)
    if threat.get("translation", 1) < 1:
        sentences["translation"] = "No shift is covered by the verdicts, since shifts are whole pixels."
    border = "wraps around" if "translation" in keys else "is mirrored"
    padding = _PADDINGS[threat.get("padding", "wrap")]
    limits = [sentences[key].format(border=border, padding=padding) for key in keys if key in sentences]
    if keys[0] in ("rotation", "scaling") and len(keys) > 1:
        limits.append(f"The changes apply in the order {', '.join(keys)}; another order is not covered.")
    beyond = ", beyond what fits in the ℓ₂ norm" if threat.get("l2") else ""
    return [*limits, f"Clipping the changed image to [0, 1] and rounding it to 8 bits are not covered{beyond}."]


def _in_words(threat: dict[str, Any]) -> str:
    parts = []
    for key, allowed in threat.items():
        if key == "translation":
            shifts = f"translation up to {allowed:g} px ({threat.get('padding', 'wrap')} padding)"
            parts.append(shifts if allowed >= 1 else f"no shift (translation {allowed:g} is under a pixel)")
        elif key == "l2":
            parts.append(f"any change of ℓ₂ norm up to {allowed:g}")
        elif key != "padding":
            low, high = allowed
            unit = _UNITS.get(key, "")
            words = f"{key} ±{high:g}{unit}" if low == -high else f"{key} from {low:g}{unit} to {high:g}{unit}"
            if key == "blur" and "translation" in threat:
                words += " (wrapping around the border too)"
            parts.append(words)
    return ", ".join(parts)


def _size(key: str, allowed: Any) -> float:
    if not isinstance(allowed, list):
        return allowed
    low, high = allowed
    identity = 1.0 if key in _FACTORS else 0.0
    below = identity - low
    if key == "blur":  # there is none below 0
        below = high if low == 0 else 0.0
    return max(round(min(below, high - identity), 14), 0.0)


def _names(key: str) -> dict[str, Any]:
    label = _LABELS.get(key, key)
    radius = f"{key} (factor within 1 ± radius)" if key in _FACTORS else label
    names = {"label": label, "radius": radius, "unit": _UNITS.get(key, ""), "noun": _NOUNS.get(key, "")}
    return names | {"identity": _identity(key, names)}
