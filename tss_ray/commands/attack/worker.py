"""Turning an index into an attack row."""

import json
from dataclasses import dataclass
from functools import cached_property

import torch

from tss_ray.certificates.options import MAX_VOTES
from tss_ray.commands.attack.comparison import Certificates
from tss_ray.commands.attack.methods import Hit, Search
from tss_ray.commands.attack.rows import BROKEN, HELD, NOT_ATTACKED, PREDICTIONS
from tss_ray.commands.attack.space import SearchSpace
from tss_ray.commands.attack.target import Target, clean_answer
from tss_ray.config.attack_section import AttackSpec, Method, Model
from tss_ray.data.corruptions import Corruptions
from tss_ray.runs.execution.worker import Worker
from tss_ray.runs.rows import Row
from tss_ray.sampling.model_voter import ModelVoter
from tss_ray.sampling.streams import NoiseStream
from tss_ray.threats.threat import Threat


@dataclass(frozen=True)
class Outcome:
    """How one model fared on one image."""

    prediction: int | None
    target: int
    hits: list[tuple[Method, Hit]]
    samples: int


class AttackWorker(Worker):
    claims: Certificates | None = None
    corruptions: Corruptions | None = None

    @property
    def _spec(self) -> AttackSpec:
        return self.job.attack or AttackSpec()

    @cached_property
    def _sets(self) -> list[Threat]:
        return self._spec.sets(self.job.threat)

    async def columns(self, index: int, image: torch.Tensor, label: int | None) -> Row:
        outcomes = await self._outcomes(index, image, label)
        corrupted, samples = await self._corrupted(index)
        samples += sum({id(each): each.samples for each in outcomes.values()}.values())
        return self._columns(image, outcomes) | {"samples": samples, "corruptions": corrupted}

    def voter(self, image: torch.Tensor, model: Model) -> ModelVoter:
        stream = NoiseStream.for_image(image, self.job.seed, self.classifier.device, purpose="attack")
        return ModelVoter(self.classifier, image, self.smoother, stream, MAX_VOTES, smoothed=model == "smoothed")

    async def _outcomes(self, index: int, image: torch.Tensor, label: int | None) -> dict[Model, Outcome]:
        outcomes: dict[Model, Outcome] = {}
        for model in self._spec.models:
            target, sets = label, self._sets
            if model == "smoothed" and self.claims and (certified := self.claims.certified_set(index)):
                # Last, so that it changes no earlier vote: a break elsewhere must not hide one inside the certificate.
                target = self.claims.by_index[index].target
                sets = sets if certified in sets else [*sets, certified]
            if outcomes and not self.job.noise.keys:  # without noise the two models are one
                outcomes[model] = outcomes["smoothed"]
            else:
                outcomes[model] = await self._attack(self.voter(image, model), target, sets)
        return outcomes

    async def _attack(self, voter: ModelVoter, target: int | None, sets: list[Threat]) -> Outcome:
        prediction, leader = await clean_answer(voter, self.job.alpha)
        target, reach = leader if target is None else target, Threat.hull(*sets)
        defender = Target(voter, target, reach, self.job.alpha)
        hits: list[tuple[Method, Hit]] = []
        doubtful = self._spec.methods and (defender.exact or prediction != target) and reach.holds(reach.identity)
        if doubtful and (finding := await defender.confirm(reach.identity)):
            hits = [(method, Hit(reach.identity, finding)) for method in self._spec.methods]
        for threat in sets:
            search = Search(defender, SearchSpace(threat), self._spec)
            for method in self._spec.methods:
                known = any(by == method and threat.holds(hit.point) for by, hit in hits)
                if not known and (found := await search.run(method)):
                    hits.append((method, found))
        return Outcome(prediction, target, hits, voter.samples)

    async def _corrupted(self, index: int) -> tuple[list[Row] | None, int]:
        if self.corruptions is None:
            return None, 0
        entries, samples = [], 0
        for (name, severity), source in self.corruptions.sets.items():
            image = source.read(index, self.worker_config.form)
            entry: Row = {"name": name, "severity": severity, "label": self.corruptions.labels[index]}
            for model in self._spec.models:
                voter = self.voter(image, model)
                entry[PREDICTIONS[model]] = (await clean_answer(voter, self.job.alpha))[0]
                samples += voter.samples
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
            columns |= {"reason": hit.finding.reason, "witness": _as_json(hit)}
            columns |= self.pictures(image, hit.finding.witness or {})
        return columns

    def _hit_in_threat(self, outcome: Outcome) -> Hit | None:
        return next((hit for _, hit in outcome.hits if self.job.threat.holds(hit.point)), None)

    def _verdict(self, outcome: Outcome) -> str:
        return BROKEN if self._hit_in_threat(outcome) else HELD if self._spec.methods else NOT_ATTACKED


def _as_json(hit: Hit) -> str:
    return json.dumps(hit.finding.witness, separators=(",", ":"))
