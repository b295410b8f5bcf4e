"""Building the layers that an `ArchitectureSpec` describes, and changing them for another task."""

import tempfile
from pathlib import Path

from torch import nn

from tss_ray.errors import InputError, one_line
from tss_ray.models.architecture_spec import ArchitectureSpec
from tss_ray.models.architectures import build_architecture
from tss_ray.models.checkpoints import from_file
from tss_ray.models.libraries import build_from_library
from tss_ray.models.transformers_models import build_from_config
from tss_ray.models.user_code import build_from_file, importing_from


def rebuild(architecture: ArchitectureSpec, channels: int, classes: int) -> nn.Module:
    """Builds the layers. The caller must have the user's trust for an architecture that `runs_code`."""
    if architecture.kind == "architecture":
        return build_architecture(architecture.name, channels, classes)
    if architecture.kind == "hf":
        return build_from_config(architecture, classes)
    if not architecture.runs_code:
        return build_from_library(architecture, channels, classes)
    module = without_data_parallel(_build_from_carried_files(architecture)).float()
    return with_new_head(module, classes) if architecture.new_head else module


def _build_from_carried_files(architecture: ArchitectureSpec) -> nn.Module:
    with tempfile.TemporaryDirectory(prefix="tss-model-") as scratch:
        folder = Path(scratch).resolve()
        for name, content in architecture.files.items():
            path = _inside(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        if architecture.kind == "saved":
            return from_file(_inside(folder, architecture.name), trust=True).module
        file, _, function = architecture.name.rpartition(":")
        with importing_from(folder) as user_folder:
            return build_from_file(user_folder, _inside(folder, file), function, architecture.args)


def _inside(folder: Path, name: str) -> Path:
    path = (folder / name).resolve()
    if folder not in path.parents:
        raise InputError(f"the model file names {name!r}, which is outside it")
    return path


def with_new_head(module: nn.Module, classes: int) -> nn.Module:
    """Replaces the last linear or convolutional layer in place. Whether that gives the logits is for a probe to say."""
    layers = [(name, layer) for name, layer in module.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    if not layers:
        raise InputError(f"the model has no Linear or Conv2d layer that could be replaced to give {classes} classes")
    name, old = layers[-1]
    new: nn.Module
    try:
        if isinstance(old, nn.Linear):
            new = nn.Linear(old.in_features, classes, bias=old.bias is not None)
        else:
            shape = {key: getattr(old, key) for key in ("kernel_size", "stride", "padding", "dilation")}
            new = nn.Conv2d(old.in_channels, classes, **shape, bias=old.bias is not None)
    except RuntimeError as error:
        raise InputError(f"cannot give the model {classes} classes: {one_line(error)}") from error
    if not name:
        return new
    module.set_submodule(name, new)
    return module


def without_data_parallel(module: nn.Module) -> nn.Module:
    """Unwraps each DataParallel, which would send every worker's batches to the same devices."""
    while isinstance(module, nn.DataParallel):
        module = module.module
    for name, child in list(module.named_children()):
        bare = without_data_parallel(child)
        if bare is not child:
            setattr(module, name, bare)
    return module
