"""The ℓ₂ change that hurts a label most, by projected gradient steps. It only proposes."""

import math

import numpy as np
import torch

from tss_ray.errors import InputError
from tss_ray.models.devices import is_out_of_memory
from tss_ray.models.precision import float32_arithmetic
from tss_ray.sampling.loop import pause
from tss_ray.sampling.model_voter import ModelVoter
from tss_ray.sampling.rounds import cross_entropy
from tss_ray.stats.lattice import Floats
from tss_ray.threats.threat import Threat
from tss_ray.transformations.base import Points

_JOURNEY = 2.5  # all steps together, in radii (Madry et al. 2018)
_DIGITS = 4


class GradientTooLarge(InputError):
    """The model has gradients, but the device lacks the memory for one image's."""


async def descend(
    voter: ModelVoter, point: Points, threat: Threat, label: int, steps: int, copies: int, strict: bool = False
) -> Points:
    """The point with a change on the sphere of the threat's ball. One step is FGSM.

    With `strict` it raises GradientTooLarge: an attack's figures rest on its strength, while no certificate does.
    """
    assert threat.ball
    norm, change = threat[threat.ball], np.zeros(voter.image.shape)
    for _ in range(steps):
        await pause()
        try:
            direction = ascent_direction(voter, point | {threat.ball: change[None]}, label, copies)
        except GradientTooLarge:
            if strict:
                raise
            break
        if direction is None:
            break
        change += direction * norm * min(_JOURNEY / steps, 1)
        change /= max(np.linalg.norm(change) / norm, 1)
    if not change.any():  # without gradients, a random direction is the best there is
        change = voter.stream.normal(*change.shape).numpy()
    change = change * norm * (1 - 1e-9) / np.linalg.norm(change)
    scale = 10.0 ** min(_DIGITS - math.floor(math.log10(np.abs(change).max())), 300)
    return point | {threat.ball: np.trunc(change[None] * scale) / scale}  # short as text, and no further out


def ascent_direction(voter: ModelVoter, point: Points, label: int, copies: int) -> Floats | None:
    """The direction in pixels in which the mean cross-entropy rises fastest; None for a model without gradients.

    A gradient needs far more memory than a vote, so it has a batch size of its own, which is halved until it fits.
    """
    classifier = voter.classifier
    with float32_arithmetic(classifier.device):
        inputs = voter.smoother.threat.apply(voter.image[None], point).expand(copies if voter.noisy else 1, -1, -1, -1)
    voter.samples += len(inputs)
    slopes, losses = [], []
    while len(inputs):
        part = inputs[: classifier.gradient_batch_size or classifier.batch_size_for(voter.image.numel())]
        try:
            part_slopes, part_losses = _gradients(voter, part, label)
        except (InputError, RuntimeError) as error:
            if not is_out_of_memory(error):
                return None
            if len(part) == 1:
                raise GradientTooLarge(
                    f"the ℓ₂ attack needs gradients, and one image's does not fit in the memory of {classifier.device}"
                ) from None
            classifier.gradient_batch_size = len(part) // 2
        else:
            slopes.append(part_slopes)
            losses.append(part_losses)
            inputs = inputs[len(part) :]
    mean = torch.tensordot(torch.cat(losses).log().softmax(dim=0), torch.cat(slopes).double(), dims=1)
    direction = mean.cpu().numpy()
    return direction / length if 0 < (length := np.linalg.norm(direction)) < np.inf else None


def _gradients(voter: ModelVoter, images: torch.Tensor, label: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Each image's gradient and loss, from one batch. Its graph is freed before the next batch is begun."""
    with torch.enable_grad(), float32_arithmetic(images.device):
        attacked = images.clone().requires_grad_()
        fed = voter.smoother.add_noise(attacked, len(images), voter.stream) if voter.noisy else attacked
        loss = cross_entropy(voter.classifier.batch_logits(fed), torch.tensor([label], device=fed.device))
        # Through the logarithm, since a sure model's own gradient is too small for float32.
        return torch.autograd.grad(loss.log().sum(), attacked)[0], loss.detach()
