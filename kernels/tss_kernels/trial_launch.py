"""The smallest Triton kernel, which `backend_for` launches to learn whether Triton works on a device."""

import torch
import triton
import triton.language as tl


@triton.jit
def increment_kernel(value: tl.tensor) -> None:
    """Add 1 to one number."""
    tl.store(value, tl.load(value) + 1)


def increment(value: torch.Tensor) -> None:
    """Add 1 to a tensor of one number, in place."""
    with torch.cuda.device_of(value):
        increment_kernel[(1,)](value)
