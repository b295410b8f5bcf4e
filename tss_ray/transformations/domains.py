"""The kinds of set that a threat key allows.

A domain holds no set itself. Its methods take one as `allowed`: the ends of a range, or the radius of a disk or ball.
`Interval` says what each method is for. The other domains, here and in `compound_domains`, have those that they need.
"""

import contextlib
import math
import numbers
import reprlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from tss_ray.stats import laws
from tss_ray.stats.lattice import Floats

Range = tuple[float, float]
_STEPS_ACROSS = 10  # a local search crosses a range in this many steps


class Axis(NamedTuple):
    """A certificate's cells along one parameter. Votes are taken at their centres."""

    lows: Floats
    centres: Floats
    highs: Floats
    width: float  # from one centre to the next; this and `slack` are in units of the noise
    slack: float  # from a centre to the furthest attack in its cell


@dataclass(frozen=True)
class Interval:
    """Numbers from `least` to `most`, where 0 changes nothing. A threat of size s allows [−s, s].

    Example: `domain = tss.Interval(-45, 45)`.
    """

    __module__ = "tss_ray"  # the name that saved classifiers refer to

    least: float = -1e6
    most: float = 1e6

    identity = 0.0  # the value that changes nothing
    laws = laws.TWO_SIDED  # the distributions that its own noise may have
    rule = "one finite number"  # what `accepts` asks of a value, for a message

    def parse(self, given: Any, units: tuple[str, ...]) -> Range:
        """The set that a user wrote, as a size or as a range. ValueError says what is wrong with it."""
        if isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim == 1):
            if len(given) != 2:
                raise ValueError(f"a range is [low, high], but this has {len(given)} values")
            low, high = (_number(end, units) for end in given)
            if low > high:
                raise ValueError(f"the range [{low:g}, {high:g}] is reversed; write [{high:g}, {low:g}]")
        else:
            size = _number(given, units)
            if size < 0:
                raise ValueError(f"a size cannot be negative, but is {size:g}; write a range as [low, high]")
            low, high = self.of_size(size)
        if low < self.least or high > self.most:
            raise ValueError(f"the range [{low:g}, {high:g}] must lie within [{self.least:.10g}, {self.most:.10g}]")
        return low, high

    def of_size(self, size: float) -> Range:
        """The set that one number stands for."""
        return -size, size

    def resized(self, allowed: Range, size: float) -> Range:
        """The set of this size, which keeps whatever of `allowed` a size does not give."""
        return self.of_size(size)

    def times(self, allowed: Range, share: float) -> Range:
        """That share of the set, about its point that is nearest to the identity."""
        low, high = allowed
        pivot = min(max(self.identity, low), high)
        return round(pivot + share * (low - pivot), 12), round(pivot + share * (high - pivot), 12)

    def size_reaching(self, gaps: list[Floats]) -> Floats:
        """The least size whose set reaches a point that lies this far from the identity along each axis."""
        return gaps[0]

    def size(self, allowed: Range) -> float | None:
        """The one number that gives this set, if there is one."""
        size = self.size_within(allowed)
        return size if np.allclose(self.of_size(size), allowed, rtol=0, atol=1e-13) else None

    def size_within(self, allowed: Range) -> float:
        """The largest size whose set lies in this one, or 0."""
        return max(round(min(self.identity - allowed[0], allowed[1] - self.identity), 14), 0.0)

    def holds(self, allowed: Range, values: Floats) -> np.ndarray:
        """For each value, whether it lies in the set."""
        return (allowed[0] <= values) & (values <= allowed[1])

    def accepts(self, values: Floats, image_shape: tuple[int, ...]) -> bool:
        """Whether the transformation is defined for these values, whatever the threat."""
        return values.ndim == 1

    def hull(self, sets: list[Range]) -> Range:
        """The smallest set that holds all of these."""
        return min(low for low, _ in sets), max(high for _, high in sets)

    def coordinate(self, values: Any) -> Any:
        """The values on the scale on which noise adds to an attack."""
        return values

    def value(self, coordinates: Any) -> Any:
        """The inverse of `coordinate`."""
        return coordinates

    def anchor(self, allowed: Range) -> float:
        """The value to vote at, for a certificate that votes at one point only."""
        return sum(allowed) / 2

    def extent(self, allowed: Range) -> Floats:
        """The least and the greatest coordinate."""
        return self.coordinate(np.array(allowed))

    def lengths(self, allowed: Range, sides: tuple[int, ...]) -> list[float]:
        """The length of each axis, in coordinates, on images with these sides."""
        return [float(np.ptp(self.extent(allowed)))]

    def axes(self, allowed: Range, sides: tuple[int, ...], unit: float, cells_per_unit: float) -> list[Axis]:
        """Cut the set into equal cells. `unit` is the scale of the noise, in coordinates."""
        length = self.lengths(allowed, sides)[0] / unit
        count = max(math.ceil(length * cells_per_unit - 1e-9), 1)
        low, high = self.extent(allowed)
        marks = np.clip(self.value(np.linspace(low, high, 2 * count + 1)), *allowed)  # edges and centres alternate
        marks[[0, -1]] = allowed
        width = length / count
        return [Axis(marks[:-1:2], marks[1::2], marks[2::2], width, slack=width / 2)]

    def sample(self, allowed: Range, chances: Floats, towards_ends: bool = False) -> Floats:
        """Random values in the set, from `chances` that are uniform in [0, 1]: uniform too, or from Beta(½, ½)."""
        shares = np.sin(np.pi / 2 * chances) ** 2 if towards_ends else chances
        return np.clip(allowed[0] + shares * (allowed[1] - allowed[0]), *allowed)

    def grid(self, allowed: Range, levels: int) -> Floats:
        """Evenly spaced values for a search, the ends included."""
        return np.unique(np.linspace(*allowed, levels))

    def step(self, allowed: Range) -> float:
        """The length of a local search's move."""
        return (allowed[1] - allowed[0]) / _STEPS_ACROSS

    def project(self, allowed: Range, moved: Floats, before: Floats) -> Floats:
        """A local search's values after a move, brought back into the set."""
        return np.clip(moved, *allowed)

    def plain(self, value: Floats) -> Any:
        """The value in plain Python, as a witness holds it."""
        return value.tolist()


