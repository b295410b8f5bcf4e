"""Finding the logits in whatever a model returns."""

from collections.abc import Mapping
from typing import Any

import torch

from tss_ray.errors import InputError

Steps = tuple[int | str, ...]  # `model.output`: places and keys, then perhaps "logit" or "probability"

MASKED_LOGIT = -1e3  # lower logits switch a class off, and must not widen a tolerance for the others
_SINGLE = ("logit", "probability")


def logits_of(output: Any, steps: Steps = ()) -> Any:
    for step in steps:
        if step in _SINGLE:
            return _two_classes(_only_tensor(_parts(output).get(step, output)), step)
        if step not in (parts := _parts(output)):
            raise InputError(f"model.output: the model returns {_in_words(output)}, which has no {step!r}")
        output = parts[step]
    if isinstance(output, torch.Tensor):
        return output
    parts = _parts(output)
    if "logits" in parts or not parts:
        return parts.get("logits", output)
    fitting = [part for part in parts.values() if _could_be_logits(part)]
    if len(fitting) != 1:
        raise InputError(f"the model returns {_in_words(output)}; say which holds the logits with model.output")
    return fitting[0]


def _parts(output: Any) -> Mapping[Any, Any]:
    if isinstance(output, Mapping):
        return output
    places = dict(enumerate(output)) if isinstance(output, tuple | list) else {}
    return {**places, "logits": output.logits} if hasattr(output, "logits") else places


def _could_be_logits(part: Any) -> bool:
    """A single column counts: beside it, a wider tensor is likelier to be features."""
    return isinstance(part, torch.Tensor) and part.is_floating_point() and part.ndim in (1, 2)


def _only_tensor(output: Any) -> torch.Tensor:
    parts = _parts(output).values() or [output]
    single = [part for part in parts if _could_be_logits(part) and part.shape[1:] in ((), (1,))]
    if len(single) != 1:
        raise InputError(f"model.output asks for one number an image, but the model returns {_in_words(output)}")
    return single[0].flatten()


def _two_classes(value: torch.Tensor, meaning: int | str) -> torch.Tensor:
    if meaning == "probability":
        value = value.float()
        value = value.logit(eps=1e-7).where((value >= 0) & (value <= 1), torch.nan)  # NaN is never a vote
    return torch.stack([torch.zeros_like(value), value], dim=1)


def _in_words(output: Any) -> str:
    if isinstance(output, torch.Tensor):
        return f"a tensor {list(output.shape)}"
    return ", ".join(f"{key}: {_in_words(part)}" for key, part in _parts(output).items()) or type(output).__name__
