"""Suggestions for a job that not even a perfect model could certify within its budget."""

import bisect

import torch

from tss_ray.certificates.options import MAX_VOTES
from tss_ray.certificates.registry import least_votes
from tss_ray.config.job import Job
from tss_ray.errors import InputError
from tss_ray.smoothers import Smoother, smoother_for

HEADROOM = 4  # a noise is preferred if the budget is this many times what it costs when every vote wins
CHEAP_VOTES = 2500  # no stronger noise is chosen only to take fewer

_NOISE_FACTORS = (1.5, 2, 3, 4, 6, 8, 12, 16, 32, 64)
_THREAT_FACTORS = (0.75, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01)  # on every range


def within_budget(votes: float, job: Job) -> bool:
    return votes <= (job.max_samples or MAX_VOTES)


def suggest_splitting(in_a_list: bool) -> str:
    if in_a_list:
        return "split it into threats with fewer keys"
    return "certify its keys separately, by listing them under `threats`"


def suggest_changes(image: torch.Tensor, job: Job, in_a_list: bool, more_votes_help: bool) -> str:
    """Describes the smallest rise of the noise, and the smallest cut of the threat, that would fit the budget."""
    noisier = [smoother_for(job.threat, job.noise.times(factor)) for factor in _NOISE_FACTORS]
    narrower = [smoother_for(job.threat.times(factor), job.noise) for factor in _THREAT_FACTORS]
    enough_noise = _first_within_budget(image, noisier, job)
    narrow_enough = _first_within_budget(image, narrower, job)

    advice = "raise the noise"
    if enough_noise is not None:
        advice += f" ({_NOISE_FACTORS[enough_noise]:g} times as much would do)"
    if more_votes_help:
        advice += " or max_samples"
    advice += ", or narrow the threat"
    if narrow_enough is not None:
        advice += f" ({narrower[narrow_enough].threat.in_words()} would do)"
    if len(job.smoother.paths) > 1:
        advice += f", or {suggest_splitting(in_a_list)}"
    return advice


def _first_within_budget(image: torch.Tensor, smoothers: list[Smoother], job: Job) -> int | None:
    """Finds the first that fits the budget, among smoothers that take ever fewer votes."""

    def fits(smoother: Smoother) -> bool:
        try:
            return within_budget(least_votes(image, smoother, job), job)
        except InputError:  # past a limit on cells or memory
            return False

    first = bisect.bisect(smoothers, False, key=fits)
    return first if first < len(smoothers) else None