@dataclass(frozen=True)
class Amount(Interval):
    """Numbers from 0, which changes nothing, to `most`. A threat of size s allows [0, s].

    Example: `domain = tss.Amount(most=1)`.
    """

    __module__ = "tss_ray"  # the name that saved classifiers refer to

    least: float = 0

    laws = laws.ONE_SIDED
    rule = "one number, at least 0"

    def of_size(self, size: float) -> Range:
        return 0.0, size

    def size_within(self, allowed: Range) -> float:
        return 0.0 if allowed[0] else allowed[1]

    def accepts(self, values: Floats, image_shape: tuple[int, ...]) -> bool:
        return values.ndim == 1 and bool(np.all(values >= 0))

    def anchor(self, allowed: Range) -> float:
        return allowed[0]  # the noise only adds


@dataclass(frozen=True)
class Factor(Interval):
    """Positive numbers from `least` to `most`, where 1 changes nothing. A threat of size s allows [1 − s, 1 + s].

    Example: `domain = tss.Factor(0.25, 4)`.
    """

    __module__ = "tss_ray"  # the name that saved classifiers refer to

    least: float = 0.01
    most: float = 100

    identity = 1.0
    laws = laws.ONLY_GAUSSIAN
    rule = "a positive factor"

    def parse(self, given: Any, units: tuple[str, ...]) -> Range:
        return super().parse(given, (*units, "%"))

    def of_size(self, size: float) -> Range:
        if size >= 1:
            raise ValueError(f"{size:g} is too large: 0.3 means ±30%, and factors are written as [0.7, 1.3]")
        # 1 − 0.7 is 0.30000000000000004, and the user means 0.3 to be included.
        return min(1 - size, round(1 - size, 14)), max(1 + size, round(1 + size, 14))

    def accepts(self, values: Floats, image_shape: tuple[int, ...]) -> bool:
        return values.ndim == 1 and bool(np.all(values > 1e-300 if self.least else values >= 0))

    def coordinate(self, values: Any) -> Any:
        return np.log(values)

    def value(self, coordinates: Any) -> Any:
        return coordinates.exp() if isinstance(coordinates, torch.Tensor) else np.exp(coordinates)

    def anchor(self, allowed: Range) -> float:
        if self.size(allowed) is not None:
            return 1.0
        geometric_mean = math.sqrt(math.prod(allowed))
        return float(np.clip(geometric_mean, *allowed))


