"""Turning an image into a row of an attack."""

import json
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from tss_ray.certificates.options import MAX_VOTES
from tss_ray.commands.attack.comparison import StoredCertificates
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
    target: int  # the class that was attacked
    hits: list[tuple[Method, Hit]]
    samples: int


class AttackWorker(Worker):
    """Holds the model on one device, and attacks the images that it is given."""

    certificates: StoredCertificates | None = None
    corruptions: Corruptions | None = None

    @property
    def _spec(self) -> AttackSpec:
        return self.job.attack or AttackSpec()

    @cached_property
    def _sets(self) -> list[Threat]:
        """The job's threat, and then the wider sets of `attack.beyond`."""
        return self._spec.sets(self.job.threat)

    async def columns(self, index: int, image: torch.Tensor, label: int | None) -> Row:
        outcomes = await self._attack_each_model(index, image, label)
        corrupted, corruption_samples = await self._classify_corrupted(index)
        samples = corruption_samples + sum(outcome.samples for outcome in outcomes.values())
        return self._outcome_columns(image, outcomes) | {"samples": samples, "corruptions": corrupted}

    def voter(self, image: torch.Tensor, model: Model) -> ModelVoter:
        stream = NoiseStream.for_image(image, self.job.seed, self.classifier.device, purpose="attack")
        return ModelVoter(self.classifier, image, self.smoother, stream, MAX_VOTES, smoothed=model == "smoothed")

    async def _attack_each_model(self, index: int, image: torch.Tensor, label: int | None) -> dict[Model, Outcome]:
        outcomes: dict[Model, Outcome] = {}
        for model in self._spec.models:
            if model == "smoothed":
                outcomes[model] = await self._attack_smoothed(index, image, label)
            elif "smoothed" in outcomes and not self.job.noise.scaled_keys:  # without noise the two models are one
                outcomes[model] = replace(outcomes["smoothed"], samples=0)
            else:
                outcomes[model] = await self._attack(self.voter(image, model), label, self._sets)
        return outcomes

    async def _attack_smoothed(self, index: int, image: torch.Tensor, label: int | None) -> Outcome:
        """Attacks the smoothed model. Where the image has a certificate, its class and its set are attacked too."""
        sets = self._sets
        if self.certificates and (certified_set := self.certificates.certified_set(index)):
            label = self.certificates.by_index[index].target
            # A break elsewhere must not hide one inside the certificate. It goes last, so it changes no earlier vote.
            if certified_set not in sets:
                sets = [*sets, certified_set]
        return await self._attack(self.voter(image, "smoothed"), label, sets)

    async def _attack(self, voter: ModelVoter, label: int | None, sets: list[Threat]) -> Outcome:
        """Runs every method on every set. Without a label, the class that leads on the clean image is attacked."""
        clean = await clean_answer(voter, self.job.alpha)
        if label is None:
            label = clean.top_class
        hull = Threat.hull(*sets)
        target = Target(voter, label, hull, self.job.alpha)
        methods = self._spec.methods
        hits: list[tuple[Method, Hit]] = []

        # A failure without any attack counts for every method.
        may_fail_unattacked = target.deterministic or clean.prediction != label
        if methods and may_fail_unattacked and hull.holds(hull.identity):
            finding = await target.confirm(hull.identity)
            if finding:
                hits = [(method, Hit(hull.identity, finding)) for method in methods]

        for threat in sets:
            search = Search(target, SearchSpace(threat), self._spec)
            for method in methods:
                if any(finder == method and threat.holds(hit.point) for finder, hit in hits):
                    continue
                if hit := await search.run(method):
                    hits.append((method, hit))
        return Outcome(clean.prediction, label, hits, voter.samples)

    async def _classify_corrupted(self, index: int) -> tuple[list[Row] | None, int]:
        """Returns the answers on each corrupted copy of the image, and the forward passes that they took."""
        if self.corruptions is None:
            return None, 0
        entries = []
        samples = 0
        for (name, severity), source in self.corruptions.sets.items():
            image = source.read(index, self.worker_config.form)
            entry: Row = {"name": name, "severity": severity, "label": self.corruptions.labels[index]}
            for model in self._spec.models:
                voter = self.voter(image, model)
                entry[PREDICTIONS[model]] = (await clean_answer(voter, self.job.alpha)).prediction
                samples += voter.samples
            entries.append(entry)
        return entries, samples

    def _outcome_columns(self, image: torch.Tensor, outcomes: dict[Model, Outcome]) -> Row:
        main = outcomes[self._spec.models[0]]  # the smoothed model's, unless only the plain one is attacked
        columns: Row = {PREDICTIONS[model]: outcome.prediction for model, outcome in outcomes.items()}
        columns["target"] = main.target
        columns["verdict"] = self._verdict(main)
        columns["plain_verdict"] = self._verdict(outcomes["plain"]) if "plain" in outcomes else None
        columns["breaks"] = [
            {"model": model, "method": method, "witness": _witness_json(hit), "sets": self._sets_that_hold(hit)}
            for model, outcome in outcomes.items()
            for method, hit in outcome.hits
        ]
        if hit := self._hit_in_threat(main):
            columns |= {"reason": hit.finding.reason, "witness": _witness_json(hit)}
            columns |= self.pictures(image, hit.finding.witness or {})
        return columns

    def _sets_that_hold(self, hit: Hit) -> list[int]:
        return [number for number, threat in enumerate(self._sets) if threat.holds(hit.point)]

    def _hit_in_threat(self, outcome: Outcome) -> Hit | None:
        return next((hit for _, hit in outcome.hits if self.job.threat.holds(hit.point)), None)

    def _verdict(self, outcome: Outcome) -> str:
        if self._hit_in_threat(outcome):
            return BROKEN
        return HELD if self._spec.methods else NOT_ATTACKED


def _witness_json(hit: Hit) -> str:
    return json.dumps(hit.finding.witness, separators=(",", ":"))
