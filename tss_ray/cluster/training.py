"""Training on one of a cluster's GPU workers, for a driver that has no GPU."""

import queue
import threading
from typing import Any

import ray

from tss_ray.cluster.visibility import ADVICE, first_unreachable
from tss_ray.cluster.workers import workers_for
from tss_ray.commands.train import train
from tss_ray.commands.train.driver import output_of
from tss_ray.commands.train.loop import Progress, TrainingObserver
from tss_ray.config.inputs import worker_places
from tss_ray.config.job import Job
from tss_ray.errors import InputError, RunError, one_line
from tss_ray.models.devices import cuda_problem
from tss_ray.runs.execution.engine import POLL_SECONDS
from tss_ray.runs.execution.interrupts import deferred_interrupts
from tss_ray.runs.execution.task import Cancelled
from tss_ray.storage import Place, is_remote
from tss_ray.storage.upload import pack, unpack

_DEATHS = 5  # of the worker, in one attempt


def train_on_cluster(job: Job, observer: TrainingObserver) -> Place:
    """Train on a GPU node, unless this machine has a GPU or the cluster has none. Returns the model's file.

    A lost worker is replaced, and the training goes on from its last save.
    """
    if not cuda_problem():
        return train(job, observer=observer)
    with workers_for(job.model_copy(update={"workers": 1}), "train", 1, observer) as (_, gpus, _):
        if not gpus:
            return train(job, observer=observer)
        job.out.mkdir(parents=True, exist_ok=True)
        places = worker_places(job, "train")
        output = output_of(job)
        if not is_remote(output):
            output.parent.mkdir(parents=True, exist_ok=True)
            places["train.output"] = output.parent
        if not is_remote(job.out):
            places["out"] = job.out
        for _ in range(_DEATHS):
            trainer = ray.remote(num_cpus=0, num_gpus=1, max_concurrency=2)(Trainer).remote()
            try:
                _follow(trainer, trainer.run.remote(pack((job, places))), observer)
            except ray.exceptions.RayTaskError as error:
                raise RunError(f"the training failed on its worker: {one_line(error.cause)}") from error
            except ray.exceptions.RayError:
                observer.warn("The training's worker was lost; waiting for another.")
            else:
                if not output.exists():
                    raise InputError(f"{output} was written to the worker's own disk; {ADVICE}")
                return output
            finally:
                ray.kill(trainer)
    raise RunError(f"the training lost its worker {_DEATHS} times; the same command goes on from its last save")


def _follow(trainer: Any, running: Any, observer: TrainingObserver) -> None:
    """Pass the trainer's messages to the observer, and an interrupt to the trainer, until `running` is done."""
    with deferred_interrupts() as interrupted:
        started = False
        over = False
        while not over:
            over = bool(ray.wait([running], timeout=POLL_SECONDS)[0])
            messages = trainer.exchange.remote(interrupted.is_set())
            while not ray.wait([messages], timeout=POLL_SECONDS)[0]:
                if interrupted.is_set() and not started:  # still without a node, so there is nothing to save
                    raise KeyboardInterrupt
            started = True
            for method, argument in ray.get(messages):
                getattr(observer, method)(argument)
        if error := ray.get(running):
            raise error


class Trainer(TrainingObserver):
    """The actor that trains. It queues what it would tell an observer, for the driver to fetch."""

    def __init__(self) -> None:
        self._messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._stopping = threading.Event()

    def run(self, work: bytes) -> BaseException | None:
        """Returns what the driver should raise."""
        job, places = unpack(work)
        if problem := first_unreachable(places):
            return InputError(f"a worker on {ray.util.get_node_ip_address()} cannot start: {problem}")
        self.note(f"Training on the node {ray.util.get_node_ip_address()}")
        try:
            train(job, observer=self, checkpoint=self._checkpoint)
        except Cancelled:
            return KeyboardInterrupt()
        except (InputError, RunError) as error:
            return error
        return None

    def exchange(self, stopping: bool) -> list[tuple[str, Any]]:
        if stopping:
            self._stopping.set()
        return [self._messages.get() for _ in range(self._messages.qsize())]

    def note(self, text: str) -> None:
        self._messages.put(("note", text))

    def warn(self, text: str) -> None:
        self._messages.put(("warn", text))

    def stepped(self, progress: Progress) -> None:
        self._messages.put(("stepped", progress))

    def _checkpoint(self) -> None:
        if self._stopping.is_set():
            raise Cancelled
