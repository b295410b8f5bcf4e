"""Changing an image as other software does: torchvision's warps, 8 bits and Pillow's JPEG."""

import io
from collections.abc import Sequence
from types import ModuleType

import numpy as np
import torch
from PIL import Image, features

from tss_ray.config.software_section import WARP_KEYS, Software
from tss_ray.errors import InputError, one_line
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Points
from tss_ray.transformations.camera import warp_matrices


def check_usable(entries: Sequence[Software], channels: int) -> None:
    """InputError unless the libraries are there, and can take images with that many channels."""
    if any(entry.warp for entry in entries):
        _torchvision()
    if any(entry.jpeg for entry in entries):
        if not features.check("jpg"):
            raise InputError("attack.software: this Pillow has no JPEG codec; pip install --force-reinstall pillow")
        if channels not in (1, 3):
            raise InputError(f"attack.software: jpeg needs gray or RGB images, and these have {channels} channels")


def changed_by(software: Software, image: torch.Tensor, threat: Threat, point: Points) -> torch.Tensor:
    """The image [C, H, W] at one point of the threat, as that software would make it."""
    warped_keys = [key for key in threat.keys if key in WARP_KEYS]
    if software.warp and warped_keys:
        first = threat.keys.index(warped_keys[0])  # these keys apply one after another
        image = _apply(threat, image, point, threat.keys[:first])
        image = _warp(image, {key: point[key] for key in warped_keys}, software.warp, threat.geometry)
        image = _apply(threat, image, point, threat.keys[first + len(warped_keys) :])
    else:
        image = _apply(threat, image, point, threat.keys)
    if not (software.bits or software.jpeg):
        return image
    levels = (image.clamp(0, 1) * 255).round().byte()
    if software.jpeg:
        levels = _through_jpeg(levels, software.jpeg)
    return levels / 255


def _apply(threat: Threat, image: torch.Tensor, point: Points, keys: list[str]) -> torch.Tensor:
    return threat.apply(image[None], {key: point[key] for key in keys})[0]


def _warp(image: torch.Tensor, point: Points, interpolation: str, geometry: str | None) -> torch.Tensor:
    """torchvision turns clockwise, names the right shift first, and shifts last, by pixels."""
    transforms = _torchvision()
    values = {key: column[0].tolist() for key, column in point.items()}
    down, right = values.get("shift", (0.0, 0.0))
    if geometry == "camera":  # its shift comes first, so it is turned and zoomed too
        (matrix,) = warp_matrices(point, side=min(image.shape[-2:]))
        down, right = np.linalg.solve(matrix[:, :2], -matrix[:, 2]).tolist()
    return transforms.functional.affine(
        image,
        angle=-values.get("rotation", 0.0),
        translate=[right, down],
        scale=values.get("scaling", 1.0),
        shear=[values.get("shear", 0.0), 0.0],
        interpolation=transforms.InterpolationMode(interpolation),
    )


def _through_jpeg(levels: torch.Tensor, quality: int) -> torch.Tensor:
    file = io.BytesIO()
    Image.fromarray(levels.permute(1, 2, 0).squeeze(2).numpy()).save(file, "JPEG", quality=quality)
    return torch.from_numpy(np.atleast_3d(np.array(Image.open(file)))).permute(2, 0, 1).contiguous()


def _torchvision() -> ModuleType:
    """Its transforms. They take seconds to import, and a build for another torch fails with more than ImportError."""
    try:
        from torchvision.transforms import v2
    except (ImportError, RuntimeError, OSError) as error:
        raise InputError(
            f"attack.software: a warp needs torchvision, which does not load ({one_line(error, 120)}); "
            "pip install torchvision"
        ) from None
    return v2
