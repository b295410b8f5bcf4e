"""The noises that could certify a job's threats, and the votes that each would take. No model is run here."""

import bisect
import contextlib
import math

import torch

from tss_ray.certificates.bounds.chain import remembering_chains
from tss_ray.certificates.method import DEFAULT_VOTES
from tss_ray.certificates.registry import least_votes
from tss_ray.commands.certify.camera_noise import camera_noise
from tss_ray.commands.certify.suggestions import CHEAP_VOTES, HEADROOM, suggest_splitting
from tss_ray.config.job import Job
from tss_ray.errors import InputError
from tss_ray.smoothers import SMOOTHERS
from tss_ray.smoothers.base import NoiseSettings
from tss_ray.threats.noise import PIXEL

NoiseSeries = list[NoiseSettings]  # noises of one kind, from weak to strong

_MILD_PIXEL_NOISE = 0.25


def candidate_noises(job: Job) -> list[NoiseSeries]:
    """Returns each smoother's series, less the noises that cannot certify the job. InputError if none is left."""
    threats = [member.threat for member in job.members().values()]
    candidates = []
    for smoother in SMOOTHERS.values():
        for series in smoother.noises_to_try(threats):
            if certifiable := [noise for noise in series if is_certifiable(job, noise)]:
                candidates.append(certifiable)
    if not candidates:
        job.with_noise({PIXEL: 1})  # this raises the error that says why
    return candidates


def is_certifiable(job: Job, noise: NoiseSettings) -> bool:
    try:
        job.with_noise(noise)
    except InputError:
        return False
    return True


class VoteCosts:
    """The votes that one image takes under a noise if every vote wins. They are infinite without a certificate."""

    def __init__(self, job: Job, image: torch.Tensor) -> None:
        self._job = job
        self._image = image
        self._cache: dict[str, dict[str, float]] = {}

    def votes(self, noise: NoiseSettings) -> float:
        """Returns the votes for the costliest of the job's threats."""
        return max(self._votes_by_threat(noise).values())

    def affordable(self, series: NoiseSeries, max_votes: float) -> NoiseSeries:
        """Returns the noises that take at most `max_votes`. A stronger noise takes fewer, so they end the series."""
        if self.votes(series[-1]) > max_votes:  # checked first, since the strongest is the quickest to plan
            return []
        first = bisect.bisect(series, False, key=lambda noise: self.votes(noise) <= max_votes)
        return series[first:]

    def over_budget_error(self, candidates: list[NoiseSeries]) -> InputError:
        """Explains that no candidate is affordable. Of a list of threats, it names the fewest that stand in the way."""
        job = self._job
        budget = job.max_samples or DEFAULT_VOTES
        names = min((self._threats_over(budget, series[-1]) for series in candidates), key=len)
        against = ""
        if job.threats:
            against = " against " + " and ".join(f"threats.{name}" for name in names)
        advice = "raise max_samples, or narrow the threat"
        if any(len(job.members()[name].threat.keys) > 1 for name in names):
            advice += f", or {suggest_splitting(in_a_list=bool(job.threats))}"
        return InputError(
            f"no noise lets even a perfect model be certified{against} within {budget:,} votes an image; {advice}"
        )

    def _threats_over(self, budget: int, noise: NoiseSettings) -> list[str]:
        return [name for name, votes in self._votes_by_threat(noise).items() if votes > budget]

    def _votes_by_threat(self, noise: NoiseSettings) -> dict[str, float]:
        key = repr(noise)
        if key not in self._cache:
            votes = dict.fromkeys(self._job.members(), math.inf)
            with contextlib.suppress(InputError):  # no certificate covers this noise
                for name, member in self._job.with_noise(noise).members().items():
                    with contextlib.suppress(InputError):  # the threat has too many cells
                        votes[name] = least_votes(self._image, member.smoother, member)
            self._cache[key] = votes
        return self._cache[key]


@remembering_chains()
def first_guess(job: Job, image: torch.Tensor) -> NoiseSettings:
    """Chooses a noise for a model that is yet to be trained: a mild and cheap one, or else the weakest that fits."""
    if job.threat.geometry == "camera":
        return camera_noise(job, [image]).noise
    costs = VoteCosts(job, image)
    candidates = candidate_noises(job)
    budget = job.max_samples or DEFAULT_VOTES
    limits_by_preference = [
        (min(CHEAP_VOTES, budget / HEADROOM), _MILD_PIXEL_NOISE),
        (budget / HEADROOM, math.inf),
        (budget, math.inf),
    ]
    for max_votes, max_pixel_noise in limits_by_preference:
        for series in candidates:
            affordable = costs.affordable(series, max_votes)
            if affordable and affordable[0].get(PIXEL, 0) <= max_pixel_noise:
                return affordable[0]
    raise costs.over_budget_error(candidates)
