"""The `threat` section: what the attacker may do."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from tss_ray.spec import at_key
from tss_ray.threats.keyed import Keyed
from tss_ray.transformations import registry
from tss_ray.transformations.base import Borders, Points, Transformation
from tss_ray.transformations.domains import Interval


class Threat(Keyed):
    """Each key has noise of its own, or else stands under pixel noise, as a path or as a ball."""

    padding: Literal["wrap", "reflect", "black"] = "wrap"

    @classmethod
    def read_keys(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """An empty key is refused: an attack that is named must not drop out of the certificate."""
        named = {key: registry.find(key, cls.model_fields) for key in given if key not in cls.model_fields}
        read = {key: str(given[key]).lower() for key in cls.model_fields if key in given}
        for key in registry.in_order(named):
            with at_key(key):
                read[key] = named[key].domain.parse(given[key], (named[key].unit, *named[key].spellings))
        return read

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        members = self.transformations.values()
        if not members:
            raise ValueError(f"is empty; there are certificates for {_combinations()}")
        rivals = [each for each in members if each.composes and not each.adds_a_constant]
        if sum(map(_is_path, members)) > 1 or (rivals and not all(each.composes for each in members)):
            raise ValueError(f"no certificate covers {' with '.join(self.keys)}; there are ones for {_combinations()}")
        if self.padding != "wrap" and not all(each.padded for each in members):
            padded = " or ".join(key for key, each in registry.registered().items() if each.padded)
            raise ValueError(f"padding: {self.padding} has a certificate for {padded} alone")
        return self

    @property
    def path(self) -> Transformation | None:
        return next(filter(_is_path, self.transformations.values()), None)

    @property
    def ball(self) -> str | None:
        """The key that allows any small change, unless its norm is 0."""
        members = self.transformations.items()
        return next((key for key, each in members if not (each.composes or _is_path(each)) and self[key]), None)

    @property
    def plotted(self) -> str | None:
        """The key along which win rates are shown: the path, or else the first range that is more than a point."""
        ranges = (key for key, each in self.domains.items() if isinstance(each, Interval) and np.ptp(self[key]))
        return self.path.key if self.path else next(ranges, None)

    @property
    def borders(self) -> Borders:
        return Borders(self.padding, periodic=any(each.padded for each in self.transformations.values()))

    @property
    def domains(self) -> dict[str, Any]:
        return {key: each.domain for key, each in self.transformations.items()}

    @property
    def identity(self) -> Points:
        return {key: np.array([domain.identity]) for key, domain in self.domains.items()}

    def holding(self, points: Points) -> np.ndarray:
        """For each point, whether the attacker may choose it."""
        return np.all([domain.holds(self[key], points[key]) for key, domain in self.domains.items()], axis=0)

    def holds(self, point: Points) -> bool:
        return bool(self.holding(point)[0])

    def size(self, key: str) -> float | None:
        """The one number that gives this key's set, or None for a range that no number gives."""
        return self.domains[key].size(self[key])

    def resized(self, key: str, size: float) -> Self:
        return self.model_copy(update={key: self.domains[key].of_size(size)})

    def hull(self, *others: "Threat") -> Self:
        """The smallest set that also holds the others, which have no other keys."""
        threats: list[Threat] = [self, *others]
        sets = {key: [each[key] for each in threats if key in each.keys] for key in self.keys}
        return self.model_copy(update={key: domain.hull(sets[key]) for key, domain in self.domains.items()})

    def point(self, witness: Mapping[str, Any]) -> Points:
        return {key: np.array([witness[key]], dtype=np.float64) for key in self.keys}

    def witness(self, point: Points) -> dict[str, Any]:
        """The keywords with which `tss.transform` makes the attack."""
        keywords = {key: domain.plain(point[key][0]) for key, domain in self.domains.items()}
        return keywords | ({} if self.padding == "wrap" else {"padding": self.padding})


def _is_path(transformation: Transformation) -> bool:
    return not transformation.composes and isinstance(transformation.domain, Interval)


def _combinations() -> str:
    members = registry.registered().values()
    paths = " or ".join(each.key for each in members if _is_path(each))
    beside = " and ".join(each.key for each in members if each.adds_a_constant or not (each.composes or _is_path(each)))
    composing = ", ".join(each.key for each in members if each.composes)
    return f"{paths}, each alone or with {beside}; those last alone or together; and any of {composing} together"
