"""Figures and settings as a report writes them."""

import re
from decimal import ROUND_DOWN, Context

from scipy import special

from tss_ray.wording import printable

ABSENT = "–"
INTERVALS = "Intervals are 95% Clopper–Pearson, and treat the images as a random sample."

_FOUR_DIGITS_DOWN = Context(prec=4, rounding=ROUND_DOWN)
_FOLDERS = re.compile(r"^(/|[A-Za-z]:\\|\w+://)(.*[/\\])?(?=.)")


def percent(share: float | None) -> str:
    """A share in percent. Only all is 100% and only none is 0%, so a share close to either gets more digits."""
    if share is None:
        return ABSENT
    digits = 1
    while digits < 8 and share not in (0, 1) and not 0 < round(100 * share, digits) < 100:
        digits += 1
    return f"{share:.{digits}%}"


def interval(count: int, total: int) -> tuple[float, float]:
    """The two-sided 95% Clopper–Pearson interval of a share."""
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
    """The text with a full stop, and with a capital unless it starts with a symbol or a setting's name."""
    first = text.partition(" ")[0]
    start = text[0].upper() if first.isascii() and first.isalpha() else text[0]
    return printable(f"{start}{text[1:].removesuffix('.')}.")


def whole(number: float | None) -> str:
    return ABSENT if number is None else f"{number:,.0f}"


def rounded_down(radius: float) -> float:
    """A radius to four digits, rounded down because the radius that is shown must itself be certified."""
    return float(_FOUR_DIGITS_DOWN.create_decimal(repr(radius)))


def file_name(source: str) -> str:
    """A path or an address without its folders, so that a page gives away little of its author's disk."""
    return printable(_FOLDERS.sub("", source))
