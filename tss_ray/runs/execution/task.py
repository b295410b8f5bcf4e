"""What is done to each image of a job. The driver and the engines shard, store and resume any such task."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from tss_ray.certificates.plugin_checks import plugin_entry
from tss_ray.config.fetching import fetched
from tss_ray.config.job import Job
from tss_ray.data import Source
from tss_ray.errors import InputError
from tss_ray.models import InputForm, LoadedModel, load_model
from tss_ray.models.behaviour import Behaviour
from tss_ray.models.classifier import Classifier, at_precision, default_batch_size
from tss_ray.models.pace import Pace
from tss_ray.runs.rows import Row
from tss_ray.storage import Place

_USUAL_VOTES, _ROUNDS, _LEAST_ROUND = 2048, 4, 16  # of an image
_SHARED_SECONDS = 0.05  # on a CPU, images share rounds only while all of them together are this quick
_MOST_LANES = (64, 128)  # on a CPU and on a GPU


class Cancelled(BaseException):
    """The run is stopping. Not an Exception, so that it never becomes an error row."""


class RowMaker(Protocol):
    classifier: Classifier

    @property
    def images_at_once(self) -> int: ...

    def decode(self, index: int) -> Any: ...

    async def row(self, index: int, label: int | None, ahead: Future[Any] | None = None) -> Row: ...


class Forecast(NamedTuple):
    """For an easy image, on the pilot's device."""

    votes: float
    seconds: float


@dataclass(frozen=True)
class Pilot:
    seconds_an_image: float  # on one worker like this machine's, for an easy image
    warnings: list[str]
    figures: dict[str, Any]
    pace: Pace | None = None
    votes_an_image: float = 0
    mean_seconds: float | None = None  # of easy and hard images alike, where some were really done


class Task(ABC):
    """It is pickled to the workers, so it stays small."""

    kind: str  # a key of `results.KINDS`
    schema: pa.Schema  # of its rows

    @abstractmethod
    def folder(self, job: Job) -> Place: ...

    @abstractmethod
    def settings(self, job: Job) -> dict[str, Any]:
        """As JSON, all that a row depends on beside the model, data, threat, noise, alpha, seed and precision."""

    def entries(self) -> dict[str, Any]:
        """What else its manifest holds."""
        return {}

    @abstractmethod
    def pilot(self, plan: "Plan", note: Callable[[str], None]) -> Pilot:
        """`note` tells the user of each slow step as it begins."""

    @abstractmethod
    def worker(self, worker_config: "WorkerConfig", device: str) -> RowMaker: ...


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker needs. It is small, and holds neither weights nor pixels."""

    task: Task
    job: Job
    source: Source
    form: InputForm
    model_digest: str
    shape: tuple[int, ...] | None = None  # of an example image
    pace: Pace | None = None
    behaviour: Behaviour | None = None
    forecast: Forecast | None = None
    images_a_worker: int | None = None

    @property
    def folder(self) -> Place:
        return self.task.folder(self.job)

    def images_at_once(self, on_gpu: bool, batch_size: int | None = None) -> int:
        """How many images a worker serves in lock-step. A GPU wants one full batch at work, and one being planned."""
        if self.job.images_at_once or not self.shape:
            return self.job.images_at_once or 1
        if on_gpu:
            a_round = max((self.forecast.votes if self.forecast else _USUAL_VOTES) / _ROUNDS, _LEAST_ROUND)
            wanted = 2 * math.ceil((batch_size or default_batch_size(math.prod(self.shape), on_gpu)) / a_round)
        else:
            wanted = int(_SHARED_SECONDS / self.forecast.seconds) if self.forecast and self.forecast.seconds else 1
        return max(min(wanted, _MOST_LANES[on_gpu], self.images_a_worker or wanted), 1)

    def split_among(self, images: int, workers: int) -> "WorkerConfig":
        """So that the first worker to start does not take all images into its lanes."""
        return replace(self, images_a_worker=-(-images // workers))

    def classifier(self, device: str, model: LoadedModel | None = None) -> Classifier:
        """The job's model, loaded afresh unless it is given, at the job's precision."""
        behaviour = None if model else self.behaviour
        model = model or load_model(fetched(self.job.model))
        if model.digest != self.model_digest or (behaviour and not behaviour.fits(model.module)):
            raise InputError("the model differs each time it is loaded, or its files changed during the run")
        classifier = Classifier(at_precision(model.module, self.job.precision), device, self.job.batch_size)
        classifier.fixed_sizes = classifier.device.type == "cuda"
        if self.pace:
            self.pace.apply(classifier)
        if self.job.channels_last is not None:
            classifier.channels_last = self.job.channels_last
        return classifier


@dataclass(frozen=True)
class Plan:
    worker_config: WorkerConfig
    model: LoadedModel
    classes: int
    indexes: range
    labels: dict[int, int | None]

    @property
    def task(self) -> Task:
        return self.worker_config.task

    @property
    def job(self) -> Job:
        return self.worker_config.job

    @property
    def source(self) -> Source:
        return self.worker_config.source

    @property
    def form(self) -> InputForm:
        return self.worker_config.form

    def with_pace(self, pace: Pace | None, forecast: Forecast | None = None) -> "Plan":
        return replace(self, worker_config=replace(self.worker_config, pace=pace, forecast=forecast))

    def with_seed(self, seed: int) -> "Plan":
        job = self.worker_config.job.model_copy(update={"seed": seed})
        return replace(self, worker_config=replace(self.worker_config, job=job))

    @property
    def fingerprint(self) -> dict[str, Any]:
        """What a certificate depends on, apart from its own image and label, which each row records."""
        job, form = self.worker_config.job.as_json(), asdict(self.worker_config.form)
        keys = ("threat", "noise", "alpha", "seed", "precision")
        preprocessing = form | {"size": form["size"] and list(form["size"])}
        if depth := self.worker_config.job.data.bit_depth:
            preprocessing["bit_depth"] = depth
        shared = {"model": self.model.digest, "preprocessing": preprocessing} | {key: job[key] for key in keys}
        return (
            shared
            | plugin_entry(self.worker_config.job.smoother, shape=self.worker_config.shape)
            | self.worker_config.task.settings(self.worker_config.job)
        )
