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
from tss_ray.bench import own_work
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
from tss_ray.smoothers import Smoother, parse_smoother
from tss_ray.system.environment import environment
from tss_ray.threats.combinations import lone_warp
from tss_ray.threats.noise import PIXEL

Example = tuple[torch.Tensor, int | None]  # an image and its label

_BATCH_FACTORS = (0.25, 0.5, 1, 2, 4, 8)  # on the usual batch size, among which the bare passes get their best
_WARM_UP_VOTES = 2000


def measure(plan: Plan, device: torch.device, images: int, paper_images: int, compiled: bool) -> Iterator[Figure]:
    """Runs on one thread. With `compiled`, the overhead is also measured with `compile: true`."""
    worker_config = plan.worker_config
    job = plan.job
    chosen = plan.indexes[: max(images, paper_images)]
    examples = [(plan.source.read(index, plan.form), plan.labels[index]) for index in chosen]
    options = Options.parse({"alpha": job.alpha, "seed": job.seed, "max_samples": job.max_samples})
    eager = replace(CertifyingWorker(worker_config, str(device)).certifier, options=options)
    shape = eager.smoother.input_shape(tuple(examples[0][0].shape))
    find_pace(eager.classifier, shape, job.batch_size, job.channels_last)
    bare = _BarePasses(worker_config.classifier(str(device)), examples[0][0], eager.smoother)

    perfect = replace(eager, classifier=Classifier(AlwaysRight(), eager.classifier.device))
    _warm_up(perfect, (examples[0][0], 0))
    yield from own_work.measure(plan, perfect, images, bare.seconds)
    yield from _cost_when_all_win(perfect, examples[:images])
    has_warp = lone_warp(job.threat, job.noise) is not None
    if has_warp and choose(examples[0][0], eager.smoother, options).name == Pooled.name:
        yield _votes_along_the_path(eager, examples[:images])
    yield _against_bare_passes("certifying", eager, bare, examples[:images])
    if compiled:
        with_compiled_model = replace(eager, classifier=worker_config.classifier(str(device)))
        find_pace(with_compiled_model.classifier, shape, eager.classifier.batch_size, eager.classifier.channels_last)
        with_compiled_model.classifier.compile(shape)
        yield _against_bare_passes("certifying, compiled", with_compiled_model, bare, examples[:images])
    paper_has_the_geometry = job.threat.geometry != "camera"
    if paper_images and paper_has_the_geometry and (has_warp or not job.smoother.paths):
        yield from _paper_against_auto(eager, examples[:paper_images])


class _BarePasses:
    """The baseline: the eager model on ready inputs, at its best batch size, and channels last if it takes that."""

    def __init__(self, classifier: Classifier, image: torch.Tensor, smoother: Smoother) -> None:
        shape = smoother.input_shape(tuple(image.shape))
        run_alone(classifier, plain_answer(image, smoother))
        usual_size = classifier.batch_size_for(math.prod(shape))
        channels_last = classifier.channels_last
        sizes = [max(int(usual_size * factor), 1) for factor in _BATCH_FACTORS]
        paces = [Pace(classifier.device.type, size, channels_last) for size in sizes]
        best = min(paces * 3, key=partial(seconds_per_image, classifier, shape))  # each is timed three times
        self._inputs = torch.rand(best.batch_size, *shape).to(classifier.device, classifier.dtype)
        if channels_last:
            self._inputs = torch.empty_like(self._inputs, memory_format=torch.channels_last).copy_(self._inputs)
        self._classifier = classifier
        self.name = f"as many bare passes, in batches of {best.batch_size}"

    def seconds(self, passes: int) -> float:
        """Times whole batches, and scales their time to that many passes."""
        batches = math.ceil(passes / len(self._inputs))

        def run() -> None:
            for _ in range(batches):
                self._classifier.module(self._inputs)

        with self._classifier.evaluating():
            seconds, _ = timed(run, self._classifier.device)
        return seconds * passes / (batches * len(self._inputs))


