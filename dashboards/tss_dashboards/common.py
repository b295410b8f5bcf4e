"""Blocks that more than one kind of run shows."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tss_dashboards import requirement
from tss_dashboards.blocks import Block, Chart, Checklist, Item, Note, Table, Tile, Tone
from tss_dashboards.charts import axis, bars, round_ticks
from tss_dashboards.phrases import INTERVALS, counted, file_name, interval_in_words, percent, sentence, whole
from tss_dashboards.runs import RunData
from tss_ray.wording import (
    deployment_sentence,
    duration,
    limited_by_sentence,
    limits,
    printable,
    threat_in_words,
)

_BINS = 24
_SCOPED = re.compile(r"\(([^()]+)\) (.+)", re.DOTALL)  # a list names the threats that a limit is about, if not all
_SHOWN_VERSIONS = ("tss-ray", "torch", "ray", "python")


def count_of(share: float, run: RunData) -> int:
    """A summary's shares are of all selected images."""
    return round(share * run.selected)


def clean_counts(run: RunData, models: Iterable[str]) -> dict[str, int]:
    """For each model, the finished images that it is right on."""
    shares = {model: run.summary[f"{model}_accuracy"] for model in models}
    return {model: round(share * len(run.table)) for model, share in shares.items() if share is not None}


def clean_tiles(run: RunData, models: Iterable[str]) -> list[Tile]:
    counts = clean_counts(run, models).items()
    return [share_tile(f"Clean accuracy, {model}", count, len(run.table)) for model, count in counts]


def share_tile(label: str, count: int, total: int) -> Tile:
    return Tile(
        label, percent(count / total), f"{count:,} of {total:,}\n95% interval {interval_in_words(count, total)}"
    )


def share_row(label: str, count: int, total: int) -> list[str]:
    return [label, whole(count), percent(count / total), interval_in_words(count, total)]


def said(text: str, title: str, tone: Tone = "plain") -> list[Block]:
    """A note of what the terminal says too, if it has anything to say."""
    return [Note(sentence(text), tone, title)] if text else []


def limits_checklist(run: RunData) -> list[Block]:
    """What a certificate leaves out. In a list of threats, what is about all of them comes first."""
    items = []
    for text in map(printable, limits(run.description, run.manifest["fingerprint"]["preprocessing"])):
        scoped = _SCOPED.fullmatch(text) if run.is_list else None
        items.append(Item(scoped[2], scope=_shortened(scoped[1], run)) if scoped else Item(text))
    return [Checklist("Its limits", sorted(items, key=lambda item: bool(item.scope)))] if items else []


def _shortened(scope: str, run: RunData) -> str:
    """Names the threats that a limit is not about, if that takes fewer words."""
    named, threats = scope.split(", "), list(map(printable, run.job["threats"]))
    others = [name for name in threats if name not in named]
    if not others or not set(named) <= set(threats):
        return scope
    return min(scope, f"all but {', '.join(others)}", key=lambda text: len(text.split()))


def verdicts_table(run: RunData, counts: dict[str, int], models: Iterable[str]) -> Table:
    rows = [share_row(name.capitalize(), count, run.selected) for name, count in counts.items()]
    for model, count in clean_counts(run, models).items():
        rows.append(share_row(f"Right on the clean image, {model}", count, len(run.table)))
    note = f"Verdicts are shares of all {run.selected:,} selected images, and the rest of those finished. {INTERVALS}"
    return Table("Verdicts", ["Outcome", "Images", "Share", "95% interval"], rows, "lrrr", note, wide=True)


def unfinished_notes(run: RunData, unit: str, consequence: str) -> list[Block]:
    if not (unfinished := run.unfinished):
        return []
    running = "still running" if run.advancing else "still running, or was killed; it has stored nothing lately"
    state = {"running": running, "stopped": "stopped"}.get(run.manifest["state"], "not complete")
    text = f"This run is {state}: {unfinished:,} of {counted(run.selected, unit)} unfinished. {consequence}"
    return [Note(text, "warning", "Unfinished")]


def warnings(run: RunData) -> list[Block]:
    consequence = "They count against every figure but clean accuracy, which is of the finished images."
    notes = unfinished_notes(run, "image", consequence if run.labelled else "They count against every share.")
    if errors := run.summary["errors"]:
        reasons = run.table.select(["verdict", "reason"]).filter(pc.field("verdict") == "error")["reason"]
        reason, times = Counter(reasons.to_pylist()).most_common(1)[0]
        text = f"{errors:,} of {counted(run.selected, 'image')} ended in error. They count against every accuracy."
        notes.append(Note(f"{text} The reason for {times:,} of them: {printable(reason or '')}", "warning", "Errors"))
    pilot = (run.manifest.get("pilot") or {}).get("warnings", [])
    return notes + [Note(printable(warning), "warning", "Pilot") for warning in pilot]


