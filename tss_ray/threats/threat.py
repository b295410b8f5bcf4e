"""The `threat` section: what the attacker may do."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import model_validator

from tss_ray.spec import at_key
from tss_ray.threats.keyed import Keyed
from tss_ray.transformations import registry
from tss_ray.transformations.affine import AffinePart
from tss_ray.transformations.base import Borders, Points, Transformation
from tss_ray.transformations.compound_domains import Switch
from tss_ray.transformations.domains import Ball, Interval
from tss_ray.transformations.translation import Translation
from tss_ray.transformations.warp import Warp


class Threat(Keyed):
    """Any keys together. Whether a certificate covers them depends on the noise too, and is for a smoother to say."""

    padding: Literal["wrap", "reflect", "black"] = "wrap"
    geometry: Literal["paper", "affine"] | None = None  # None is the paper's, wherever that goes without saying

    @classmethod
    def read_keys(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """An empty key is refused: an attack that is named must not drop out of the certificate."""
        named = {key: registry.find(key, cls.model_fields) for key in given if key not in cls.model_fields}
        read: dict[str, Any] = {"padding": str(given["padding"]).lower()} if "padding" in given else {}
        for key in registry.in_order(named):
            if given[key] is not False or not isinstance(named[key].domain, Switch):
                with at_key(key):
                    read[key] = named[key].domain.parse(given[key], (named[key].unit, *named[key].spellings))
        warps = sum(isinstance(each, Warp) for each in named.values())
        with at_key("geometry"):
            geometry = geometry_of(given.get("geometry") or ("affine" if warps > 1 else None), named)
        return read | ({"geometry": geometry} if geometry == "affine" or warps > 1 else {})

    @model_validator(mode="after")
    def _refuse_nothing(self) -> Self:
        if not self.keys:
            raise ValueError(f"is empty; choose from {', '.join(registry.registered())}")
        return self

    def apply(self, images: torch.Tensor, points: Points) -> torch.Tensor:
        """The attacked images: each of N images at its own point, or one image at N points."""
        return registry.apply_all(images, points, self.transformations, self.borders)

    @cached_property
    def ball(self) -> str | None:
        """The key that allows any small change, unless its norm is 0."""
        return next((key for key, each in self.domains.items() if type(each) is Ball and self[key]), None)

    @property
    def plotted(self) -> str | None:
        """The key along which win rates are shown: the first range that is more than a point, and a path if any is."""
        ranges = [key for key, each in self.domains.items() if isinstance(each, Interval)]
        paths = [key for key in ranges if not self.transformations[key].composes]
        return next(iter([key for key in paths + ranges if np.ptp(self[key])] + paths), None)

    @cached_property
    def borders(self) -> Borders:
        return borders_of(self.transformations, self.padding, self.geometry)

    @cached_property
    def placed(self) -> dict[str, Transformation]:
        """Each transformation as it acts in this threat."""
        return {key: each.within(self.borders) for key, each in self.transformations.items()}

    @property
    def masks(self) -> bool:
        """Whether a classifier that is smoothed against it sees only a part of the image."""
        return any(type(each).mask is not Transformation.mask for each in self.placed.values())

    @cached_property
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
        return self.model_copy(update={key: self.domains[key].resized(self[key], size)})

    def times(self, share: float) -> Self:
        return self.model_copy(update={key: domain.times(self[key], share) for key, domain in self.domains.items()})

    def in_words(self) -> str:
        words = [each.in_words(self[key]) for key, each in self.placed.items()]
        is_affine = any(isinstance(each, AffinePart) for each in self.placed.values())
        return ", ".join(words) + (" (affine geometry)" if is_affine else "")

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
        return keywords | self.model_dump(include={"padding", "geometry"}, exclude_defaults=True)


def geometry_of(given: Any, members: Mapping[str, Transformation]) -> str:
    """ValueError unless the keys exist in the geometry that is given."""
    needing = [key for key, each in members.items() if isinstance(each, AffinePart)]
    geometry = ("affine" if needing else "paper") if given is None else str(given).lower()
    if geometry not in ("paper", "affine"):
        raise ValueError(f"should be paper or affine, not {given!r:.40}")
    if needing and geometry == "paper":
        raise ValueError(f"the paper's has no {needing[0]}; leave it out, or write affine")
    return geometry


def borders_of(members: Mapping[str, Transformation], padding: str, geometry: str | None) -> Borders:
    periodic = padding == "wrap" and any(isinstance(each, Translation) for each in members.values())
    return Borders(padding, periodic, affine=geometry == "affine")
