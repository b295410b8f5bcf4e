"""What would bring a threat that no model could meet within the budget."""

import bisect
import math

import torch

from tss_ray.certificates.options import MAX_VOTES
from tss_ray.certificates.registry import least_votes
from tss_ray.config.job import Job
from tss_ray.errors import InputError
from tss_ray.smoothers import Smoother, smoother_for

_MORE_NOISE = (1.5, 2, 3, 4, 6, 8, 12, 16, 32, 64)
_SHARES = (0.75, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01)  # of every range


def within_budget(votes: float, job: Job) -> bool:
    return votes <= (job.max_samples or MAX_VOTES)


def keys_apart(in_a_list: bool) -> str:
    return "split it into threats with fewer keys" if in_a_list else "certify its keys apart, as a list of threats"


def suggest_changes(image: torch.Tensor, job: Job, in_a_list: bool, more_votes_help: bool) -> str:
    noisier = [smoother_for(job.threat, job.noise.times(factor)) for factor in _MORE_NOISE]
    narrower = [smoother_for(job.threat.times(share), job.noise) for share in _SHARES]
    first_noise, first_threat = (
        bisect.bisect(each, False, key=lambda smoother: _would_do(image, smoother, job)) for each in (noisier, narrower)
    )
    noise = f" ({_MORE_NOISE[first_noise]:g} times as much would do)" if first_noise < len(noisier) else ""
    ranges = f" ({narrower[first_threat].threat.in_words()} would do)" if first_threat < len(narrower) else ""
    apart = f", or {keys_apart(in_a_list)}" if len(job.smoother.paths) > 1 else ""
    budget = " or max_samples" if more_votes_help else ""
    return f"raise the noise{noise}{budget}, or narrow the threat{ranges}{apart}"


def _would_do(image: torch.Tensor, smoother: Smoother, job: Job) -> bool:
    try:
        votes = least_votes(image, smoother, job)
    except InputError:  # past a limit on cells or memory
        votes = math.inf
    return within_budget(votes, job)
