"""Fixing the global generators, which are all that a model's own code can draw from."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

_TURN = threading.RLock()  # threads share the generators


@contextmanager
def fixed_seeds(seed: int = 0, device: torch.device | None = None) -> Iterator[None]:
    """The caller's generators are as they were afterwards. Of the GPUs, only `device` is touched."""
    gpus = [device.index or 0] if device is not None and device.type == "cuda" else []
    with _TURN, torch.random.fork_rng(devices=gpus):
        python_state, numpy_state = random.getstate(), np.random.get_state()
        for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
            generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def generator_states(device: torch.device) -> tuple[Any, ...]:
    """Equal before and after a piece of work only if it drew nothing from them."""
    _, numpy_key, *numpy_position = np.random.get_state()
    torch_states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    held = [np.asarray(each).tobytes() for each in (numpy_key, *torch_states)]
    return *held, numpy_position, random.getstate()
