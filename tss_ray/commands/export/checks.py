"""Checks that run an export, in its own runtime, beside the code that was certified. Each raises InputError."""

from typing import NamedTuple

import torch

from tss_ray.commands.export.classifier_format import Runner
from tss_ray.commands.export.voting_step import ImageShape, VotingStep
from tss_ray.data.fitting import mixes_pixels
from tss_ray.data.preprocessor import Preprocessor
from tss_ray.errors import InputError
from tss_ray.models.classifier import NOT_FINITE, Classifier

_PIXEL_ERROR = 1e-4  # relative to the largest pixel
_MAX_GROWTH = 448  # in pixels, of a trial image's side; a multiple of a large frame would fill the memory
_MAX_STEPS = 32  # a file with more is too slow to run for a check


class StepArguments(NamedTuple):
    image: torch.Tensor
    number: torch.Tensor
    normals: torch.Tensor


def example_arguments(step: VotingStep, shape: ImageShape) -> StepArguments:
    """Makes random arguments for an image's last step, which is the one that has spare votes."""
    random = torch.Generator().manual_seed(0)
    normals = torch.randn(max(step.normals_per_step, 1), generator=random)
    image = torch.rand(1, *shape, generator=random)
    return StepArguments(image, torch.tensor(step.steps - 1), normals)


def check_preprocessor(run: Runner, preprocessor: Preprocessor, shape: ImageShape) -> None:
    """Checks that images of several sizes and ranges are prepared, or refused, as the run would."""
    channels, height, width = shape
    random = torch.Generator().manual_seed(0)
    taller = height + min(height, _MAX_GROWTH)
    wider = width + min(2 * width, _MAX_GROWTH)
    for size in (shape, (channels, taller + 1, wider), (3, taller + 7, width // 2 + 5)):
        levels = torch.randint(256, size, generator=random, dtype=torch.uint8)
        images = [levels / 255, torch.rand(size, generator=random), levels.float()]
        for image, exported in zip(images, run(torch.stack(images))[0], strict=True):
            expected = _prepared_or_nan(preprocessor, image, shape)
            if not torch.allclose(exported, expected, rtol=0, atol=_PIXEL_ERROR, equal_nan=True):
                raise InputError(f"the export prepares an image of the shape {list(size)} differently from the run")


def check_step(run: Runner, step: VotingStep, base: Classifier, arguments: StepArguments) -> None:
    """Checks that the same random numbers give the same inputs, logits and votes."""
    tally, inputs, logits = run(*arguments)
    expected_inputs = step.reference_inputs(*arguments)
    tolerance = _PIXEL_ERROR * expected_inputs.abs().max().clamp(min=1)
    if not (inputs - expected_inputs).abs().max() <= tolerance:  # NaN fails too
        raise InputError("the export's noise differs from the run's")
    expected_logits = base.logits(inputs).double()
    if not expected_logits.amax(dim=1).isfinite().all():
        raise InputError(NOT_FINITE)
    if not base.logits_agree(logits.double().numpy()[None], expected_logits.numpy()[None]).all():
        raise InputError("the export's logits differ from the model's")
    if not torch.allclose(tally, step.tally(arguments.image, inputs, logits, arguments.number)):
        raise InputError("the export counts votes wrongly")


def check_file(run: Runner, step: VotingStep, image: torch.Tensor) -> None:
    """Checks that the whole file's loop counts each vote once."""
    if step.steps > _MAX_STEPS:
        return
    total = float(run(image)[0].sum())
    if not abs(total - 1) < 1e-5:  # NaN fails too
        raise InputError("the export's shares do not add up to 1")


def _prepared_or_nan(preprocessor: Preprocessor, image: torch.Tensor, shape: ImageShape) -> torch.Tensor:
    refused = torch.full(shape, torch.nan)
    if preprocessor.eight_bit is None and mixes_pixels(image.shape, preprocessor.form):
        return refused
    try:
        prepared = preprocessor(image)
    except InputError:
        return refused
    return prepared if prepared.shape == shape else refused
