"""One image from start to finish: choose the class and the method, and assemble the certificate."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from tss_ray.certificates import anchored, exact, pooled, threshold
from tss_ray.certificates.cells import Cells
from tss_ray.certificates.options import MAX_VOTES, Options
from tss_ray.certificates.prediction import predict
from tss_ray.certificates.result import OUT_OF_VOTES, Certificate, Finding, Verdict
from tss_ray.certificates.search import SEARCH_VOTES, find_witness
from tss_ray.certificates.votes import ModelVoter
from tss_ray.certificates.witness import Challenger
from tss_ray.errors import InputError
from tss_ray.models.classifier import Classifier
from tss_ray.stats.evidence import sure_votes
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.stream import NoiseStream

DEFAULT_VOTES = 100_000
_FIRST_LOOK, _PREDICTION_VOTES = 16, 256
_LONG_PATH_FACTOR = 10  # a long path's default budget, over its cost when every vote wins


@dataclass(frozen=True)
class Certifier:
    classifier: Classifier
    smoothing: Smoothing
    options: Options

    def __post_init__(self) -> None:
        self.options.check(self.smoothing)

    def certify(
        self, image: torch.Tensor, label: int | None, checkpoint: Callable[[], None] = lambda: None
    ) -> Certificate:
        """`image` has passed `as_image`. `checkpoint` is called between batches, and may raise to stop the work."""
        stream = NoiseStream.for_image(image, self.options.seed, self.classifier.device)
        budget = self.options.max_samples or MAX_VOTES
        voter = ModelVoter(self.classifier, image, self.smoothing, stream, budget, checkpoint)
        passes = exact.passes_needed(self.smoothing, self.options, *image.shape[1:])
        if not voter.remaining or (passes or 0) > budget:
            return Certificate(OUT_OF_VOTES.verdict, label, None, 0, reason=OUT_OF_VOTES.reason)
        with self.classifier.evaluating():
            if passes:
                shifts = exact.Shifts(voter)
                prediction, leader = shifts.predict()
                label = self._checked(leader if label is None else label)
                found = shifts.prove(label, with_radius=self.options.radius is not None)
            else:
                # These votes choose the class, and are then thrown away.
                prediction, counts = predict(
                    voter, self.options.alpha, min(_PREDICTION_VOTES, max(budget // 4, _FIRST_LOOK))
                )
                label = self._checked(int(counts.argmax()) if label is None else label)
                found = self._sample(voter, label, misread=prediction not in (None, label))
        threat = self.smoothing.threat
        if (found.verdict == Verdict.CERTIFIED or found.radius is not None) and threat.holds(threat.identity):
            prediction = label
        return Certificate(
            found.verdict, label, prediction, voter.samples, found.radius, found.witness, found.reason, found.win_rates
        )

    def least_votes(self, image: torch.Tensor) -> float:
        """A forecast of the cost when every vote wins; infinite where the default budget cannot reach."""
        smoothing, options, threat = self.smoothing, self.options, self.smoothing.threat
        if passes := exact.passes_needed(smoothing, options, *image.shape[1:]):
            return passes
        if threat.geometric is None:
            votes = threshold.least_votes(smoothing, options)
            budget = options.max_samples or DEFAULT_VOTES
            return min(votes + _FIRST_LOOK, budget) if votes <= budget else math.inf
        if options.method == "paper":
            return anchored.least_votes(image, smoothing, options)
        cells, l2 = Cells.of(image, smoothing), 0.0 if options.radius == "l2" else threat.l2 or 0.0
        votes = max(cells.least_votes(l2), sure_votes(float(cells.floors(l2)[0, 0]), options.alpha)) + _FIRST_LOOK
        return votes if options.max_samples or votes <= _path_budget(cells) else math.inf

    def _sample(self, voter: ModelVoter, label: int, misread: bool) -> Finding:
        smoothing, options, threat = self.smoothing, self.options, self.smoothing.threat
        challenger = Challenger(voter, threat, label, options.alpha)
        if misread and threat.holds(threat.identity) and (found := challenger.challenge(threat.identity).finding):
            return found
        if threat.geometric is None:
            fixed_size = options.method == "paper" or options.radius
            voter.budget = options.max_samples or DEFAULT_VOTES + (
                SEARCH_VOTES + 2 * _PREDICTION_VOTES if fixed_size else 0
            )
            return threshold.prove(voter, challenger, smoothing, options, label)
        if options.method == "paper":
            found = anchored.prove(
                voter, challenger, anchored.Anchors.of(voter.image, smoothing, options), options, label
            )
        else:
            cells = Cells.of(voter.image, smoothing)
            voter.budget = options.max_samples or _path_budget(cells)
            found = pooled.prove(voter, challenger, cells, options, label)
        # The pooled votes have already searched the path, but not the ball around it.
        if found.verdict == Verdict.UNDECIDED and (threat.l2 or options.method == "paper"):
            attack = find_witness(voter, challenger, threat, label)
            if attack and attack.verdict == Verdict.REFUTED:
                return replace(attack, radius=found.radius, win_rates=found.win_rates)
        return found

    def _checked(self, label: int) -> int:
        if not 0 <= label < self.classifier.classes:
            raise InputError(f"label {label} is not one of the model's {self.classifier.classes} classes")
        return label


def _path_budget(cells: Cells) -> int:
    return round(min(max(DEFAULT_VOTES, _LONG_PATH_FACTOR * cells.least_votes()), MAX_VOTES))
