"""`noise: auto`: a short search on a few of the job's images (docs/tuning.md, "Without a search of your own").

It reads no label: an image counts if it keeps the plain model's answer. Its votes have another seed and reach no
certificate, so whatever it chooses, the certificates' level is alpha.
"""

import json
import math
import os
import time
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from tss_ray.certificates.bounds.chain import remembering_chains
from tss_ray.certificates.method import DEFAULT_VOTES
from tss_ray.certificates.witness_search import grid
from tss_ray.commands.certify.driver_memory import guarded_memory
from tss_ray.commands.certify.noise_candidates import Costs, candidate_noises
from tss_ray.commands.certify.pilot import MEASURING
from tss_ray.commands.certify.task import Certification
from tss_ray.config.fetching import fetched
from tss_ray.config.job import Job
from tss_ray.errors import InputError
from tss_ray.models.classifier import Classifier
from tss_ray.models.load import trained_noise
from tss_ray.models.pace import find_pace, seconds_a_pass
from tss_ray.runs.execution.engine import Observer
from tss_ray.runs.execution.local_engine import pilot_device
from tss_ray.runs.execution.plan import prepare
from tss_ray.runs.execution.task import Plan
from tss_ray.runs.execution.worker import one_torch_thread
from tss_ray.sampling.loop import lock_step, run_alone
from tss_ray.sampling.model_voter import ModelVoter, plain_answer
from tss_ray.sampling.streams import NoiseStream, search_seed
from tss_ray.sampling.votes import pick, size_of, votes_at
from tss_ray.smoothers import Smoother
from tss_ray.smoothers.base import NoiseSettings
from tss_ray.smoothers.scales import rounded
from tss_ray.threats.noise import is_setting, setting_keys
from tss_ray.transformations.base import Points
from tss_ray.wording import noise_phrase

_SECONDS = 90  # after which only each ladder's first rung is still tried
_SECONDS_AN_IMAGE = 120  # where the default budget would take longer, a smaller one is chosen
_SECONDS_A_TRIAL = 3
_IMAGES, _VOTES = (
    (12, 48),
    (12, 48),
)  # the least and the most of a trial; the votes are an image's, in each of two looks
_MOST_POINTS = 12
_HEADROOM = 4  # the budget over the cost when all votes win
_PRICE = 0.01  # the share of images that twice the votes must gain
_PAST_THE_PEAK = 0.05
_DOUBT = 0.2  # the span of win rates over which an image goes from lost to certified
_LEAST_IMAGES = 0.5  # that look certifiable, for a noise to be worth a run


class NothingCertifiable(InputError):
    """No noise that was tried is worth a run."""

    def __init__(self, finding: str, cause: str, noise: NoiseSettings, budget: int) -> None:
        super().__init__(finding, cause, noise, budget)
        self.finding, self.cause = finding, cause  # the cause is "noise" or "threat"
        self.noise, self.budget = noise, budget  # the best that was tried, and the votes that it was judged by

    def __str__(self) -> str:
        other = "narrow the threat" if self.cause == "threat" else "raise max_samples, which allows a weaker noise"
        return (
            f"{self.finding} Fit a denoiser with `tss train` and train.denoiser=true, or {other}. "
            f"To run anyway, set noise={json.dumps(self.noise)}"
        )


@dataclass(frozen=True)
class Trial:
    noise: NoiseSettings
    share: float  # of the images, that look certifiable
    votes: float  # an image, if all win

    @property
    def worth(self) -> float:
        return self.share - _PRICE * math.log2(self.votes)


def choose_noise(job: Job, observer: Observer) -> tuple[Job, dict[str, Any]]:
    """The job with a noise, perhaps with a budget too, and the record of the search."""
    all_ladders, plan, device = candidate_noises(job), prepare(job, Certification()), pilot_device(job)
    with guarded_memory(plan, device):
        return _choose(job, plan, all_ladders, device, observer)


