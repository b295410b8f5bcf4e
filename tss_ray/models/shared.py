"""One model for several threads, each with an image of its own. Their small rounds fill batches together."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import nn

from tss_ray.models.borrowing import set_eval_mode
from tss_ray.models.classifier import Classifier

_PATIENCE = 0.01  # seconds that a request waits for threads that are busy with something else


@dataclass(eq=False)
class _Request:
    inputs: torch.Tensor
    logits: Future[torch.Tensor] = field(default_factory=Future)


class SharedClassifier(Classifier):
    """It owns its module, and keeps it in eval mode."""

    def __init__(self, module: nn.Module, device: str | torch.device | None = None, batch_size: int | None = None):
        super().__init__(module, device, batch_size)
        set_eval_mode(self.module)
        self._changed = threading.Condition()
        self._waiting: list[_Request] = []
        self._voters = 0

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        self._count_voters(+1)
        try:
            with torch.no_grad():
                yield
        finally:
            self._count_voters(-1)

    def logits(self, inputs: torch.Tensor) -> torch.Tensor:
        if torch.is_grad_enabled():
            return self.logits_alone(inputs)
        own = _Request(inputs)
        with self._changed:
            self._waiting.append(own)
            self._changed.wait_for(lambda: own not in self._waiting or self._is_full(own), _PATIENCE)
            taken = self._like(own) if own in self._waiting else []
            self._waiting = [each for each in self._waiting if each not in taken]
            self._changed.notify_all()
        if taken:
            self._serve(taken)
        return own.logits.result()

    def _count_voters(self, change: int) -> None:
        with self._changed:
            self._voters += change
            self._changed.notify_all()

    def _like(self, own: _Request) -> list[_Request]:
        return [each for each in self._waiting if each.inputs.shape[1:] == own.inputs.shape[1:]]

    def _is_full(self, own: _Request) -> bool:
        gathered = sum(len(each.inputs) for each in self._like(own))
        return len(self._waiting) >= self._voters or gathered >= self.batch_for(own.inputs[0].numel())

    def _serve(self, requests: list[_Request]) -> None:
        try:
            inputs = [each.inputs for each in requests]
            parts = self.logits_alone(torch.cat(inputs) if len(inputs) > 1 else inputs[0]).split(list(map(len, inputs)))
        except BaseException as error:
            if len(requests) == 1:
                requests[0].logits.set_exception(error)
            else:  # one image's failure must not become its neighbours'
                for request in requests:
                    self._serve([request])
        else:
            for request, part in zip(requests, parts, strict=True):
                request.logits.set_result(part)
