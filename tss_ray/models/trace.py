"""A record of what a forward pass computes: its operators, how they are wired, and their constants.

The operators are the calls to torch's Python interface. Unlike the kernels below them, those do not depend on the
device or the memory layout. A trace sees neither inside TorchScript, ONNX Runtime or NumPy, nor a branch that its
images do not take.
"""

import hashlib
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode, resolve_name

# The packages whose code decides which operators a layer calls.
_LIBRARIES = ("torch", "torchvision", "timm", "transformers", "tss_ray")
# These overwrite their first argument, which may hold uninitialised memory until then.
_OVERWRITING = ("zero_", "fill_", "copy_", "__setitem__")
_COMPILER_LOCK = threading.Lock()


class _Constant(NamedTuple):
    """An argument that is neither a weight nor the result of an earlier operator."""

    exact_part: str  # all of it but finite floating-point values
    checksum: str = ""  # of those values
    # Their norm, and their projection on a fixed direction. These can be compared within a tolerance.
    summary: tuple[float, float] | None = None


_Token = str | _Constant


def record_trace(module: nn.Module, first_image: torch.Tensor, second_image: torch.Tensor) -> dict[str, Any]:
    """The trace of a module on two images, each [1, C, H, W], as JSON.

    A value that leaves torch and comes back, as through `.item()` or NumPy, looks like a constant. Machines round such
    values differently, so only the constants that both images share are kept.

    Returns:
        `operators`: A digest of the operators, their wiring and their exact constants.
        `constants`: The summary of each distinct floating-point constant.
        `digest`: A digest of all this, down to the last bit of each constant.
        `libraries`: The versions that the operators depend on.
    """
    with torch.no_grad(), _without_compilation():
        module(second_image.clone())  # fills caches, so that a fresh module and a used one have the same trace
        first_pass = _record_pass(module, first_image)
        second_pass = _record_pass(module, second_image)
    shared = set(first_pass) & set(second_pass)

    operators = []
    constants: dict[_Constant, int] = {}
    for token in first_pass + second_pass:
        if isinstance(token, str):
            operators.append(token)
        elif token not in shared:
            operators.append("depends on the image")
        elif token.summary is None:
            operators.append(token.exact_part)
        else:
            number = constants.setdefault(token, len(constants))
            operators.append(f"constant {number}: {token.exact_part}")
    return {
        "operators": _digest(operators),
        "constants": [list(constant.summary or ()) for constant in constants],
        "digest": _digest(operators + [constant.checksum for constant in constants]),
        "libraries": _library_versions(module),
    }


def _record_pass(module: nn.Module, image: torch.Tensor) -> list[_Token]:
    image = image.clone()
    recorder = _Recorder(module, image)
    with recorder:
        output = module(image)
    return [*recorder.tokens, "return", *recorder.describe(output)]


class _Recorder(TorchFunctionMode):
    """Writes down each call that makes or changes a tensor."""

    def __init__(self, module: nn.Module, image: torch.Tensor) -> None:
        super().__init__()
        self.tokens: list[_Token] = []
        # Weights go by their names, because the model's digest covers their values.
        # Tensors hash by identity. Holding them keeps each identity unique.
        self._names = {tensor: name for name, tensor in (*module.named_parameters(), *module.named_buffers())}
        self._names[image] = "image"

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        arguments = args
        if name in _OVERWRITING and args[0] not in self._names:
            arguments = args[1:]
        described = list(self.describe([arguments, kwargs]))  # before the call, which may change them
        output = func(*args, **kwargs)
        results = list(_tensors_in(output))
        if results or name in _OVERWRITING:
            self.tokens += [resolve_name(func) or name, *described]
        for place, tensor in enumerate(results):
            self._names[tensor] = f"result {len(self.tokens)}.{place}"
        return output

    def describe(self, value: Any) -> Iterator[_Token]:
        """The tokens that stand for an argument."""
        if isinstance(value, torch.Tensor):
            yield self._names.get(value) or _tensor_constant(value)
        elif isinstance(value, float | np.ndarray | np.generic) or _is_list_of_floats(value):
            yield _array_constant(np.asarray(value))
        elif isinstance(value, list | tuple):
            yield "["
            for item in value:
                yield from self.describe(item)
            yield "]"
        elif isinstance(value, Mapping):
            yield from self.describe(list(value.items()))
        elif isinstance(value, slice):
            yield from self.describe(["slice", value.start, value.stop, value.step])
        elif isinstance(value, int | complex | str | torch.dtype):
            yield _Constant(repr(value))
        else:  # such as None, a device or a memory layout
            yield type(value).__name__


def _is_list_of_floats(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, float) for item in value)


def _tensors_in(output: Any) -> Iterator[torch.Tensor]:
    if isinstance(output, torch.Tensor):
        yield output
    elif isinstance(output, list | tuple):
        for part in output:
            yield from _tensors_in(part)


def _tensor_constant(tensor: torch.Tensor) -> _Constant:
    try:
        values = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
        if values.is_floating_point():
            values = values.double()  # NumPy has no bfloat16
        return _array_constant(values.cpu().resolve_conj().numpy())
    except (RuntimeError, TypeError):  # it has no values to read, as inside torch.vmap
        return _Constant("tensor")


def _array_constant(array: np.ndarray) -> _Constant:
    shape = list(array.shape)
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag])
    if array.dtype.kind != "f":
        return _Constant(f"{shape} {_digest(array.tolist())}")
    values = array.astype(np.float64).ravel()
    is_finite = np.isfinite(values)
    not_finite = [np.flatnonzero(~is_finite).tolist(), values[~is_finite].tolist()]
    values = np.where(is_finite, values, 0.0)
    direction = np.random.RandomState(0).standard_normal(len(values))
    norm = np.hypot.reduce(values, initial=0.0)  # the squares may overflow
    with np.errstate(over="ignore", invalid="ignore"):
        projection = np.nan_to_num(values @ direction)
    summary = float(np.nan_to_num(norm)), float(projection)
    return _Constant(f"{shape} {_digest(not_finite)}", hashlib.sha256(values).hexdigest(), summary)


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def _library_versions(module: nn.Module) -> dict[str, str]:
    """The version of each library that defines one of the module's layers, without a build tag such as +cpu."""
    packages = {cls.__module__.partition(".")[0] for layer in module.modules() for cls in type(layer).__mro__}
    return {name: sys.modules[name].__version__.partition("+")[0] for name in _LIBRARIES if name in packages}


@contextmanager
def _without_compilation() -> Iterator[None]:
    """Runs code under `torch.compile` as it was written, because the compiler would compile the recorder too."""
    if "torch._dynamo" not in sys.modules:  # so nothing is compiled, and importing it takes seconds
        yield
        return
    with _COMPILER_LOCK, torch.compiler.set_stance("force_eager"):  # the stance belongs to the whole process
        yield
