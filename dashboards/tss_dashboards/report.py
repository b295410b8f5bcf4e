"""From runs to the sections of a report."""

from dataclasses import replace

from tss_dashboards import attack, broken, certification, threat_list, tuning
from tss_dashboards.blocks import Section
from tss_dashboards.comparison import side_by_side
from tss_dashboards.runs import RunData, titles


def sections(runs: list[RunData]) -> list[Section]:
    """The whole report: broken certificates, lists of threats, runs side by side, and then each run."""
    named = dict(zip(titles(runs), runs, strict=True))
    by_out = {run.out: run for run in named.values()}
    lists: list[Section] = []
    single: list[Section] = []
    for title, run in named.items():
        section = replace(_section(title, run, by_out), key=run.out)
        if run.is_list:
            lists.append(section)
        else:
            single.append(section)
    return broken.alarm(named) + lists + side_by_side(named) + single


def _section(title: str, run: RunData, by_out: dict[str, RunData]) -> Section:
    if run.is_list:
        overview = threat_list.of_attacks if run.command == "attack" else threat_list.of_certifications
        return overview(title, run, {name: by_out[out] for name, out in run.members.items()})
    if run.kind == "tune":
        return tuning.section(title, run, tuning.winners_run(run, by_out.values()))
    return attack.section(title, run) if run.kind == "attack" else certification.section(title, run)
