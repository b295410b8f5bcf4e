"""The domains of keys that are a pair of numbers or a switch. `domains.Interval` says what each method is for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from tss_ray.spec import suggest
from tss_ray.stats.lattice import Floats
from tss_ray.transformations.domains import Interval, Range

Ranges = dict[str, Range]
_DIGIT_SHIFT = 2**20  # the digits of a uniform number beyond its first 20 bits are another uniform number


@dataclass(frozen=True)
class Box:
    """Two numbers, each in a range of its own. A size gives every range but those that have a default."""

    parts: dict[str, Interval]
    rule: str
    defaults: Ranges = field(default_factory=dict)

    identity = (0.0, 0.0)

    def parse(self, given: Any, units: tuple[str, ...]) -> Ranges:
        written = dict(given) if isinstance(given, Mapping) else dict.fromkeys(self._sized, given)
        for name in written:
            if name not in self.parts:
                raise ValueError(f"unknown key {str(name)!r}; {suggest(str(name), self.parts)}")
        if not written.keys() & set(self._sized):
            raise ValueError(f"needs {' or '.join(self._sized)}")
        with_defaults = self.defaults | written
        return {name: part.parse(with_defaults.get(name, 0), units) for name, part in self.parts.items()}

    @property
    def _sized(self) -> list[str]:
        """The names of the parts that a size gives."""
        return [name for name in self.parts if name not in self.defaults]

    def resized(self, allowed: Ranges, size: float) -> Ranges:
        return allowed | {name: self.parts[name].of_size(size) for name in self._sized}

    def times(self, allowed: Ranges, share: float) -> Ranges:
        return allowed | {name: self.parts[name].times(allowed[name], share) for name in self._sized}

    def size(self, allowed: Ranges) -> float | None:
        sizes = {self.parts[name].size(allowed[name]) for name in self._sized}
        return sizes.pop() if len(sizes) == 1 else None

    def size_within(self, allowed: Ranges) -> float:
        return min(self.parts[name].size_within(allowed[name]) for name in self._sized)

    def size_reaching(self, gaps: list[Floats]) -> Floats:
        return np.maximum.reduce(np.broadcast_arrays(*gaps[: len(self._sized)]))

    def holds(self, allowed: Ranges, values: Floats) -> np.ndarray:
        inside = [
            part.holds(allowed[name], values[:, column]) for column, (name, part) in enumerate(self.parts.items())
        ]
        return np.all(inside, axis=0)

    def accepts(self, values: Floats, image_shape: tuple[int, ...]) -> bool:
        limits = {name: (part.least, part.most) for name, part in self.parts.items()}
        return values.shape[1:] == (2,) and bool(self.holds(limits, values).all())

    def hull(self, sets: list[Ranges]) -> Ranges:
        return {name: part.hull([ranges[name] for ranges in sets]) for name, part in self.parts.items()}

    def sample(self, allowed: Ranges, chances: Floats, towards_ends: bool = False) -> Floats:
        chances_by_part = dict(zip(self.parts, (chances, chances * _DIGIT_SHIFT % 1), strict=True))
        columns = [part.sample(allowed[name], chances_by_part[name], towards_ends) for name, part in self.parts.items()]
        return np.column_stack(columns)

    def grid(self, allowed: Ranges, levels: int) -> Floats:
        axes = []
        for name, part in self.parts.items():
            # A part that no size gives, such as a direction, is not at its worst at its ends.
            count = 5 if name in self.defaults else levels // 2 + 1
            axes.append(part.grid(allowed[name], count))
        return np.array(list(product(*axes)))

    def step(self, allowed: Ranges) -> list[float]:
        return [part.step(allowed[name]) for name, part in self.parts.items()]

    def project(self, allowed: Ranges, moved: Floats, before: Floats) -> Floats:
        lows, highs = np.transpose([allowed[name] for name in self.parts])
        return np.clip(moved, lows, highs)

    def plain(self, value: Floats) -> Any:
        return tuple(value.tolist())


@dataclass(frozen=True)
class Switch:
    """A step with a setting from 1 to `most`, or 0 for none. The attacker may leave out an `optional` one."""

    most: int
    rule: str
    optional: bool = False

    @property
    def identity(self) -> float:
        """A step that is always taken changes no clean image."""
        return 0.0 if self.optional else 1.0

    def parse(self, given: Any, units: tuple[str, ...]) -> Any:
        wants_a_bool = not self.optional
        if isinstance(given, bool) != wants_a_bool or given not in range(1, self.most + 1):
            raise ValueError(f"must be {self.rule}, not {given!r:.40}")
        return self.plain(given)

    def times(self, allowed: int, share: float) -> int:
        return allowed

    def size(self, allowed: int) -> None:
        return None

    def size_within(self, allowed: int) -> float:
        return 0.0

    def holds(self, allowed: int, values: Floats) -> np.ndarray:
        return (values == allowed) | (values == self.identity)

    def accepts(self, values: Floats, image_shape: tuple[int, ...]) -> bool:
        return values.ndim == 1 and bool(np.isin(values, range(self.most + 1)).all())

    def hull(self, sets: list[int]) -> int:
        """Settings do not nest, so a wider set must have the same one."""
        return sets[0]

    def sample(self, allowed: int, chances: Floats, towards_ends: bool = False) -> Floats:
        return np.where(chances < 0.5, self.identity, float(allowed))

    def grid(self, allowed: int, levels: int) -> Floats:
        return np.unique([self.identity, allowed])

    def step(self, allowed: int) -> float:
        return 0

    def project(self, allowed: int, moved: Floats, before: Floats) -> Floats:
        return before

    def plain(self, value: Any) -> Any:
        return int(value) if self.optional else bool(value)
