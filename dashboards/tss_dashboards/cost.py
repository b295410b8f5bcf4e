"""The votes and the time that a run's images took."""

from itertools import pairwise

import numpy as np

from tss_dashboards.blocks import Block, Chart, Table
from tss_dashboards.charts import axis, bars, round_ticks
from tss_dashboards.phrases import whole
from tss_dashboards.runs import RunData
from tss_ray.wording import (
    duration,
)

_BINS = 24
_MARGIN = 0.16  # on each side of the histogram, in powers of ten


def cost_blocks(run: RunData, verdicts: tuple[str, ...]) -> list[Block]:
    table = run.table.select(["verdict", "samples", "seconds"]).drop_null()
    if not len(table):
        return []
    votes = table["samples"].to_numpy()
    seconds = table["seconds"].to_numpy()
    row_verdicts = table["verdict"].to_numpy()
    masks = {verdict: row_verdicts == verdict for verdict in verdicts}
    masks = {verdict: mask for verdict, mask in masks.items() if mask.any()}

    rows = [_cost_row(verdict, votes[mask], seconds[mask]) for verdict, mask in masks.items()]
    rows.append(_cost_row("all", votes, seconds))
    header = ["Verdict", "Median votes", "Mean", "Most", "Total", "Median seconds", "Mean"]
    note = "Per image. Votes count every forward pass, and seconds are one worker's."
    if run.manifest["state"] != "running" and run.summary["seconds"]:
        note += f" The run took {duration(run.summary['seconds'])}."
    return [_votes_chart(votes, masks), Table("Votes and time", header, rows, "lrrrrrr", note)]


def _cost_row(name: str, votes: np.ndarray, seconds: np.ndarray) -> list[str]:
    vote_cells = [whole(statistic(votes)) for statistic in (np.median, np.mean, np.max, np.sum)]
    time_cells = [f"{statistic(seconds):,.2f}" for statistic in (np.median, np.mean)]
    return [name.capitalize(), *vote_cells, *time_cells]


def _votes_chart(votes: np.ndarray, masks: dict[str, np.ndarray]) -> Chart:
    """A histogram of the votes on a log scale, stacked by verdict."""
    logs = np.log10(np.maximum(votes, 1))
    edges = np.linspace(logs.min() - _MARGIN, logs.max() + _MARGIN, _BINS + 1)
    bins = {
        "x": ((edges[1:] + edges[:-1]) / 2).tolist(),
        "hovertext": [f"{10**low:,.0f} to {10**high:,.0f} votes" for low, high in pairwise(edges)],
        "hoverinfo": "y+text+name",
    }
    traces = [bars(verdict, np.histogram(logs[mask], edges)[0].tolist(), **bins) for verdict, mask in masks.items()]
    ticks = [tick for tick in round_ticks(10 ** edges[0], 10 ** edges[-1]) if tick >= 1]
    x_axis = axis("votes an image (log scale)", tickvals=np.log10(ticks).tolist(), ticktext=list(map(whole, ticks)))
    tallest_bar = np.histogram(logs, edges)[0].max()
    y_axis = axis("images", dtick=1 if tallest_bar <= 6 else None)  # or Plotly would mark half an image
    layout = {"barmode": "stack", "bargap": 0.08, "showlegend": True, "xaxis": x_axis, "yaxis": y_axis}
    return Chart("Votes spent", traces, layout)
