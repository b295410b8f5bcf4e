"""A user's module made safe and fast to vote with: eval mode, the right device, checked outputs."""

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from tss_ray.errors import InputError, one_line
from tss_ray.models.borrowing import eval_mode, turn_of
from tss_ray.models.compiled import Compiled
from tss_ray.models.denoiser import without_denoiser
from tss_ray.models.devices import choose_device, copy_to, device_of, is_out_of_memory
from tss_ray.models.outputs import MASKED_LOGIT, logits_of
from tss_ray.models.precision import float32_arithmetic
from tss_ray.models.seeding import generator_states

_DRAW_TRIALS = 12
_LARGEST_TRIAL = 8  # times the usual batch
_HALVINGS = 5  # of the batch, among its fixed sizes
_TF32_MARK = "_tss_uses_tf32"  # an attribute, since a wrapper would change the module's class and its weights' names
NOT_FINITE = "the model returned NaN or infinite logits, so its votes mean nothing"


class Classifier:
    """Never changes the module that it is given."""

    def __init__(self, module: nn.Module, device: str | torch.device | None = None, batch_size: int | None = None):
        if not isinstance(module, nn.Module):
            raise InputError(f"model must be a torch.nn.Module, not {type(module).__name__}")
        home = device_of(module)
        self.device = choose_device(device, home)
        self._hint = "" if home == self.device else f' (it was copied to {self.device}; device="{home}" leaves it be)'
        try:
            self.module = module if home == self.device else copy_to(module, self.device)
        except Exception as error:
            raise InputError(f"the model cannot be moved: {one_line(error)}{self._hint}") from error
        tensors = itertools.chain(module.parameters(), module.buffers())
        has_parameters = next(module.parameters(), None) is not None
        self.dtype = next(
            (each.dtype for each in tensors if each.is_floating_point() and has_parameters), torch.float32
        )
        self.tf32 = self.device.type == "cuda" and vars(module).get(_TF32_MARK, False)
        self.batch_size = batch_size
        self.gradient_batch_size: int | None = None  # once a batch of votes has proved too large for gradients
        self.classes = 0  # known after the first call
        self.seconds = 0.0  # inside the module; on a GPU only the time to queue the work
        self.channels_last = True
        self.fixed_sizes = False  # cuDNN keeps a plan for each size of batch, for good
        self.refuses_draws = False  # for a module that no probe has seen
        self._compiled: Compiled | None = None
        self._turn = turn_of(self.module)
        bare = without_denoiser(self.module)
        self._plain = None if bare is self.module else Classifier(bare, self.device, batch_size)
        if self._plain:
            self._plain.tf32 = self.tf32
        # The mild form of `tune_process`, for any process: once glibc frees such a block, it keeps smaller ones.
        torch.empty(2**25 - 2**16, dtype=torch.uint8)

    @property
    def plain(self) -> "Classifier":
        """The same without its denoiser. It is in eval mode while this one is."""
        return self._plain or self

    def compile(self, shape: tuple[int, ...]) -> None:
        """For images of this shape. Others, and the repeats that check a batch, go through the plain module."""
        with self.evaluating():
            self.logits(self.trial_batch(shape)[:2], plain=True)  # settles the layout
            example = self.trial_batch(shape)
            with float32_arithmetic(self.device, self.tf32):
                self._compiled = Compiled(self.module, self._fed(example))
            ours, plain = (self.logits(example, each).double().cpu().numpy()[None] for each in (False, True))
        if not self.logits_agree(plain, ours).all():
            raise self.inconsistency_error() if np.isfinite(plain.max(axis=2)).all() else InputError(NOT_FINITE)

    def trial_batch(self, shape: tuple[int, ...]) -> torch.Tensor:
        """Random pixels. A batch size far above the usual is never filled by votes, so it is not tried in full."""
        values = math.prod(shape)
        size = min(self.batch_size_for(values), _LARGEST_TRIAL * default_batch_size(values, self.device.type != "cpu"))
        return torch.rand(size, *shape, generator=torch.Generator().manual_seed(0)).to(self.device)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode and no gradients, then each submodule's own mode again."""
        with eval_mode(self.module), torch.no_grad():
            yield

    def logits(self, inputs: torch.Tensor, plain: bool = False) -> torch.Tensor:
        """[N, classes]. The inputs are left as they were. Running out of memory halves the batch."""
        parts, done, count, values = [], 0, inputs.shape[0], math.prod(inputs.shape[1:])
        while done < count:
            size = min(self.batch_size_for(values), count - done)
            filled = self._fixed_size(size, values) if self.fixed_sizes else size
            try:
                batch = inputs[done : done + size]
                batch = torch.cat([batch, batch[-1:].expand(filled - size, -1, -1, -1)]) if filled > size else batch
                parts.append(self.batch_logits(batch, plain)[:size])
                done += size
            except torch.OutOfMemoryError as error:
                if filled == 1:
                    raise InputError(f"one image does not fit in the memory of {self.device}") from error
                self.batch_size = filled // 2
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def batch_logits(self, batch: torch.Tensor, plain: bool = False) -> torch.Tensor:
        """From one forward pass. torch.OutOfMemoryError if the batch does not fit."""
        with self._turn, float32_arithmetic(self.device, self.tf32):
            return self._forward_without_draws(batch, plain).clone()  # its memory may be reused

    def logits_agree(self, again: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Votes must be independent, so inputs seen in a larger batch must get the same logits in another.

        Both are [groups, inputs, classes], and the answer is by group.
        """
        scale = np.abs(np.where(earlier > MASKED_LOGIT, earlier, 0)).max(axis=(1, 2), keepdims=True)
        with np.errstate(invalid="ignore"):
            close = np.abs(again - earlier) <= self.tolerance(earlier, scale)
        return ((close & np.isfinite(earlier)) | (again == earlier)).all(axis=(1, 2))

    def tolerance(self, logits: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
        """How far another batch or back end may move these logits, where `scale` is the largest in magnitude."""
        # The order of a sum depends on the batch size, and a GPU may round products to 10 bits (TF32).
        precise = self.dtype in (torch.float32, torch.float64) and not torch.is_autocast_enabled(self.device.type)
        share = (1e-3 if self.device.type == "cpu" else 2e-2) if precise else 1e-1
        return share * (np.abs(logits) + scale) + 1e-4

    def inconsistency_error(self) -> InputError:
        return InputError(
            "the model's output for an image depends on its batch or on chance, even in eval mode; "
            "look for batch norm without running statistics, or dropout called with training=True"
            + (", or set compile: false" if self._compiled else "")
        )

    def batch_size_for(self, values: int) -> int:
        """For images of this many values."""
        return self.batch_size or default_batch_size(values, self.device.type != "cpu")

    def _fixed_size(self, size: int, values: int) -> int:
        """The next one up. A pair, which checks another batch, stays as it is."""
        sizes = (self.batch_size_for(values) >> halvings for halvings in range(_HALVINGS + 1))
        return size if size == 2 else min(each for each in sizes if each >= size)

    def _fed(self, batch: torch.Tensor) -> torch.Tensor:
        """Always a copy: the cast comes after the noise, and a model may write to its input."""
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return torch.empty(batch.shape, dtype=self.dtype, device=self.device, memory_format=layout).copy_(batch)

    def _forward_without_draws(self, batch: torch.Tensor, plain: bool) -> torch.Tensor:
        """A rare draw, such as light dropout, seldom shows in the outputs. It always moves a global generator."""
        for _ in range(_DRAW_TRIALS):  # another thread may have drawn, but hardly during every trial
            before = self.refuses_draws and generator_states(self.device)
            logits = self._forward(batch, plain)
            if not before or generator_states(self.device) == before:
                return logits
        raise InputError(
            "the model's output depends on its batch or on chance: it draws random numbers even in eval mode. Look for "
            "dropout called with training=True, or for another thread that draws from a global generator all the time"
        )

    def _forward(self, batch: torch.Tensor, plain: bool) -> torch.Tensor:
        fed, compiled = self._fed(batch), self._compiled
        started = time.perf_counter()
        try:
            output = compiled(fed) if compiled and not plain and compiled.takes(fed) else self.module(fed)
        except Exception as error:
            if is_out_of_memory(error):
                raise torch.OutOfMemoryError(one_line(error)) from error
            if self.channels_last and isinstance(error, RuntimeError) and "contiguous" in str(error):
                self.channels_last = False  # .view() refuses the faster layout
                return self._forward(batch, plain)
            cause = f"{one_line(error)}{self._hint}"
            raise InputError(f"the model failed on a batch of shape {list(batch.shape)}: {cause}") from error
        self.seconds += time.perf_counter() - started
        logits = logits_of(output)
        if not isinstance(logits, torch.Tensor) or logits.ndim != 2 or len(logits) != len(batch) or logits.shape[1] < 2:
            found = list(logits.shape) if isinstance(logits, torch.Tensor) else f"a {type(logits).__name__}"
            raise InputError(f"the model must return logits of shape [{len(batch)}, classes ≥ 2], not {found}")
        if self.classes not in (0, logits.shape[1]):
            raise InputError(
                f"the model returned {self.classes} classes for one batch and {logits.shape[1]} for another"
            )
        self.classes = logits.shape[1]
        return logits if logits.is_floating_point() else logits.float()


def default_batch_size(values: int, on_gpu: bool) -> int:
    """A power of two. A CPU's activations should stay in cache; a GPU wants large batches."""
    room, most = (24, 12) if on_gpu else (19, 6)
    return 2 ** min(max(room - (values - 1).bit_length(), 2), most)


def at_precision(module: nn.Module, precision: str) -> nn.Module:
    """Converts in place. float32 is how models are loaded, and leaves any deliberate mixture alone.

    tf32 is float32 with a mark that `Classifier` reads.
    """
    if precision == "tf32":
        vars(module)[_TF32_MARK] = True
        return module
    vars(module).pop(_TF32_MARK, None)
    return module if precision == "float32" else module.to(getattr(torch, precision))
