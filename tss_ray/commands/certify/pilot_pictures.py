"""The pictures that the pilot stores for the report."""

import base64
import json
from typing import Any

import torch

from tss_ray.certificates.witness_search import grid
from tss_ray.runs.execution.pictures import thumbnail
from tss_ray.sampling.streams import NoiseStream
from tss_ray.sampling.votes import pick
from tss_ray.smoothers import Smoother

_EXTREMES = 4
_MAX_CORNERS = 64


def model_input_picture(smoother: Smoother, index: int, name: str, image: torch.Tensor) -> dict[str, Any]:
    """Shows an image beside one input that the model gets for it."""
    stream = NoiseStream.for_image(image, 0, image.device, "pilot")
    model_input = smoother.add_noise(image[None], 1, stream)[0]
    return {"index": index, "name": name, "picture": _encoded(image), "input": _encoded(model_input)}


def extreme_pictures(smoother: Smoother, index: int, image: torch.Tensor) -> list[dict[str, Any]]:
    """Shows the image at the threat's corners that lie furthest from it, and from one another."""
    threat = smoother.threat
    corners = {key: values[:: len(values) // _MAX_CORNERS + 1] for key, values in grid(threat, levels=2).items()}
    attacked = threat.apply(image[None], corners)
    distances = _distances(attacked, image)  # from each corner to the nearest picture that is shown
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


def _distances(images: torch.Tensor, image: torch.Tensor) -> torch.Tensor:
    return (images - image).flatten(1).norm(dim=1)


def _encoded(image: torch.Tensor) -> str:
    return base64.b64encode(thumbnail(image)).decode()
