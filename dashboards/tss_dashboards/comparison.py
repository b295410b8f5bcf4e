"""Several runs side by side."""

from dataclasses import replace

from tss_dashboards import attack, broken, requirement, tuning
from tss_dashboards.blocks import Block, Chart, Section, Table
from tss_dashboards.certification import certified_count
from tss_dashboards.charts import bars, named_axis, share_axis, share_bars
from tss_dashboards.phrases import ABSENT, INTERVALS, percent, share_cells, whole
from tss_dashboards.radii import radius_chart
from tss_dashboards.runs import RunData
from tss_ray.wording import attacked_models, printable, significance_level, threat_in_words

Runs = dict[str, RunData]


def side_by_side(runs: Runs) -> list[Section]:
    """One section, if any kind has more than one run."""
    comparisons = {
        "certify with threats": _lists,
        "certify": _certifications,
        "attack with threats": _lists,
        "attack": _attacks,
        "tune": lambda searches: _searches(searches, runs),
    }
    blocks: list[Block] = []
    for kind, compare in comparisons.items():
        if len(alike := {title: run for title, run in runs.items() if run.kind == kind}) > 1:
            blocks += compare(alike)
    about = "Figures compare directly only where the threat and the images are the same"
    return [Section("Side by side", about, blocks)] if blocks else []


def _name(title: str, run: RunData) -> str:
    return title if run.labelled else f"{title} (no labels)"


def _with_standing(table: Table, runs: Runs) -> Table:
    """Adds each run's state and requirement, unless all are finished or none has one."""
    states = [run.manifest["state"] for run in runs.values()]
    outcomes = [requirement.outcome(run) for run in runs.values()]
    for title, cells, usual in (("State", states, "finished"), ("Requirement", outcomes, ABSENT)):
        if set(cells) != {usual}:
            rows = [[*row, cell] for row, cell in zip(table.rows, cells, strict=True)]
            table = replace(table, header=[*table.header, title], rows=rows, align=table.align + "l")
    return table


def _beside_clean(name: str, counts: list[int], clean: list[float | None], runs: Runs) -> Chart:
    totals = [run.selected for run in runs.values()]
    traces = [
        share_bars(name, list(zip(counts, totals, strict=True))),
        bars("clean", clean, marker={"color": "#009e73"}),
    ]
    layout = {"xaxis": named_axis("", list(runs)), "yaxis": share_axis("share of selected images")}
    return Chart(f"{name.capitalize()} and clean accuracy", traces, layout, "Whiskers are 95% intervals.")


def _certifications(runs: Runs) -> list[Block]:
    rows = [
        [
            _name(title, run),
            threat_in_words(run.description),
            run.noise_in_words(),
            run.job["method"],
            "0" if run.description["exact"] else f"{significance_level(run.manifest):g}",
            whole(run.selected),
            whole(run.missing),
            *share_cells(certified_count(run), run.selected),
            broken.count_in_words(run),
            percent(run.summary["refuted"] / run.selected),
            percent(run.summary["smoothed_accuracy"]),
            whole(run.summary["median_samples"]),
        ]
        for title, run in runs.items()
    ]
    header = ["Run", "Threat", "Noise", "Method", "Risk", "Images", "Missing", "Certified", "95% interval"]
    header += ["Broken", "Refuted", "Clean", "Median votes"]
    note = (
        "Risk bounds an image's chance of a false certificate: it is α for each attempt at the undecided images. "
        "Missing images are unfinished or in error, and count against the certified share. Broken counts the "
        "certificates that an attack broke, and is blank where none was attacked. Clean accuracy is that of the "
        f"classifier that is certified, on the finished images. {INTERVALS}"
    )
    table = Table("Certifications", header, rows, "llllrrrrrrrrr", note, wide=True)
    counts = [certified_count(run) for run in runs.values()]
    clean = [run.summary["smoothed_accuracy"] for run in runs.values()]
    blocks: list[Block] = [_with_standing(table, runs), _beside_clean("certified", counts, clean, runs)]
    for key in dict.fromkeys(run.job["radius"] for run in runs.values() if run.job.get("radius")):
        if len(alike := {title: run for title, run in runs.items() if run.job.get("radius") == key}) > 1:
            blocks.append(radius_chart(alike, key))
    return blocks


