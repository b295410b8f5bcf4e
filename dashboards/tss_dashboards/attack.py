"""The report on an attack."""

from statistics import fmean
from typing import Any

import pyarrow.compute as pc

from tss_dashboards import broken, requirement, software, unchanged
from tss_dashboards.blocks import COLOURS, Block, Chart, Headline, Note, Section, Table
from tss_dashboards.charts import named_axis, share_axis, share_bars
from tss_dashboards.cost import cost_blocks
from tss_dashboards.images import image_blocks
from tss_dashboards.notes import warning_notes
from tss_dashboards.phrases import ABSENT, INTERVALS, counted, interval_in_words, percent, whole
from tss_dashboards.runs import RunData
from tss_dashboards.settings import settings_table
from tss_dashboards.shares import clean_tiles, count_of, share_row, share_tile, verdicts_table
from tss_ray.wording import attacked_models, printable, threat_in_words

_VERDICTS = ("held", "broken", "not attacked", "error")
MEANING = (
    "An attack proves nothing about the images that held: empirical accuracy, the share for which it found no wrong "
    "answer, is an upper bound on robust accuracy, as certified accuracy is a lower one."
)
_NOT_COMPARED = (
    "No certification is compared with this attack. To compare one, certify into the job's out and attack again."
)


def section(title: str, run: RunData) -> Section:
    if software.is_measurement(run):
        return software.section(title, run)
    compared = run.summary["certification"] or {}
    blocks = [
        *broken.notes(run),
        Note(MEANING, "guarantee", "What this shows"),
        *warning_notes(run),
        _headline(run),
        *requirement.notes(run),
        *unchanged.notes(run, "broken"),
        *_beside_certificates(run, compared),
        verdicts_table(run, _counts(run), _models(run)),
        *_methods_table(run),
        *_corruptions_table(run),
        *software.blocks(run),
        *cost_blocks(run, _VERDICTS),
        *image_blocks(run, "broken"),
        settings_table(run),
    ]
    about = f"Attack on {counted(run.selected, 'image')} within {threat_in_words(run.description)}"
    return Section(title, about, blocks)


def held_count(run: RunData) -> int | None:
    """How many images held, or None if the attack has no methods.

    That is for the smoothed model, unless only the plain one was attacked. Where some images have labels, one without
    cannot count towards accuracy.
    """
    if (run.job.get("attack") or {}).get("methods") == []:
        return None
    rows = run.table.select(["verdict", "label"]).filter(pc.field("verdict") == "held")
    unlabelled = rows["label"].null_count if run.labelled else 0
    return len(rows) - unlabelled


def _models(run: RunData) -> list[str]:
    return attacked_models(run.description, run.manifest)


def measure(run: RunData) -> str:
    """What the share of the images that held is called."""
    return "Empirical accuracy" if run.labelled else "Kept their answer"


def _headline(run: RunData) -> Headline:
    tiles = []
    if run.summary["sets"]:  # there are none where only corruptions are measured
        within_threat = run.summary["sets"][0]
        for model in _models(run):
            held = count_of(within_threat[model]["all"], run)
            tiles.append(share_tile(f"{measure(run)}, {model}", held, run.selected))
    return Headline(tiles + clean_tiles(run, _models(run)), _counts(run))


def _counts(run: RunData) -> dict[str, int]:
    counts = {name: run.count(name) for name in _VERDICTS}
    if not counts["not attacked"]:
        del counts["not attacked"]
    return counts | {"unfinished": run.unfinished}


def _beside_certificates(run: RunData, compared: dict[str, Any]) -> list[Block]:
    """The blocks that set the attack beside the certification that it checked."""
    total = compared.get("images")
    if not total:
        return [Note(_NOT_COMPARED)]
    certified = threat_in_words(run.description, compared["threat"])
    attacked = threat_in_words(run.description)
    both = f"On the {counted(total, 'image')} that both runs finished."
    note = f"{both} Certified against {certified}; attacked within {attacked}."
    rows = [
        [verdict.capitalize(), whole(compared[verdict]), whole(compared[f"{verdict}_broken"])]
        for verdict in ("certified", "refuted", "undecided")
    ]
    header = ["Certification's verdict", "Images", "Broken within its threat"]
    blocks: list[Block] = [Table("Certificates under attack", header, rows, "lrr", note)]
    if compared["certified_accuracy"] is None:
        return blocks
    counts = {name: round(compared[f"{name}_accuracy"] * total) for name in ("certified", "empirical")}
    rows = []
    for name, threat in (("certified", certified), ("empirical", attacked)):
        title, *figures = share_row(name.capitalize(), counts[name], total)
        rows.append([title, threat, *figures])
    header = ["Accuracy", "Within", "Images", "Share", "95% interval"]
    blocks.append(Table("Certified and empirical accuracy", header, rows, "llrrr", both, wide=True))
    if compared["threat"] == run.job["threat"]:
        return [_bounds_chart(counts, total), *blocks]
    text = (
        f"The certificates are against {certified}, but the attack was within {attacked}. Certified and empirical "
        "accuracy are therefore not two bounds on one figure, and are not charted together."
    )
    return [Note(text, "warning", "Different threats"), *blocks]


def _bounds_chart(counts: dict[str, int], total: int) -> Chart:
    colours = {"color": [COLOURS["certified"], COLOURS["empirical"]]}
    trace = share_bars("accuracy", [(count, total) for count in counts.values()], marker=colours, width=0.5)
    names = [f"{name}: {percent(count / total)}" for name, count in counts.items()]
    layout = {"xaxis": named_axis("", names), "yaxis": share_axis("accuracy")}
    return Chart("Certified beside empirical accuracy", [trace], layout, "Whiskers are 95% intervals.")


def _methods_table(run: RunData) -> list[Block]:
    methods = run.manifest["fingerprint"]["attack"]["methods"]
    rows = []
    for position, attacked_set in enumerate(run.summary["sets"]):
        name = threat_in_words(run.description, attacked_set["threat"])
        if position > 0:
            name += " (beyond the threat)"
        for model in _models(run):
            shares = attacked_set[model]
            by_method = [percent(shares[method]) for method in methods]
            interval = interval_in_words(count_of(shares["all"], run), run.selected)
            rows.append([name, model, *by_method, percent(shares["all"]), interval])
    header = ["Attacked set", "Model", *methods, "All methods", "95% interval"]
    note = f"Shares are of all {run.selected:,} selected images. {INTERVALS}"
    align = "ll".ljust(len(header), "r")
    return [Table(f"{measure(run)} by method", header, rows, align, note, wide=True)] if rows else []


def _corruptions_table(run: RunData) -> list[Block]:
    results = run.summary["corruptions"]
    models = _models(run)
    if not results:
        return []
    rows = [
        [printable(result["name"]), str(result["severity"]), *(percent(result[model]) for model in models)]
        for result in results
    ]
    rows.append(["Mean", ABSENT, *(percent(fmean(result[model] for result in results)) for model in models)])
    header = ["Corruption", "Severity", *map(str.capitalize, models)]
    note = "An abstention counts as wrong."
    return [Table("Accuracy under corruptions", header, rows, "l".ljust(len(header), "r"), note, wide=True)]
