"""A study's state on the driver. Its stored rows are all of that state, so any attempt can resume from them."""

import json
from collections import Counter, deque

from tss_ray.commands.tune.halving import SuccessiveHalving
from tss_ray.commands.tune.rows import FAILED, FINISHED, RUNNING, SCHEMA, STOPPED_EARLY, TOO_SMALL, last_rows
from tss_ray.commands.tune.space import NoiseSpace, noise_in_words
from tss_ray.commands.tune.trial import TrialRunner, final_report
from tss_ray.runs.execution.engine import Observer
from tss_ray.runs.rows import Row
from tss_ray.runs.writer import RunWriter

_MAX_CRASHES = 2  # one may be the node's fault
_NO_PROGRESS = dict.fromkeys(("images", "certified", "correct", "votes", "seconds"), 0)


class Study:
    """Hands out the trials, and stores what they report."""

    def __init__(
        self, runner: TrialRunner, space: NoiseSpace, writer: RunWriter, rows: list[Row], observer: Observer
    ) -> None:
        self.runner = runner
        self.space = space
        self.observer = observer
        self.earlier = rows  # of earlier attempts
        self.trials = last_rows(rows)
        self.images = len(runner.validation.indexes)
        self._writer = writer
        self._next_index = rows[-1]["index"] + 1 if rows else 0
        self._waiting = deque(number for number, row in self.trials.items() if row["state"] in (RUNNING, FAILED))
        self._crashes: Counter[int] = Counter()
        self._halving = SuccessiveHalving(space.spec, self.images, rows)
        self._exhausted = False

    @property
    def planned(self) -> int:
        """The number of trials. It falls if a narrow range holds fewer distinct noises than Optuna was asked for."""
        return len(self.trials) if self._exhausted else max(self.space.planned, len(self.trials))

    @property
    def remaining(self) -> int:
        """The number of trials that this attempt has yet to end."""
        running = {number for number, row in self.trials.items() if row["state"] == RUNNING}
        return self.planned - len(self.trials) + len(running.union(self._waiting))

    def next_trial(self) -> Row | None:
        """Returns the row for a worker to continue from: unfinished and failed trials first, then new ones."""
        if self._waiting:
            trial = self.trials[self._waiting.popleft()]
        elif not self._exhausted and (noise := self.space.propose(self.trials.values())):
            number = max(self.trials, default=-1) + 1
            trial = dict.fromkeys(SCHEMA.names) | _NO_PROGRESS | {"trial": number, "noise": noise}
        else:
            self._exhausted = True
            return None
        return self._write(trial | {"state": RUNNING, "reason": None, "image": None, "verdict": None})

    def record(self, report: Row) -> bool:
        """Stores a report, and returns whether its trial is over.

        A decision to stop early goes into the same row, so that a kill cannot lose one without the other.
        """
        if report["state"] == RUNNING and self._halving.should_stop(report):
            reason = f"behind the better trials after {report['images']} images"
            report = report | {"state": STOPPED_EARLY, "reason": reason}
        self._write(report)
        if report["state"] == FAILED:
            self.observer.warn(self._in_words(report))
        elif report["state"] != RUNNING:
            self.observer.note(self._in_words(report))
        return report["state"] != RUNNING

    def record_crash(self, number: int) -> None:
        """Notes that a trial's process died. The trial is queued again the first time, and fails the second."""
        if self.trials[number]["state"] != RUNNING:
            return
        self._crashes[number] += 1
        if self._crashes[number] < _MAX_CRASHES:
            self._waiting.append(number)
        else:
            reason = "its worker died twice: a crash in the model or a decoder, or too little memory"
            self.record(final_report(self.trials[number], FAILED, reason))

    def progress(self) -> tuple[int, int]:
        """Returns how many images all trials together have done, and how many they will do at most."""
        skipped = sum(self.images - row["images"] for row in self.trials.values() if row["state"] != RUNNING)
        done = sum(row["images"] for row in self.trials.values())
        return done, self.planned * self.images - skipped

    def show_progress(self) -> None:
        done, total = self.progress()
        certified = sum(row["certified"] for row in self.trials.values())
        self.observer.progress(Counter(certified=certified, other=done - certified), total)

    def _write(self, row: Row) -> Row:
        row = row | {"index": self._next_index}
        self._writer.add([row])
        self._writer.flush()
        self.trials[row["trial"]] = row
        self._next_index += 1
        return row

    def _in_words(self, trial: Row) -> str:
        counted = f"{trial['certified']:,} of {trial['images']:,} images certified"
        outcome = {
            FINISHED: counted,
            STOPPED_EARLY: f"stopped early, with {counted}",
            TOO_SMALL: f"the noise is too small: {trial['reason']}",
            FAILED: f"failed: {trial['reason']}",
        }[trial["state"]]
        return f"Trial {trial['trial']} ({noise_in_words(json.loads(trial['noise']))}): {outcome}"
