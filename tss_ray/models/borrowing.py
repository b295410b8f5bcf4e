"""Sharing a user's module with the user, and with other threads that vote with it."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from torch import nn

_LOCK = threading.Lock()  # guards the three tables below
_BORROWERS: Counter[nn.Module] = Counter()
_ORIGINAL_MODES: dict[nn.Module, bool] = {}
_FORWARD_LOCKS: WeakKeyDictionary[nn.Module, threading.RLock] = WeakKeyDictionary()


@contextmanager
def eval_mode(module: nn.Module) -> Iterator[None]:
    """Puts a module in eval mode. Models may share a layer, so it gets its mode back when its last borrower is done."""
    with _LOCK:
        layers = _layers_with_a_mode(module)
        for layer in layers:
            _ORIGINAL_MODES.setdefault(layer, layer.training)
            if layer.training:
                layer.training = False  # not .eval(), which a module may override to stay in training mode, or refuse
        _BORROWERS.update(layers)
    try:
        yield
    finally:
        with _LOCK:
            _BORROWERS.subtract(layers)
            for layer in layers:
                if not _BORROWERS[layer]:
                    del _BORROWERS[layer]
                    layer.training = _ORIGINAL_MODES.pop(layer)


def forward_lock(module: nn.Module) -> threading.RLock:
    """The lock to hold for each forward pass. A module that keeps a value on itself would mix two threads' answers."""
    with _LOCK:
        return _FORWARD_LOCKS.setdefault(module, threading.RLock())


def _layers_with_a_mode(module: nn.Module) -> list[nn.Module]:
    return [layer for layer in module.modules() if hasattr(layer, "training")]  # frozen scripts have no mode
