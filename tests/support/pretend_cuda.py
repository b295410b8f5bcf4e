"""A CUDA device for machines that have none. Its tensors are the CPU's, marked, and it is as strict as the real one:

no mixing of devices, no generator of the other device, and no NumPy view. It has neither Triton nor CUDA's rounding.
"""

import contextlib
import threading

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
_ACROSS_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "apply_", "type_as"}
_Generator = torch.Generator


class _GeneratorType(type(_Generator)):
    def __instancecheck__(cls, instance):
        return isinstance(instance, _Generator)


class Generator(_Generator, metaclass=_GeneratorType):
    def __new__(cls, device="cpu"):
        made = super().__new__(cls)
        made.on_gpu = torch.device(device).type == "cuda"
        return made

    def __init__(self, device="cpu"):
        pass


def _storage(tensor):
    with torch._C.DisableTorchFunction(), contextlib.suppress(RuntimeError, NotImplementedError):
        return tensor.untyped_storage()


def on_gpu(tensor):
    return getattr(_storage(tensor), "on_gpu", False)


def _placed(result, gpu):
    for each in tree_leaves(result) if gpu else ():
        if isinstance(each, torch.Tensor) and (storage := _storage(each)) is not None:
            storage.on_gpu = True
    return result


def _is_gpu(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _moved(tensor, gpu):
    return tensor if gpu is None or gpu == on_gpu(tensor) else _placed(tensor.clone(), gpu)


class Pretend(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        marked = any(map(on_gpu, tensors))
        if name == "__get__" and marked and function.__self__.__name__ in ("device", "is_cuda", "is_cpu"):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}[function.__self__.__name__]
        if name in ("device", "_parse_to"):
            return function(*arguments, **options)
        if name in ("cuda", "cpu"):
            return _moved(tensors[0], name == "cuda")
        if name == "to":
            return self._to(*arguments, **options)
        if name in ("numpy", "__array__") and marked:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if (device := options.get("device")) is not None:
            marked = _is_gpu(device)
            options["device"] = CPU if marked else device
        if "generator" in options and options["generator"] and getattr(options["generator"], "on_gpu", False) != marked:
            raise RuntimeError("Expected a generator of the tensor's device type")
        if name in ("__getitem__", "__setitem__"):  # the CPU may index a GPU's tensor, but not the other way round
            mixed = marked and not on_gpu(tensors[0]) and any(map(on_gpu, _tensors_in(arguments[1])))
        else:
            mixed = device is None and marked and any(each.ndim and not on_gpu(each) for each in tensors)
        if mixed and name not in _ACROSS_DEVICES:
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}, but found cuda:0 and cpu")
        result = function(*arguments, **options)
        if name in ("as_tensor", "asarray") and device is not None:
            return _moved(result, marked)
        return result if name == "copy_" else _placed(result, marked)

    def _to(self, tensor, *arguments, copy=False, **options):
        other = next((each for each in arguments if isinstance(each, torch.Tensor)), None)
        device, dtype, _, layout = torch._C._nn._parse_to(*arguments, **options)
        gpu = on_gpu(other) if other is not None else on_gpu(tensor) if device is None else _is_gpu(device)
        copy = copy or gpu != on_gpu(tensor)
        return _placed(tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format), gpu)


def _tensors_in(index):
    return [each for each in tree_leaves(index) if isinstance(each, torch.Tensor)]


@contextlib.contextmanager
def pretend_cuda(patch):
    """`patch` is pytest's monkeypatch. Threads that start meanwhile see the device too."""
    default, run = _Generator(), threading.Thread.run

    def run_pretending(thread):
        with Pretend():
            run(thread)

    stubs = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "_lazy_init": lambda: None,
        "synchronize": lambda device=None: None,
        "get_device_name": lambda device=None: "pretend",
        "get_device_capability": lambda device=None: (9, 0),
        "is_bf16_supported": lambda *_, **__: True,
        "is_current_stream_capturing": lambda: False,
        "device_of": lambda tensor: contextlib.nullcontext(),
        "default_generators": (default,),
        "get_rng_state": lambda device=0: default.get_state(),
        "set_rng_state": lambda state, device=0: default.set_state(state),
    }
    for name, stub in stubs.items():
        patch.setattr(torch.cuda, name, stub)
    patch.setattr(torch.accelerator, "current_accelerator", lambda check_available=False: None)
    patch.setattr(torch, "Generator", Generator)
    patch.setattr(threading.Thread, "run", run_pretending)
    with Pretend():
        yield
