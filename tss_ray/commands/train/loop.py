"""Taking the steps, saving now and then, and stopping only between two of them."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from tss_ray.commands.train.batches import Batches
from tss_ray.commands.train.learner import Diverged, Learner, learning_rate
from tss_ray.commands.train.storage import STATE, load_state, save_state
from tss_ray.config.train_section import TrainSpec
from tss_ray.runs.execution.engine import Observer
from tss_ray.storage import Place

SAVE_SECONDS = 30.0


@dataclass(frozen=True)
class Progress:
    step: int  # how many are done, earlier attempts included
    steps: int
    epoch: int
    epochs: int
    loss: float  # this and the accuracy: on the augmented images of this epoch and attempt
    accuracy: float

    def __str__(self) -> str:
        return f"epoch {self.epoch}/{self.epochs}, loss {self.loss:.3f}, training accuracy {self.accuracy:.1%}"


class TrainingObserver(Observer):
    """An observer that is told of every step. Any other gets a note an epoch."""

    def stepped(self, progress: Progress) -> None: ...


class Loop:
    def __init__(
        self, learner: Learner, batches: Batches, settings: TrainSpec, folder: Place, fingerprint: dict[str, Any]
    ) -> None:
        self._learner, self._batches, self._settings = learner, batches, settings
        self._folder, self._fingerprint = folder, fingerprint
        self._steps = settings.epochs * batches.steps_an_epoch
        self._done = self._saved = 0
        self._saved_at = time.monotonic()
        if state := load_state(folder, fingerprint):
            learner.restore(state)
            self._done = self._saved = state["step"]

    def run(self, observer: Observer, checkpoint: Callable[[], None]) -> None:
        """What `checkpoint` raises stops the training, which is saved first."""
        if self._done:
            observer.note(f"Going on from step {self._done:,} of {self._steps:,}")
        try:
            self._take_steps(observer, checkpoint)
            self._save()
        except Diverged as error:
            again = f", and delete {self._folder / STATE} to start again" if self._saved else ""
            raise Diverged(
                f"training diverged at step {min(self._done + 1, self._steps):,} of {self._steps:,}: {error}. "
                f"Lower train.learning_rate or train.consistency, or set train.warmup_epochs{again}"
            ) from None

    def _take_steps(self, observer: Observer, checkpoint: Callable[[], None]) -> None:
        def may_stop() -> None:
            try:
                checkpoint()
            except BaseException:
                self._save()
                raise

        length, seen, loss, accuracy = self._batches.steps_an_epoch, 0, 0.0, 0.0
        with closing(self._batches.between(self._done, self._steps, may_stop)) as batches:
            for batch in batches:
                may_stop()
                epoch, place = divmod(self._done, length)
                seen = seen if place else 0
                if batch is not None:
                    now = self._learner.step(batch, self._done, learning_rate(self._settings, self._done, length))
                    seen += 1
                    loss, accuracy = loss + (now[0] - loss) / seen, accuracy + (now[1] - accuracy) / seen
                self._done += 1
                progress = Progress(self._done, self._steps, epoch + 1, self._settings.epochs, loss, accuracy)
                if time.monotonic() - self._saved_at >= SAVE_SECONDS:
                    self._save()
                if isinstance(observer, TrainingObserver):
                    observer.stepped(progress)
                elif place == length - 1:
                    observer.note(f"Trained {progress}")

    def _save(self) -> None:
        if self._done > self._saved:
            self._learner.check_finite()
            save_state(self._folder, self._fingerprint, {"step": self._done, **self._learner.state()})
            self._saved, self._saved_at = self._done, time.monotonic()