def _choose(
    job: Job, plan: Plan, all_ladders: list[list[NoiseSettings]], device: str, observer: Observer
) -> tuple[Job, dict[str, Any]]:
    with one_torch_thread(), remembering_chains():
        classifier = plan.worker_config.classifier(device, plan.model)
        shape = plan.worker_config.shape or ()
        seconds = seconds_a_pass(classifier, shape, find_pace(classifier, shape, job.batch_size, job.channels_last))
        search = _Search(job, plan, classifier, seconds)
        observer.note(f"Choosing the noise on {len(search.answers)} of the images, without their labels")
        if not all(each.composes for own in job.smoothers for each in own.threat.transformations.values()):
            observer.note(f"  First {MEASURING}")
        trained = trained_noise(fetched(job.model))
        for budget in dict.fromkeys([_budget(job, seconds, classifier), job.max_samples]):
            if best := search.run(budget, all_ladders, trained, observer):
                break
        else:
            raise search.costs.out_of_reach(all_ladders)
        if not search.is_promising(best):
            raise search.nothing_certifiable(best)
    why = (
        f"Of {len(search.trials)} noises tried, it is the best trade of images for votes: about {best.share:.0%} of "
        f"{len(search.answers)} images look certifiable as the plain model's answer, from {best.votes:,.0f} votes each"
        + (". The model was trained on it" if best.noise == trained else "")
        + (f". max_samples is {budget:,}, so that no image takes long here" if budget != job.max_samples else "")
    )
    observer.note(f"Noise: {noise_phrase(best.noise, setting_keys())}. {why}.")
    return search.job.with_noise(best.noise), {"why": f"{why}.", "trials": list(map(asdict, search.trials))}


def _budget(job: Job, seconds_a_vote: float, classifier: Classifier) -> int | None:
    """A cluster's workers may be far faster than the driver."""
    elsewhere = job.engine == "ray" and (job.address or os.environ.get("RAY_ADDRESS") or "local") != "local"
    votes = max(_SECONDS_AN_IMAGE / seconds_a_vote, 1000)
    if job.max_samples or (elsewhere and classifier.device.type == "cpu") or votes >= DEFAULT_VOTES:
        return job.max_samples
    return int(float(f"{votes:.1g}"))


