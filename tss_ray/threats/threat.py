"""The `threat` section: what the attacker may do."""

import contextlib
import math
import numbers
import reprlib
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, ValidationInfo, field_validator, model_validator

from tss_ray.spec import Number, Spec
from tss_ray.threats.base import Borders, Geometric, Points, Range
from tss_ray.threats.catalogue import TRANSFORMATIONS

COMBINATIONS = (
    "rotation or scaling, each alone or with brightness and l2; l2, alone or with brightness; "
    "any of blur, translation, brightness and contrast together"
)
_EXTREMES = {"rotation": (-360, 360), "scaling": (0.01, 100), "brightness": (-10, 10), "contrast": (0.01, 100)}
_EXTREMES["blur"] = (0, 1_000_000)
_FACTORS = ("scaling", "contrast")


class Threat(Spec):
    keys_may_be_empty = False  # an attack that is named must not drop out of the certificate

    rotation: Range | None = None
    scaling: Range | None = None
    blur: Range | None = None
    translation: Number | None = Field(None, ge=0, le=1000)
    brightness: Range | None = None
    contrast: Range | None = None
    l2: Number | None = Field(None, ge=0, le=10_000)
    padding: Literal["wrap", "reflect", "black"] = "wrap"

    @field_validator("rotation", "scaling", "blur", "brightness", "contrast", mode="before")
    @classmethod
    def _read_range(cls, given: Any, info: ValidationInfo) -> Range:
        key = str(info.field_name)
        if isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.ndim == 1):
            if len(given) != 2:
                raise ValueError(f"a range is [low, high], but this has {len(given)} values")
            low, high = (_number(key, end) for end in given)
            if low > high:
                raise ValueError(f"the range [{low:g}, {high:g}] is reversed; write [{high:g}, {low:g}]")
        else:
            size = _number(key, given)
            if size < 0:
                raise ValueError(f"a size cannot be negative, but is {size:g}; write a range as [low, high]")
            if key in _FACTORS and size >= 1:
                raise ValueError(f"{size:g} is too large: 0.3 means ±30%, and factors are written as [0.7, 1.3]")
            low, high = range_of_size(key, size)
        least, most = _EXTREMES[key]
        if low < least or high > most:
            raise ValueError(f"the range [{low:g}, {high:g}] must lie within [{least}, {most}]")
        return low, high

    @field_validator("translation", "l2", mode="before")
    @classmethod
    def _read_norm(cls, given: Any, info: ValidationInfo) -> float:
        return _number(str(info.field_name), given)

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        keys = set(self.keys)
        if not keys:
            raise ValueError(f"is empty; there are certificates for {COMBINATIONS}")
        families = ({"rotation", "brightness", "l2"}, {"scaling", "brightness", "l2"})
        if not any(keys <= family for family in (*families, {"blur", "translation", "brightness", "contrast"})):
            raise ValueError(f"no certificate covers {' with '.join(self.keys)}; there are ones for {COMBINATIONS}")
        if self.padding != "wrap" and keys != {"translation"}:
            raise ValueError(f"padding: {self.padding} has a certificate for translation alone")
        return self

    @property
    def keys(self) -> list[str]:
        return [key for key in TRANSFORMATIONS if getattr(self, key) is not None]

    @property
    def geometric(self) -> Geometric | None:
        return next((each for key in self.keys if isinstance(each := TRANSFORMATIONS[key], Geometric)), None)

    @property
    def borders(self) -> Borders:
        """Mirrored blur does not commute with a wrap-around shift, so beside translation blur wraps too."""
        return Borders(self.padding, periodic_blur=self.translation is not None)

    @property
    def identity(self) -> Points:
        return {key: np.array([TRANSFORMATIONS[key].identity]) for key in self.keys}

    def holds(self, point: Points) -> bool:
        """Whether the attacker may choose that one point."""
        for key in self.keys:
            allowed, value = getattr(self, key), point[key][0]
            if not (allowed[0] <= value <= allowed[1] if isinstance(allowed, tuple) else _norm(value) <= allowed):
                return False
        return True

    def size(self, key: str) -> float | None:
        """The one number that gives this key's set, or None for a range that no number gives."""
        allowed = getattr(self, key)
        if not isinstance(allowed, tuple):
            return allowed
        size = round(allowed[1] - (key in _FACTORS), 14)
        return size if size >= 0 and np.allclose(range_of_size(key, size), allowed, rtol=0, atol=1e-13) else None

    def resized(self, key: str, size: float) -> Self:
        return self.model_copy(update={key: range_of_size(key, size) if key in _EXTREMES else size})


def range_of_size(key: str, size: float) -> Range:
    if key == "blur":
        return 0.0, size
    if key in _FACTORS:  # 1 − 0.7 is 0.30000000000000004, and the user means 0.3 to be included
        return min(1 - size, round(1 - size, 14)), max(1 + size, round(1 + size, 14))
    return -size, size


def _norm(value: Any) -> float:
    return math.sqrt(np.square(value).sum())


def _number(key: str, given: Any) -> float:
    """A number as people write it: 30, "1e-3", "±30°", "20%"."""
    value = math.nan
    if getattr(given, "ndim", None) == 0:  # a tensor or an array of one number
        given = given.item()
    if isinstance(given, str):
        text = given.strip().removeprefix("±").removeprefix("+-").replace("−", "-")
        percent = key in (*_FACTORS, "brightness") and text.endswith("%")
        for unit in (
            ("%",) if percent else {"rotation": ("°", "º", "degrees", "deg"), "translation": ("px",)}.get(key, ())
        ):
            text = text.removesuffix(unit)
        with contextlib.suppress(ValueError):
            value = float(text) / (100 if percent else 1)
    elif isinstance(given, numbers.Real) and not isinstance(given, bool):
        with contextlib.suppress(OverflowError):
            value = float(given)
    if not math.isfinite(value):
        raise ValueError(f"needs a finite number, not {reprlib.repr(given)}")
    return value
