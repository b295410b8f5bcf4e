"""Choosing a device, putting a whole module on it, and noticing when it has failed."""

import contextlib
import copy
import itertools
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from tss_ray.errors import DeviceFailed, InputError, one_line
from tss_ray.models.digest import all_tensors

_OUT_OF_MEMORY = re.compile(r"CUDA (error: )?out of memory|DefaultCPUAllocator: (can't allocate|not enough) memory")


def device_of(module: nn.Module) -> torch.device:
    tensor = next(itertools.chain(module.parameters(), module.buffers()), None)
    return torch.device("cpu") if tensor is None else tensor.device


def cuda_problem() -> str | None:
    """Why CUDA cannot be used here, if it cannot. A card that this build of torch is too new for fails only at work."""
    if not torch.cuda.is_available():
        return f"torch {torch.__version__} finds no CUDA device on this machine"
    try:
        torch.ones(1, device="cuda").add(1).item()
    except torch.OutOfMemoryError:
        pass  # busy, and yet sound
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return f"torch {torch.__version__} cannot use this machine's GPU ({one_line(error, 120)})"
    return None


def choose_device(wanted: str | torch.device | None, model_device: torch.device) -> torch.device:
    """The device to run on: the one asked for, else the model's own accelerator, else CUDA where there is one.

    The geometry needs float64, which Apple's MPS lacks. For a model that lives there, the CPU stands in.
    """
    if wanted is None or wanted == "auto":
        wanted = "cuda" if model_device.type == "cpu" and not cuda_problem() else model_device
    try:
        device = torch.empty(0, device=wanted).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InputError(f"device: {wanted} cannot be used here ({one_line(error, 120)})") from None
    if _has_float64(device):
        return device
    if device == model_device:
        return torch.device("cpu")
    raise InputError(f"device: {wanted} has no float64, which the proofs need; use cpu or cuda")


def _has_float64(device: torch.device) -> bool:
    try:
        torch.empty(0, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


def is_out_of_memory(error: BaseException) -> bool:
    """Whether memory ran out. TorchScript and the CPU's allocator say so only in the text of a RuntimeError."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))


def move(module: nn.Module, device: torch.device) -> None:
    """Moves a module as `Module.to` does, and also its plain tensor attributes, alone or in a list, tuple or dict."""

    def is_elsewhere(value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.device != device

    def moved(value: Any) -> Any:
        return value.to(device) if is_elsewhere(value) else value

    module.to(device)
    for layer in module.modules():
        attributes = vars(layer)
        for name, value in attributes.items():
            if type(value) in (list, tuple) and any(map(is_elsewhere, value)):
                attributes[name] = type(value)(map(moved, value))
            elif type(value) is dict and any(map(is_elsewhere, value.values())):
                attributes[name] = {key: moved(item) for key, item in value.items()}
            else:
                attributes[name] = moved(value)


def copy_to(module: nn.Module, device: torch.device) -> nn.Module:
    """A deep copy of a module, on a device."""
    # Weight norm and pruning keep a computed weight, which deepcopy refuses because it has a gradient's history.
    computed = {id(tensor): tensor.detach().clone() for _, tensor in all_tensors(module) if not tensor.is_leaf}
    copied = copy.deepcopy(module, computed)
    move(copied, device)
    return copied


def placements(module: nn.Module) -> Iterator[tuple[nn.Module, torch.device]]:
    """A loaded model on the CPU, and then a copy on the GPU. One that makes CUDA tensors runs nowhere else."""
    yield module, torch.device("cpu")
    if torch.cuda.is_available():
        gpu = torch.device("cuda", 0)
        with contextlib.suppress(Exception):  # one that cannot be moved is refused for its error on the CPU
            yield copy_to(module, gpu), gpu


def check_alive(device: torch.device) -> None:
    """Raises DeviceFailed after a CUDA fault. One lasts as long as its process, so every later image would fail too."""
    try:
        torch.get_device_module(device).synchronize(device)
    except RuntimeError as error:
        raise DeviceFailed(f"{device} has failed ({one_line(error, 120)})") from error
