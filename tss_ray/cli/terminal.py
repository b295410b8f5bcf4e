"""Showing a run: a live bar on a terminal, a line now and then in a log."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Self, TextIO, TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from tss_ray.results import Run, load
from tss_ray.runs.execution.engine import Observer
from tss_ray.runs.rows import ERROR
from tss_ray.storage import Place
from tss_ray.wording import duration, printable

_DRAW_SECONDS, _LOG_SECONDS = 0.1, 15
_TELLING_ROWS = 8  # after which the run's own rate says more than the pilot's
_Result = TypeVar("_Result")


def first_error(run: Run) -> str:
    first = run.table.slice(run.table["verdict"].index(ERROR).as_py(), 1).to_pylist()[0]
    return f"{first['name']}: {first['reason']}"


class Terminal(Observer):
    def __init__(self) -> None:
        # No markup: users' text stays text.
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.description}"),
            console=self._console,
            auto_refresh=False,
        )
        self._task = self._bar.add_task("")
        self._first: tuple[float, int] | None = None  # when rows began to arrive, and how many there were
        self._before: int | None = None
        self._end: float | None = None  # when the pilot expects it
        self._shown, self._logged = time.monotonic(), -1

    @classmethod
    @contextmanager
    def beside_json(cls, wanted: bool) -> Iterator[tuple[Self, TextIO]]:
        """A terminal, and the real standard output. If JSON is wanted there, all that is printed goes to stderr."""
        output = sys.stdout
        with redirect_stdout(sys.stderr if wanted else output):
            yield cls(), output

    def watch(self, work: Callable[[], _Result]) -> _Result | None:
        """What `work` returns, or None if the user stopped it."""
        try:
            return work()
        except KeyboardInterrupt:
            self.note("Stopped. The same command goes on from here.")
            return None
        finally:
            self.end_bar()

    def next_stage(self) -> None:
        self.end_bar()
        Terminal.__init__(self)  # a new bar, and a new estimate of the time left

    def end_bar(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def run(self, work: Callable[[], Run], out: Place) -> Run | None:
        """What `work` returns, or if the user stopped it once it had begun, what it has stored in `out`."""
        return self.watch(work) or (None if self._before is None else load(out))

    def note(self, text: str) -> None:
        self._console.print(printable(text))

    def expect(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def warn(self, text: str) -> None:
        self._console.print(f"Warning: {printable(text)}", style="yellow")

    def table(self, lines: list[tuple[str, str]]) -> None:
        width = max(len(name) for name, _ in lines)
        self._console.print()
        for name, text in lines:
            self.note(f"{name:<{width}}  {text}")

    def progress(self, verdicts: Counter[str], total: int) -> None:
        errors = f", {verdicts[ERROR]:,} in error" if verdicts[ERROR] else ""
        self.show(verdicts.total(), total, self.headline(verdicts) + errors if verdicts.total() else "starting")

    def headline(self, verdicts: Counter[str]) -> str:
        return f"certified {verdicts['certified'] / verdicts.total():.1%}"

    def show(self, done: int, total: int, status: str) -> None:
        """Draw the bar, or log a line, with the time left at the rate so far. It may be called as often as wanted."""
        now = time.monotonic()
        if self._before is None:
            self._before = done
        if self._first is None and done > self._before:
            self._first = now, done
        if done < total and now - self._shown < (_DRAW_SECONDS if self._console.is_terminal else _LOG_SECONDS):
            return
        self._shown = now
        if self._first and self._first[1] + (_TELLING_ROWS if self._end and self._end > now else 0) < done < total:
            status += f", {duration((now - self._first[0]) / (done - self._first[1]) * (total - done))} left"
        elif self._end and self._end > now and done < total:
            status += f", {duration(self._end - now)} left"
        if self._console.is_terminal:
            self._bar.update(self._task, completed=done, total=total, description=status)
            self._bar.start()
            self._bar.refresh()
        elif done != self._logged:
            self._logged = done
            self.note(f"{done:,}/{total:,} {status}")
