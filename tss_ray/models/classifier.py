"""A user's module made safe and fast to vote with: eval mode, the right device, checked outputs."""

import itertools
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from tss_ray.errors import InputError, one_line
from tss_ray.models.borrowing import eval_mode, forward_lock
from tss_ray.models.compiled import Compiled
from tss_ray.models.denoiser import without_denoiser
from tss_ray.models.devices import choose_device, copy_to, device_of, is_out_of_memory
from tss_ray.models.outputs import MASKED_LOGIT, logits_of
from tss_ray.models.precision import float32_arithmetic
from tss_ray.models.seeding import generator_states

_DRAW_TRIALS = 12
_LARGEST_TRIAL = 8  # times the default batch size
_HALVINGS = 5  # of the batch size, among the fixed sizes
# The default batch's values at most, and its images at most, as powers of two.
_CPU_BATCH_LIMITS = (19, 6)
_GPU_BATCH_LIMITS = (24, 12)
_TF32_MARK = "_tss_uses_tf32"  # an attribute, since a wrapper would change the module's class and its weights' names
NOT_FINITE = "the model returned NaN or infinite logits, so its votes mean nothing"


class Classifier:
    """Runs a user's module on batches of images. It never changes the module that it is given."""

    def __init__(self, module: nn.Module, device: str | torch.device | None = None, batch_size: int | None = None):
        if not isinstance(module, nn.Module):
            raise InputError(f"model must be a torch.nn.Module, not {type(module).__name__}")
        original_device = device_of(module)
        self.device = choose_device(device, original_device)
        self._hint = ""
        self.module = module
        if self.device != original_device:
            self._hint = f' (it was copied to {self.device}; device="{original_device}" leaves it be)'
            try:
                self.module = copy_to(module, self.device)
            except Exception as error:
                raise InputError(f"the model cannot be moved: {one_line(error)}{self._hint}") from error
        self.dtype = _input_dtype(module)
        self.tf32 = self.device.type == "cuda" and vars(module).get(_TF32_MARK, False)
        self.batch_size = batch_size
        self.gradient_batch_size: int | None = None  # once a batch of votes has proved too large for gradients
        self.classes = 0  # known after the first call
        self.seconds = 0.0  # inside the module; on a GPU only the time to queue the work
        self.channels_last = True
        self.fixed_sizes = False  # whether to pad batches, because cuDNN keeps a plan for each size for good
        self.refuses_draws = False  # whether to watch for random draws, in a module that no probe has seen
        self._compiled: Compiled | None = None
        self._forward_lock = forward_lock(self.module)
        self._plain: Classifier | None = None
        bare_module = without_denoiser(self.module)
        if bare_module is not self.module:
            self._plain = Classifier(bare_module, self.device, batch_size)
            self._plain.tf32 = self.tf32
        # Once glibc has freed a block this large, it keeps smaller ones for reuse, which makes batches faster.
        torch.empty(2**25 - 2**16, dtype=torch.uint8)

    @property
    def plain(self) -> "Classifier":
        """This classifier without its denoiser. It is in eval mode while this one is."""
        return self._plain or self

    def compile(self, shape: tuple[int, ...]) -> None:
        """Compiles the module for images of this shape. Other shapes, and repeats that check a batch, stay eager."""
        with self.evaluating():
            example = self.trial_batch(shape)
            self.logits(example[:2], plain=True)  # settles the memory layout
            with float32_arithmetic(self.device, self.tf32):
                self._compiled = Compiled(self.module, self._as_input(example))
            compiled_logits = self.logits(example).double().cpu().numpy()[None]
            eager_logits = self.logits(example, plain=True).double().cpu().numpy()[None]
        if self.logits_agree(eager_logits, compiled_logits).all():
            return
        if not np.isfinite(eager_logits.max(axis=2)).all():
            raise InputError(NOT_FINITE)
        raise self.inconsistency_error()

    def trial_batch(self, shape: tuple[int, ...]) -> torch.Tensor:
        """A batch of random pixels. Votes never fill a batch far above the default size, so that is cut short."""
        values = math.prod(shape)
        largest = _LARGEST_TRIAL * default_batch_size(values, self.device.type != "cpu")
        size = min(self.batch_size_for(values), largest)
        return torch.rand(size, *shape, generator=torch.Generator().manual_seed(0)).to(self.device)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Sets eval mode and no gradients. Afterwards each submodule has its own mode again."""
        with eval_mode(self.module), torch.no_grad():
            yield

    def logits(self, inputs: torch.Tensor, plain: bool = False) -> torch.Tensor:
        """The logits [N, classes] of any number of inputs, which are left as they were.

        Running out of memory halves the batch size. With `plain`, the compiled module is not used.
        """
        values = math.prod(inputs.shape[1:])
        count = inputs.shape[0]
        parts = []
        done = 0
        while done < count:
            size = min(self.batch_size_for(values), count - done)
            padded_size = self._fixed_size(size, values) if self.fixed_sizes else size
            try:
                batch = inputs[done : done + size]
                if padded_size > size:
                    batch = torch.cat([batch, batch[-1:].expand(padded_size - size, -1, -1, -1)])
                parts.append(self.batch_logits(batch, plain)[:size])
                done += size
            except torch.OutOfMemoryError as error:
                if padded_size == 1:
                    raise InputError(f"one image does not fit in the memory of {self.device}") from error
                self.batch_size = padded_size // 2
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def batch_logits(self, batch: torch.Tensor, plain: bool = False) -> torch.Tensor:
        """The logits from one forward pass. Raises torch.OutOfMemoryError if the batch does not fit."""
        with self._forward_lock, float32_arithmetic(self.device, self.tf32):
            return self._forward_without_draws(batch, plain).clone()  # the module may reuse its output's memory

    def logits_agree(self, again: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """For each group, whether its inputs got the same logits in two batches. Both are [groups, inputs, classes].

        Votes must be independent, so an input's logits must not depend on its batch.
        """
        scale = np.abs(np.where(earlier > MASKED_LOGIT, earlier, 0)).max(axis=(1, 2), keepdims=True)
        with np.errstate(invalid="ignore"):
            is_close = np.abs(again - earlier) <= self.tolerance(earlier, scale)
        return ((is_close & np.isfinite(earlier)) | (again == earlier)).all(axis=(1, 2))

    def tolerance(self, logits: np.ndarray, scale: np.ndarray | float) -> np.ndarray:
        """How far another batch or back end may move these logits, where `scale` is the largest in magnitude."""
        # The order of a sum depends on the batch size, and a GPU may round products to 10 bits (TF32).
        if self.dtype not in (torch.float32, torch.float64) or torch.is_autocast_enabled(self.device.type):
            share = 1e-1
        elif self.device.type == "cpu":
            share = 1e-3
        else:
            share = 2e-2
        return share * (np.abs(logits) + scale) + 1e-4

    def inconsistency_error(self) -> InputError:
        """The error for a model whose logits do not agree between batches."""
        compile_hint = ", or set compile: false" if self._compiled else ""
        return InputError(
            "the model's output for an image depends on its batch or on chance, even in eval mode; "
            f"look for batch norm without running statistics, or dropout called with training=True{compile_hint}"
        )

    def batch_size_for(self, values: int) -> int:
        """The batch size for images of this many values."""
        return self.batch_size or default_batch_size(values, self.device.type != "cpu")

    def _fixed_size(self, size: int, values: int) -> int:
        """The smallest fixed batch size that holds `size` inputs. A pair, which checks another batch, is not padded."""
        if size == 2:
            return size
        fixed_sizes = [self.batch_size_for(values) >> halvings for halvings in range(_HALVINGS + 1)]
        return min(fixed for fixed in fixed_sizes if fixed >= size)

    def _as_input(self, batch: torch.Tensor) -> torch.Tensor:
        """A copy of the batch in the model's dtype and layout. It is always a copy, since a model may write to it."""
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        return torch.empty(batch.shape, dtype=self.dtype, device=self.device, memory_format=layout).copy_(batch)

    def _forward_without_draws(self, batch: torch.Tensor, plain: bool) -> torch.Tensor:
        """A forward pass, refused if `refuses_draws` is set and the model draws random numbers.

        A rare draw, such as light dropout, seldom shows in the outputs. It always moves a global generator.
        """
        if not self.refuses_draws:
            return self._forward(batch, plain)
        for _ in range(_DRAW_TRIALS):  # another thread may have drawn, but hardly during every trial
            states_before = generator_states(self.device)
            logits = self._forward(batch, plain)
            if generator_states(self.device) == states_before:
                return logits
        raise InputError(
            "the model's output depends on its batch or on chance: it draws random numbers even in eval mode. Look for "
            "dropout called with training=True, or for another thread that draws from a global generator all the time"
        )

    def _forward(self, batch: torch.Tensor, plain: bool) -> torch.Tensor:
        inputs = self._as_input(batch)
        started = time.perf_counter()
        try:
            if self._compiled and not plain and self._compiled.takes(inputs):
                output = self._compiled(inputs)
            else:
                output = self.module(inputs)
        except Exception as error:
            if is_out_of_memory(error):
                raise torch.OutOfMemoryError(one_line(error)) from error
            if self.channels_last and isinstance(error, RuntimeError) and "contiguous" in str(error):
                self.channels_last = False  # .view() refuses the faster layout
                return self._forward(batch, plain)
            cause = f"{one_line(error)}{self._hint}"
            raise InputError(f"the model failed on a batch of shape {list(batch.shape)}: {cause}") from error
        self.seconds += time.perf_counter() - started
        return self._checked_logits(output, len(batch))

    def _checked_logits(self, output: Any, count: int) -> torch.Tensor:
        logits = logits_of(output)
        if not isinstance(logits, torch.Tensor) or logits.ndim != 2 or len(logits) != count or logits.shape[1] < 2:
            returned = list(logits.shape) if isinstance(logits, torch.Tensor) else f"a {type(logits).__name__}"
            raise InputError(f"the model must return logits of shape [{count}, classes ≥ 2], not {returned}")
        if self.classes not in (0, logits.shape[1]):
            raise InputError(
                f"the model returned {self.classes} classes for one batch and {logits.shape[1]} for another"
            )
        self.classes = logits.shape[1]
        return logits if logits.is_floating_point() else logits.float()


def _input_dtype(module: nn.Module) -> torch.dtype:
    """The dtype of a module's first floating-point tensor, or float32 for a module without parameters."""
    if next(module.parameters(), None) is None:
        return torch.float32
    tensors = itertools.chain(module.parameters(), module.buffers())
    return next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.float32)


def default_batch_size(values: int, on_gpu: bool) -> int:
    """A power of two for images of this many values. A CPU's activations should stay in cache; a GPU wants many."""
    most_values, most_images = _GPU_BATCH_LIMITS if on_gpu else _CPU_BATCH_LIMITS
    fitting_images = most_values - (values - 1).bit_length()
    return 2 ** min(max(fitting_images, 2), most_images)


def at_precision(module: nn.Module, precision: str) -> nn.Module:
    """Converts a module in place to a job's precision.

    float32 is how models are loaded, and leaves any deliberate mixture alone. tf32 is float32 with a mark that
    `Classifier` reads.
    """
    if precision == "tf32":
        vars(module)[_TF32_MARK] = True
        return module
    vars(module).pop(_TF32_MARK, None)
    return module if precision == "float32" else module.to(getattr(torch, precision))
