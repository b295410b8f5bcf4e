"""What `tss export` writes: a run's rows as a table, or its classifier if the run is fit to ship."""

import csv
import io
from typing import Any

import pyarrow as pa

from tss_dashboards.wording import unmet
from tss_ray.errors import InputError
from tss_ray.runs.requirements import BROKEN_CERTIFICATES
from tss_ray.runs.rows import Row
from tss_ray.storage import Place

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def format_of(path: Place, named: str | None) -> str:
    kind = named or {".txt": "tsv", "": "tsv"}.get(path.suffix.lower(), path.suffix.lower()[1:])
    if kind not in ("csv", "tsv", "pt2", "onnx"):
        raise InputError(
            f"cannot tell how to write {path.name}; end it in .csv, .tsv, .pt2 or .onnx, or give the format"
        )
    return kind


def faults(job: dict[str, Any], summary: dict[str, Any], attack_summary: dict[str, Any] | None) -> dict[str, str]:
    """Why a certification's classifier should not be shipped, given the attack in its folder, if it has one."""
    found = {}
    if summary["unfinished"]:
        found["unfinished"] = f"{summary['unfinished']:,} of its {summary['images']:,} images are unfinished"
    if summary["errors"]:
        found["errors"] = f"{summary['errors']:,} of its images ended in an error"
    missed = _missed(summary) + (_missed(attack_summary) if attack_summary else [])
    if "empirical_accuracy" in job.get("require", {}) and not attack_summary:
        missed.append("tss attack has yet to test empirical_accuracy")
    if missed:
        found["require"] = f"it misses require ({'; '.join(missed)})"
    if summary[BROKEN_CERTIFICATES]:
        found[BROKEN_CERTIFICATES] = f"an attack has broken {summary[BROKEN_CERTIFICATES]:,} of its certificates"
    return found


def _missed(summary: dict[str, Any]) -> list[str]:
    """Broken certificates are a fault of their own."""
    figures = {key: least for key, least in summary["unmet"].items() if key != BROKEN_CERTIFICATES}
    return [unmet(summary | {"unmet": figures})] if figures else []


def as_csv(table: pa.Table) -> bytes:
    table = table.select(
        [each.name for each in table.schema if pa.types.is_primitive(each.type) or each.type == pa.string()]
    )
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(table.column_names)
    writer.writerows(map(_inert, row.values()) for row in table.to_pylist())
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig")  # Excel needs the mark


def _inert(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell


def as_field_table(table: pa.Table, whole: float | None) -> bytes:
    """Scripts count `correct and radius ≥ r`, so a row with no certificate is never correct.

    `whole` is the radius of a certified row, or None where rows have their own.
    """
    lines = ["idx\tlabel\tpredict\tradius\tcorrect\ttime"]
    for row in table.to_pylist():
        radius = row["radius"] if whole is None else whole if row["verdict"] == "certified" else None
        # The clean image's answer, which is the certified class only where the threat holds the identity.
        answer = -1 if radius is None or row["prediction"] is None else row["prediction"]
        label = -1 if row["label"] is None else row["label"]
        cells = row["index"], label, answer, radius or 0.0, int(answer == row["label"]), _clock(row)
        lines.append("\t".join(map(str, cells)))
    return ("\n".join(lines) + "\n").encode()


def _clock(row: Row) -> str:
    seconds, micros = divmod(round((row["seconds"] or 0) * 1e6), 10**6)
    return f"{seconds // 3600}:{seconds // 60 % 60:02d}:{seconds % 60:02d}.{micros:06d}"
