"""All that a module in memory holds and calls of its user's code, as a digest that is the same in every process."""

import dis
import hashlib
import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, reduce
from types import CellType, CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import cloudpickle
import torch
from torch import nn

_OWN_PACKAGES = ("builtins", "torch", "tss_ray", "tss_kernels")
_CACHED = type(cache(int))
_HOOKS = {name for name in vars(nn.Module()) if "_hooks" in name}
_BOOKKEEPING = re.compile(r"__(doc|module|dict|weakref|annotations|slotnames|firstlineno)__|_abc_impl")


def _is_users(module: str | None) -> bool:
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    installed = file.startswith(tuple(map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))))
    top = (module or "builtins").partition(".")[0]
    return not (installed or top in _OWN_PACKAGES or top in sys.stdlib_module_names)


class Contents:
    """It follows what a pickle would. A pickle's own bytes hold paths, counters and addresses."""

    def __init__(self, module: nn.Module) -> None:
        self.users_modules = set[str]()
        self._seen: dict[int, tuple[int, Any]] = {}  # each object is kept, so that its id stays its own
        self.digest = self._digest(module)

    def _digest(self, value: Any) -> str:
        if type(value) in (bool, int, float, complex, str, NoneType) or value is ...:
            return repr(value)
        if isinstance(value, bytes | bytearray):
            return hashlib.sha256(value).hexdigest()
        if not isinstance(value, tuple | frozenset):  # equal ones may or may not be one object
            if id(value) in self._seen:
                return f"#{self._seen[id(value)][0]}"
            self._seen[id(value)] = len(self._seen), value
        parts = list(map(self._digest, self._parts(value)))
        return hashlib.sha256(repr([type(value).__name__, *parts]).encode()).hexdigest()

    def _parts(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return value
        if type(value) is dict:
            return value.items()
        if isinstance(value, set | frozenset):
            return type(value), getattr(value, "__dict__", None), *sorted(value, key=repr)
        if isinstance(value, torch.Tensor):
            dense = value.dequantize() if value.is_quantized else value.detach().to_dense()
            raw = dense.cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
            return type(value), vars(value), str(value.dtype), *value.shape, raw
        if isinstance(value, nn.Module) and isinstance(state := value.__getstate__(), dict):
            return type(value), *((name, _unnumbered(name, each)) for name, each in sorted(state.items()))
        if isinstance(value, CodeType):
            signature = value.co_varnames, value.co_argcount, value.co_kwonlyargcount, value.co_flags
            return value.co_code, value.co_names, value.co_consts, *signature
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, _CACHED):
            return [vars(value)]
        if isinstance(value, type):
            own = [each for each in vars(value).items() if not _BOOKKEEPING.fullmatch(each[0])]
            return value.__qualname__, *(
                (*value.__bases__, *own) if self._takes(value.__module__) else [value.__module__]
            )
        if isinstance(value, ModuleType):
            own = [each for each in vars(value).items() if not each[0].startswith("__")]
            return own if self._takes(value.__name__) else [value.__name__]
        reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # a global's name
            return getattr(value, "__module__", None), reduced
        return [list(each) if isinstance(each, Iterator) else each for each in reduced]

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        """A library's function counts by its name, unless it was made for the user, as a decorator's wrapper is."""
        scope = function.__globals__
        home = scope.get("__name__", "__main__")
        if self._takes(home):
            used = [(name, scope[name]) for name in _global_names(function.__code__) if name in scope]
        elif _is_users(function.__module__) or not _is_found_by_name(function):
            used = [home]
        else:
            return function.__module__, function.__qualname__
        closure = [_held(cell) for cell in function.__closure__ or ()]
        defaults = function.__defaults__, function.__kwdefaults__
        return function.__name__, function.__code__, *defaults, vars(function), *closure, *used

    def _takes(self, module: str) -> bool:
        if users := _is_users(module):
            self.users_modules.add(module)
        return users


def _is_found_by_name(function: FunctionType) -> bool:
    """A wrapper carries the name of what it wraps, so the name alone proves nothing."""
    module: object = sys.modules.get(function.__module__)
    return reduce(lambda owner, name: getattr(owner, name, None), function.__qualname__.split("."), module) is function


def _held(cell: CellType) -> Any:
    return None if cell == CellType() else cell.cell_contents


def _global_names(code: CodeType) -> list[str]:
    own = [each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    return own + [name for each in code.co_consts if isinstance(each, CodeType) for name in _global_names(each)]


def _unnumbered(name: str, value: Any) -> Any:
    """torch files hooks under a counter of the whole process."""
    return list(value.values()) if isinstance(value, dict) and name in _HOOKS else value
