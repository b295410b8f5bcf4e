"""The noises that could certify a job's threats: a ladder for each kind of certificate. No model is asked."""

import bisect
import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from tss_ray.certificates.certifier import least_votes
from tss_ray.certificates.method import DEFAULT_VOTES
from tss_ray.certification.remedies import keys_apart
from tss_ray.errors import InputError
from tss_ray.jobs.job import Job
from tss_ray.threats.chain import remembering_chains
from tss_ray.threats.noise import PIXEL

Settings = dict[str, Any]  # a `noise` section

FIRST_GUESS = "a first guess that is cheap to certify; `tss tune` tries others"
_SHARES = tuple(2.0**power for power in range(-7, 3))  # of a key's range
_PIXEL_SCALES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.04, 0.06, 0.09, 0.12, 0.18, 0.25, 0.35, 0.5, 1)
_LEAST_STEERED = 0.06  # with less, stations cannot cover the interpolation error
_STEERING_SHARE, _CONSTANT_SHARE = 1 / 8, 1 / 2
_LEAST_SPAN = 0.02
_CHEAP_VOTES, _MILD_PIXEL = 2500, 0.25


def rounded(scale: float) -> float:
    return float(f"{scale:.2g}")


def ladders(job: Job) -> list[list[Settings]]:
    """Each ascends: every key under its own noise, under pixel noise, and steered. InputError if none applies."""
    spans, kinds = dict[str, float](), {}
    for threat in (each.threat for each in job.smoothings):
        for key, each in threat.transformations.items():
            if each.composes or each.steers or key == threat.ball:
                span = float(np.ptp(each.domain.extent(threat[key])))
                spans[key], kinds[key] = max(spans.get(key, _LEAST_SPAN), span), each
    own = {key if kinds[key].composes else PIXEL: span for key, span in spans.items() if not kinds[key].steers}
    constants = {key: rounded(_CONSTANT_SHARE * spans[key]) for key in spans if kinds[key].adds_a_constant}
    steering = {key: rounded(max(_STEERING_SHARE * spans[key], 1)) for key in spans if kinds[key].steers}
    pixels = [{PIXEL: scale} for scale in _PIXEL_SCALES]
    composed = any(each.composes for each in kinds.values())
    candidates = [
        [{key: rounded(share * span) for key, span in own.items()} for share in _SHARES if composed],
        [constants | each for each in pixels],
        [steering | constants | each for each in pixels if steering and each[PIXEL] >= _LEAST_STEERED],
    ]
    if not (found := [rungs for each in candidates if (rungs := list(_covering(job, each)))]):
        job.with_noise(pixels[-1])  # which says why
    return found or [pixels]


def _covering(job: Job, noises: list[Settings]) -> Iterator[Settings]:
    for noise in noises:
        with contextlib.suppress(InputError):
            job.with_noise(noise)
            yield noise


class Costs:
    """The votes that one image takes for the costliest of the job's threats, if all win."""

    def __init__(self, job: Job, image: torch.Tensor) -> None:
        self._job, self._image = job, image
        self._known: dict[str, dict[str, float]] = {}

    def __call__(self, noise: Settings) -> float:
        return max(self._by_threat(noise).values())

    def _by_threat(self, noise: Settings) -> dict[str, float]:
        if repr(noise) not in self._known:
            votes = self._known[repr(noise)] = dict.fromkeys(self._job.members(), math.inf)
            with contextlib.suppress(InputError):  # no certificate
                for name, member in self._job.with_noise(noise).members().items():
                    with contextlib.suppress(InputError):  # too many cells
                        votes[name] = least_votes(self._image, member.smoothing, member)
        return self._known[repr(noise)]

    def within(self, ladder: list[Settings], votes: float) -> list[Settings]:
        """The rungs that cost no more. The last is tried first: it is the quickest to plan."""
        if self(ladder[-1]) > votes:
            return []
        return ladder[bisect.bisect(ladder, False, key=lambda noise: self(noise) <= votes) :]

    def out_of_reach(self, all_ladders: list[list[Settings]]) -> InputError:
        """In a list it names the fewest threats without which some ladder would be within the budget."""
        job, budget = self._job, self._job.max_samples or DEFAULT_VOTES
        strongest = [self._by_threat(ladder[-1]) for ladder in all_ladders]
        names = min(([name for name, votes in each.items() if votes > budget] for each in strongest), key=len)
        against = " against " + " and ".join(f"threats.{name}" for name in names) if job.threats else ""
        has_several_keys = any(len(job.members()[name].threat.keys) > 1 for name in names)
        apart = f", or {keys_apart(bool(job.threats))}" if has_several_keys else ""
        return InputError(
            f"noise: none lets even a perfect model be certified{against} within {budget:,} votes an image; "
            f"raise max_samples, or narrow the threat{apart}"
        )


@remembering_chains()
def first_guess(job: Job, image: torch.Tensor) -> Settings:
    """For a model that is yet to be trained: a mild noise that is cheap, or else the least that fits the budget."""
    costs, all_ladders, budget = Costs(job, image), ladders(job), job.max_samples or DEFAULT_VOTES
    for votes, most in ((min(_CHEAP_VOTES, budget / 4), _MILD_PIXEL), (budget / 4, math.inf), (budget, math.inf)):
        for ladder in all_ladders:
            if (rungs := costs.within(ladder, votes)) and rungs[0].get(PIXEL, 0) <= most:
                return rungs[0]
    raise costs.out_of_reach(all_ladders)
