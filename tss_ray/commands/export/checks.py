"""An export is run, in its own runtime, beside the code that was certified. Each check raises InputError."""

import torch

from tss_ray.commands.export.classifier_format import Runner
from tss_ray.commands.export.voting_step import Round
from tss_ray.data.fitting import mixes_pixels
from tss_ray.data.preprocessor import Preprocessor
from tss_ray.errors import InputError
from tss_ray.models.classifier import NOT_FINITE, Classifier

_PIXEL_ERROR = 1e-4  # of the largest pixel
_MOST_ROUNDS = 32  # that are worth running for a check


def trial(plan: Round, shape: tuple[int, int, int]) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The arguments of a last round."""
    random = torch.Generator().manual_seed(0)
    normals = torch.randn(max(plan.normals, 1), generator=random)
    return torch.rand(1, *shape, generator=random), torch.tensor(plan.rounds - 1), normals


def check_preprocessor(run: Runner, preprocessor: Preprocessor, shape: tuple[int, int, int]) -> None:
    (channels, height, width), random = shape, torch.Generator().manual_seed(0)
    for size in (shape, (channels, 2 * height + 1, 3 * width), (3, 2 * height + 7, width // 2 + 5)):
        levels = torch.randint(256, size, generator=random, dtype=torch.uint8)
        images = [levels / 255, torch.rand(size, generator=random), levels.float()]
        for given, ours in zip(images, run(torch.stack(images))[0], strict=True):
            if not torch.allclose(ours, _taken(preprocessor, given, shape), rtol=0, atol=_PIXEL_ERROR, equal_nan=True):
                raise InputError(f"the export prepares an image of the shape {list(size)} differently from the run")


def check_round(run: Runner, plan: Round, voter: Classifier, arguments: tuple[torch.Tensor, ...]) -> None:
    """Given the same random numbers, it must make the same inputs, logits and votes."""
    (tally, inputs, logits), own_inputs = run(*arguments), plan.own_inputs(*arguments)
    if not (inputs - own_inputs).abs().max() <= _PIXEL_ERROR * own_inputs.abs().max().clamp(min=1):
        raise InputError("the export's noise differs from the run's")
    own_logits = voter.logits(inputs).double()
    if not own_logits.amax(dim=1).isfinite().all():
        raise InputError(NOT_FINITE)
    if not voter.alike(logits.double().numpy()[None], own_logits.numpy()[None]).all():
        raise InputError("the export's logits differ from the model's")
    if not torch.allclose(tally, plan.tally(arguments[0], inputs, logits, arguments[1])):
        raise InputError("the export counts votes wrongly")


def check_file(run: Runner, plan: Round, image: torch.Tensor) -> None:
    if plan.rounds <= _MOST_ROUNDS and not abs(float(run(image)[0].sum()) - 1) < 1e-5:
        raise InputError("the export's shares do not add up to 1")


def _taken(preprocessor: Preprocessor, image: torch.Tensor, shape: tuple[int, int, int]) -> torch.Tensor:
    refused = torch.full(shape, torch.nan)
    if preprocessor.eight_bit is None and mixes_pixels(image.shape, preprocessor.form):
        return refused
    try:
        ready = preprocessor(image)
    except InputError:
        return refused
    return ready if ready.shape == shape else refused
