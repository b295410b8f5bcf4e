"""The one loop that serves many images in lock-step.

The work on an image is a coroutine. It awaits `forward` and `read_back`, and nothing else: there is no event loop.
"""

import types
from collections import defaultdict
from collections.abc import Callable, Coroutine, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from tss_ray.models.classifier import Classifier

T = TypeVar("T")
Work = Coroutine[Any, Any, T]


class _Request(NamedTuple):
    tensor: torch.Tensor
    for_model: bool


@types.coroutine
def forward(inputs: torch.Tensor) -> Generator[_Request, torch.Tensor, torch.Tensor]:
    """The model's logits, on its device."""
    return (yield _Request(inputs, for_model=True))


@types.coroutine
def read_back(tensor: torch.Tensor) -> Generator[_Request, torch.Tensor, np.ndarray]:
    return (yield _Request(tensor, for_model=False)).numpy()


def lock_step(
    classifier: Classifier, works: Sequence[Work[T]], checkpoint: Callable[[], None] = lambda: None
) -> list[T]:
    """The works' results. `checkpoint` is called between batches, and may raise to stop them all.

    Their inputs share batches, and the device is waited for only when no work has more to give it.
    """
    replies: dict[int, Any] = dict.fromkeys(range(len(works)))
    asked: dict[int, _Request] = {}
    results = {}
    try:
        with classifier.evaluating():
            while replies:
                for number, reply in replies.items():
                    try:
                        resume = works[number].throw if isinstance(reply, BaseException) else works[number].send
                        asked[number] = resume(reply)
                    except StopIteration as end:
                        results[number] = end.value
                checkpoint()
                for_model = any(each.for_model for each in asked.values())
                replies, alike = {}, defaultdict[Any, dict[int, torch.Tensor]](dict)
                for number in [number for number, each in asked.items() if each.for_model == for_model]:
                    tensor = asked.pop(number).tensor
                    alike[tensor.shape[1:], tensor.dtype][number] = tensor
                for tensors in alike.values():
                    replies |= _together(classifier.logits if for_model else torch.Tensor.cpu, tensors)
    finally:
        for work in works:
            work.close()
    return [results[number] for number in range(len(works))]


def alone(classifier: Classifier, work: Work[T]) -> T:
    return lock_step(classifier, [work])[0]


def _together(call: Callable[[torch.Tensor], torch.Tensor], tensors: dict[int, torch.Tensor]) -> dict[int, Any]:
    """One call for all. One image's failure must not become its neighbours', so after one each is tried alone."""
    parts = list(tensors.values())
    try:
        whole = call(torch.cat(parts) if len(parts) > 1 else parts[0])
    except (Exception, SystemExit) as error:
        if len(parts) == 1:
            return dict.fromkeys(tensors, error)
        return {number: _together(call, {number: tensor})[number] for number, tensor in tensors.items()}
    return dict(zip(tensors, whole.split(list(map(len, parts))), strict=True))
