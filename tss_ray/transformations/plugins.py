"""A user's own transformation: its identity, how it travels to workers, and the guard around its `apply`."""

import contextlib
import copy
import hashlib
import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

import cloudpickle
import numpy as np
import torch

from tss_ray.errors import InputError, one_line
from tss_ray.stable_names import stable_name
from tss_ray.transformations.affine import AffinePart
from tss_ray.transformations.base import Transformation
from tss_ray.transformations.domains import Interval

_RESERVED = ("band", "geometry", "image", "padding", "pixel")
# No check would try these.
_BUILT_IN_ONLY = ("arcs", "mask", "within")


@stable_name
@dataclass(frozen=True)
class Plugin:
    digest: str  # of its code and settings
    transformation: Transformation = field(compare=False)

    @classmethod
    def of(cls, given: Any, code: bytes = b"") -> Self:
        """From a subclass of `Transformation`, or an instance. `code` is that of all its files, where known."""
        with users_code(getattr(given, "__name__", "the plug-in")):
            each = given() if inspect.isclass(given) and issubclass(given, Transformation) else copy.deepcopy(given)
        if not isinstance(each, Transformation) or isinstance(each, AffinePart):
            raise InputError(f"a plug-in must be a subclass of tss.Transformation, not {given!r:.60}")
        name, key = type(each).__name__, getattr(each, "key", None)
        if not (isinstance(key, str) and key.isidentifier()) or key in _RESERVED:
            raise InputError(f"{name}.key must be a name of its own, such as 'vignette', not {key!r:.60}")
        if not isinstance(each.domain, Interval):
            raise InputError(f"{name}.domain must be a tss.Interval(), tss.Amount() or tss.Factor()")
        if taken := [
            hook for hook in _BUILT_IN_ONLY if inspect.getattr_static(each, hook) is not vars(Transformation)[hook]
        ]:
            raise InputError(f"{name}.{taken[0]} is a name that tss.Transformation itself uses; rename it")
        if not each.composes and type(each).speed is Transformation.speed:
            raise InputError(f"{name} needs a speed bound: define speed(image, low, high), or set composes = True")
        sources = code or [_source(kind) for kind in type(each).__mro__ if issubclass(kind, Transformation)]
        return cls(hashlib.sha256(repr((sources, identity_of(vars(each)))).encode()).hexdigest(), each)

    def packed(self) -> bytes:
        """With its module's code, which a worker may not have."""
        with contextlib.ExitStack() as stack, users_code(f"sending {self.transformation.key} to the workers"):
            if module := sys.modules.get(type(self.transformation).__module__):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
            return cloudpickle.dumps(self)


def guarded_apply(transformation: Transformation, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """In float64 and rounded once, as `rounding_allowance` assumes, and on copies."""
    given = images.expand(len(values), -1, -1, -1).to(torch.float64, copy=True)
    with users_code(f"{transformation.key}'s apply"):
        changed = transformation.apply(given, values.to(given, copy=True))
    if not isinstance(changed, torch.Tensor) or changed.shape != given.shape or not changed.isfinite().all():
        raise InputError(f"{transformation.key}'s apply must return finite images of the shape {list(given.shape)}")
    return changed.to(images.dtype)


def traceable_apply(transformation: Transformation, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """As `guarded_apply`, without its test for finite pixels, which is a branch. An export tests that in its graph."""
    given = images.expand(len(values), -1, -1, -1).double().clone()
    return transformation.apply(given, values.clone()).float()


@contextlib.contextmanager
def users_code(what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{what} failed with {one_line(error)}") from error


def _source(kind: type) -> list[Any]:
    """The class's whole file, for what it calls, and its own members, for a class that a notebook or function made."""
    if kind.__module__.partition(".")[0] == "tss_ray":
        return []
    members = [identity_of(member) for name, member in vars(kind).items() if not name.startswith(("__", "_abc"))]
    with contextlib.suppress(KeyError, OSError, TypeError):
        members.append(inspect.getsource(sys.modules[kind.__module__]))
    return members


def identity_of(member: Any) -> Any:
    """What stands for a member, without its address or its file's path."""
    if inspect.isfunction(member):
        closure = inspect.getclosurevars(member)
        numbers = [each for each in {**closure.globals, **closure.nonlocals}.values() if isinstance(each, int | float)]
        return identity_of(member.__code__), numbers
    if isinstance(member, dict):
        return {name: identity_of(each) for name, each in member.items()}
    if isinstance(member, torch.Tensor | np.ndarray):  # whose repr leaves out the middle
        return member.tolist()
    if inspect.iscode(member):
        return member.co_code, member.co_names, [identity_of(each) for each in member.co_consts]
    return None if " at 0x" in repr(member) else member
