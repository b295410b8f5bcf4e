"""Turning an index into an attack row."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from tss_ray.attacks.comparison import Claims
from tss_ray.attacks.defender import Defender, Subject
from tss_ray.attacks.methods import Hit, Search
from tss_ray.attacks.rows import BROKEN, HELD, NOT_ATTACKED, PREDICTIONS
from tss_ray.attacks.space import Space, hull
from tss_ray.data.corruptions import Corruptions
from tss_ray.errors import one_line
from tss_ray.jobs.attack_section import AttackSpec, Method, Model
from tss_ray.models.devices import check_alive
from tss_ray.runs.pictures import thumbnail
from tss_ray.runs.plan import Assignment
from tss_ray.runs.rows import Row, error_row
from tss_ray.threats.threat import Threat


@dataclass(frozen=True)
class Outcome:
    """How one model fared on one image."""

    prediction: int | None
    target: int
    hits: list[tuple[Method, Hit]]
    samples: int


class Attacker:
    def __init__(
        self, assignment: Assignment, device: str, claims: Claims | None, corruptions: Corruptions | None
    ) -> None:
        self._assignment, self._job, self._claims, self._corruptions = assignment, assignment.job, claims, corruptions
        self._spec = assignment.job.attack or AttackSpec()
        self._sets = self._spec.sets(assignment.job.threat)
        self._classifier = assignment.classifier(device)

    def row(self, index: int, label: int | None, checkpoint: Callable[[], None] = lambda: None) -> Row:
        source, started = self._assignment.source, time.perf_counter()
        try:
            digest, image = source.digest(index), source.read(index, self._assignment.form)
            with self._classifier.evaluating():
                outcomes = self._outcomes(index, image, label, checkpoint)
                corrupted, samples = self._corrupted(index, checkpoint)
            columns = self._columns(image, outcomes)
        except (Exception, SystemExit) as error:
            check_alive(self._classifier.device)
            return error_row(index, source.name(index), label, one_line(error))
        samples += sum({id(each): each.samples for each in outcomes.values()}.values())
        row = {"index": index, "name": source.name(index), "label": label, "digest": digest, "samples": samples}
        return row | columns | {"corruptions": corrupted, "seconds": time.perf_counter() - started}

    def _subject(self, image: torch.Tensor, model: Model, checkpoint: Callable[[], None]) -> Subject:
        return Subject(self._classifier, image, self._job.smoothing, self._job.seed, model == "smoothed", checkpoint)

    def _outcomes(
        self, index: int, image: torch.Tensor, label: int | None, checkpoint: Callable[[], None]
    ) -> dict[Model, Outcome]:
        outcomes: dict[Model, Outcome] = {}
        for model in self._spec.models:
            target, sets = label, self._sets
            if model == "smoothed" and self._claims and (certified := self._claims.certified_set(index)):
                # Last, so that it changes no earlier vote: a break elsewhere must not hide one inside the certificate.
                target = self._claims.by_index[index].target
                sets = sets if certified in sets else [*sets, certified]
            if outcomes and not self._job.noise.keys:  # without noise the two models are one
                outcomes[model] = outcomes["smoothed"]
            else:
                outcomes[model] = self._attack(self._subject(image, model, checkpoint), target, sets)
        return outcomes

    def _attack(self, subject: Subject, target: int | None, sets: list[Threat]) -> Outcome:
        prediction, leader = subject.predict(self._job.alpha)
        target, reach = leader if target is None else target, hull(sets)
        defender = Defender(subject, target, reach, self._job.alpha)
        hits: list[tuple[Method, Hit]] = []
        doubtful = self._spec.methods and (subject.exact or prediction != target) and reach.holds(reach.identity)
        if doubtful and (finding := defender.confirm(reach.identity)):
            hits = [(method, Hit(reach.identity, finding)) for method in self._spec.methods]
        for threat in sets:
            search = Search(defender, Space(threat), self._spec)
            for method in self._spec.methods:
                known = any(by == method and threat.holds(hit.point) for by, hit in hits)
                if not known and (found := search.run(method)):
                    hits.append((method, found))
        return Outcome(prediction, target, hits, subject.samples)

    def _corrupted(self, index: int, checkpoint: Callable[[], None]) -> tuple[list[Row] | None, int]:
        if self._corruptions is None:
            return None, 0
        entries, samples = [], 0
        for (name, severity), source in self._corruptions.sets.items():
            checkpoint()
            image = source.read(index, self._assignment.form)
            entry: Row = {"name": name, "severity": severity, "label": self._corruptions.labels[index]}
            for model in self._spec.models:
                subject = self._subject(image, model, checkpoint)
                entry[PREDICTIONS[model]] = subject.predict(self._job.alpha)[0]
                samples += subject.samples
            entries.append(entry)
        return entries, samples

    def _columns(self, image: torch.Tensor, outcomes: dict[Model, Outcome]) -> Row:
        first = outcomes[self._spec.models[0]]
        columns: Row = {PREDICTIONS[model]: outcome.prediction for model, outcome in outcomes.items()}
        columns |= {"target": first.target, "verdict": self._verdict(first)}
        columns["plain_verdict"] = self._verdict(outcomes["plain"]) if "plain" in outcomes else None
        columns["breaks"] = [
            {"model": model, "method": method, "witness": _as_json(hit)}
            | {"sets": [number for number, threat in enumerate(self._sets) if threat.holds(hit.point)]}
            for model, outcome in outcomes.items()
            for method, hit in outcome.hits
        ]
        if hit := self._hit_in_threat(first):
            attacked = self._job.smoothing.attack(image[None], hit.point)[0]
            columns |= {"reason": hit.finding.reason, "witness": _as_json(hit)}
            columns |= {"picture": thumbnail(image), "witness_picture": thumbnail(attacked)}
        return columns

    def _hit_in_threat(self, outcome: Outcome) -> Hit | None:
        return next((hit for _, hit in outcome.hits if self._job.threat.holds(hit.point)), None)

    def _verdict(self, outcome: Outcome) -> str:
        return BROKEN if self._hit_in_threat(outcome) else HELD if self._spec.methods else NOT_ATTACKED


def _as_json(hit: Hit) -> str:
    return json.dumps(hit.finding.witness, separators=(",", ":"))
