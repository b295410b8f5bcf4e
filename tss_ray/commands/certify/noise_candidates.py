"""The noises that could certify a job's threats: a ladder for each kind of certificate. No model is asked."""

import bisect
import contextlib
import math
from collections.abc import Iterator

import torch

from tss_ray.certificates.bounds.chain import remembering_chains
from tss_ray.certificates.method import DEFAULT_VOTES
from tss_ray.certificates.registry import least_votes
from tss_ray.commands.certify.suggestions import keys_apart
from tss_ray.config.job import Job
from tss_ray.errors import InputError
from tss_ray.smoothers import SMOOTHERS
from tss_ray.smoothers.base import NoiseSettings
from tss_ray.threats.noise import PIXEL

FIRST_GUESS = "a first guess that is cheap to certify; `tss tune` tries others"
_CHEAP_VOTES, _MILD_PIXEL = 2500, 0.25


def candidate_noises(job: Job) -> list[list[NoiseSettings]]:
    """Each smoother's certifiable noises, from weak to strong. InputError if there are none."""
    threats = [member.threat for member in job.members().values()]
    candidates = [noises for kind in SMOOTHERS.values() for noises in kind.noises_to_try(threats)]
    found = [rungs for noises in candidates if (rungs := list(_covering(job, noises)))]
    if not found:
        job.with_noise({PIXEL: 1})  # which says why
    return found


def _covering(job: Job, noises: list[NoiseSettings]) -> Iterator[NoiseSettings]:
    for noise in noises:
        with contextlib.suppress(InputError):
            job.with_noise(noise)
            yield noise


class Costs:
    """The votes that one image takes for the costliest of the job's threats, if all win."""

    def __init__(self, job: Job, image: torch.Tensor) -> None:
        self._job, self._image = job, image
        self._known: dict[str, dict[str, float]] = {}

    def __call__(self, noise: NoiseSettings) -> float:
        return max(self._by_threat(noise).values())

    def _by_threat(self, noise: NoiseSettings) -> dict[str, float]:
        if repr(noise) not in self._known:
            votes = self._known[repr(noise)] = dict.fromkeys(self._job.members(), math.inf)
            with contextlib.suppress(InputError):  # no certificate
                for name, member in self._job.with_noise(noise).members().items():
                    with contextlib.suppress(InputError):  # too many cells
                        votes[name] = least_votes(self._image, member.smoother, member)
        return self._known[repr(noise)]

    def within(self, ladder: list[NoiseSettings], votes: float) -> list[NoiseSettings]:
        """The rungs that cost no more. The last is tried first: it is the quickest to plan."""
        if self(ladder[-1]) > votes:
            return []
        return ladder[bisect.bisect(ladder, False, key=lambda noise: self(noise) <= votes) :]

    def out_of_reach(self, all_ladders: list[list[NoiseSettings]]) -> InputError:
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
def first_guess(job: Job, image: torch.Tensor) -> NoiseSettings:
    """For a model that is yet to be trained: a mild noise that is cheap, or else the least that fits the budget."""
    costs, all_ladders, budget = Costs(job, image), candidate_noises(job), job.max_samples or DEFAULT_VOTES
    for votes, most in ((min(_CHEAP_VOTES, budget / 4), _MILD_PIXEL), (budget / 4, math.inf), (budget, math.inf)):
        for ladder in all_ladders:
            if (rungs := costs.within(ladder, votes)) and rungs[0].get(PIXEL, 0) <= most:
                return rungs[0]
    raise costs.out_of_reach(all_ladders)
