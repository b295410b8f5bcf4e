"""Sections as one HTML file that holds all that it needs."""

import base64
import hashlib
import json
from collections import Counter
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from tss_dashboards.blocks import COLOURS, Block, Chart, Images, Section, Table
from tss_dashboards.markup import MARKUPS, Frame
from tss_dashboards.phrases import percent

_SCRIPTS = ("patch.js", "charts.js", "export.js", "win_rates.js", "images.js", "page.js")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("tss_dashboards", "assets"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"colours": COLOURS, "percent": percent}


@dataclass(frozen=True)
class Content:
    """The part of a page that depends on the runs."""

    title: str
    body: str  # HTML
    data: dict[str, Any]  # by block id, what the scripts draw


def content(sections: list[Section]) -> Content:
    data: dict[str, Any] = {}
    parts = []
    image_tables = {}  # their ids, by their sections' keys
    for section in sections:
        placed = dict(zip(_ids(section), section.blocks, strict=True))
        for name, block in placed.items():
            if drawn := _data(block, section.title):
                data[name] = drawn
            if isinstance(block, Images):
                image_tables[section.key] = name
        parts.append({"id": _id(section.key or section.title), "section": section, "blocks": placed})
    title = ", ".join(section.title for section in sections)
    body = _TEMPLATES.get_template("body.html").render(parts=parts, image_tables=image_tables)
    return Content(title, body, data)


def page(shown: Content, version: str | None = None, status: str = "") -> str:
    """The whole HTML file. With a version, the page asks the server that sent it for later ones."""
    scripts = _scripts()
    connections = "'self'" if version else "'none'"
    policy = (
        f"default-src 'none'; script-src {' '.join(scripts)}; style-src 'unsafe-inline'; img-src data: blob:; "
        f"connect-src {connections}; base-uri 'none'; form-action 'none'"
    )
    markups = {ending: markup.for_page() for ending, markup in MARKUPS.items()}
    data = as_json({"blocks": shown.data, "markups": markups, "version": version, "status": status})
    return _TEMPLATES.get_template("page.html").render(
        shown=shown, policy=policy, style=_asset("page.css"), data=data, scripts=scripts.values()
    )


def as_json(data: Any) -> str:
    """JSON without a `<`, so that no name can close the script element that holds it."""
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _id(*names: object) -> str:
    return "b" + hashlib.sha256(ascii(names).encode()).hexdigest()[:12]


def _ids(section: Section) -> list[str]:
    """An id for each block. It stays while others come and go, so that a page that follows a run keeps its place."""
    seen: Counter[tuple[str, str]] = Counter()
    ids = []
    for block in section.blocks:
        name = type(block).__name__, block.title
        seen[name] += 1
        ids.append(_id(section.key or section.title, name, seen[name]))
    return ids


def _data(block: Block, run: str) -> dict[str, Any] | None:
    if isinstance(block, Chart):
        return {"traces": block.traces, "layout": block.layout}
    if isinstance(block, Table):
        return {"frames": _frames(block, run)}
    if isinstance(block, Images):
        align = "".join("l" if "words" in column else "r" for column in block.columns)
        header = [column["title"] for column in block.columns]
        widest = Table(block.title, header, [list(map(_widest, block.columns))], align)
        rows = {"columns": block.columns, "winRates": block.win_rates, "example": block.example}
        return rows | {"note": block.note, "frames": _frames(widest, run)}
    return None


def _widest(column: dict[str, Any]) -> str:
    """Which rows are exported is the reader's choice, so there must be room for any."""
    return max(column.get("words") or [f"{max(filter(None, column['values']), default=0):,}"], key=len)


def _frames(table: Table, run: str) -> dict[str, Frame]:
    return {ending: markup.frame(table, run) for ending, markup in MARKUPS.items()}


def _asset(name: str) -> str:
    return (resources.files("tss_dashboards") / "assets" / name).read_text(encoding="utf-8")


@cache
def _scripts() -> dict[str, str]:
    """The scripts, by the hashes with which the page's policy lets them, and no other script, run."""
    ours = "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    return {_policy_hash(source): source for source in (get_plotlyjs(), ours)}


def _policy_hash(source: str) -> str:
    digest = hashlib.sha256(source.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"