@dataclass(frozen=True)
class Ball:
    """Changes to the pixels, up to an ℓ₂ norm. It is searched by gradient, so its samples and steps are all 0."""

    most: float

    identity: Any = 0.0
    laws = laws.ONLY_GAUSSIAN
    rule = "a change of the image's shape"

    def parse(self, given: Any, units: tuple[str, ...]) -> float:
        norm = _number(given, units)
        if not 0 <= norm <= self.most:
            raise ValueError(f"a norm must be from 0 to {self.most:g}, not {norm:g}")
        return norm

    def of_size(self, size: float) -> float:
        return size

    def size(self, allowed: float) -> float:
        return allowed

    def size_within(self, allowed: float) -> float:
        return allowed

    def coordinate(self, values: Any) -> Any:
        return values

    def resized(self, allowed: float, size: float) -> float:
        return size

    def times(self, allowed: float, share: float) -> float:
        return allowed * share

    def size_reaching(self, gaps: list[Floats]) -> Floats:
        return np.sqrt(sum(gap**2 for gap in gaps))

    def holds(self, allowed: float, values: Floats) -> np.ndarray:
        return np.sqrt(np.square(values).sum(axis=tuple(range(1, values.ndim)))) <= allowed

    def accepts(self, values: Floats, image_shape: tuple[int, ...]) -> bool:
        return values.shape[1:] == image_shape or (values.ndim == 1 and not values.any())

    def hull(self, sets: list[float]) -> float:
        return max(sets)

    def anchor(self, allowed: float) -> Any:
        return self.identity

    def extent(self, allowed: float) -> Floats:
        return np.array([-allowed, allowed])

    def sample(self, allowed: float, chances: Floats, towards_ends: bool = False) -> Floats:
        return np.zeros(len(chances))

    def grid(self, allowed: float, levels: int) -> Floats:
        return np.zeros(1)

    def step(self, allowed: float) -> float:
        return 0

    def project(self, allowed: float, moved: Floats, before: Floats) -> Floats:
        """A move that would leave the set is not made."""
        return np.where(self.holds(allowed, moved), moved.T, before.T).T

    def plain(self, value: Floats) -> Any:
        return value.tolist()


@dataclass(frozen=True)
class Disk(Ball):
    """Shifts by whole pixels (down, right), up to a length."""

    identity: Any = (0.0, 0.0)
    rule = "(down, right) in whole pixels"

    def accepts(self, values: Floats, image_shape: tuple[int, ...]) -> bool:
        return values.shape[1:] == (2,) and bool(np.all((values == values.round()) & (abs(values) < 2**31)))

    def value(self, coordinates: Any) -> Any:
        return coordinates.round()

    def lengths(self, allowed: float, sides: tuple[int, ...]) -> list[float]:
        """A shift that wraps past half the image is the same as a shorter one."""
        return [2 * min(math.floor(allowed), side // 2) for side in sides]

    def axes(self, allowed: float, sides: tuple[int, ...], unit: float, cells_per_unit: float) -> list[Axis]:
        slack = max(math.floor((unit / cells_per_unit - 1) / 2), 0)  # so that centres are whole pixels
        width = 2 * slack + 1
        axes = []
        for length in self.lengths(allowed, sides):
            reach = math.ceil((length / 2 - slack) / width)
            centres = width * np.arange(-reach, reach + 1.0)
            axes.append(Axis(centres - slack, centres, centres + slack, width / unit, slack / unit))
        return axes

    def sample(self, allowed: float, chances: Floats, towards_ends: bool = False) -> Floats:
        """Towards the rim, shifts follow Beta(½, ½)'s density along a diameter."""
        shifts = shifts_within(allowed)
        weights = np.ones(len(shifts))
        if towards_ends:
            weights = (1 - (shifts**2).sum(axis=1) / (allowed + 0.5) ** 2) ** -0.5
        return shifts[np.searchsorted(np.cumsum(weights)[:-1] / weights.sum(), chances)]

    def grid(self, allowed: float, levels: int) -> Floats:
        """The centre, and shifts around the rim."""
        angles = np.linspace(0, 2 * math.pi, 2 * max(levels - 1, 4), endpoint=False)
        rim = allowed * np.column_stack([np.sin(angles), np.cos(angles)])
        shifts = np.trunc([(0, 0), *rim]) + 0.0  # the sum turns −0 into 0
        return np.unique(shifts, axis=0)

    def step(self, allowed: float) -> float:
        return max(round(2 * allowed / _STEPS_ACROSS), 1) if allowed >= 1 else 0

    def plain(self, value: Floats) -> Any:
        return tuple(map(int, value))


@lru_cache(maxsize=8)
def shifts_within(norm: float) -> Floats:
    """[N, 2]: every whole-pixel shift up to that norm, shortest first."""
    reach = math.floor(norm)
    shifts = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1).T.astype(np.float64)
    norms = np.sqrt((shifts**2).sum(axis=1))
    order = np.argsort(norms, kind="stable")
    return shifts[order[norms[order] <= norm]]


def _number(given: Any, units: tuple[str, ...]) -> float:
    """A number as people write it: 30, "1e-3", "±30°", "20%"."""
    value = math.nan
    if getattr(given, "ndim", None) == 0:  # a tensor or an array of one number
        given = given.item()
    if isinstance(given, str):
        text = given.strip().removeprefix("±").removeprefix("+-").replace("−", "-")
        unit = max((unit for unit in units if text.endswith(unit)), key=len, default="")
        with contextlib.suppress(ValueError):
            value = float(text.removesuffix(unit)) / (100 if unit == "%" else 1)
    elif isinstance(given, numbers.Real) and not isinstance(given, bool):
        with contextlib.suppress(OverflowError):
            value = float(given)
    if not math.isfinite(value):
        raise ValueError(f"needs a finite number, not {reprlib.repr(given)}")
    return value
