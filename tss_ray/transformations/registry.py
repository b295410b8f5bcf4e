"""Every transformation, built in or registered, and the order in which they apply."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.metadata import entry_points
from typing import Any, TypeVar

import torch

from tss_kernels.geometry import Floats
from tss_ray.errors import InputError, one_line
from tss_ray.spec import suggest
from tss_ray.transformations.affine import Affine, AffinePart
from tss_ray.transformations.base import Borders, Transformation
from tss_ray.transformations.bits import Bits
from tss_ray.transformations.blur import Blur
from tss_ray.transformations.brightness import Brightness
from tss_ray.transformations.camera import CameraPart, CameraWarp
from tss_ray.transformations.clip import Clip
from tss_ray.transformations.contrast import Contrast
from tss_ray.transformations.defocus import Defocus
from tss_ray.transformations.exposure import Exposure
from tss_ray.transformations.gamma import Gamma
from tss_ray.transformations.haze import Haze
from tss_ray.transformations.hue import Hue
from tss_ray.transformations.motion_blur import MotionBlur
from tss_ray.transformations.perturbation import Perturbation
from tss_ray.transformations.plugins import Plugin, guarded_apply
from tss_ray.transformations.rotation import Rotation
from tss_ray.transformations.saturation import Saturation
from tss_ray.transformations.scaling import Scaling
from tss_ray.transformations.shear import Shear
from tss_ray.transformations.shift import Shift
from tss_ray.transformations.translation import Translation

T = TypeVar("T")

ENTRY_POINTS = "tss_ray.transformations"
# In the order in which they apply.
_KINDS: tuple[type[Transformation], ...] = (
    Gamma,
    Rotation,
    Scaling,
    Shear,
    Shift,
    Defocus,
    MotionBlur,
    Blur,
    Translation,
    Hue,
    Saturation,
    Haze,
    Exposure,
    Brightness,
    Contrast,
    Clip,
    Perturbation,
    Bits,
)
BUILT_IN: dict[str, Transformation] = {kind.key: kind() for kind in _KINDS}
PLUGINS: dict[str, Plugin] = {}
_PREFERRED: ContextVar[Mapping[str, Plugin]] = ContextVar("preferred")


def register(transformation: T) -> T:
    """Make a transformation of your own a key of `threat`, in this process and on the workers of its jobs.

    Args:
        transformation: A subclass of `tss.Transformation`, or an instance. It replaces an earlier one of its key.

    Returns:
        What it was given, so that it serves as a decorator.

    Example:
        tss.register(Vignette)
        tss.certify(model, image, threat={"vignette": 0.5}, noise={"pixel": 0.1})
    """
    add(Plugin.of(transformation))
    return transformation


def add(plugin: Plugin) -> None:
    key = plugin.transformation.key
    if key in BUILT_IN:
        raise InputError(f"the key {key!r} is built in; give the plug-in another")
    PLUGINS[key] = plugin


@contextmanager
def preferring(saved: Mapping[str, Plugin]) -> Iterator[None]:
    """Within this block, these plug-ins hide the registered ones of their keys.

    So what was saved with its plug-ins is read with them, and replaces none that the user has registered.
    """
    token = _PREFERRED.set(saved)
    try:
        yield
    finally:
        _PREFERRED.reset(token)


def plugins() -> dict[str, Plugin]:
    return {**PLUGINS, **_PREFERRED.get({})}


def registered() -> dict[str, Transformation]:
    return {key: plugin.transformation for key, plugin in plugins().items()} | BUILT_IN


def find(key: Any, other_keys: Iterable[str] = ()) -> Transformation:
    """The transformation of a key. The error for an unknown one also suggests from the caller's `other_keys`."""
    failures = [] if key in registered() else _load_installed()
    if key not in registered():
        suggestion = suggest(str(key), [*registered(), *other_keys])
        raise InputError("; ".join([f"unknown key {key!r}", suggestion, *failures]))
    return registered()[key]


def in_order(keys: Iterable[str]) -> list[str]:
    """The keys in the order in which they apply. Plug-ins come first, so that their paths start on the image itself."""
    positions = {key: position for position, key in enumerate(BUILT_IN)}
    return sorted(keys, key=lambda key: (positions.get(key, -1), key))


def apply_all(
    images: torch.Tensor,
    points: Mapping[str, Floats | torch.Tensor],
    transformations: Mapping[str, Transformation],
    borders: Borders,
) -> torch.Tensor:
    """The attacked images [N, C, H, W], from N points and either N images or one. It never writes to `images`."""
    for keys, transformation in stages({key: transformations[key] for key in points}, borders):
        if isinstance(transformation, Affine | CameraWarp):
            images = transformation.apply(images, {key: points[key] for key in keys})
        elif keys[0] in BUILT_IN:
            images = transformation.apply(images, torch.as_tensor(points[keys[0]]))
        else:
            images = guarded_apply(transformation, images, torch.as_tensor(points[keys[0]]))
    return images


def stages(transformations: Mapping[str, Transformation], borders: Borders) -> list[tuple[list[str], Transformation]]:
    """The steps of an attack in order, each with its keys. The parts of a warp are one step."""
    steps: list[tuple[list[str], Transformation]] = []
    for key in in_order(transformations):
        transformation = transformations[key].within(borders)
        if not isinstance(transformation, AffinePart | CameraPart):
            steps.append(([key], transformation))
        elif steps and isinstance(steps[-1][1], Affine | CameraWarp):
            warp_keys, _ = steps[-1]
            warp_keys.append(key)
        else:
            steps.append(([key], CameraWarp() if borders.camera else Affine()))
    return steps


@cache
def _load_installed() -> list[str]:
    """Register the plug-ins of installed packages. The failures that it returns matter only if a key is missing."""
    failures = []
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            plugin = Plugin.of(entry.load())
            if plugin.transformation.key not in PLUGINS:
                add(plugin)
        except (Exception, SystemExit) as error:
            failures.append(f"the installed plug-in {entry.name} failed to load: {one_line(error, 160)}")
    return failures
