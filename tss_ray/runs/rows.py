"""One image's result, as it is stored."""

from collections import Counter
from typing import Any

import pyarrow as pa

Row = dict[str, Any]

ERROR = "error"
ADDED_COLUMN = b"tss_ray.later"  # the mark in such a column's metadata


def added_column(name: str, kind: pa.DataType) -> pa.Field:
    """A column that the first release's runs lack. In their rows it is null."""
    return pa.field(name, kind, metadata={ADDED_COLUMN: b""})


def error_row(index: int, name: str, label: int | None, reason: str) -> Row:
    text = reason.encode("utf-8", "backslashreplace").decode()
    return {"index": index, "name": name, "label": label, "verdict": ERROR, "reason": text}


def count_verdicts(table: pa.Table) -> Counter[str]:
    tallies = table["verdict"].value_counts().to_pylist()
    return Counter({tally["values"]: tally["counts"] for tally in tallies})
