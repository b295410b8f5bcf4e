"""One round of many images' requests: launched without waiting for the device, then read back in one piece."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import torch

from tss_kernels import to_device
from tss_ray.errors import InputError
from tss_ray.models.classifier import NOT_FINITE, Classifier
from tss_ray.models.outputs import MASKED_LOGIT
from tss_ray.sampling.sample_requests import Answers, Block, SampleRequest, block_groups

Reply = Answers | BaseException

_NOT_FINITE_CLASS = -1  # the answer of a vote whose logits are not finite


class Round:
    """The votes of some requests, whose images have one shape. Making it launches them, and `replies` waits for them.

    One request's failure must not become its neighbours', so after a failure each is tried alone.

    The proofs need the model to be a function of each input alone. So the first and last input of each checked block
    go through the model again in another batch, and must get the same logits.
    """

    def __init__(
        self, classifier: Classifier, requests: Sequence[SampleRequest], checkpoint: Callable[[], None]
    ) -> None:
        self._classifier = classifier
        self._requests = requests
        self._checkpoint = checkpoint
        self._with_losses = any(request.label is not None for request in requests)
        self._with_top_logits = any(request.wants_top_logits for request in requests)
        # A second try has the same noise, since fresh noise could hide that a vote had failed.
        self._rewinds = [request.stream.mark() for request in requests if request.stream and len(requests) > 1]

        # The round's votes are numbered in the order in which their inputs are made.
        self._votes = 0
        self._spans: list[list[slice]] = [[] for _ in requests]  # of each request's votes
        self._checked_requests: list[int] = []  # the index of each checked block's request
        self._checked_votes: list[int] = []  # the first and last vote of each checked block
        self._labels: list[int] = []  # by vote, if any request wants losses

        self._launched: torch.Tensor | BaseException
        try:
            self._launched = self._launch()
        except (Exception, SystemExit) as error:
            self._launched = error

    def replies(self) -> Sequence[Reply]:
        """Each request's answers, or the error that it met. This waits for the device."""
        try:
            if isinstance(self._launched, BaseException):
                raise self._launched
            return self._unpack(self._launched.cpu().numpy())
        except (Exception, SystemExit) as error:
            if len(self._requests) == 1:
                return [error]
            for rewind in self._rewinds:
                rewind()
            return [Round(self._classifier, [request], self._checkpoint).replies()[0] for request in self._requests]

    def _launch(self) -> torch.Tensor:
        """Run the model, and pack all that the host needs into one vector, so that one copy brings it back.

        In order: each vote's class; their losses and their top logits, if wanted; the checked votes' logits; and
        those from their second pass.
        """
        largest_logits, classes, losses, top_logits, checked_inputs, checked_logits = ([] for _ in range(6))
        start = 0
        for inputs in self._whole_batches(self._input_groups()):
            stop = start + len(inputs)
            logits = self._classifier.logits(inputs)
            largest, answers = logits.max(dim=1)
            largest_logits.append(largest)
            classes.append(answers)
            if self._with_losses:
                labels = to_device(np.array(self._labels[start:stop]), logits.device)
                losses.append(cross_entropy(logits, labels))
            if self._with_top_logits:
                top_logits.append(_top_logits(logits))
            checked_rows = [vote - start for vote in self._checked_votes if start <= vote < stop]
            if checked_rows:
                rows = to_device(np.array(checked_rows), inputs.device)
                checked_inputs.append(inputs.index_select(0, rows))
                checked_logits.append(logits.index_select(0, rows))
            start = stop
            self._checkpoint()

        second_logits = self._second_pass(checked_inputs)
        answers = torch.cat(classes).where(torch.cat(largest_logits).isfinite(), _NOT_FINITE_CLASS).float()
        return torch.cat([answers, *losses, *(part.flatten() for part in top_logits + checked_logits + second_logits)])

    def _second_pass(self, checked_inputs: list[torch.Tensor]) -> list[torch.Tensor]:
        """The checked inputs' logits. The first pair goes by itself: together they would be much like their batch."""
        parts = torch.cat(checked_inputs).tensor_split([2]) if checked_inputs else ()
        return [self._classifier.logits(part, plain=True) for part in parts if len(part)]

    def _input_groups(self) -> Iterator[torch.Tensor]:
        """The inputs of each group of blocks. Their votes are numbered before they are handed over."""
        device = self._classifier.device
        for group in block_groups(self._requests, device):
            for request_index, block in zip(group.request_indexes, group.blocks, strict=True):
                self._number_votes(request_index, block)
            yield group.inputs(device)

    def _number_votes(self, request_index: int, block: Block) -> None:
        start = self._votes
        self._votes += block.size
        self._spans[request_index].append(slice(start, self._votes))
        if block.checked:
            self._checked_requests.append(request_index)
            self._checked_votes += [start, self._votes - 1]
        if self._with_losses:
            self._labels += [self._requests[request_index].label or 0] * block.size

    def _whole_batches(self, groups: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
        """The same inputs in multiples of the batch size, and then the rest. Only a shared batch is copied."""
        leftovers: list[torch.Tensor] = []
        leftover_count = 0
        for inputs in groups:
            batch_size = self._classifier.batch_size_for(self._requests[0].input_values)  # it may shrink meanwhile
            if leftovers and leftover_count + len(inputs) >= batch_size:
                lacking = max(batch_size - leftover_count, 0)
                yield torch.cat([*leftovers, inputs[:lacking]])
                inputs = inputs[lacking:]
                leftovers = []
                leftover_count = 0
            whole = len(inputs) - len(inputs) % batch_size
            if whole:
                yield inputs[:whole]
            if whole < len(inputs):
                leftovers.append(inputs[whole:])
                leftover_count += len(inputs) - whole
        if leftovers:
            yield leftovers[0] if len(leftovers) == 1 else torch.cat(leftovers)

    def _unpack(self, packed: np.ndarray) -> list[Reply]:
        """Each request's reply, from the vector that `_launch` packed."""
        losses_start = self._votes
        top_logits_start = losses_start + (self._votes if self._with_losses else 0)
        checks_start = top_logits_start + (3 * self._votes if self._with_top_logits else 0)
        classes = packed[:losses_start].astype(np.int64)
        losses = packed[losses_start:top_logits_start]
        top_logits = packed[top_logits_start:checks_start].reshape(-1, 3)

        replies: list[Reply] = [
            Answers(
                _gathered(classes, spans),
                None if request.label is None else _gathered(losses, spans),
                _gathered(top_logits, spans) if request.wants_top_logits else None,
            )
            for request, spans in zip(self._requests, self._spans, strict=True)
        ]
        for request_index, error in self._failed_checks(packed[checks_start:]).items():
            replies[request_index] = error
        if classes.min() == _NOT_FINITE_CLASS:
            for request_index, spans in enumerate(self._spans):
                if _gathered(classes, spans).min() == _NOT_FINITE_CLASS:
                    replies[request_index] = InputError(NOT_FINITE)
        return replies

    def _failed_checks(self, logits: np.ndarray) -> dict[int, BaseException]:
        """By request, the errors of the checked blocks whose two passes differ or are not finite."""
        if not self._checked_requests:
            return {}
        first, second = logits.reshape(2, len(self._checked_requests), 2, -1)
        is_finite = np.isfinite(second.max(axis=2)).all(axis=1) & np.isfinite(first.max(axis=2)).all(axis=1)
        if not is_finite[0]:
            raise InputError(NOT_FINITE)
        agrees = self._classifier.logits_agree(second, first)
        errors: dict[int, BaseException] = {}
        for check in np.flatnonzero(~(agrees & agrees[0])):  # the first pair went by itself, so it speaks for the model
            errors[self._checked_requests[check]] = self._classifier.inconsistency_error()
        for check in np.flatnonzero(~is_finite):
            errors[self._checked_requests[check]] = InputError(NOT_FINITE)
        return errors


def cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Each row's cross-entropy, for one label or for a label each.

    It is computed from the log-odds, so that it still ranks inputs on which the softmax rounds to 1.
    """
    scores = logits.double()
    is_label = torch.arange(logits.shape[1], device=logits.device) == labels[:, None]
    log_odds = scores.masked_fill(is_label, -torch.inf).logsumexp(dim=1) - scores.where(is_label, 0).sum(dim=1)
    return torch.nn.functional.softplus(log_odds.clamp(-700, 1e30))


def _top_logits(logits: torch.Tensor) -> torch.Tensor:
    """[N, 3]: each row's largest logit, its second largest, and its largest magnitude among the unmasked."""
    magnitudes = logits.where(logits > MASKED_LOGIT, 0).abs().amax(dim=1, keepdim=True)
    return torch.cat([logits.topk(2, dim=1).values, magnitudes], dim=1)


def _gathered(values: np.ndarray, spans: list[slice]) -> np.ndarray:
    return values[spans[0]] if len(spans) == 1 else np.concatenate([values[span] for span in spans])