class AlwaysRight(nn.Module):
    """A model that costs nothing, and always gives class 0."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return images.new_tensor([1.0, 0.0]).expand(len(images), 2)


def _certify(certifier: Certifier, example: Example) -> tuple[float, Certificate]:
    """Returns the seconds that a certificate takes, and the certificate."""
    return timed(partial(run_alone, certifier.classifier, certifier.certify(*example)), certifier.classifier.device)


def _warm_up(certifier: Certifier, example: Example) -> None:
    """Loads the kernels. The seed differs, so that nothing of it can serve the measurement."""
    changes = {"max_samples": _WARM_UP_VOTES, "seed": certifier.options.seed + 1}
    _certify(replace(certifier, options=certifier.options.model_copy(update=changes)), example)


def _votes_along_the_path(certifier: Certifier, examples: list[Example]) -> Figure:
    """Measures the votes for each σ of the length of the path along which the threat moves an image."""
    smoother = certifier.smoother
    sigma = smoother.noise.scale(PIXEL)
    warp = {key: smoother.threat[key] for key in smoother.paths}
    options = Options.parse({"alpha": certifier.options.alpha})
    perfect = Certifier(Classifier(AlwaysRight(), "cpu"), parse_smoother(warp, {"pixel": sigma}), options)
    costs = []
    for image, _ in examples:
        _, certificate = _certify(perfect, (image, 0))
        length = path_length(image, warp) / sigma
        costs.append(certificate.samples / max(length, 1))
    return Figure("votes a σ of path when all win", "votes", costs)


def _cost_when_all_win(perfect: Certifier, examples: list[Example]) -> Iterator[Figure]:
    runs = [_certify(perfect, (image, 0)) for image, _ in examples]
    yield Figure("votes when all win", "votes", _votes_of(runs))
    yield Figure("all work but the model's, when all win", "s", _seconds_of(runs))


def _against_bare_passes(name: str, certifier: Certifier, bare: _BarePasses, examples: list[Example]) -> Figure:
    _warm_up(certifier, examples[0])
    certifying_times = []
    bare_times = []
    for example in examples:
        seconds, certificate = _certify(certifier, example)
        certifying_times.append(seconds)
        bare_times.append(bare.seconds(max(certificate.samples, 1)))
    return Figure(name, "s", certifying_times, bare.name, bare_times)


def _paper_against_auto(auto: Certifier, examples: list[Example]) -> Iterator[Figure]:
    # Without the keys that a smoother adds, the noise is the paper's.
    papers_noise = auto.smoother.noise.model_dump(exclude=set(auto.smoother.noise_keys))
    options = auto.options.model_copy(update={"method": "paper", "max_samples": None})
    paper = replace(auto, smoother=parse_smoother(auto.smoother.threat, papers_noise), options=options)
    with empty_cache():
        _warm_up(paper, examples[0])
    paper_runs = []
    auto_runs = []
    with empty_cache():  # so that the paper's method pays for its bound
        for example in examples:
            paper_runs.append(_certify(paper, example))
            auto_runs.append(_certify(auto, example))
    yield Figure("method: paper", "votes", _votes_of(paper_runs), "method: auto", _votes_of(auto_runs))
    yield Figure("method: paper, with its bound", "s", _seconds_of(paper_runs), "method: auto", _seconds_of(auto_runs))


def _votes_of(runs: list[tuple[float, Certificate]]) -> list[int]:
    return [certificate.samples for _, certificate in runs]


def _seconds_of(runs: list[tuple[float, Certificate]]) -> list[float]:
    return [seconds for seconds, _ in runs]


@contextmanager
def empty_cache() -> Iterator[None]:
    """Points the cache of interpolation bounds at an empty folder."""
    with tempfile.TemporaryDirectory() as folder, environment({"TSS_CACHE": folder}):
        yield
