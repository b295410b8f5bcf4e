"""A model compiled with frozen weights, for one image shape and any batch of two or more."""

import torch
from torch import nn

from tss_ray.errors import InputError, one_line

_MOST_COPIES = 4096  # torch counts each worker thread's copy as a recompilation, and gives up at 8


class Compiled:
    def __init__(self, module: nn.Module, example: torch.Tensor) -> None:
        """Compiles now, so call it in eval mode without gradients, before other threads run the model."""
        self._shape = example.shape[1:]
        # With one channel both layouts are the same in memory, and the compiler fails on the channels-last strides.
        self._flat = example.shape[1] == 1
        self._function = torch.compile(module)
        limits = {"recompile_limit": _MOST_COPIES, "accumulated_recompile_limit": _MOST_COPIES}
        try:
            with torch._dynamo.config.patch(limits):
                self(example)
        except Exception as error:
            raise InputError(
                f"compile: the model cannot be compiled ({one_line(error, 200)}); set it to false"
            ) from error

    def takes(self, batch: torch.Tensor) -> bool:
        return len(batch) > 1 and batch.shape[1:] == self._shape and not torch.is_grad_enabled()

    def __call__(self, batch: torch.Tensor) -> torch.Tensor:
        from torch._inductor import config

        batch = batch.view(-1).view(batch.shape) if self._flat else batch
        torch._dynamo.maybe_mark_dynamic(batch, 0)
        with config.patch(freezing=True):
            return self._function(batch)
