"""From runs to the sections of a report."""

from tss_dashboards import attack, broken, certification, tuning
from tss_dashboards.blocks import Section
from tss_dashboards.comparison import side_by_side
from tss_dashboards.runs import RunData, titles

_SECTIONS = {"certify": certification.section, "attack": attack.section, "tune": tuning.section}


def sections(runs: list[RunData]) -> list[Section]:
    named = broken.with_breaks(dict(zip(titles(runs), runs, strict=True)))
    own = [_SECTIONS[run.kind](title, run) for title, run in named.items()]
    return broken.alarm(named) + side_by_side(named) + own
