"""A file as `model.source`: an export, TorchScript, a pickled module, or a checkpoint of the research code."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from tss_ray.errors import InputError
from tss_ray.models.architecture_spec import ArchitectureSpec
from tss_ray.models.architectures import build_architecture
from tss_ray.models.class_names import names_in
from tss_ray.models.exported import load_export
from tss_ray.models.files import file_digest, file_format
from tss_ray.models.in_memory import PREPROCESSING, stored_digest
from tss_ray.models.libraries import imagenet_names
from tss_ray.models.library_modules import with_recorded
from tss_ray.models.loaded import InputForm
from tss_ray.models.network import Network
from tss_ray.models.user_code import UserFolder, importing_from
from tss_ray.models.weight_keys import load_weights
from tss_ray.models.weights import Checkpoint, find_weights, names_beside_weights, read_checkpoint, without_wrappers


class _Convention(NamedTuple):
    """What the research code knows from an architecture's name, and so does not store."""

    form: InputForm
    mean: tuple[float, ...]
    std: tuple[float, ...]
    first_layer: str = "conv1"
    last_layer: str = "fc"


_CIFAR = _Convention(InputForm(3, (32, 32)), (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010))
_IMAGENET = _Convention(InputForm(3, (224, 224), 256), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_CONVENTIONS = {
    "mnist_43": _Convention(InputForm(1, (28, 28)), (0.5,), (0.5,), first_layer="0", last_layer="13"),
    "cifar_resnet20": _CIFAR,
    "cifar_resnet110": _CIFAR,
    "resnet50": _IMAGENET,
    "small_cnn": _Convention(InputForm(1, (28, 28)), (0.5,), (0.5,), first_layer="0", last_layer="7"),
}
_MODULE_ENTRIES = ("model", "net", "network", "module")
CIFAR_NAMES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


def from_file(path: Path, trust: bool, weights_key: str | None = None) -> Network:
    """The network in a file that holds a whole model."""
    if file_format(path, "model.source") == "export":
        return load_export(path, trust)
    # A pickle's classes are likely to be beside it; without trust, nothing there may be imported.
    with importing_from(path.parent) if trust else nullcontext() as folder:
        content = read_checkpoint(path, "model.source", trust)
    entries = content if isinstance(content, Mapping) else {"model": content}
    for key in [weights_key] if weights_key else _MODULE_ENTRIES:
        if isinstance(entries.get(key), nn.Module):
            return _from_saved_module(entries, key, path, folder)
    return _from_weights_alone(find_weights(content, path, weights_key), entries.get("arch"), path)


def _from_saved_module(entries: Mapping[str, Any], key: str, path: Path, folder: UserFolder | None) -> Network:
    module = entries[key]
    names = names_in(module) or names_beside_weights(path, "model.source")
    files = folder.files() if folder else {}
    digest = stored_digest(entries)
    if digest:  # it is the copy of a module in memory, whose file name and bytes differ from process to process
        architecture = ArchitectureSpec(kind="saved", name="module.pt", files=files)
        network = Network(module, digest.encode(), architecture, stored_names=names)
        return with_recorded(network, entries[PREPROCESSING]) if PREPROCESSING in entries else network
    # The file's bytes, since a pickle's settings and a frozen script's constants are not among its tensors.
    code = file_digest(path) + (folder.code() if folder else b"")
    network = Network(module, code, ArchitectureSpec(kind="saved", name=path.name, files=files), stored_names=names)
    return network.with_checkpoint(find_weights(entries, path, key))


def _from_weights_alone(checkpoint: Checkpoint, architecture: Any, path: Path) -> Network:
    """Weights are a whole model only in the research code's files, which name a built-in architecture."""
    is_named = isinstance(architecture, str)
    weights = {without_wrappers(key): value for key, value in checkpoint.weights.items()}
    # The research code saves Sequential(normalisation, network).
    if is_named and architecture in _CONVENTIONS and any(key.startswith("1.") for key in weights):
        weights = {key.removeprefix("1."): value for key, value in weights.items()}
        return _from_research_code(architecture, replace(checkpoint, weights=weights), path)
    named = f" (for {architecture!r})" if is_named else ""
    raise InputError(
        f"model.source: {path} holds only weights{named}, not a model. Give it as model.weights, "
        "and set model.source to FILE.py:FUNCTION, timm:NAME or torchvision:NAME"
    )


def _from_research_code(architecture: str, checkpoint: Checkpoint, path: Path) -> Network:
    convention = _CONVENTIONS[architecture]
    channels = _axis_length(checkpoint.weights.get(f"{convention.first_layer}.weight"), axis=1, default=3)
    classes = _axis_length(checkpoint.weights.get(f"{convention.last_layer}.weight"), axis=0, default=10)
    network = untrained(architecture, channels, classes)
    checkpoint = load_weights(network.module, checkpoint, path)
    names: tuple[str, ...] | None = None
    if convention is _CIFAR and (channels, classes) == (3, 10):
        names = CIFAR_NAMES
    elif convention is _IMAGENET:
        names = imagenet_names(classes)
    return replace(network, mean=convention.mean, std=convention.std, class_names=names).with_checkpoint(checkpoint)


def untrained(architecture: str, channels: int, classes: int) -> Network:
    """A built-in network with fresh weights and its usual preprocessing."""
    module = build_architecture(architecture, channels, classes)
    convention = _CONVENTIONS[architecture]
    has_usual_channels = channels == convention.form.channels
    return Network(
        module,
        code=architecture.encode(),
        architecture=ArchitectureSpec(kind="architecture", name=architecture),
        form=InputForm(channels, convention.form.size, convention.form.resize),
        mean=convention.mean if has_usual_channels else (0.5,),
        std=convention.std if has_usual_channels else (0.5,),
    )


def _axis_length(tensor: Any, axis: int, default: int) -> int:
    """The length of a weight's axis. A missing or misshapen one gets the default, and loading then lists the fault."""
    return tensor.shape[axis] if tensor is not None and tensor.ndim >= 2 else default
