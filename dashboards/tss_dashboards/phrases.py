"""Figures and settings as a report writes them."""

import re
from decimal import ROUND_DOWN, Context
from typing import Any

from scipy import special

from tss_dashboards.wording import level, level_note, printable, threat_in_words

ABSENT = "–"
INTERVALS = "Intervals are 95% Clopper–Pearson, and treat the images as a random sample."

_CHECKED_WITH_A_LEAD = (
    "every shift was checked, with a lead that rounding differences between back ends within our tolerance cannot "
    "overturn, so no chance is involved."
)
_CHECKED_WITHOUT_A_LEAD = (
    "every shift was checked on the run's own back end, and another precision or back end may change a near tie."
)
_FOUR_DIGITS_DOWN = Context(prec=4, rounding=ROUND_DOWN)
_FOLDERS = re.compile(r"^(/|[A-Za-z]:\\|\w+://)(.*[/\\])?(?=.)")


def percent(share: float | None) -> str:
    """Only all is 100% and only none is 0%, so a share close to either gets more digits."""
    if share is None:
        return ABSENT
    digits = next((n for n in range(1, 8) if share in (0, 1) or 0 < round(100 * share, n) < 100), 8)
    return f"{share:.{digits}%}"


def interval(count: int, total: int) -> tuple[float, float]:
    low = special.betaincinv(count, total - count + 1, 0.025) if count else 0.0
    high = special.betaincinv(count + 1, total - count, 0.975) if count < total else 1.0
    return float(low), float(high)


def interval_in_words(count: int, total: int) -> str:
    return " to ".join(map(percent, interval(count, total)))


def share_cells(count: int | None, total: int) -> list[str]:
    """A share and its interval, for a table."""
    return [ABSENT, ABSENT] if count is None else [percent(count / total), interval_in_words(count, total)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentence(text: str) -> str:
    """With a full stop, and a capital unless it starts with a symbol or a setting's name."""
    first = text.partition(" ")[0]
    start = text[0].upper() if first.isascii() and first.isalpha() else text[0]
    return printable(f"{start}{text[1:].removesuffix('.')}.")


def whole(number: float | None) -> str:
    return ABSENT if number is None else f"{number:,.0f}"


def rounded_down(radius: float) -> float:
    """A radius that is shown must itself be certified."""
    return float(_FOUR_DIGITS_DOWN.create_decimal(repr(radius)))


def file_name(source: str) -> str:
    return printable(_FOLDERS.sub("", source))


def noise_scale(setting: Any) -> float:
    return setting["scale"] if isinstance(setting, dict) else setting


def noise_family(setting: Any) -> str:
    return setting["distribution"].replace("_", " ") if isinstance(setting, dict) else "gaussian"


def noise_phrase(noise: dict[str, Any]) -> str:
    parts = [
        f"{key} {'' if key == 'band' else 'σ = '}{noise_scale(each):.4g}"
        if noise_family(each) == "gaussian"
        else f"{key} {noise_family(each)} with scale {noise_scale(each):.4g}"
        for key, each in noise.items()
    ]
    return ", ".join(parts) or "none"


def guarantee(description: dict[str, Any], manifest: dict[str, Any], threat: str = "") -> str:
    """`threat` has other words for the run's threat."""
    classifier = "the smoothed classifier" if description["smoothed"] else "the model itself, without noise,"
    answer = "the image's label" if manifest.get("labelled", True) else "one and the same class"
    claim = f"{classifier} gives {answer} under every change within {threat or threat_in_words(description)}"
    if description["exact"]:
        checked = _CHECKED_WITH_A_LEAD if description.get("lead") else _CHECKED_WITHOUT_A_LEAD
        return f"For each image marked certified, {claim}; {checked}"
    bound = f"{level(manifest):g}. {why}" if (why := level_note(manifest)) else f"α = {level(manifest):g}."
    risk = f"an image for which this is untrue gets that mark with probability at most {bound}"
    return f"For each image marked certified, {claim}; {risk}"
