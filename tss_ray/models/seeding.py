"""Fixing the global generators, which are all that a model's own code can draw from."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

_LOCK = threading.RLock()  # threads share the generators


@contextmanager
def fixed_seeds(seed: int = 0, device: torch.device | None = None) -> Iterator[None]:
    """Seeds the global generators for a block, and restores them afterwards. Of the GPUs, only `device` is touched."""
    gpus = [device.index or 0] if device is not None and device.type == "cuda" else []
    with _LOCK, torch.random.fork_rng(devices=gpus):
        python_state = random.getstate()
        numpy_state = np.random.get_state()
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
    """The state of every global generator. It is equal before and after some work only if that drew from none."""
    _, numpy_key, *numpy_position = np.random.get_state()
    arrays = [numpy_key, torch.get_rng_state()]
    if device.type == "cuda":
        arrays.append(torch.cuda.get_rng_state(device))
    return *(np.asarray(array).tobytes() for array in arrays), numpy_position, random.getstate()
