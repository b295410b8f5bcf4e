"""A model compiled with frozen weights, for one shape of image."""

from collections.abc import Callable

import torch
from torch import nn

from tss_ray.errors import InputError, one_line

_MOST_COPIES = 4096  # torch counts each worker thread's copy as a recompilation, and gives up at 8
_SMALL = 16  # torch would stop to compile again for batches under this size
_GAP = 16


class Compiled:
    """It takes all but the smallest batches; or, where the compiler needs a fixed size, only those of the example's."""

    def __init__(self, module: nn.Module, example: torch.Tensor) -> None:
        """Compiles now, so call it in eval mode without gradients, before other threads run the model."""
        self._shape = example.shape
        for self._any_size in (True, False):
            # A function of its own, or the second try would find the first one's code.
            self._function = torch.compile(module) if self._any_size else _at_one_size(module)
            try:
                self(example.clone())
                return
            except Exception as error:
                cause = one_line(error, 200)
        raise InputError(f"compile: the model cannot be compiled ({cause}); set it to false")

    def takes(self, batch: torch.Tensor) -> bool:
        least = _SMALL if self._shape[0] >= _SMALL else 2
        size_fits = len(batch) >= least if self._any_size else len(batch) == self._shape[0]
        return size_fits and batch.shape[1:] == self._shape[1:] and not torch.is_grad_enabled()

    def __call__(self, batch: torch.Tensor) -> torch.Tensor:
        from torch._inductor import config

        if self._any_size:
            batch = _with_gaps(batch) if batch.shape[1] == 1 and batch.device.type == "cpu" else batch
            torch._dynamo.maybe_mark_dynamic(batch, 0)
        limits = {"recompile_limit": _MOST_COPIES, "accumulated_recompile_limit": _MOST_COPIES}
        with config.patch(freezing=True), torch._dynamo.config.patch(limits):
            return self._function(batch)


def _at_one_size(module: nn.Module) -> Callable[[torch.Tensor], torch.Tensor]:
    return torch.compile(lambda batch: module(batch), dynamic=False)


def _with_gaps(gray: torch.Tensor) -> torch.Tensor:
    """Gray images back to back look channels-first to the compiler, which then transposes the first layer's output."""
    strides = (gray[0].numel() + _GAP, 1, gray.shape[3], 1)
    return torch.empty_strided(gray.shape, strides, dtype=gray.dtype).copy_(gray)
