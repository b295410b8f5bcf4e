"""Random, Random+ and PGD (Li et al. 2021, "Details on Attacks"). They only propose: `Defender.confirm` decides."""

import math
from dataclasses import dataclass

import numpy as np

from tss_ray.attacks.defender import Defender, Looks
from tss_ray.attacks.space import Space
from tss_ray.certificates.result import Finding
from tss_ray.certificates.votes import pick
from tss_ray.jobs.attack_section import AttackSpec, Method
from tss_ray.stats.spread import Floats
from tss_ray.threats.base import Points
from tss_ray.threats.threat import Threat

_FINALISTS, _FINAL_VOTES = 3, 100
_SAFE_DEVIATIONS = 2.5  # a point whose lead is this clear gets no more votes
_CLIMBERS_KEPT, _LEAST_CLIMBERS = 2 / 3, 8  # at each step of PGD on a smoothed model
_PERTURBED_PLAIN, _PERTURBED_SMOOTHED, _PERTURBED_BY_PGD = 32, 8, 2


@dataclass(frozen=True)
class Hit:
    point: Points
    finding: Finding


@dataclass(frozen=True)
class Search:
    defender: Defender
    space: Space
    spec: AttackSpec

    def run(self, method: Method) -> Hit | None:
        starts = self.space.draw(self.defender.subject.stream, self.spec.starts, towards_ends=method != "random")
        looks = self.defender.look(self.space.points(starts), self.spec.votes)
        found = self._rout(looks) or (self._climb(starts, looks) if method == "pgd" else looks)
        if isinstance(found, Hit):
            return found
        if self.space.threat.l2:
            found = self._perturbed(found, self.spec.steps if method == "pgd" else 1)
        return self._settle(found)

    def attempt(self, point: Points) -> Hit | None:
        finding = self.defender.confirm(point)
        return Hit(point, finding) if finding else None

    def _rout(self, looks: Looks) -> Hit | None:
        """A point at which one rival took every vote is worth confirming at once."""
        worst = looks.weakest(1)
        return self.attempt(worst.points) if worst.leads[0] == -worst.votes else None

    def _climb(self, climbers: Floats, looks: Looks) -> Hit | Looks:
        """Each climber moves to its neighbour of highest loss. Every point on the way is a candidate, seen once."""
        losses = dict(zip(_places(climbers), looks.losses, strict=True))
        for _ in range(self.spec.steps):
            around = self.space.neighbours(climbers)
            if around.size == 0:
                break
            rows = around.reshape(-1, around.shape[-1])
            places = _places(rows)
            if new := {place: row for place, row in zip(places, rows, strict=True) if place not in losses}:
                fresh = self.defender.look(self.space.points(np.array(list(new.values()))), self.spec.votes)
                if hit := self._rout(fresh):
                    return hit
                losses.update(zip(new, fresh.losses, strict=True))
                looks = looks.beside(fresh).weakest(self.spec.starts)
            heights = np.reshape([losses[place] for place in places], around.shape[:2])
            kept = max(math.ceil(len(climbers) * _CLIMBERS_KEPT), _LEAST_CLIMBERS)
            best = np.argsort(-heights.max(axis=1), kind="stable")[: None if self.defender.subject.exact else kept]
            climbers = around[best, heights[best].argmax(axis=1)]
        return looks

    def _settle(self, looks: Looks) -> Hit | None:
        """Ever more votes for ever fewer points, then fresh ones for the last few."""
        if self.defender.subject.exact:
            return self._rout(looks)
        while len(looks) > _FINALISTS or looks.votes < _FINAL_VOTES:
            unsafe = int(np.sum(looks.leads <= _SAFE_DEVIATIONS * math.sqrt(looks.votes)))
            if not unsafe:
                return None
            looks = self._closer(looks.weakest(min(max(math.ceil(len(looks) / 3), _FINALISTS), unsafe)))
        suspects = int(np.sum(looks.leads < math.sqrt(looks.votes)))
        points = looks.weakest(suspects).points
        # A confirmation gives up when the label starts well, so a lone suspect gets several.
        attempts = (self.attempt(pick(points, turn % suspects)) for turn in range(_FINALISTS if suspects else 0))
        return next(filter(None, attempts), None)

    def _closer(self, looks: Looks) -> Looks:
        return looks.plus(self.defender.look(looks.points, min(2 * looks.votes, _FINAL_VOTES)))

    def _perturbed(self, looks: Looks, steps: int) -> Looks:
        """The weakest points, each with the ℓ₂ change that `steps` gradient steps find. One step is FGSM."""
        exact = self.defender.subject.exact
        count = _PERTURBED_PLAIN if exact else _PERTURBED_SMOOTHED if steps == 1 else _PERTURBED_BY_PGD
        while not exact and len(looks) > 3 * count:
            looks = self._closer(looks.weakest(math.ceil(len(looks) / 3)))
        looks = looks.weakest(count)
        changes = [self._change(pick(looks.points, index), steps) for index in range(len(looks))]
        return self.defender.look(looks.points | {"l2": np.stack(changes)}, self.spec.votes)

    def _change(self, point: Points, steps: int) -> Floats:
        subject, norm = self.defender.subject, self.space.threat.l2 or 0.0
        change = np.zeros(subject.image.shape)
        for _ in range(steps):
            slope = subject.slope(point | {"l2": change[None]}, self.defender.label)
            if slope is None:
                break
            change += slope.cpu().numpy() * norm * min(2.5 / steps, 1)
            change /= max(np.linalg.norm(change) / norm, 1)
        if not change.any():  # without gradients, a random direction is the best there is
            change = subject.stream.normal(*change.shape).cpu().numpy()
        change *= norm * (1 - 1e-9) / np.linalg.norm(change)
        decimals = 4 - math.floor(math.log10(np.abs(change).max()))
        return np.trunc(change * 10.0**decimals) / 10.0**decimals  # short as text, and no further out


def usual_passes(spec: AttackSpec, threat: Threat) -> float:
    """A rough forecast for an image that holds. Screening adds about two thirds to the first look."""
    columns = sum({"translation": 2, "l2": 0}.get(key, 1) for key in threat.keys)
    points = spec.starts * (1.7 * len(spec.methods) + ("pgd" in spec.methods) * spec.steps * columns**1.5 / 4)
    return len(spec.sets(threat)) * points * sum(spec.votes if model == "smoothed" else 1 for model in spec.models)


def _places(rows: Floats) -> list[bytes]:
    """Keys on which a step there and back returns to the same place, whatever the rounding."""
    return [row.tobytes() for row in rows.round(9) + 0.0]
