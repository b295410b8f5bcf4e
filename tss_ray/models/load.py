"""From a job's `model:` section to a module that is ready to vote."""

import contextlib
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tss_ray.errors import InputError
from tss_ray.models.checkpoints import from_file
from tss_ray.models.digest import all_tensors, model_digest
from tss_ray.models.libraries import from_timm, from_torchvision
from tss_ray.models.loaded import InputForm, LoadedModel
from tss_ray.models.network import Network, PixelsToLogits
from tss_ray.models.spec import ModelSpec
from tss_ray.models.user_code import build_from_file, importing_from
from tss_ray.models.weights import load_weights, read_weights


def load_model(spec: ModelSpec) -> LoadedModel:
    spec = spec.resolved(Path.cwd())
    class_names = spec.class_names()
    with _fixed_seeds():
        network = _from_source(spec)
    mean, std = spec.mean or network.mean, spec.std or network.std
    form = _form(network.form, spec, mean, std)
    bare = _without_data_parallel(network.module)
    _refuse_unusable_tensors(bare)
    module = PixelsToLogits(bare, mean, std).cpu().float().eval()
    return LoadedModel(module, form, class_names or network.class_names, model_digest(network.code, module))


def _from_source(spec: ModelSpec) -> Network:
    kind, location, _ = spec.origin
    if kind == "python":
        return _from_python(spec)
    if kind == "timm":
        return from_timm(spec)
    if kind == "torchvision":
        return from_torchvision(spec)
    path = Path(location)
    if not path.exists():
        raise InputError(
            f"model.source: {path} does not exist; give FILE.py:FUNCTION, timm:NAME, torchvision:NAME or a model file"
        )
    if spec.weights is not None:
        raise InputError(
            "model.weights goes only with a model.source of FILE.py:FUNCTION, timm:NAME or torchvision:NAME"
        )
    return from_file(path, spec.trust)


def _from_python(spec: ModelSpec) -> Network:
    _, location, function = spec.origin
    with importing_from(Path(location).parent) as folder:
        module = build_from_file(folder, Path(location), function).float()  # else half layers would round the weights
        code = folder.code() + function.encode()
        if spec.weights is not None:
            path = Path(spec.weights)
            load_weights(module, read_weights(path, spec.trust), path)
    return Network(module, code)


@contextlib.contextmanager
def _fixed_seeds() -> Iterator[None]:
    """Whatever a model draws while it is built must be the same in every worker."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # torch.manual_seed would also reseed the caller's GPUs
        random.seed(0)
        np.random.seed(0)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _form(form: InputForm, spec: ModelSpec, mean: tuple[float, ...], std: tuple[float, ...]) -> InputForm:
    channels = spec.channels or form.channels
    for name, values in (("mean", mean), ("std", std)):
        if len(values) > 1:  # broadcasting would otherwise turn one channel into three
            channels = channels or len(values)
            if len(values) != channels:
                raise InputError(
                    f"model.{name} has {len(values)} values for {channels} channel(s); set it to one, or one a channel"
                )
    if channels and form.channels and channels != form.channels:
        raise InputError(f"model.channels is {channels}, but {spec.source} takes {form.channels}")
    if spec.input_size is None or spec.input_size == form.size:
        return replace(form, channels=channels)
    resize = None
    if form.resize and form.size:  # keep the share of the image that the source's crop keeps
        resize = round(max(spec.input_size) * form.resize / min(form.size))
    return replace(form, channels=channels, size=spec.input_size, resize=resize)


def _without_data_parallel(module: nn.Module) -> nn.Module:
    """DataParallel would send every worker's batches to the same devices."""
    while isinstance(module, nn.DataParallel):
        module = module.module
    for name, child in list(module.named_children()):
        if (bare := _without_data_parallel(child)) is not child:
            setattr(module, name, bare)
    return module


def _refuse_unusable_tensors(module: nn.Module) -> None:
    for name, tensor in all_tensors(module):
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise InputError(f"the model's {name} has no values yet; set model.weights")
        values = tensor.detach().to_dense()
        if values.is_floating_point():
            # Attention masks are buffers that hold −inf on purpose.
            broken = ~values.float().isfinite() if isinstance(tensor, nn.Parameter) else values.float().isnan()
            if bool(broken.any()):
                raise InputError(f"the model's {name} holds NaN or infinite values; its training may have diverged")