def estimates(run: RunData) -> list[Block]:
    """What a certification's figures mean for its user."""
    return [
        *requirement.notes(run),
        *said(limited_by_sentence(run.summary), "What limits it"),
        *said(deployment_sentence(run.summary), "Deploying"),
    ]


def cost_blocks(run: RunData, verdicts: tuple[str, ...]) -> list[Block]:
    table = run.table.select(["verdict", "samples", "seconds"]).drop_null()
    if not len(table):
        return []
    verdict, votes, seconds = (column.to_numpy() for column in table.columns)
    groups = {name: chosen for name in verdicts if (chosen := verdict == name).any()}
    rows = [
        [name.capitalize(), *(whole(figure(votes[chosen])) for figure in (np.median, np.mean, np.max, np.sum))]
        + [f"{figure(seconds[chosen]):,.2f}" for figure in (np.median, np.mean)]
        for name, chosen in (groups | {"all": np.full(len(table), True)}).items()
    ]
    header = ["Verdict", "Median votes", "Mean", "Most", "Total", "Median seconds", "Mean"]
    note = "Per image. Votes count every forward pass, and seconds are one worker's."
    if run.manifest["state"] != "running" and run.summary["seconds"]:
        note += f" The run took {duration(run.summary['seconds'])}."
    return [_votes_chart(votes, groups), Table("Votes and time", header, rows, "lrrrrrr", note)]


def _votes_chart(votes: np.ndarray, groups: dict[str, np.ndarray]) -> Chart:
    logs = np.log10(np.maximum(votes, 1))
    edges = np.linspace(logs.min() - 0.16, logs.max() + 0.16, _BINS + 1)
    bins = {
        "x": ((edges[1:] + edges[:-1]) / 2).tolist(),
        "hovertext": [f"{10**low:,.0f} to {10**high:,.0f} votes" for low, high in pairwise(edges)],
        "hoverinfo": "y+text+name",
    }
    traces = [bars(name, np.histogram(logs[chosen], edges)[0].tolist(), **bins) for name, chosen in groups.items()]
    ticks = [tick for tick in round_ticks(10 ** edges[0], 10 ** edges[-1]) if tick >= 1]
    scale = axis("votes an image (log scale)", tickvals=np.log10(ticks).tolist(), ticktext=list(map(whole, ticks)))
    counts = axis("images", dtick=1 if np.histogram(logs, edges)[0].max() <= 6 else None)
    layout = {"barmode": "stack", "bargap": 0.08, "showlegend": True, "xaxis": scale, "yaxis": counts}
    return Chart("Votes spent", traces, layout)


def settings(run: RunData) -> Table:
    job, versions = run.job, run.manifest.get("versions", {})
    model = ", ".join(file_name(job["model"][key]) for key in ("source", "weights") if key in job["model"])
    rows = [
        ["Model", model],
        *(["Weights", note] for note in run.manifest.get("model_notes", ())),
        *([["Denoiser", file_name(denoiser["source"])]] if (denoiser := job["model"].get("denoiser")) else []),
        ["Model digest", str(run.manifest["fingerprint"]["model"])],
        ["Data", _data_in_words(job["data"]) + _selection_in_words(run)],
        ["Threat", threat_in_words(run.description)],
    ]
    if run.kind == "tune":
        rows.append(["Validation data", _data_in_words(run.manifest["validation"]["data"])])
    else:
        rows.append(["Noise", run.noise_in_words()])
    if why := (run.manifest.get("noise_search") or {}).get("why"):
        rows.append(["Why this noise", why])
    if run.kind == "attack":
        effort = run.manifest["fingerprint"]["attack"]
        rows.append(["Attack", ", ".join(f"{key} {effort[key]}" for key in ("starts", "steps", "votes"))])
    else:
        rows.append(["Method", job["method"] + (" (exact)" if run.description["exact"] else "")])
    keys = ("alpha", "seed", "max_samples", "anchors", "steps", "precision")
    rows.append(["Options", ", ".join(f"{key} {job[key]}" for key in keys if key in job)])
    rows.append(["Versions", ", ".join(f"{name} {versions[name]}" for name in _SHOWN_VERSIONS if versions.get(name))])
    return Table("Settings", ["Setting", "Value"], [[name, printable(text)] for name, text in rows], "ll", wide=True)


def _data_in_words(data: dict[str, Any]) -> str:
    name = file_name(data["source"])
    return f"{name}, {data['split']} split" if name == data["source"] else name  # only named sets have splits


def _selection_in_words(run: RunData) -> str:
    if run.kind == "tune":  # a study selects trials
        return ""
    start, step = (run.manifest["selection"][key] for key in ("start", "step"))
    return f"; {counted(run.selected, 'image')} from index {start:,} in steps of {step:,}"
