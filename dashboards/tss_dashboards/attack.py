"""The report on an attack."""

from statistics import fmean
from typing import Any

import pyarrow.compute as pc

from tss_dashboards import broken, common, requirement, unchanged
from tss_dashboards.blocks import COLOURS, Block, Chart, Headline, Note, Section, Table
from tss_dashboards.charts import named_axis, share_axis, share_bars
from tss_dashboards.images import image_blocks
from tss_dashboards.phrases import ABSENT, INTERVALS, counted, interval_in_words, percent, whole
from tss_dashboards.runs import RunData
from tss_ray.wording import attacked_models, printable, threat_in_words

_VERDICTS = ("held", "broken", "not attacked", "error")
MEANING = (
    "An attack proves nothing about the images that held: empirical accuracy, the share for which it found no wrong "
    "answer, is an upper bound on robust accuracy, as certified accuracy is a lower one."
)


def section(title: str, run: RunData) -> Section:
    compared = run.summary["certification"] or {}
    blocks = [
        *broken.notes(run),
        Note(MEANING, "guarantee", "What this shows"),
        *common.warnings(run),
        _headline(run),
        *requirement.notes(run),
        *unchanged.notes(run, "broken"),
        *_beside_certificates(run, compared),
        common.verdicts_table(run, _counts(run), _models(run)),
        *_methods(run),
        *_corruptions(run),
        *common.cost_blocks(run, _VERDICTS),
        *image_blocks(run, "broken"),
        common.settings(run),
    ]
    return Section(
        title, f"Attack on {counted(run.selected, 'image')} within {threat_in_words(run.description)}", blocks
    )


def held_count(run: RunData) -> int | None:
    """Of the smoothed model, unless only the plain one was attacked. None if the attack has no methods.

    Where some images have labels, one without cannot count towards accuracy.
    """
    if (run.job.get("attack") or {}).get("methods") == []:
        return None
    rows = run.table.select(["verdict", "label"]).filter(pc.field("verdict") == "held")
    return len(rows) - (rows["label"].null_count if run.labelled else 0)


def _models(run: RunData) -> list[str]:
    return attacked_models(run.description, run.manifest)


def measure(run: RunData) -> str:
    return "Empirical accuracy" if run.labelled else "Kept their answer"


def _headline(run: RunData) -> Headline:
    shares = {
        f"{measure(run)}, {model}": each[model]["all"] for each in run.summary["sets"][:1] for model in _models(run)
    }
    tiles = [common.share_tile(name, common.count_of(share, run), run.selected) for name, share in shares.items()]
    tiles += common.clean_tiles(run, _models(run))
    return Headline(tiles, _counts(run))


def _counts(run: RunData) -> dict[str, int]:
    counts = {name: run.count(name) for name in _VERDICTS}
    if not counts["not attacked"]:
        del counts["not attacked"]
    return counts | {"unfinished": run.unfinished}


def _beside_certificates(run: RunData, compared: dict[str, Any]) -> list[Block]:
    if not (total := compared.get("images")):
        return [Note("No certification is compared with this attack. One in the job's out is, when tss attack ends.")]
    certified, attacked = threat_in_words(run.description, compared["threat"]), threat_in_words(run.description)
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
    rows = [common.share_row(name.capitalize(), count, total) for name, count in counts.items()]
    rows = [[name, threat, *figures] for (name, *figures), threat in zip(rows, (certified, attacked), strict=True)]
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


def _methods(run: RunData) -> list[Block]:
    methods = [*run.manifest["fingerprint"]["attack"]["methods"], "all"]
    rows = [
        [
            threat_in_words(run.description, each["threat"]) + (" (beyond the threat)" if number else ""),
            model,
            *(percent(each[model][method]) for method in methods),
            interval_in_words(common.count_of(each[model]["all"], run), run.selected),
        ]
        for number, each in enumerate(run.summary["sets"])
        for model in _models(run)
    ]
    header = ["Attacked set", "Model", *methods[:-1], "All methods", "95% interval"]
    note = f"Shares are of all {run.selected:,} selected images. {INTERVALS}"
    align = "ll".ljust(len(header), "r")
    return [Table(f"{measure(run)} by method", header, rows, align, note, wide=True)] if rows else []


def _corruptions(run: RunData) -> list[Block]:
    figures, models = run.summary["corruptions"], _models(run)
    if not figures:
        return []
    rows = [
        [printable(each["name"]), str(each["severity"]), *(percent(each[model]) for model in models)]
        for each in figures
    ]
    rows.append(["Mean", ABSENT, *(percent(fmean(each[model] for each in figures)) for model in models)])
    header = ["Corruption", "Severity", *map(str.capitalize, models)]
    note = "An abstention counts as wrong."
    return [Table("Accuracy under corruptions", header, rows, "l".ljust(len(header), "r"), note, wide=True)]
