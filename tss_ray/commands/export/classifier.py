"""Tracing a smoothed classifier, checking what came of it, and joining that into a file."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import asdict
from typing import Any, Literal

import torch
from torch.export import Dim

from tss_ray.certificates.options import MAX_VOTES
from tss_ray.commands.export import checks
from tss_ray.commands.export.classifier_format import Format
from tss_ray.commands.export.preprocessor import GraphPreprocessor
from tss_ray.commands.export.pt2_file import Pt2
from tss_ray.commands.export.voting_step import Round, voting_step_for
from tss_ray.data.preprocessor import Preprocessor
from tss_ray.errors import InputError, one_line
from tss_ray.models import InputForm
from tss_ray.models.classifier import Classifier
from tss_ray.models.seeding import fixed_seeds
from tss_ray.smoothed_classifier import SmoothedClassifier

_ANY_PIXEL = torch.finfo(torch.float32).max
_ANY_IMAGES = (2, 3, 5, 7)  # tracing takes a size of 1, and equal sizes, for a rule


def export_classifier(
    classifier: SmoothedClassifier,
    shape: tuple[int, int, int],
    format: Literal["pt2", "onnx"],
    votes: int,
    about_the_run: dict[str, Any],
) -> bytes:
    """A file that maps images [B, C, H, W] to vote shares [B, classes].

    `shape` is after the resize and crop. `about_the_run` starts the file's metadata.
    """
    if isinstance(votes, bool) or not isinstance(votes, int) or not 1 <= votes <= MAX_VOTES:
        raise InputError(f"votes must be a whole number from 1 to {MAX_VOTES:,}, not {votes!r}")
    shape, preprocessor = (shape[0], shape[1], shape[2]), classifier.preprocessor
    preprocessor = preprocessor or Preprocessor(InputForm(), None, -_ANY_PIXEL, _ANY_PIXEL)
    if not isinstance(preprocessor, Preprocessor):
        raise InputError("only a run's own intake can be exported; prepare the images outside the file")
    kind, voter = _format(format), Classifier(classifier.model, "cpu")
    voter.refuses_draws = True
    try:
        # The checks draw from torch's generator, which is the caller's.
        with _quietly(), fixed_seeds(), voter.evaluating():
            plan = voting_step_for(classifier, voter, shape, votes)
            return _checked_file(kind, plan, voter, preprocessor, shape, about_the_run)
    except Exception as error:
        parts = " or ".join(["model", *(f"plug-in {key}" for key in classifier.smoother.noise.plugins)])
        precision = "" if voter.dtype == torch.float32 else f" in {str(voter.dtype).removeprefix('torch.')}"
        raise InputError(
            f"the {parts}{precision} cannot be exported as .{format} ({_cause(error)}); {kind.way_round}"
        ) from error


def _checked_file(
    kind: Format,
    plan: Round,
    voter: Classifier,
    preprocessor: Preprocessor,
    shape: tuple[int, int, int],
    about_the_run: dict[str, Any],
) -> bytes:
    arguments = checks.trial(plan, shape)
    voter.logits(plan.own_inputs(*arguments))  # what a model sets up at its first call must not be traced
    step = kind.part(torch.export.export(plan, arguments, strict=False))
    checks.check_round(kind.loaded(kind.saved(step)), plan, voter, arguments)
    metadata = about_the_run | {
        "method": plan.method,
        "votes": plan.votes,
        "classes": voter.classes,
        "noise": plan.smoother.noise_for(shape).model_dump(),
        "preprocessing": asdict(preprocessor.form)
        | {"shape": shape, "range": [preprocessor.low, preprocessor.high], "eight_bit": preprocessor.eight_bit},
    }
    file = kind.joined(
        _checked_preprocessor(kind, preprocessor, shape), step, plan, voter.classes, json.dumps(metadata)
    )
    checks.check_file(kind.loaded(file), plan, arguments[0])
    return file


def _checked_preprocessor(kind: Format, preprocessor: Preprocessor, shape: tuple[int, int, int]) -> Any:
    example, sizes = (torch.zeros(_ANY_IMAGES),), [[Dim.DYNAMIC] * 4]
    part = kind.part(
        torch.export.export(GraphPreprocessor(preprocessor, shape), example, dynamic_shapes=sizes, strict=False)
    )
    checks.check_preprocessor(kind.loaded(kind.saved(part)), preprocessor, shape)
    return part


def _format(name: str) -> Format:
    if name == "pt2":
        return Pt2()
    if name != "onnx":
        raise InputError(f"a classifier is exported as pt2 or onnx, not {name!r}")
    try:
        with _quietly():
            from tss_ray.commands.export.onnx_file import Onnx
    except ImportError as error:
        raise InputError(
            f"ONNX needs tss-ray[onnx]: pip install onnx onnxruntime onnxscript ({one_line(error, 80)}), "
            "or export as .pt2"
        ) from error
    return Onnx()


def _cause(error: BaseException) -> str:
    """The exporters wrap it in pages of advice."""
    while error.__cause__ and not isinstance(error, InputError):
        error = error.__cause__
    if "DataDependent" in type(error).__name__:
        return "it branches on the values of a tensor, which torch.export cannot trace"
    return one_line(error, 240)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporters warn, log and print whole graphs."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
