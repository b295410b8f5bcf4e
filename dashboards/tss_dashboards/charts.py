"""Pieces of Plotly figures."""

import html
import math
from typing import Any

from tss_dashboards.blocks import COLOURS
from tss_dashboards.phrases import interval

Plotly = dict[str, Any]

_LONGEST_TICK = 28


def label(text: str) -> str:
    """Escape a label, since Plotly reads tags and entities in any."""
    return html.escape(text, quote=False)


def axis(title: str, **settings: Any) -> Plotly:
    return {"title": {"text": label(title)}, **settings}


def share_axis(title: str) -> Plotly:
    return axis(title, range=[0, 1.03], tickformat=".0%", hoverformat=".2%")


def named_axis(title: str, names: list[str]) -> Plotly:
    """An axis with these names at 0, 1, 2 … As categories, equal names would merge and numerals become numbers."""
    short = [name if len(name) <= _LONGEST_TICK else f"{name[:12]}…{name[13 - _LONGEST_TICK :]}" for name in names]
    return axis(title, tickvals=list(range(len(names))), ticktext=list(map(label, short)), showgrid=False)


def round_ticks(low: float, high: float) -> list[float]:
    """Round values to mark on a log axis from `low` to `high`, and a little beyond."""
    decades = math.log10(high / low)
    if decades > 3:
        leading_digits = [1]
    elif decades > 0.8:
        leading_digits = [1, 2, 5]
    else:
        leading_digits = [1, 2, 3, 5, 7]
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 1)
    return [float(f"{digit}e{power}") for power in powers for digit in leading_digits]


def bars(name: str, heights: list[Any], **settings: Any) -> Plotly:
    colour = {"marker": {"color": COLOURS[name]}} if name in COLOURS else {}
    return {"type": "bar", "name": label(name), "y": heights, **colour, **settings}


def share_bars(name: str, counts: list[tuple[int, int]], **settings: Any) -> Plotly:
    """A bar for each (count, total) pair, with its 95% interval as a whisker."""
    shares = [count / total for count, total in counts]
    ends = [interval(count, total) for count, total in counts]
    whiskers = {
        "array": [high - share for share, (_, high) in zip(shares, ends, strict=True)],
        "arrayminus": [share - low for share, (low, _) in zip(shares, ends, strict=True)],
        "color": "#1c2530",
        "thickness": 1,
    }
    return bars(name, shares, error_y=whiskers, **settings)
