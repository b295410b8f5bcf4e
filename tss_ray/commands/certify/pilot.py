"""A few seconds of trial before a run: is the model right, does it stand the noise, and how long will it take?"""

import base64
import contextlib
import json
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tss_ray.certificates.bounds.chain import remembering_chains
from tss_ray.certificates.options import MAX_VOTES
from tss_ray.certificates.plugin_checks import FalseDeclaration, check_plugins
from tss_ray.certificates.pooled.cells import TooManyCells
from tss_ray.certificates.registry import choose, least_votes
from tss_ray.certificates.witness_search import grid
from tss_ray.commands.certify.advice import LEAST_IMAGES, Observation, advice, scores
from tss_ray.commands.certify.driver_memory import guarded_memory
from tss_ray.commands.certify.suggestions import suggest_changes, within_budget
from tss_ray.commands.certify.timing import seconds_an_image
from tss_ray.commands.certify.worker import CertifyingWorker
from tss_ray.errors import InputError
from tss_ray.models.pace import Pace, find_pace
from tss_ray.runs.execution.local_engine import pilot_device
from tss_ray.runs.execution.pictures import thumbnail
from tss_ray.runs.execution.task import Forecast, Pilot, Plan
from tss_ray.runs.execution.worker import one_torch_thread
from tss_ray.sampling.loop import run_alone
from tss_ray.sampling.model_voter import CHECK_PASSES, ModelVoter, plain_answer
from tss_ray.sampling.streams import NoiseStream
from tss_ray.sampling.votes import pick, votes_at
from tss_ray.smoothers import Smoother

MEASURING = "measuring how far the threat moves an image, which on a CPU can take many seconds for each image"

_SECONDS, _MOST_IMAGES, _VOTES = 3.0, 64, 8
_FORECASTS = 4
_EXTREMES, _MOST_CORNERS = 4, 64


def run_pilot(plan: Plan, in_a_list: bool, note: Callable[[str], None]) -> Pilot:
    """Its votes come from a stream of their own and reach no certificate."""
    device = pilot_device(plan.job)
    with guarded_memory(plan, device):
        return _trial(plan, device, in_a_list, note)


