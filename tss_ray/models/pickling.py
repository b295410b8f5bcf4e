"""Pickling a module together with its user's code, and a digest of that pickle.

For a module in memory, this digest does what the digest of its source files does for other models. A trace could not
replace it: a branch that is not taken, or a NumPy step, could change without changing the trace.
"""

import contextlib
import copyreg
import hashlib
import sys
import sysconfig
from functools import cache, cached_property
from types import CodeType, FunctionType, ModuleType, NoneType, SimpleNamespace
from typing import Any

import cloudpickle
import torch
from torch import nn
from torch.nn.utils import parametrize

from tss_ray.models.digest import tensor_bytes

_INSTALLED_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_LIBRARY_PACKAGES = ("torch", "tss_ray", "tss_kernels", *sys.stdlib_module_names)  # wherever they are installed

_CachedFunction = type(cache(int))
_HOOK_TABLES = {name for name in vars(nn.Module()) if "_hooks" in name}
# Python's and cloudpickle's own entries, which say where code was found or what else the process has done.
_BOOKKEEPING = {
    *("__module__", "__file__", "__cached__", "__path__", "__loader__", "__spec__", "__firstlineno__"),
    *("__annotations__", "__slotnames__", "__warningregistry__", "_abc_impl", "_cloudpickle_submodules"),
}


class Pickler(cloudpickle.Pickler):
    """Stores the user's own code by value, because a worker may not have it and it may be edited later."""

    def dump(self, obj: Any) -> None:
        with contextlib.ExitStack() as self._registrations:
            super().dump(obj)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, ModuleType):
            self._store_by_value(obj.__name__)
        elif isinstance(obj, type | FunctionType):
            self._store_by_value(obj.__module__)
        elif type(obj) is cached_property:  # it holds a lock
            return cached_property, (obj.func,), {"attrname": obj.attrname}
        elif isinstance(obj, nn.Module) and parametrize.is_parametrized(obj):
            # torch refuses these because their class is made at run time. cloudpickle can store such a class.
            return copyreg.__newobj__, (type(obj),), nn.Module.__getstate__(obj)  # type: ignore[attr-defined]
        return super().reducer_override(obj)

    def _store_by_value(self, name: str) -> None:
        if _is_users_module(name) and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            self._registrations.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])


def _is_users_module(name: str) -> bool:
    if name not in sys.modules or name.partition(".")[0] in _LIBRARY_PACKAGES:
        return False
    file = getattr(sys.modules[name], "__file__", None) or ""
    return not file.startswith(_INSTALLED_FOLDERS)


def pickle_digest(value: Any) -> str:
    """A digest of all that a pickle of the value holds. Unlike the pickle's bytes, it is the same in every process."""
    digest = hashlib.sha256()
    _RepeatablePickler(SimpleNamespace(write=digest.update)).dump(value)
    return digest.hexdigest()


class _RepeatablePickler(Pickler):
    """Leaves out what differs between processes: paths, counters and the order of sets. Its output cannot be loaded."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=4)
        self.fast = True  # no memo, which would record whether two equal strings are one object
        self._seen: dict[int, tuple[int, Any]] = {}  # each object is kept, so that its id stays its own

    def persistent_id(self, obj: Any) -> Any:
        """What is written in place of an object, or None to pickle it as usual."""
        if type(obj) in (bool, int, float, complex, str, bytes, tuple, NoneType):
            return None
        if isinstance(obj, set | frozenset):
            return type(obj), getattr(obj, "__dict__", None), sorted(obj, key=repr)
        if isinstance(obj, CodeType):
            signature = obj.co_varnames, obj.co_argcount, obj.co_kwonlyargcount, obj.co_flags
            return obj.co_code, obj.co_names, obj.co_consts, signature
        if id(obj) in self._seen:
            return self._seen[id(obj)][0]
        self._seen[id(obj)] = len(self._seen), obj
        if type(obj) is dict:
            return _repeatable_items(obj)
        if isinstance(obj, torch.Tensor):
            return type(obj), vars(obj), str(obj.dtype), tuple(obj.shape), tensor_bytes(obj).tobytes()
        if isinstance(obj, _CachedFunction):  # a pickle holds only its name
            return (vars(obj),)
        return None

    def reducer_override(self, obj: Any) -> Any:
        reduced = super().reducer_override(obj)
        is_by_value = isinstance(obj, type | FunctionType) and reduced is not NotImplemented and len(reduced) > 2
        if not is_by_value:
            return reduced
        rebuild, arguments, *state = reduced
        if isinstance(obj, FunctionType):
            return rebuild, (obj.__code__,), *state  # the other arguments say where its globals came from
        return rebuild, arguments[:-2], *state  # the last two tie a class to the process that defined it


def _repeatable_items(entries: dict[Any, Any]) -> list[tuple[Any, Any]]:
    items = []
    for key, value in entries.items():
        if key in _HOOK_TABLES:  # torch files hooks under a counter of the whole process
            items.append((key, list(value.values())))
        elif key not in _BOOKKEEPING:
            items.append((key, value))
    return items
