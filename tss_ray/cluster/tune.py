"""`tss tune` on Ray Tune.

Tune places, steps, stops and reuses the trials. What it saves is scratch: a later attempt is a new Tune experiment that
starts from the study's stored rows. So a kill loses nothing, and the nodes need no shared storage for Tune.
"""

import logging
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import ray
from ray import tune as ray_tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from tss_ray.cluster.metrics import StudyMetrics
from tss_ray.cluster.progress import progress_bar
from tss_ray.cluster.tune_trial import NoiseTrial
from tss_ray.cluster.workers import workers_for
from tss_ray.commands.tune.study import Study
from tss_ray.errors import InputError, RunError, one_line
from tss_ray.runs.execution.engine import no_worker_left, retired_warning
from tss_ray.runs.rows import Row
from tss_ray.storage.upload import pack
from tss_ray.system.environment import environment

_LOOK_SECONDS = 1.0
_SWITCHES = {
    "RAY_AIR_NEW_OUTPUT": "0",  # the newer output prints its heading even when told to be silent
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
}


@contextmanager
def ray_search(study: Study, stopping: Callable[[], bool]) -> Iterator[None]:
    with workers_for(study.runner.job, "tune", study.remaining, study.observer) as (workers, gpus, private):
        name, fixed = f"tune_{study.runner.job.out.name}", private or study.runner.job.workers
        try:
            with progress_bar(name) as show:
                _fit(study, _Room(workers, gpus, grows=not fixed), _Reporter(study, name, show), stopping)
        except (ray.exceptions.RayError, ray_tune.TuneError) as error:
            if isinstance(cause := error.__cause__ or error.__context__, InputError | RunError):  # Tune wraps our own
                raise cause from None
            raise RunError(f"Ray Tune stopped the study: {one_line(error, 200)}") from error
        yield  # the winner is certified on the same Ray


def _fit(study: Study, room: "_Room", reporter: "_Reporter", stopping: Callable[[], bool]) -> None:
    gpus, searcher = room.gpus, _Proposals(study, room)
    trainable = ray_tune.with_parameters(NoiseTrial, work=pack(study.runner), device="cuda" if gpus else "cpu")
    # The searcher proposes only what there is room for.
    pending = {"TUNE_MAX_PENDING_TRIALS_PG": str(study.remaining + room.trials())}
    with tempfile.TemporaryDirectory(prefix="tss-tune-") as scratch, environment(_SWITCHES | pending), _silence():
        ray_tune.Tuner(
            ray_tune.with_resources(trainable, {"cpu": 0 if gpus else 1, "gpu": gpus}),
            tune_config=ray_tune.TuneConfig(
                search_alg=searcher,
                scheduler=_Judge(reporter, searcher),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=ray_tune.RunConfig(
                storage_path=scratch,
                stop=_Stopper(reporter, lambda: stopping() or searcher.is_over()),
                checkpoint_config=ray_tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    reporter.show()
    if searcher.retired and study.remaining and not stopping():
        raise no_worker_left(next(iter(searcher.retired.values())))


class _Room:
    """How many trials may run at once: the workers that were asked for, or more where nodes have joined."""

    def __init__(self, workers: int, gpus: float, grows: bool) -> None:
        self.gpus, self._least, self._grows = gpus, workers, grows
        self._now, self._looked = workers, 0.0

    def trials(self) -> int:
        if self._grows and time.monotonic() - self._looked > _LOOK_SECONDS:
            self._now, self._looked = (
                int(ray.cluster_resources().get("GPU" if self.gpus else "CPU", 0)),
                time.monotonic(),
            )
        return max(self._now, self._least)


class _Reporter:
    """Passes the trials' reports to the study, and the study's state to the terminal, the dashboard and the metrics."""

    def __init__(self, study: Study, name: str, show_share: Callable[[float], None]) -> None:
        self._study, self._metrics, self._show_share = study, StudyMetrics(name), show_share
        self._earlier = study.progress()[0]

    def record(self, report: Row) -> bool:
        if report["verdict"]:
            votes = report["votes"] - self._study.trials[report["trial"]]["votes"]
            self._metrics.count([{"verdict": report["verdict"], "samples": votes}])
        return self._study.record(report)

    def show(self) -> None:
        done, total = self._study.progress()
        self._study.show_progress()
        self._show_share(done / total if total else 1)
        self._metrics.planned = total - self._earlier
        self._metrics.count([])
        self._metrics.count_trials([row["state"] for row in self._study.trials.values()])


class _NotSaved:
    """Tune pickles its settings so as to restore an experiment, which is never done here."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Proposals(_NotSaved, Searcher):
    def __init__(self, study: Study, room: _Room) -> None:
        super().__init__()
        self._study, self._room = study, room
        self._live: dict[str, int] = {}
        self.retired: dict[str, str] = {}  # why, by Tune's trial; each keeps its place to the end
        self._given_back: deque[int] = deque()  # the trials that those had
        self._unreported: list[str] = []

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if len(self._live) + len(self.retired) < self._room.trials() and (trial := self._next_trial()):
            self._live[trial_id] = trial["trial"]
            return {"row": trial}
        # A live trial may yet die, and need another turn.
        return None if self._live or self.retired else Searcher.FINISHED

    def retire(self, trial_id: str, reason: str) -> None:
        if trial_id in self._live:
            self._given_back.append(self._live.pop(trial_id))
            self.retired[trial_id] = reason
            self._unreported.append(reason)

    def warn_of_retired(self) -> None:
        while self._unreported:
            self._study.observer.warn(retired_warning(self._unreported.pop()))

    def is_over(self) -> bool:
        """Tune would wait for the retired workers' trials for ever."""
        if self._live or not self.retired:
            return False
        return not self._study.remaining or len(self.retired) >= self._room.trials()

    def _next_trial(self) -> Row | None:
        return self._study.trials[self._given_back.popleft()] if self._given_back else self._study.next_trial()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        number = self._live.pop(trial_id, None)
        if error and number is not None:
            self._study.record_crash(number)


class _Judge(_NotSaved, FIFOScheduler):
    def __init__(self, reporter: _Reporter, proposals: _Proposals) -> None:
        super().__init__()
        self._reporter, self._proposals = reporter, proposals

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        report = {key.removeprefix("report/"): value for key, value in result.items() if key.startswith("report/")}
        if reason := result.get("retired"):
            self._proposals.retire(trial.trial_id, reason)
        elif report:  # not before, so that a search with no good worker ends with one message
            self._proposals.warn_of_retired()
        return self.STOP if report and self._reporter.record(report) else self.CONTINUE


class _Stopper(_NotSaved, ray_tune.Stopper):
    def __init__(self, reporter: _Reporter, stopping: Callable[[], bool]) -> None:
        self._reporter, self._stopping = reporter, stopping

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        """Tune asks at each turn of its loop."""
        self._reporter.show()
        return self._stopping()


@contextmanager
def _silence() -> Iterator[None]:
    """Whatever goes wrong in a trial reaches the user as that trial's reason."""
    with ExitStack() as stack, warnings.catch_warnings():
        for logger in map(logging.getLogger, ("ray.tune", "ray.train", "ray.air")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module=r"ray\.")
        yield
