"""Using a module that is someone else's, and that other threads may be voting with too."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from torch import nn

_BOOKS = threading.Lock()
_BORROWERS: Counter[nn.Module] = Counter()
_OWN_MODES: dict[nn.Module, bool] = {}
_TURNS: WeakKeyDictionary[nn.Module, threading.RLock] = WeakKeyDictionary()


@contextmanager
def eval_mode(module: nn.Module) -> Iterator[None]:
    """A layer gets its own mode back when its last borrower is done. Two models may share it."""
    with _BOOKS:
        layers = _layers(module)
        for layer in layers:
            _OWN_MODES.setdefault(layer, layer.training)
            if layer.training:
                layer.training = False  # not .eval(), which a module may override to stay in training mode, or refuse
        _BORROWERS.update(layers)
    try:
        yield
    finally:
        with _BOOKS:
            _BORROWERS.subtract(layers)
            for layer in layers:
                if not _BORROWERS[layer]:
                    del _BORROWERS[layer]
                    layer.training = _OWN_MODES.pop(layer)


def turn_of(module: nn.Module) -> threading.RLock:
    """Held for each forward pass: a module that keeps a value on itself would mix two threads' answers."""
    with _BOOKS:
        return _TURNS.setdefault(module, threading.RLock())


def _layers(module: nn.Module) -> list[nn.Module]:
    return [layer for layer in module.modules() if hasattr(layer, "training")]  # frozen scripts have no mode
