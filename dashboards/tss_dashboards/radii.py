"""Certified accuracy against radius."""

import numpy as np
import pyarrow.compute as pc

from tss_dashboards.blocks import Block, Chart, Note, Table
from tss_dashboards.charts import Plotly, axis, label, share_axis
from tss_dashboards.phrases import rounded_down
from tss_dashboards.runs import RunData
from tss_dashboards.shares import share_row
from tss_ray.wording import printable

_MOST_POINTS = 400  # of a curve
_MOST_ROWS = 8  # of the table


def radius_blocks(run: RunData) -> list[Block]:
    key = run.job.get("radius")
    if not key:
        return [Note("This run has no radii. Set radius: in the job to plot certified accuracy against radius.")]
    radii = _radii(run)
    if not len(radii):
        return [Note("No image has a certified radius.")]
    shown = _round_radii(float(radii[-1]))
    rows = [share_row(f"{radius:g}", int((radii >= radius).sum()), run.selected) for radius in shown]
    header = ["Radius", "Images", _measure([run]).capitalize(), "95% interval"]
    return [radius_chart({"": run}, key), Table(f"By radius of {_label(run, key)}", header, rows, "rrrr")]


def radius_chart(runs: dict[str, RunData], key: str) -> Chart:
    measure = _measure(list(runs.values()))
    first_run = next(iter(runs.values()))
    layout = {"xaxis": axis(f"radius: {_label(first_run, key)}", rangemode="tozero"), "yaxis": share_axis(measure)}
    note = "The share of all selected images certified to at least each radius, up to the largest that was certified."
    traces = [_curve(title, run) for title, run in runs.items()]
    return Chart(f"{measure.capitalize()} against radius of {key}", traces, layout, note)


def _label(run: RunData, key: str) -> str:
    return printable(run.description["keys"][key]["radius"])


def _measure(runs: list[RunData]) -> str:
    return "certified accuracy" if all(run.labelled for run in runs) else "certified share"


def _radii(run: RunData) -> np.ndarray:
    table = run.table.select(["label", "radius"])
    if run.labelled:
        table = table.filter(pc.field("label").is_valid())
    return np.sort(table["radius"].drop_null().to_numpy())


def _curve(title: str, run: RunData) -> Plotly:
    """One run's curve. It steps down straight after each point, so leaving points out can only lower it."""
    radii = _radii(run)
    points = np.unique(np.append(radii, 0.0))
    if len(points) > _MOST_POINTS:
        points = np.unique(np.quantile(points, np.linspace(0, 1, _MOST_POINTS), method="nearest"))
    shares = (len(radii) - np.searchsorted(radii, points)) / run.selected
    mode = "lines" if len(points) > 1 else "markers"
    return {"name": label(title), "x": points.tolist(), "y": shares.tolist(), "mode": mode, "line": {"shape": "vh"}}


def _round_radii(largest: float) -> list[float]:
    """The radii for the table: round values from 0, and the largest."""
    if largest <= 0:
        return [0.0]
    unit = 10.0 ** np.floor(np.log10(largest / _MOST_ROWS))
    step = next(unit * factor for factor in (1, 2, 5, 10) if largest / (unit * factor) <= _MOST_ROWS)
    steps = [float(f"{step * n:.3g}") for n in range(_MOST_ROWS + 1)]
    return sorted({radius for radius in steps if radius <= largest} | {rounded_down(largest)})