def _trial(plan: Plan, device: str, in_a_list: bool, note: Callable[[str], None]) -> Pilot:
    note("Pilot: trying the model on a few images")
    worker = CertifyingWorker(plan.worker_config, device, plan.model)
    spread = plan.indexes[:: max(len(plan.indexes) // _MOST_IMAGES, 1)][:_MOST_IMAGES]
    images: dict[int, torch.Tensor] = {}  # the first few, by index
    seen, errors = dict[int, Observation](), []
    with one_torch_thread():
        started = time.monotonic()
        for tried, index in enumerate(_in_passes(spread)):
            if tried >= LEAST_IMAGES and time.monotonic() - started > _SECONDS:
                break
            try:
                image = plan.source.read(index, plan.form)
                check_plugins(worker.smoother, image)
                plain = run_alone(worker.classifier, plain_answer(image))
                counts = _votes(worker, image, _VOTES)
            except FalseDeclaration:
                raise
            except InputError as error:
                errors.append(error)
                continue
            if len(images) < _FORECASTS:
                images[index] = image
            seen[index] = Observation(plan.labels[index], plain, int(counts.argmax()), float(image.max()))
        if not images:
            raise errors[0]
        first = next(iter(images.values()))
        pace = _pace(worker, first)
        if worker.job.compile:  # a model that cannot be compiled is refused here, and the workers find a warm cache
            note("Pilot: compiling the model, which can take minutes")
            worker.classifier.compile(plan.worker_config.shape or ())
        with remembering_chains():
            votes, seconds, warnings = _forecast(worker, list(images.values()), in_a_list, note)
            budget = 0 if warnings else choose(first, worker.smoother, worker.job).most_votes()
        mean_seconds = None
        if not warnings:
            mean_seconds = seconds_an_image(worker, plan, list(seen), Forecast(votes, seconds), budget, note)
    if errors:
        warnings.append(f"{len(errors)} of the pilot's images failed and will be error rows. The first: {errors[0]}")
    views = {"seen": [_view(worker, *each) for each in images.items()]} if worker.smoother.description else {}
    if in_a_list:
        views["extremes"] = _extremes(worker.smoother, *next(iter(images.items())))
    sightings = list(seen.values())
    return Pilot(seconds, advice(plan, sightings) + warnings, scores(sightings) | views, pace, votes, mean_seconds)


def _view(worker: CertifyingWorker, index: int, image: torch.Tensor) -> dict[str, Any]:
    """For the report: the image, and one input that the model gets for it."""
    noisy = worker.smoother.add_noise(image[None], 1, NoiseStream.for_image(image, 0, image.device, "pilot"))[0]
    picture, given = (base64.b64encode(thumbnail(each)).decode() for each in (image, noisy))
    name = worker.worker_config.source.name(index)
    return {"index": index, "name": name, "picture": picture, "input": given}


def _extremes(smoother: Smoother, index: int, image: torch.Tensor) -> list[dict[str, Any]]:
    """For the report: the threat's corners that lie furthest from the image, and from one another."""
    threat, found = smoother.threat, list[dict[str, Any]]()
    corners = grid(threat, levels=2)
    corners = {key: values[:: len(values) // _MOST_CORNERS + 1] for key, values in corners.items()}
    changed = smoother.threat.apply(image[None], corners)
    apart = (changed - image).flatten(1).norm(dim=1)
    while len(found) < _EXTREMES and (not found or apart.max() > 0):
        far = int(apart.argmax())
        picture, shown = (base64.b64encode(thumbnail(each)).decode() for each in (image, changed[far]))
        witness = json.dumps(threat.witness(pick(corners, far)))
        found.append({"index": index, "witness": witness, "picture": picture, "changed": shown})
        apart = torch.minimum(apart, (changed - changed[far]).flatten(1).norm(dim=1))
    return found


def _in_passes(indexes: range) -> list[int]:
    """Ascending passes, each spread over the whole set: it may be sorted by class, and slow to read backwards."""
    passes = max(len(indexes) // LEAST_IMAGES, 1)
    return [index for start in range(passes) for index in indexes[start::passes]]


def _pace(worker: CertifyingWorker, image: torch.Tensor) -> Pace:
    """An earlier attempt's is kept, so that the rest of its rows are rounded as the first were."""
    job, earlier, classifier = worker.worker_config.job, worker.worker_config.pace, worker.classifier
    batch_size, channels_last = job.batch_size, job.channels_last
    if earlier and earlier.device == classifier.device.type:
        batch_size = batch_size or earlier.batch_size
        channels_last = earlier.channels_last if channels_last is None else channels_last
    return find_pace(classifier, tuple(image.shape), batch_size, channels_last)


def _votes(worker: CertifyingWorker, image: torch.Tensor, count: int) -> np.ndarray:
    classifier = worker.classifier
    stream = NoiseStream.for_image(image, 0, classifier.device, "pilot")
    voter = ModelVoter(classifier, image, worker.smoother, stream, count + CHECK_PASSES)
    return run_alone(classifier, votes_at(voter, {}, count, label=0)).classes


def _forecast(
    worker: CertifyingWorker, images: list[torch.Tensor], in_a_list: bool, note: Callable[[str], None]
) -> tuple[float, float, list[str]]:
    """An easy image's votes and seconds, and warnings."""
    job, large = worker.job, images[0].numel() > 3 * 64 * 64
    member = f"threats.{job.out.name}: " if in_a_list else ""
    if large and job.smoother.paths:
        note(f"Pilot: {MEASURING}")

    def what_would_do(more_votes_help: bool) -> str:
        note("Pilot: the threat is out of reach; looking for a noise and for ranges that would do")
        return suggest_changes(images[0], job, in_a_list, more_votes_help)

    try:
        votes = float(np.mean([least_votes(image, job.smoother, job) for image in images[: 1 if large else None]]))
    except TooManyCells as error:
        cause = str(error).partition(";")[0]
        raise InputError(f"{member}{cause}; {what_would_do(more_votes_help=False)}") from None
    except InputError as error:
        raise InputError(f"{member}{error}") from None
    count = 2 * len(worker.classifier.trial_batch(tuple(images[0].shape)))
    started = time.perf_counter()
    with contextlib.suppress(InputError):  # a rare failure is for that image's own row to report
        _votes(worker, images[0], count)
    rate = (time.perf_counter() - started) / (count + CHECK_PASSES)
    if within_budget(votes, job):
        return votes, votes * rate, []
    need = f"about {votes:,.0f} votes an image, over max_samples" if votes < np.inf else "more votes than the budget"
    warning = f"{member}Even a perfect model needs {need}; {what_would_do(more_votes_help=True)}."
    return min(votes, MAX_VOTES), 1000 * rate, [warning]
