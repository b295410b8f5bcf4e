"""The kinds of stored run. They share one folder layout, and differ in their columns and figures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tss_ray.runs import attack_rows, rows, summary, tune_rows


@dataclass(frozen=True)
class Kind:
    schema: pa.Schema  # starts with `index`, and has a `verdict` that is "error" for rows to try again
    summarise: Callable[[pa.Table, int, dict[str, Any]], dict[str, Any]]


KINDS = {
    "certify": Kind(rows.SCHEMA, summary.summarise),
    "attack": Kind(attack_rows.SCHEMA, attack_rows.summarise),
    "tune": Kind(tune_rows.SCHEMA, tune_rows.summarise),
}