class _Search:
    def __init__(self, job: Job, plan: Plan, classifier: Classifier, seconds_a_vote: float) -> None:
        self.job, self._classifier, self.trials = job, classifier, list[Trial]()
        passes = _SECONDS_A_TRIAL / seconds_a_vote / len(job.smoothers)
        count = min(int(np.clip(passes / _VOTES[0], *_IMAGES)), len(plan.indexes))
        self._votes = int(np.clip(passes / count, *_VOTES))
        self.answers: list[tuple[torch.Tensor, int]] = []
        self._failures: list[InputError] = []  # of votes
        errors = []
        for place in np.linspace(0, len(plan.indexes) - 1, count).round().astype(int).tolist():
            try:
                image = plan.source.read(plan.indexes[place], plan.form)
                self.answers.append((image, run_alone(classifier, plain_answer(image))))
            except InputError as error:
                errors.append(error)
        if not self.answers:
            raise errors[0]

    def run(
        self,
        budget: int | None,
        all_ladders: list[list[NoiseSettings]],
        trained: NoiseSettings | None,
        observer: Observer,
    ) -> Trial | None:
        """Up each ladder from the least noise that the budget allows, then around the best, one key at a time."""
        self.job, self._observer = self.job.model_copy(update={"max_samples": budget}), observer
        self._budget, self.costs = budget or DEFAULT_VOTES, Costs(self.job, self._typical_image())
        deadline = time.monotonic() + _SECONDS
        if trained and self.costs(trained) <= self._budget:
            self._try(trained)
        for ladder in all_ladders:
            peak, votes = -math.inf, math.inf
            for noise in self.costs.within(ladder, self._budget / _HEADROOM) or self.costs.within(ladder, self._budget):
                trial = self._try(noise)
                levelled = trial.votes > 0.9 * votes and trial.worth <= peak + _PRICE
                if trial.worth < peak - _PAST_THE_PEAK or levelled or time.monotonic() > deadline:
                    break
                peak, votes = max(peak, trial.worth), trial.votes
        for key in self._best.noise if self.trials else ():
            for factor in (2, 0.5) if not is_setting(key) and isinstance(self._best.noise[key], int | float) else ():
                noise = self._best.noise | {key: rounded(factor * self._best.noise[key])}
                if time.monotonic() < deadline and self.costs(noise) <= self._budget / _HEADROOM:
                    self._try(noise)
        return self._best if self.trials else None

    @property
    def _best(self) -> Trial:
        return max(self.trials, key=lambda trial: (self.is_promising(trial), trial.worth))

    def is_promising(self, trial: Trial) -> bool:
        return trial.share * len(self.answers) >= _LEAST_IMAGES

    def nothing_certifiable(self, best: Trial) -> InputError:
        """It blames the threat only if that changes the plain model's answer on most of the images."""
        if len(self._failures) >= len(self.trials) * len(self.answers):
            return self._failures[0]
        kept = {
            name: sum(lock_step(self._classifier, [self._keeps(member.smoother, *each) for each in self.answers]))
            for name, member in self.job.members().items()
        }
        worst, count = min(kept, key=kept.__getitem__), len(self.answers)
        threat = f"threats.{worst}" if worst else "the threat"
        if 2 * kept[worst] < count:
            cause, why = "threat", f"Even without noise, {threat} changes the model's answer on {count - kept[worst]}"
        else:
            cause, why = "noise", f"The model cannot stand the noise: without it, the answer holds on {kept[worst]}"
        finding = (
            f"noise: auto tried {len(self.trials)} noises on {count} images, and none looks certifiable within "
            f"{self._budget:,} votes, so the run was not started. {why} of them."
        )
        return NothingCertifiable(finding, cause, best.noise, self._budget)

    def _typical_image(self) -> torch.Tensor:
        """Paths are longer where there is more detail."""
        images = sorted((image for image, _ in self.answers), key=lambda image: float(image.diff(dim=2).norm()))
        return images[len(images) // 2]

    def _try(self, noise: NoiseSettings) -> Trial:
        if earlier := [trial for trial in self.trials if trial.noise == noise]:
            return earlier[0]
        smoothers, votes = self.job.with_noise(noise).smoothers, self.costs(noise)
        rates = np.min(
            [lock_step(self._classifier, [self._weakest(own, *each) for each in self.answers]) for own in smoothers],
            axis=0,
        )
        needed = (1 + (votes / self._budget) ** (1 / 3)) / 2  # the cost grows about as (2p − 1)⁻³ at a win rate p
        chances = np.where(rates == 1, 1, np.clip((rates - needed) / _DOUBT + 0.5, 0, 1))
        self.trials.append(trial := Trial(noise, float(chances.mean()), votes))
        self._observer.note(
            f"  {noise_phrase(noise, setting_keys())}: {trial.share:.0%} look certifiable, from {votes:,.0f} votes"
        )
        return trial

    async def _weakest(self, smoother: Smoother, image: torch.Tensor, answer: int) -> float:
        """The answer's win rate at the worst of the threat's corners."""
        voter, points = self._voter(smoother, image, smoothed=True), _corners(smoother)
        repeats = self._votes // size_of(points)
        try:
            wins = (await voter.take(points, np.full(size_of(points), repeats), answer)).wins
            if wins.min() == repeats:
                return 1.0
            more = (await votes_at(voter, pick(points, int(wins.argmin())), self._votes, answer)).wins[0]
            return float((wins.min() + more) / (repeats + self._votes))
        except InputError as error:  # for that image's own row to report
            self._failures.append(error)
            return 0.0

    async def _keeps(self, smoother: Smoother, image: torch.Tensor, answer: int) -> bool:
        """Whether the plain model gives its answer at all the threat's corners."""
        answers = await self._voter(smoother, image, smoothed=False).answers(_corners(smoother))
        return bool((answers == answer).all())

    def _voter(self, smoother: Smoother, image: torch.Tensor, smoothed: bool) -> ModelVoter:
        stream = NoiseStream.for_image(image, search_seed(self.job.seed), self._classifier.device, "noise")
        return ModelVoter(self._classifier, image, smoother, stream, DEFAULT_VOTES, smoothed)


def _corners(smoother: Smoother) -> Points:
    points = grid(smoother.threat, levels=2)
    chosen = np.random.default_rng(0).permutation(size_of(points))[:_MOST_POINTS]
    return {key: values[chosen] for key, values in points.items()}
