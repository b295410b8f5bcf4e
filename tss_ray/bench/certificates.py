"""A job's certificates in this process: against bare forward passes, and against the paper's method."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch
from torch import nn

from tss_ray.api import path_length
from tss_ray.bench.figures import Figure, timed
from tss_ray.certificates.certifier import Certifier
from tss_ray.certificates.options import Options
from tss_ray.certificates.pooled.method import Pooled
from tss_ray.certificates.registry import choose
from tss_ray.certificates.result import Certificate
from tss_ray.commands.certify.worker import CertifyingWorker
from tss_ray.models.classifier import Classifier
from tss_ray.models.pace import Pace, find_pace, seconds_per_image
from tss_ray.runs.execution.task import Plan
from tss_ray.sampling.loop import run_alone
from tss_ray.sampling.model_voter import plain_answer
from tss_ray.smoothers import parse_smoother
from tss_ray.system.environment import environment
from tss_ray.threats.combinations import lone_warp
from tss_ray.threats.noise import PIXEL

Example = tuple[torch.Tensor, int | None]
_BARE_FACTORS = (0.25, 0.5, 1, 2, 4, 8)  # of the usual batch
_WARM_UP_VOTES = 2000


def measure(plan: Plan, device: torch.device, images: int, paper_images: int, compiled: bool) -> Iterator[Figure]:
    """Runs on one thread. With `compiled`, the overhead is also measured with `compile: true`."""
    worker_config, job = plan.worker_config, plan.job
    chosen = plan.indexes[: max(images, paper_images)]
    examples = [(worker_config.source.read(index, worker_config.form), plan.labels[index]) for index in chosen]
    options = Options.parse({"alpha": job.alpha, "seed": job.seed, "max_samples": job.max_samples})
    eager = replace(CertifyingWorker(worker_config, str(device)).certifier, options=options)
    shape = tuple(examples[0][0].shape)
    find_pace(eager.classifier, shape, job.batch_size, job.channels_last)
    bare = _BarePasses(worker_config.classifier(str(device)), shape)

    yield from _cost_when_all_win(eager, examples[:images])
    has_warp = lone_warp(job.threat, job.noise) is not None
    if has_warp and choose(examples[0][0], eager.smoother, options).name == Pooled.name:
        yield _votes_along_the_path(eager, examples[:images])
    yield _over_bare("certifying", eager, bare, examples[:images])
    if compiled:
        fast = replace(eager, classifier=worker_config.classifier(str(device)))
        find_pace(fast.classifier, shape, eager.classifier.batch_size, eager.classifier.channels_last)
        fast.classifier.compile(shape)
        yield _over_bare("certifying, compiled", fast, bare, examples[:images])
    if paper_images and (has_warp or not job.smoother.paths):
        yield from _paper_over_auto(eager, examples[:paper_images])


class _BarePasses:
    """The eager model on inputs that are ready, channels last where it takes that, at its best batch size."""

    def __init__(self, classifier: Classifier, shape: tuple[int, ...]) -> None:
        run_alone(classifier, plain_answer(torch.zeros(shape)))
        usual, layout = classifier.batch_size_for(math.prod(shape)), classifier.channels_last
        paces = [Pace(classifier.device.type, max(int(usual * factor), 1), layout) for factor in _BARE_FACTORS]
        best = min(paces * 3, key=partial(seconds_per_image, classifier, shape))
        inputs = torch.rand(best.batch_size, *shape).to(classifier.device, classifier.dtype)
        self._inputs = torch.empty_like(inputs, memory_format=torch.channels_last).copy_(inputs) if layout else inputs
        self._classifier, self.name = classifier, f"as many bare passes, in batches of {best.batch_size}"

    def seconds(self, passes: int) -> float:
        batches = math.ceil(passes / len(self._inputs))

        def run() -> None:
            for _ in range(batches):
                self._classifier.module(self._inputs)

        with self._classifier.evaluating():
            return timed(run, self._classifier.device)[0] * passes / (batches * len(self._inputs))


class AlwaysRight(nn.Module):
    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.new_tensor([1.0, 0.0]).expand(len(images), 2)


def _certify(certifier: Certifier, example: Example) -> tuple[float, Certificate]:
    return timed(partial(run_alone, certifier.classifier, certifier.certify(*example)), certifier.classifier.device)


def _warm_up(certifier: Certifier, example: Example) -> None:
    """Loads the kernels. The seed differs, so that nothing of it can serve the measurement."""
    changes = {"max_samples": _WARM_UP_VOTES, "seed": certifier.options.seed + 1}
    _certify(replace(certifier, options=certifier.options.model_copy(update=changes)), example)


def _votes_along_the_path(certifier: Certifier, examples: list[Example]) -> Figure:
    threat, sigma = certifier.smoother.threat, certifier.smoother.noise.scale(PIXEL)
    path = {key: threat[key] for key in certifier.smoother.paths}
    options = Options.parse({"alpha": certifier.options.alpha})
    perfect = Certifier(Classifier(AlwaysRight(), "cpu"), parse_smoother(path, {"pixel": sigma}), options)
    votes = [(_certify(perfect, (image, 0))[1].samples, path_length(image, path) / sigma) for image, _ in examples]
    costs = [count / max(length, 1) for count, length in votes]
    return Figure("votes a σ of path when all win", "votes", costs)


def _cost_when_all_win(certifier: Certifier, examples: list[Example]) -> Iterator[Figure]:
    perfect = replace(certifier, classifier=Classifier(AlwaysRight(), certifier.classifier.device))
    _warm_up(perfect, (examples[0][0], 0))
    runs = [_certify(perfect, (image, 0)) for image, _ in examples]
    yield Figure("votes when all win", "votes", [found.samples for _, found in runs])
    yield Figure("all work but the model's, when all win", "s", [seconds for seconds, _ in runs])


def _over_bare(name: str, certifier: Certifier, bare: _BarePasses, examples: list[Example]) -> Figure:
    _warm_up(certifier, examples[0])
    ours, theirs = [], []
    for example in examples:
        seconds, certificate = _certify(certifier, example)
        ours.append(seconds)
        theirs.append(bare.seconds(max(certificate.samples, 1)))
    return Figure(name, "s", ours, bare.name, theirs)


def _paper_over_auto(auto: Certifier, examples: list[Example]) -> Iterator[Figure]:
    threat, noise = auto.smoother.threat, auto.smoother.noise
    smoother = parse_smoother(threat, noise.model_dump(exclude=set(auto.smoother.noise_keys)))  # the paper's
    options = auto.options.model_copy(update={"method": "paper", "max_samples": None})
    paper = replace(auto, smoother=smoother, options=options)
    with empty_cache():
        _warm_up(paper, examples[0])
    with empty_cache():  # so that the paper's method pays for its bound
        runs = [[_certify(each, example) for each in (paper, auto)] for example in examples]
    votes = [[found.samples for _, found in each] for each in zip(*runs, strict=True)]
    seconds = [[spent for spent, _ in each] for each in zip(*runs, strict=True)]
    yield Figure("method: paper", "votes", votes[0], "method: auto", votes[1])
    yield Figure("method: paper, with its bound", "s", seconds[0], "method: auto", seconds[1])


@contextmanager
def empty_cache() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, environment({"TSS_CACHE": folder}):
        yield
