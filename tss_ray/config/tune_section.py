"""The `tune:` section of a job."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from tss_ray.data import DataSpec
from tss_ray.smoothers.camera_keys import VIEW
from tss_ray.spec import Spec, Whole, at_key
from tss_ray.threats.noise import NOISE_KEYS, NoiseKey, Scale, laws_of

MAX_TRIALS = 10_000
_GRID_STEPS = 5


class Choices(Spec):
    """What one key of `noise` may be: the listed scales, or those from `low` to `high`, under each distribution."""

    scale: tuple[Scale, ...] | None = Field(None, min_length=1)
    low: Scale | None = None
    high: Scale | None = None
    count: Whole | None = Field(None, ge=2, le=MAX_TRIALS)
    distribution: tuple[str, ...] | None = Field(None, min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, given: Any) -> Any:
        if isinstance(given, Spec):
            return given
        keys = dict(given) if isinstance(given, Mapping) else {"scale": given}
        if isinstance(keys.get("scale"), Mapping):  # {scale: {low: …, high: …}}
            keys |= keys.pop("scale")
        return keys

    @field_validator("scale", "distribution", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        if isinstance(given, list | tuple) and any(isinstance(item, Mapping) for item in given):
            raise ValueError("list plain values, as in {distribution: [gaussian, laplace], scale: [0.1, 0.2]}")
        return given if given is None or isinstance(given, list | tuple) else [given]

    @model_validator(mode="after")
    def _a_list_or_a_range(self) -> Self:
        if (self.low, self.high, self.count) == (None, None, None):
            if not (self.scale or self.distribution):
                raise ValueError("needs a list of scales, or low and high")
        elif self.scale:
            raise ValueError("give a list of scales, or low and high, but not both")
        elif self.low is None or self.high is None or self.low >= self.high:
            raise ValueError("a range needs both low and high, with low the smaller")
        return self

    @property
    def levels(self) -> list[float]:
        """The scales of a grid, ascending. Those of a range are in equal ratios."""
        if self.low and self.high:
            scales = np.geomspace(self.low, self.high, self.count or _GRID_STEPS)
            return sorted(set(map(self.rounded, scales)))
        return sorted(set(self.scale or ()))

    def rounded(self, scale: float) -> float:
        """Round to three digits within the range, so that the noise that is printed is the noise that was tried."""
        three_digits = float(f"{scale:.3g}")
        return min(max(three_digits, self.low or 0), self.high or np.inf)


class TuneSpec(Spec):
    """Which noises `tss tune` tries, on which images, and when it gives one up (docs/tuning.md)."""

    noise: dict[str, Choices] = Field(default_factory=dict)  # if empty, a grid around the job's own
    search: Literal["grid", "optuna"] = "grid"
    trials: Whole | None = Field(None, ge=1, le=MAX_TRIALS)
    train: bool = False

    data: DataSpec | None = None
    images: Whole | None = Field(None, ge=1)

    early_stopping: bool = True
    grace: Whole = Field(10, ge=1)
    reduction: Whole = Field(2, ge=2, le=100)
    margin: Whole = Field(2, ge=1)

    certify_winner: bool = True

    @field_validator("noise", mode="before")
    @classmethod
    def _keys_of_noise(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            raise ValueError("needs keys of noise with the values to try, as in {pixel: [0.06, 0.12, 0.25]}")
        choices = {}
        for key, values in given.items():
            laws_of(key)
            with at_key(key):
                choices[key] = _without_units(values, NOISE_KEYS[key]) if key in NOISE_KEYS else values
        return choices

    @field_validator("noise")
    @classmethod
    def _views_are_listed(cls, noise: dict[str, Choices]) -> dict[str, Choices]:
        if VIEW in noise and not (noise[VIEW].scale and all(side.is_integer() for side in noise[VIEW].levels)):
            raise ValueError(f"{VIEW} needs a list of the sides to try, in whole pixels, such as [160, 224]")
        return noise

    @model_validator(mode="after")
    def _trials_are_for_optuna(self) -> Self:
        if self.trials and self.search == "grid":
            raise ValueError("trials belongs to search: optuna; a grid tries every combination")
        return self

    def resolved(self, base: Path) -> Self:
        """The same settings with absolute paths, relative ones taken from `base`."""
        return self.model_copy(update={"data": self.data and self.data.resolved(base)})


def _without_units(given: Any, key: NoiseKey) -> Any:
    """The choices with each scale that is text, such as 2% or 5°, read as `noise` would read it."""
    if isinstance(given, Mapping):
        scales = {name: _without_units(given[name], key) for name in ("scale", "low", "high") if name in given}
        return {**given, **scales}
    if isinstance(given, list | tuple):
        return [_without_units(each, key) for each in given]
    return key.read(given) if isinstance(given, str) else given
