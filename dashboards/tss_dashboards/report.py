"""From runs to the sections of a report."""

from tss_dashboards import attack, certification, tuning
from tss_dashboards.blocks import Section
from tss_dashboards.comparison import side_by_side
from tss_dashboards.runs import RunData, titles

_SECTIONS = {"certify": certification.section, "attack": attack.section, "tune": tuning.section}


def sections(runs: list[RunData]) -> list[Section]:
    named = dict(zip(titles(runs), runs, strict=True))
    return side_by_side(named) + [_SECTIONS[run.kind](title, run) for title, run in named.items()]
