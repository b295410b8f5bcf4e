"""The kinds of stored run. They share one folder layout, and differ in their columns and figures."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from tss_ray.attacks import rows as attack_rows
from tss_ray.certification import rows
from tss_ray.tuning import rows as tune_rows


@dataclass(frozen=True)
class Kind:
    schema: pa.Schema  # starts with `index`, and has a `verdict` that is "error" for rows to try again
    summarise: Callable[[pa.Table, int, dict[str, Any]], dict[str, Any]]


KINDS = {
    "certify": Kind(rows.SCHEMA, rows.summarise),
    "attack": Kind(attack_rows.SCHEMA, attack_rows.summarise),
    "tune": Kind(tune_rows.SCHEMA, tune_rows.summarise),
}
