"""Asynchronous successive halving (ASHA), made slower to judge, and able to go on from stored rows."""

import numpy as np

from tss_ray.config.tune_section import TuneSpec
from tss_ray.runs.rows import Row

_ROUNDING = 1e-6  # so that a trial exactly `margin` below an interpolated bar is stopped


class SuccessiveHalving:
    """The rungs are at `grace` images, times `reduction` again and again. The score is the number certified.

    ASHA alone stops a trial that is a fraction of an image below an interpolated quantile. Here it must be `margin`
    whole images below, so a tie or one unlucky image never ends it.
    """

    def __init__(self, spec: TuneSpec, images: int, earlier: list[Row]) -> None:
        self._spec = spec
        self._scores: dict[int, dict[int, int]] = {}  # by rung, then by trial
        rung = spec.grace
        while spec.early_stopping and rung < images:
            self._scores[rung] = {}
            rung *= spec.reduction
        for row in earlier:
            self.is_poor(row)

    def is_poor(self, report: Row) -> bool:
        """A trial is judged once a rung, against those that reached it before."""
        reached = [scores for rung, scores in self._scores.items() if rung <= report["images"]]
        if not reached or report["trial"] in reached[-1]:
            return False
        rivals = list(reached[-1].values())
        reached[-1][report["trial"]] = report["certified"]
        bar = float(np.quantile(rivals, 1 - 1 / self._spec.reduction)) if rivals else 0.0
        return report["certified"] < bar - self._spec.margin + _ROUNDING
