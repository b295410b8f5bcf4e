"""Random, Random+ and PGD (Li et al. 2021, "Details on Attacks"). They only propose: `Target.confirm` decides."""

import math
from dataclasses import dataclass

import numpy as np

from tss_ray.certificates.result import Finding
from tss_ray.commands.attack.space import SearchSpace
from tss_ray.commands.attack.target import Looks, Target
from tss_ray.config.attack_section import AttackSpec, Method
from tss_ray.sampling.descent import descend
from tss_ray.sampling.votes import pick
from tss_ray.stats.lattice import Floats
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Points

_FINALISTS, _FINAL_VOTES = 3, 100
_SAFE_DEVIATIONS = 2.5  # a point whose lead is this clear gets no more votes
_CLIMBERS_KEPT, _LEAST_CLIMBERS = 2 / 3, 8  # at each step of PGD on a smoothed model
_PERTURBED_PLAIN, _PERTURBED_SMOOTHED, _PERTURBED_BY_PGD = 32, 8, 2
_GRADIENT_COPIES = 32


@dataclass(frozen=True)
class Hit:
    point: Points
    finding: Finding


@dataclass(frozen=True)
class Search:
    defender: Target
    space: SearchSpace
    spec: AttackSpec

    async def run(self, method: Method) -> Hit | None:
        starts = self.space.draw(self.defender.voter.stream, self.spec.starts, towards_ends=method != "random")
        looks = await self.defender.look(self.space.points(starts), self.spec.votes)
        found = await self._rout(looks) or (await self._climb(starts, looks) if method == "pgd" else looks)
        if isinstance(found, Hit):
            return found
        if self.space.threat.ball:
            found = await self._perturbed(found, self.spec.steps if method == "pgd" else 1)
        return await self._settle(found)

    async def attempt(self, point: Points) -> Hit | None:
        finding = await self.defender.confirm(point)
        return Hit(point, finding) if finding else None

    async def _rout(self, looks: Looks) -> Hit | None:
        """A point at which one rival took every vote is worth confirming at once."""
        worst = looks.weakest(1)
        return await self.attempt(worst.points) if worst.leads[0] == -worst.votes else None

    async def _climb(self, climbers: Floats, looks: Looks) -> Hit | Looks:
        """Each climber moves to its neighbour of highest loss. Every point on the way is a candidate, seen once."""
        losses = dict(zip(_places(climbers), looks.losses, strict=True))
        for _ in range(self.spec.steps if len(self.space.steps) else 0):
            around = self.space.neighbours(climbers)
            rows = around.reshape(-1, around.shape[-1])
            places = _places(rows)
            if new := {place: row for place, row in zip(places, rows, strict=True) if place not in losses}:
                fresh = await self.defender.look(self.space.points(np.array(list(new.values()))), self.spec.votes)
                if hit := await self._rout(fresh):
                    return hit
                losses.update(zip(new, fresh.losses, strict=True))
                looks = looks.beside(fresh).weakest(self.spec.starts)
            heights = np.reshape([losses[place] for place in places], around.shape[:2])
            kept = max(math.ceil(len(climbers) * _CLIMBERS_KEPT), _LEAST_CLIMBERS)
            best = np.argsort(-heights.max(axis=1), kind="stable")[: None if self.defender.exact else kept]
            climbers = around[best, heights[best].argmax(axis=1)]
        return looks

    async def _settle(self, looks: Looks) -> Hit | None:
        """Ever more votes for ever fewer points, then fresh ones for the last few."""
        if self.defender.exact:
            return await self._rout(looks)
        while len(looks) > _FINALISTS or looks.votes < _FINAL_VOTES:
            unsafe = int(np.sum(looks.leads <= _SAFE_DEVIATIONS * math.sqrt(looks.votes)))
            if not unsafe:
                return None
            looks = await self._closer(looks.weakest(min(max(math.ceil(len(looks) / 3), _FINALISTS), unsafe)))
        suspects = int(np.sum(looks.leads < math.sqrt(looks.votes)))
        points = looks.weakest(suspects).points
        # A confirmation gives up when the label starts well, so a lone suspect gets several.
        for turn in range(_FINALISTS if suspects else 0):
            if hit := await self.attempt(pick(points, turn % suspects)):
                return hit
        return None

    async def _closer(self, looks: Looks) -> Looks:
        return looks.plus(await self.defender.look(looks.points, min(2 * looks.votes, _FINAL_VOTES)))

    async def _perturbed(self, looks: Looks, steps: int) -> Looks:
        """The weakest points, each with the ℓ₂ change that `steps` gradient steps find. One step is FGSM."""
        exact = self.defender.exact
        count = _PERTURBED_PLAIN if exact else _PERTURBED_SMOOTHED if steps == 1 else _PERTURBED_BY_PGD
        while not exact and len(looks) > 3 * count:
            looks = await self._closer(looks.weakest(math.ceil(len(looks) / 3)))
        looks = looks.weakest(count)
        voter, label, threat = self.defender.voter, self.defender.label, self.space.threat
        starts = [pick(looks.points, index) for index in range(len(looks))]
        ends = [await descend(voter, start, threat, label, steps, _GRADIENT_COPIES, strict=True) for start in starts]
        points = {key: np.concatenate([end[key] for end in ends]) for key in threat.keys}
        return await self.defender.look(points, self.spec.votes)


def usual_passes(spec: AttackSpec, threat: Threat) -> float:
    """A rough forecast for an image that holds. Screening adds about two thirds to the first look."""
    columns = len(SearchSpace(threat).steps)
    points = spec.starts * (1.7 * len(spec.methods) + ("pgd" in spec.methods) * spec.steps * columns**1.5 / 4)
    return len(spec.sets(threat)) * points * sum(spec.votes if model == "smoothed" else 1 for model in spec.models)


def _places(rows: Floats) -> list[bytes]:
    """Keys on which a step there and back returns to the same place, whatever the rounding."""
    return [row.tobytes() for row in rows.round(9) + 0.0]
