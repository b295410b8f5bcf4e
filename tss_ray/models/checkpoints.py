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
from tss_ray.models.user_code import importing_from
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
CIFAR_NAMES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


def from_file(path: Path, trust: bool, weights_key: str | None = None) -> Network:
    if file_format(path, "model.source") == "export":
        return load_export(path, trust)
    # A pickle's classes are likely to be beside it; without trust, nothing there may be imported.
    with importing_from(path.parent) if trust else nullcontext() as folder:
        held = read_checkpoint(path, "model.source", trust)
    entries = held if isinstance(held, Mapping) else {"model": held}
    for key in [weights_key] if weights_key else ("model", "net", "network", "module"):
        if isinstance(entries.get(key), nn.Module):
            # The file's bytes, since a pickle's settings and a frozen script's constants are not among its tensors.
            code = file_digest(path) + (folder.code() if folder else b"")
            blueprint = ArchitectureSpec(kind="saved", name=path.name, files=folder.files() if folder else {})
            names = names_in(entries[key]) or names_beside_weights(path, "model.source")
            network = Network(entries[key], code, blueprint, stored_names=names)
            if stored_digest(entries):
                return _from_memory(network, entries)
            return network.with_checkpoint(find_weights(entries, path, key))
    checkpoint = find_weights(held, path, weights_key)
    weights = {without_wrappers(key): value for key, value in checkpoint.weights.items()}
    architecture = entries.get("arch")
    if isinstance(architecture, str) and architecture in _CONVENTIONS and any(key[:2] == "1." for key in weights):
        # The research code saves Sequential(normalisation, network).
        bare = {key.removeprefix("1."): value for key, value in weights.items()}
        return _from_research_code(architecture, replace(checkpoint, weights=bare), path)
    named = f" (for {architecture!r})" if isinstance(architecture, str) else ""
    raise InputError(
        f"model.source: {path} holds only weights{named}, not a model. Give it as model.weights, "
        "and set model.source to FILE.py:FUNCTION, timm:NAME or torchvision:NAME"
    )


def _from_memory(network: Network, entries: Mapping[str, Any]) -> Network:
    blueprint = network.architecture.model_copy(update={"name": "module.pt"})
    network = replace(network, code=str(stored_digest(entries)).encode(), architecture=blueprint)
    return with_recorded(network, entries[PREPROCESSING]) if PREPROCESSING in entries else network


def _from_research_code(architecture: str, checkpoint: Checkpoint, path: Path) -> Network:
    usual, weights = _CONVENTIONS[architecture], checkpoint.weights
    channels = _extent(weights.get(f"{usual.first_layer}.weight"), 1, default=3)
    classes = _extent(weights.get(f"{usual.last_layer}.weight"), 0, default=10)
    network = untrained(architecture, channels, classes)
    checkpoint = load_weights(network.module, checkpoint, path)
    names: tuple[str, ...] | None = None
    if usual is _CIFAR and (channels, classes) == (3, 10):
        names = CIFAR_NAMES
    elif usual is _IMAGENET:
        names = imagenet_names(classes)
    return replace(network, mean=usual.mean, std=usual.std, class_names=names).with_checkpoint(checkpoint)


def untrained(architecture: str, channels: int, classes: int) -> Network:
    """A built-in network with fresh weights and its usual preprocessing."""
    module, usual = build_architecture(architecture, channels, classes), _CONVENTIONS[architecture]
    mean, std = (usual.mean, usual.std) if channels == usual.form.channels else ((0.5,), (0.5,))
    form = InputForm(channels, usual.form.size, usual.form.resize)
    return Network(
        module, architecture.encode(), ArchitectureSpec(kind="architecture", name=architecture), form, mean, std
    )


def _extent(tensor: Any, axis: int, default: int) -> int:
    """With a layer missing or misshapen, build anyway: strict loading then lists what is wrong."""
    return tensor.shape[axis] if tensor is not None and tensor.ndim >= 2 else default
