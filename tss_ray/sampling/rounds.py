"""One round of many images' ballots: launched without waiting for the device, then read back in one piece."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from tss_kernels import to_device
from tss_ray.errors import InputError
from tss_ray.models.classifier import NOT_FINITE, Classifier
from tss_ray.models.outputs import MASKED_LOGIT
from tss_ray.sampling.sample_requests import Answers, SampleRequest, loads

Reply = Answers | BaseException


class Round:
    """The images have one shape. One's failure must not become its neighbours', so after one each is tried alone."""

    def __init__(
        self, classifier: Classifier, requests: Sequence[SampleRequest], checkpoint: Callable[[], None]
    ) -> None:
        self._classifier, self._requests, self._checkpoint = classifier, requests, checkpoint
        # With the same noise: fresh noise could hide that a vote had failed.
        self._rewinds = [each.stream.mark() for each in requests if each.stream and len(requests) > 1]
        self._spans: list[list[slice]] = [[] for _ in requests]  # of each ballot's votes, among all
        self._checks: list[int] = []  # the ballot of each checked block
        self._picks: list[int] = []  # the first and last vote of each
        self._labels: list[int] = []  # by vote, if any ballot wants losses
        self._with_losses = any(each.label is not None for each in requests)
        self._with_leaders = any(each.leaders for each in requests)
        self._votes = 0
        self._launched: torch.Tensor | BaseException
        try:
            self._launched = self._launch()
        except (Exception, SystemExit) as error:
            self._launched = error

    def replies(self) -> Sequence[Reply]:
        """Waits for the device."""
        try:
            if isinstance(self._launched, BaseException):
                raise self._launched
            return self._shared_out(self._launched.cpu().numpy())
        except (Exception, SystemExit) as error:
            if len(self._requests) == 1:
                return [error]
            for rewind in self._rewinds:
                rewind()
            return [Round(self._classifier, [each], self._checkpoint).replies()[0] for each in self._requests]

    def _launch(self) -> torch.Tensor:
        """In one vector: each vote's class, or −1 if its logits are not finite; their losses; their leading logits; the
        picks' logits; and those again.
        """
        classifier, done = self._classifier, 0
        tops, classes, losses, leaders, picked, earlier = ([] for _ in range(6))
        for inputs in self._batches():
            logits = classifier.logits(inputs)
            top, answers = logits.max(dim=1)
            tops.append(top)
            classes.append(answers)
            if self._with_losses:
                losses.append(
                    cross_entropy(logits, to_device(np.array(self._labels[done:][: len(inputs)]), logits.device))
                )
            if self._with_leaders:
                leaders.append(leading_logits(logits))
            if picks := [pick - done for pick in self._picks if done <= pick < done + len(inputs)]:
                places = to_device(np.array(picks), inputs.device)
                picked.append(inputs.index_select(0, places))
                earlier.append(logits.index_select(0, places))
            done += len(inputs)
            self._checkpoint()
        # The first pair goes by itself: all together, they would be much like the batch that they came from.
        parts = torch.cat(picked).tensor_split([2]) if picked else ()
        again = [classifier.logits(part, plain=True) for part in parts if len(part)]
        answers = torch.cat(classes).where(torch.cat(tops).isfinite(), -1).float()
        return torch.cat([answers, *losses, *(each.flatten() for each in leaders + earlier + again)])

    def _batches(self) -> Iterator[torch.Tensor]:
        """Whole batches, and then the rest."""
        classifier, held, spare = self._classifier, list[torch.Tensor](), 0
        for load in loads(self._requests, classifier.device):
            for number, block in zip(load.numbers, load.blocks, strict=True):
                self._spans[number].append(slice(self._votes, self._votes + block.size))
                if block.checked:
                    self._checks.append(number)
                    self._picks += [self._votes, self._votes + block.size - 1]
                if self._with_losses:
                    self._labels += [self._requests[number].label or 0] * block.size
                self._votes += block.size
            inputs, batch = load.inputs(classifier.device), classifier.batch_size_for(self._requests[0].image.numel())
            if held and spare + len(inputs) >= batch:  # only the batch that two loads share is copied
                lacking = max(batch - spare, 0)
                yield torch.cat([*held, inputs[:lacking]])
                held, spare, inputs = [], 0, inputs[lacking:]
            if whole := len(inputs) - len(inputs) % batch:
                yield inputs[:whole]
            if whole < len(inputs):
                held, spare = [*held, inputs[whole:]], spare + len(inputs) - whole
        if held:
            yield held[0] if len(held) == 1 else torch.cat(held)

    def _shared_out(self, found: np.ndarray) -> list[Reply]:
        lengths = self._votes * np.array([1, self._with_losses, 3 * self._with_leaders])
        classes, losses, leaders, logits = np.split(found, lengths.cumsum())
        classes = classes.astype(np.int64)
        replies: list[Reply] = [
            Answers(
                _gathered(classes, spans),
                None if request.label is None else _gathered(losses, spans),
                _gathered(leaders.reshape(-1, 3), spans) if request.leaders else None,
            )
            for request, spans in zip(self._requests, self._spans, strict=True)
        ]
        failed = []
        if self._checks:
            earlier, again = logits.reshape(2, len(self._checks), 2, -1)
            finite = np.isfinite(again.max(axis=2)).all(axis=1) & np.isfinite(earlier.max(axis=2)).all(axis=1)
            if not finite[0]:
                raise InputError(NOT_FINITE)
            alike = self._classifier.logits_agree(again, earlier)
            for place in np.flatnonzero(~(alike & alike[0])):  # the first pair speaks for the model
                replies[self._checks[place]] = self._classifier.inconsistency_error()
            failed = [self._checks[place] for place in np.flatnonzero(~finite)]
        if classes.min() < 0:
            failed += [number for number, spans in enumerate(self._spans) if _gathered(classes, spans).min() < 0]
        for number in failed:
            replies[number] = InputError(NOT_FINITE)
        return replies


def cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """From the log-odds, so that it still ranks inputs on which the softmax rounds to 1. One label, or one a row."""
    scores, own = logits.double(), torch.arange(logits.shape[1], device=logits.device) == labels[:, None]
    odds = scores.masked_fill(own, -torch.inf).logsumexp(dim=1) - scores.where(own, 0).sum(dim=1)
    return torch.nn.functional.softplus(odds.clamp(-700, 1e30))


def leading_logits(logits: torch.Tensor) -> torch.Tensor:
    """[N, 3]: each row's largest logit, its second largest, and its largest magnitude among the unmasked."""
    magnitudes = logits.where(logits > MASKED_LOGIT, 0).abs().amax(dim=1, keepdim=True)
    return torch.cat([logits.topk(2, dim=1).values, magnitudes], dim=1)


def _gathered(values: np.ndarray, spans: list[slice]) -> np.ndarray:
    return values[spans[0]] if len(spans) == 1 else np.concatenate([values[span] for span in spans])
