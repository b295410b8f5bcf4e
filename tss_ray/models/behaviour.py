"""What a model does, as a check on its digest, which sees neither plain attributes nor the files that it reads."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from tss_ray.errors import InputError, one_line
from tss_ray.identity import BEHAVIOUR_TOLERANCE
from tss_ray.models.devices import placements
from tss_ray.models.outputs import MASKED_LOGIT, logits_of

CHANGED = "the model answers differently, though its code and tensors are the same (does it read a settings file?)"

# For each trial image, its patches along a side and its mean brightness.
_TRIALS = ((1, 0.9), (2, 0.1), (3, 0.7), (4, 0.2), (6, 0.45), (8, 0.05), (16, 0.8), (4096, 0.3))
_DIRECTIONS = 4
_NEAR_TIE = 0.1


@dataclass(frozen=True)
class Behaviour:
    shape: list[int]
    sketch: list[list[float]]  # the logits on fixed images, along a few fixed directions
    packed: str  # a digest of the quantised weights, which are no module's tensors

    @classmethod
    def of(cls, module: nn.Module, shape: tuple[int, ...] | list[int]) -> Self:
        random = np.random.RandomState(0)  # the one NumPy generator whose numbers never change
        logits = _logits(module, _trial_images(random, *shape))
        kept = np.isfinite(logits) & (logits > MASKED_LOGIT)
        logits = np.where(kept, logits, 0.0)
        means = logits.sum(axis=1, keepdims=True) / kept.sum(axis=1, keepdims=True).clip(min=1)
        sketch = np.where(kept, logits - means, 1.0) @ random.standard_normal((logits.shape[1], _DIRECTIONS))
        return cls(list(shape), sketch.tolist(), _packed_digest(module))

    def fits(self, module: nn.Module) -> bool:
        other = self.of(module, self.shape)
        near = np.allclose(other.sketch, self.sketch, rtol=0, atol=BEHAVIOUR_TOLERANCE * np.abs(self.sketch).max())
        return near and other.packed == self.packed


def behaves_as_stored(manifest: dict[str, Any], module: nn.Module) -> bool:
    """A run that holds no behaviour is known by its digest alone."""
    return not manifest.get("behaviour") or Behaviour(**manifest["behaviour"]).fits(module)


def first_changed(module: nn.Module, images: list[torch.Tensor], answers: list[int]) -> int | None:
    """The place of an image whose earlier class has lost the lead, by more than another precision could explain."""
    found = [_logits(module, image[None])[0] for image in images]
    scale = max((np.abs(logits[logits > MASKED_LOGIT]).max(initial=0) for logits in found), default=0)
    for place, (logits, answer) in enumerate(zip(found, answers, strict=True)):
        if answer >= len(logits) or logits.max() - logits[answer] > _NEAR_TIE * scale:
            return place
    return None


def _trial_images(random: np.random.RandomState, channels: int, height: int, width: int) -> torch.Tensor:
    """From flat to white noise, since noise alone gets one and the same answer from many models."""
    images = []
    for grain, mean in _TRIALS:
        rows, columns = min(grain, height), min(grain, width)
        patches = (random.random_sample((channels, rows, columns)) - 0.5) * (1 - 1 / grain) + mean
        images.append(patches[:, np.arange(height)[:, None] * rows // height, np.arange(width) * columns // width])
    return torch.from_numpy(np.stack(images).clip(0, 1)).float().contiguous()


def _logits(module: nn.Module, images: torch.Tensor) -> np.ndarray:
    errors = []
    for placed, device in placements(module):
        try:
            with torch.no_grad():
                return logits_of(placed(images.to(device, copy=True))).cpu().double().numpy()
        except Exception as error:
            errors.append(error)
    raise InputError(f"the model must take batches of any size and any pixels, but raised {one_line(errors[0])}")


def _packed_digest(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for entry in module.state_dict().values():
        for value in entry if isinstance(entry, tuple) else [entry]:
            if isinstance(value, torch.Tensor) and value.is_quantized:
                digest.update(value.int_repr().contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]
