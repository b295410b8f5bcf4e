"""Early stopping by asynchronous successive halving (ASHA), with a margin, and able to resume from stored rows."""

import numpy as np

from tss_ray.config.tune_section import TuneSpec
from tss_ray.runs.rows import Row

_ROUNDING = 1e-6  # so that a trial exactly `margin` below an interpolated cut-off is stopped


class SuccessiveHalving:
    """Compares the trials' certified counts at milestones: after `grace` images, times `reduction` again and again.

    Plain ASHA stops a trial that is a fraction of an image below an interpolated quantile. Here it must be `margin`
    whole images below, so a tie or one unlucky image never ends it.
    """

    def __init__(self, spec: TuneSpec, images: int, earlier: list[Row]) -> None:
        self._spec = spec
        self._certified: dict[int, dict[int, int]] = {}  # by milestone, then by trial
        milestone = spec.grace
        while spec.early_stopping and milestone < images:
            self._certified[milestone] = {}
            milestone *= spec.reduction
        for row in earlier:
            self.should_stop(row)

    def should_stop(self, report: Row) -> bool:
        """Records a report, and judges its trial, once at each milestone, against those that got there before."""
        reached = [milestone for milestone in self._certified if milestone <= report["images"]]
        if not reached:
            return False
        by_trial = self._certified[reached[-1]]
        if report["trial"] in by_trial:
            return False
        others = list(by_trial.values())
        by_trial[report["trial"]] = report["certified"]
        cut_off = float(np.quantile(others, 1 - 1 / self._spec.reduction)) if others else 0.0
        return report["certified"] < cut_off - self._spec.margin + _ROUNDING
