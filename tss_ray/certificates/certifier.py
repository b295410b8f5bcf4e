"""One image from start to finish: choose the method and the class, and assemble the certificate."""

import math
from dataclasses import dataclass, field

import torch

from tss_ray.certificates.anchored import Anchored
from tss_ray.certificates.exact import Exact
from tss_ray.certificates.method import Method
from tss_ray.certificates.options import MAX_VOTES, Options
from tss_ray.certificates.pooled.method import Pooled
from tss_ray.certificates.precedent import Precedents
from tss_ray.certificates.prediction import FIRST_LOOK
from tss_ray.certificates.result import OUT_OF_VOTES, Certificate, Verdict
from tss_ray.certificates.steered.method import Steered
from tss_ray.certificates.threshold import OneAnchor
from tss_ray.certificates.witness import Challenger
from tss_ray.errors import InputError
from tss_ray.models.classifier import Classifier
from tss_ray.threats.declarations import check_plugins
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.stream import NoiseStream
from tss_ray.voting.model_voter import ModelVoter

_SHAPES_KEPT = 8
_FAR_BEHIND = 1 / 3  # of the leading class's votes


def choose(image: torch.Tensor, smoothing: Smoothing, options: Options) -> Method:
    """The first method that applies. The choice depends on no vote, so it spends none of alpha."""
    for kind in (Exact, Anchored, Steered, Pooled, OneAnchor):
        if (method := kind(image, smoothing, options)).applies():
            return method
    raise InputError(f"no certificate covers {' with '.join(smoothing.threat.keys)}")


def least_votes(image: torch.Tensor, smoothing: Smoothing, options: Options) -> float:
    """A forecast of the cost when every vote wins; infinite where the default budget cannot reach."""
    method = choose(image, smoothing, options)
    votes, budget = method.forecast(), method.budget()
    if votes <= budget:
        return min(votes + FIRST_LOOK, budget)
    return votes if options.max_samples else math.inf


@dataclass(frozen=True)
class Certifier:
    classifier: Classifier
    smoothing: Smoothing
    options: Options
    _precedents: dict[torch.Size, Precedents] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        self.options.check(self.smoothing)

    async def certify(self, image: torch.Tensor, label: int | None) -> Certificate:
        """`image` has passed `as_image`."""
        smoothing, options, threat = self.smoothing, self.options, self.smoothing.threat
        stream = NoiseStream.for_image(image, options.seed, self.classifier.device)
        voter = ModelVoter(self.classifier, image, smoothing, stream, options.max_samples or MAX_VOTES)
        if threat.plugins or smoothing.noise.plugins:
            check_plugins(smoothing, voter.image)
        shared = self._precedents.get(image.shape)
        method = shared.method if shared else choose(voter.image, smoothing, options)
        if not (shared or smoothing.paths or method.exact) and len(self._precedents) < _SHAPES_KEPT:
            shared = self._precedents[image.shape] = Precedents(method)
        if not voter.remaining or (method.exact and method.forecast() > voter.budget):
            return Certificate(OUT_OF_VOTES.verdict, label, None, 0, reason=OUT_OF_VOTES.reason)
        prediction, support = await method.predict(voter)
        label = self._checked(int(support.argmax()) if label is None else label)
        counted = image[0].numel() if smoothing.noise.keys else 1
        clean_votes = 0 if prediction is None else counted if method.exact else voter.votes
        voter.votes = voter.wins = 0
        challenger, found = Challenger(voter, threat, label, options.alpha), None
        # Rivals that tie with each other give no prediction. A witness here still saves the path's geometry.
        beaten = prediction not in (None, label) or support[label] < _FAR_BEHIND * support.max()
        if not method.exact and beaten and threat.holds(threat.identity):
            found = (await challenger.challenge(threat.identity)).finding
        if found is None:
            voter.budget = method.budget()
            found = await (shared or method).prove(voter, challenger, label)
        if (found.verdict == Verdict.CERTIFIED or found.radius is not None) and threat.holds(threat.identity):
            prediction = label
        win_rate = voter.wins / voter.votes if voter.votes and found.verdict == Verdict.UNDECIDED else found.win_rate
        details = found.radius, found.witness, found.reason, found.win_rates, win_rate, clean_votes
        return Certificate(found.verdict, label, prediction, voter.samples, *details)

    def _checked(self, label: int) -> int:
        if not 0 <= label < self.classifier.classes:
            raise InputError(f"label {label} is not one of the model's {self.classifier.classes} classes")
        return label
