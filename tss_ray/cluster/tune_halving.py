"""Tune's ASHA, made slower to judge, and able to go on from stored rows."""

from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import TrialScheduler
from ray.tune.schedulers.async_hyperband import _Bracket

from tss_ray.jobs.tune_section import TuneSpec
from tss_ray.runs.rows import Row


class Halving(_Bracket):
    """ASHA's rungs are at `grace` images, times `reduction` again and again. Its score is the number certified.

    ASHA alone stops a trial that is a fraction of an image below an interpolated quantile. Here it must be `margin`
    whole images below, so a tie or one unlucky image never ends it.
    """

    def __init__(self, spec: TuneSpec, images: int, earlier: list[Row]) -> None:
        self._on, self._margin = spec.early_stopping and spec.grace < images, spec.margin
        # Half an image short of the end: the logarithm that counts the rungs is then never near a whole number.
        super().__init__(spec.grace, max(images - 0.5, spec.grace), spec.reduction, s=0, stop_last_trials=False)
        for row in earlier:
            self.is_poor(row)

    def cutoff(self, recorded: Any) -> float | None:
        return super().cutoff(recorded) - self._margin + 1e-6 if recorded else None

    def is_poor(self, report: Row) -> bool:
        trial = SimpleNamespace(trial_id=report["trial"])
        return self._on and self.on_result(trial, report["images"], report["certified"]) == TrialScheduler.STOP
