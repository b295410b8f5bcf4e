"""One measured figure, and how times are taken."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

_QUANTILES = {"min": 0.0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1.0}


@dataclass(frozen=True)
class Figure:
    """Repeated measurements of one thing, perhaps beside those of a baseline."""

    name: str
    unit: str
    values: Sequence[float]
    baseline: str | None = None
    baseline_values: Sequence[float] = ()  # one for each value, measured right after it

    @property
    def ratio(self) -> float | None:
        """The total of the values over the total of the baseline's."""
        return float(np.sum(self.values) / np.sum(self.baseline_values)) if self.baseline else None

    def as_json(self) -> dict[str, Any]:
        entry = {"name": self.name, "unit": self.unit, "count": len(self.values), **_quantiles(self.values)}
        if self.baseline:
            ratios = np.divide(self.values, self.baseline_values).tolist()
            entry["baseline"] = {"name": self.baseline, **_quantiles(self.baseline_values)}
            entry["ratio"] = {"of_totals": self.ratio, **_quantiles(ratios)}
        return entry


def _quantiles(values: Sequence[float]) -> dict[str, float]:
    return {name: float(np.quantile(values, share)) for name, share in _QUANTILES.items()}


def timed(work: Callable[[], Any], device: torch.device) -> tuple[float, Any]:
    """Returns the seconds until the device has finished the work, and the work's result."""
    _synchronise(device)
    started = time.perf_counter()
    result = work()
    _synchronise(device)
    return time.perf_counter() - started, result


def _synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
