"""Shares of a run's images with their intervals, as tiles and as the rows of tables."""

from collections.abc import Iterable

from tss_dashboards.blocks import Table, Tile
from tss_dashboards.phrases import INTERVALS, interval_in_words, percent, whole
from tss_dashboards.runs import RunData


def count_of(share: float, run: RunData) -> int:
    """The images that a summary's share stands for. Such a share is of all selected images."""
    return round(share * run.selected)


def clean_counts(run: RunData, models: Iterable[str]) -> dict[str, int]:
    """For each model, the finished images that it is right on."""
    shares = {model: run.summary[f"{model}_accuracy"] for model in models}
    return {model: round(share * len(run.table)) for model, share in shares.items() if share is not None}


def clean_tiles(run: RunData, models: Iterable[str]) -> list[Tile]:
    counts = clean_counts(run, models).items()
    return [share_tile(f"Clean accuracy, {model}", count, len(run.table)) for model, count in counts]


def share_tile(label: str, count: int, total: int) -> Tile:
    detail = f"{count:,} of {total:,}\n95% interval {interval_in_words(count, total)}"
    return Tile(label, percent(count / total), detail)


def share_row(label: str, count: int, total: int) -> list[str]:
    return [label, whole(count), percent(count / total), interval_in_words(count, total)]


def verdicts_table(run: RunData, counts: dict[str, int], models: Iterable[str]) -> Table:
    rows = [share_row(name.capitalize(), count, run.selected) for name, count in counts.items()]
    for model, count in clean_counts(run, models).items():
        rows.append(share_row(f"Right on the clean image, {model}", count, len(run.table)))
    note = f"Verdicts are shares of all {run.selected:,} selected images, and the rest of those finished. {INTERVALS}"
    return Table("Verdicts", ["Outcome", "Images", "Share", "95% interval"], rows, "lrrr", note, wide=True)