def _attacks(runs: Runs) -> list[Block]:
    rows = [
        [
            _name(title, run),
            threat_in_words(run.description),
            run.noise_in_words(),
            _judged_model(run),
            whole(run.selected),
            whole(run.missing),
            *share_cells(attack.held_count(run), run.selected),
            broken.count_in_words(run),
            percent(_clean_accuracy(run)),
            percent(run.summary["plain_empirical_accuracy"]),
            percent(run.summary["plain_accuracy"]),
        ]
        for title, run in runs.items()
    ]
    header = ["Run", "Threat", "Noise", "Model", "Images", "Missing", "Empirical", "95% interval"]
    header += ["Broken certificates", "Clean", "Empirical, plain", "Clean, plain"]
    note = (
        "Empirical accuracy is the share of the images on which the attack found no wrong answer. Missing images are "
        f"unfinished or in error, and count against it. Clean accuracy is on the finished images. {INTERVALS}"
    )
    blocks: list[Block] = [_with_standing(Table("Attacks", header, rows, "llllrrrrrrrr", note, wide=True), runs)]
    counts = {title: held for title, run in runs.items() if (held := attack.held_count(run)) is not None}
    if attacked := {title: runs[title] for title in counts}:
        clean = [_clean_accuracy(run) for run in attacked.values()]
        blocks.append(_beside_clean("empirical", list(counts.values()), clean, attacked))
    return blocks


def _judged_model(run: RunData) -> str:
    """The model that an attack's verdicts are about."""
    return attacked_models(run.description, run.manifest)[0]


def _clean_accuracy(run: RunData) -> float | None:
    return run.summary[f"{_judged_model(run)}_accuracy"]


def _lists(runs: Runs) -> list[Block]:
    """All are lists of certifications, or all of attacks."""
    if next(iter(runs.values())).command == "attack":
        title, measure, count = "Attacked lists of threats", "Empirical", attack.held_count
    else:
        title, measure, count = "Certified lists of threats", "Certified", certified_count
    rows = [
        [
            _name(name, run),
            printable(", ".join(run.job["threats"])),
            run.noise_in_words(),
            whole(run.selected),
            whole(run.missing),
            *share_cells(count(run), run.selected),
            broken.count_in_words(run),
        ]
        for name, run in runs.items()
    ]
    header = ["Run", "Threats", "Noise", "Images", "Missing", measure, "95% interval", "Broken certificates"]
    note = f"An image counts only if it does under every threat, one at a time. {INTERVALS}"
    return [_with_standing(Table(title, header, rows, "lllrrrrr", note, wide=True), runs)]


def _searches(searches: Runs, runs: Runs) -> list[Block]:
    rows = []
    for title, search in searches.items():
        won = tuning.winners_run(search, runs.values())
        counts = tuning.winners_counts(search, won)
        rows.append(
            [
                title,
                threat_in_words(search.description),
                tuning.winning_noise(search),
                whole(search.selected),
                percent((search.summary["winner"] or {}).get("certified_accuracy")),
                percent(counts[0] / counts[1] if counts else None),
                whole(won.missing if won else None),
                broken.count_in_words(won) if won else ABSENT,
            ]
        )
    header = ["Run", "Threat", "Winning noise", "Trials", "Certified, validation", "Certified, winner's run"]
    header += ["Missing", "Broken"]
    note = "Missing images and broken certificates are those of the winner's run."
    return [Table("Searches", header, rows, "lllrrrrr", note, wide=True)]
