"""Where the runs of a job's `threats` lie, and their rows as one table. This needs neither torch nor Ray."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tss_ray.files import MEMBERS, SOFTWARE
from tss_ray.runs.reader import StoredRun
from tss_ray.runs.rows import ERROR, Row
from tss_ray.storage import Place

RECORDS_ITS_END = "records_its_end"  # in a list's manifest; an earlier one says "running" for ever
_WORST_FIRST = (ERROR, "refuted", "broken", "undecided")
_SUMMED = ("samples", "seconds", "model_seconds")


def list_kind(kind: str) -> str:
    return f"{kind} with threats"


def member_folder(folder: Place, kind: str, name: str) -> Place:
    """The folder of one threat's run, given the list's. As for one threat, an attack lies inside its certification."""
    if kind == "certify":
        return folder / MEMBERS / name
    return folder.parent / MEMBERS / name / (SOFTWARE if folder.name == SOFTWARE else kind)


def list_state(manifest: dict[str, Any], members: Mapping[str, StoredRun]) -> str:
    """How a list stands, given its own manifest and the runs of the threats that have begun.

    A threat stores nothing until its pilot is over. Between two threats, only the list itself knows if it goes on.
    """
    states = [run.manifest["state"] for run in members.values()]
    if "running" in states:
        return "running"
    selection = manifest["selection"]
    selected = len(range(selection["start"], selection["stop"], selection["step"]))
    all_finished = states.count("finished") == len(manifest["job"]["threats"])
    if all_finished and all(len(run.table) >= selected for run in members.values()):
        return "finished"
    return "running" if manifest["state"] == "running" and manifest.get(RECORDS_ITS_END) else "stopped"


def worst_rows(tables: Mapping[str, pa.Table], schema: pa.Schema) -> pa.Table:
    """For each image that all have finished, its worst row, with that `threat`'s name and the cost of all."""
    by_index: defaultdict[int, list[Row]] = defaultdict(list)
    for name, table in tables.items():
        for row in table.to_pylist():
            by_index[row["index"]].append(row | {"threat": name})
    rows = [_worst(image_rows) for _, image_rows in sorted(by_index.items()) if len(image_rows) == len(tables)]
    return pa.Table.from_pylist(rows, schema.append(pa.field("threat", pa.string())))


def _worst(rows: list[Row]) -> Row:
    """One image's row for the whole list, from its row under each threat."""
    worst = min(rows, key=_rank)
    if worst["verdict"] not in _WORST_FIRST:  # it passed under every threat
        worst = worst | {"threat": None}
        if len({(row["digest"], row["target"]) for row in rows}) > 1:
            worst |= {"verdict": "undecided", "reason": "its threats' verdicts are about different classes or pixels"}
    sums = {key: sum(row[key] for row in rows) for key in _SUMMED if all(row.get(key) is not None for row in rows)}
    return worst | sums | {"radius": None, "win_rates": None}


def _rank(row: Row) -> int:
    return _WORST_FIRST.index(row["verdict"]) if row["verdict"] in _WORST_FIRST else len(_WORST_FIRST)
