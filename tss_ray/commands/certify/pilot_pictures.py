"""The pictures that the pilot stores for the report."""

import base64
import json
from typing import Any

import torch
from torch.nn import functional

from tss_ray.certificates.witness_search import grid
from tss_ray.runs.execution.pictures import thumbnail
from tss_ray.sampling.streams import NoiseStream
from tss_ray.sampling.votes import pick, size_of
from tss_ray.smoothers import Smoother
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Points

_EXTREMES = 4
_MAX_CORNERS = 64
_VALUES_AT_ONCE = 2**23  # of the attacked images that are held at their full size
_SMALL_SIDE = 192  # they are then shrunk by a whole factor, to no less than this


def model_input_picture(smoother: Smoother, index: int, name: str, image: torch.Tensor) -> dict[str, Any]:
    """Shows an image beside one input that the model gets for it, and says which part of the image that is."""
    stream = NoiseStream.for_image(image, 0, image.device, "pilot")
    model_input = smoother.add_noise(image[None], 1, stream)[0]
    example = {"index": index, "name": name, "picture": _encoded(image), "input": _encoded(model_input)}
    if seen_size := smoother.seen_size(tuple(image.shape)):
        example |= {"size": list(image.shape[1:]), "seen_size": list(seen_size)}
    return example


def extreme_pictures(smoother: Smoother, index: int, image: torch.Tensor) -> list[dict[str, Any]]:
    """Shows the image at the threat's corners that lie furthest from it, and from one another."""
    threat = smoother.threat
    corners = {key: values[:: len(values) // _MAX_CORNERS + 1] for key, values in grid(threat, levels=2).items()}
    attacked = _small_attacked_images(threat, image, corners)
    distances = _distances(attacked, _shrunk(image))  # from each corner to the nearest picture that is shown
    pictures = []
    for _ in range(_EXTREMES):
        furthest = int(distances.argmax())
        witness = json.dumps(threat.witness(pick(corners, furthest)))
        changed = attacked[furthest]
        pictures.append({"index": index, "witness": witness, "picture": _encoded(image), "changed": _encoded(changed)})
        distances = torch.minimum(distances, _distances(attacked, changed))
        if not distances.max() > 0:
            break
    return pictures


def _small_attacked_images(threat: Threat, image: torch.Tensor, points: Points) -> torch.Tensor:
    """Attacks the image at a few points at a time, and keeps only small copies."""
    step = max(_VALUES_AT_ONCE // image.numel(), 1)
    parts = []
    for start in range(0, size_of(points), step):
        some_points = {key: values[start : start + step] for key, values in points.items()}
        parts.append(_shrunk(threat.apply(image[None], some_points)))
    return torch.cat(parts)


def _shrunk(images: torch.Tensor) -> torch.Tensor:
    return functional.avg_pool2d(images, max(min(images.shape[-2:]) // _SMALL_SIDE, 1))


def _distances(images: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
    return (images - image).flatten(1).norm(dim=1)


def _encoded(image: torch.Tensor) -> str:
    return base64.b64encode(thumbnail(image)).decode()
