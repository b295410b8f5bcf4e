"""The keys of `noise` that the camera classifier takes, and how they are read."""

import contextlib
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from tss_ray.spec import Whole
from tss_ray.threats.noise import NoiseKey
from tss_ray.transformations.camera import SHIFT_IS_A_SHARE

ANGLE = "rotation"
ZOOM = "scaling"
SHIFT = "shift"
VIEW = "view"  # the size of the model's input
VIEW_BLUR = "view_blur"  # the Gaussian's deviation, in the view's pixels

_LEAST_BLUR = 0.3
_SIDE: TypeAdapter[int] = TypeAdapter(Annotated[Whole, Field(ge=1, le=2048)])


@dataclass(frozen=True)
class _Share(NoiseKey):
    """A σ that may be written as a percentage."""

    hint: str = ""  # ends the message for a value that is refused

    def read(self, given: Any) -> Any:
        if isinstance(given, str) and given.endswith("%"):
            with contextlib.suppress(ValueError):
                given = float(given.removesuffix("%")) / 100
        try:
            return super().read(given)
        except ValueError:
            raise ValueError(f"must be from 0.0001 to {self.largest:g}, not {given!r:.40}; {self.hint}") from None


@dataclass(frozen=True)
class _Size(NoiseKey):
    """One side, or a height and a width."""

    def read(self, given: Any) -> Any:
        if not isinstance(given, list | tuple):
            return _SIDE.validate_python(given)
        if len(given) != 2:
            raise ValueError(f"needs one side, or [height, width], not {len(given)} numbers")
        height, width = map(_SIDE.validate_python, given)
        return height if height == width else [height, width]


@dataclass(frozen=True)
class _Blur(NoiseKey):
    """A Gaussian's deviation in pixels."""

    def read(self, given: Any) -> Any:
        blur = super().read(given)
        if blur < _LEAST_BLUR:
            raise ValueError(f"should be at least {_LEAST_BLUR:g}, not {blur:g}; a sharper view would skip pixels")
        return blur


NOISE_KEYS = {
    ANGLE: NoiseKey(unit="°"),
    ZOOM: _Share(largest=0.3, hint="it is the σ of the zoom's logarithm, such as 0.04"),
    SHIFT: _Share(largest=0.1, hint=f"{SHIFT_IS_A_SHARE}, and not pixels"),
    VIEW: _Size(is_scale=False),
    VIEW_BLUR: _Blur(largest=3, is_scale=False),
}
