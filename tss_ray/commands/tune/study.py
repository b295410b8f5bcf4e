"""A study's state on the driver. Its stored rows are all of that state, so any attempt can go on from them."""

import json
from collections import Counter, deque

from tss_ray.commands.tune.halving import SuccessiveHalving
from tss_ray.commands.tune.rows import FAILED, FINISHED, RUNNING, SCHEMA, STOPPED_EARLY, TOO_SMALL, last_rows
from tss_ray.commands.tune.space import NoiseSpace, noise_in_words
from tss_ray.commands.tune.trial import TrialRunner, ended
from tss_ray.runs.execution.engine import Observer
from tss_ray.runs.rows import Row
from tss_ray.runs.writer import RunWriter

_DEATHS = 2  # one may be the node's fault
_ZEROS = dict.fromkeys(("images", "certified", "correct", "votes", "seconds"), 0)


class Study:
    def __init__(
        self, runner: TrialRunner, space: NoiseSpace, store: RunWriter, rows: list[Row], observer: Observer
    ) -> None:
        self.runner, self.space, self.observer, self.earlier = runner, space, observer, rows
        self.trials = last_rows(rows)
        self.images = len(runner.validation.indexes)
        self._store, self._index = store, rows[-1]["index"] + 1 if rows else 0
        self._waiting = deque(number for number, row in self.trials.items() if row["state"] in (RUNNING, FAILED))
        self._deaths: Counter[int] = Counter()
        self._halving = SuccessiveHalving(space.spec, self.images, rows)
        self._exhausted = False

    @property
    def planned(self) -> int:
        """A narrow range may hold fewer distinct noises than Optuna was asked for."""
        return len(self.trials) if self._exhausted else max(self.space.planned, len(self.trials))

    @property
    def remaining(self) -> int:
        """The trials that this attempt has yet to end."""
        running = {number for number, row in self.trials.items() if row["state"] == RUNNING}
        return self.planned - len(self.trials) + len(running.union(self._waiting))

    def next_trial(self) -> Row | None:
        """The row for a worker to go on from: unfinished and failed trials first, then new ones."""
        if self._waiting:
            trial = self.trials[self._waiting.popleft()]
        elif not self._exhausted and (noise := self.space.propose(self.trials.values())):
            trial = dict.fromkeys(SCHEMA.names) | _ZEROS | {"trial": max(self.trials, default=-1) + 1, "noise": noise}
        else:
            self._exhausted = True
            return None
        return self._write(trial | {"state": RUNNING, "reason": None, "image": None, "verdict": None})

    def record(self, report: Row) -> bool:
        """Store a report with the decision to stop, so that no kill can part them. True if the trial is over."""
        if report["state"] == RUNNING and self._halving.is_poor(report):
            reason = f"behind the better trials after {report['images']} images"
            report = report | {"state": STOPPED_EARLY, "reason": reason}
        self._write(report)
        if report["state"] != RUNNING:
            (self.observer.warn if report["state"] == FAILED else self.observer.note)(self._in_words(report))
        return report["state"] != RUNNING

    def record_crash(self, number: int) -> None:
        """The process of this trial died."""
        if self.trials[number]["state"] != RUNNING:
            return
        self._deaths[number] += 1
        if self._deaths[number] < _DEATHS:
            self._waiting.append(number)
        else:
            reason = "its worker died twice: a crash in the model or a decoder, or too little memory"
            self.record(ended(self.trials[number], FAILED, reason))

    def progress(self) -> tuple[int, int]:
        """The images that all trials have done, and those that they will have at most."""
        skipped = sum(self.images - row["images"] for row in self.trials.values() if row["state"] != RUNNING)
        return sum(row["images"] for row in self.trials.values()), self.planned * self.images - skipped

    def show_progress(self) -> None:
        (done, total), certified = self.progress(), sum(row["certified"] for row in self.trials.values())
        self.observer.progress(Counter(certified=certified, other=done - certified), total)

    def _write(self, row: Row) -> Row:
        row = row | {"index": self._index}
        self._store.add([row])
        self._store.flush()
        self.trials[row["trial"]], self._index = row, self._index + 1
        return row

    def _in_words(self, trial: Row) -> str:
        counted = f"{trial['certified']:,} of {trial['images']:,} images certified"
        outcome = {
            FINISHED: counted,
            STOPPED_EARLY: f"stopped early, with {counted}",
            TOO_SMALL: f"too small: {trial['reason']}",
            FAILED: f"failed: {trial['reason']}",
        }[trial["state"]]
        return f"Trial {trial['trial']} ({noise_in_words(json.loads(trial['noise']))}): {outcome}"
