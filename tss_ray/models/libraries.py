"""`timm:NAME` and `torchvision:NAME`. Both libraries are slow to import, so they are imported only when named."""

import difflib
import json
import math
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from tss_ray.errors import InputError, one_line
from tss_ray.models.architecture_spec import ArchitectureSpec, LibraryOptions
from tss_ray.models.class_names import names_in
from tss_ray.models.files import damaged
from tss_ray.models.loaded import InputForm, Interpolation
from tss_ray.models.network import Network
from tss_ray.models.spec import ModelSpec
from tss_ray.models.weight_keys import load_weights, with_model_keys
from tss_ray.models.weights import Checkpoint, Weights, read_weights

_IMAGENET_CLASSES = 1000
_INTERPOLATIONS: dict[str, Interpolation] = {"nearest": "nearest", "bilinear": "bilinear"}  # else bicubic is closest


def imagenet_names(classes: int) -> tuple[str, ...] | None:
    """ImageNet's names for a model with that many classes. Unlike timm's, torchvision's are all different."""
    if classes != _IMAGENET_CLASSES:
        return None
    from torchvision.models import ResNet50_Weights

    return tuple(ResNet50_Weights.IMAGENET1K_V1.meta["categories"])


def _import_timm(source: str) -> Any:
    try:
        import timm
    except ImportError as error:
        raise InputError(f"{source} needs tss-ray[timm]: pip install timm ({one_line(error)})") from None
    return timm


def build_from_library(blueprint: ArchitectureSpec, channels: int, classes: int) -> nn.Module:
    """With fresh weights. Only the library's own names pass, since others can stand for a download or a folder."""
    name, options = blueprint.name, blueprint.options.model_dump(exclude_none=True)
    if blueprint.kind == "timm":
        timm = _import_timm(f"timm:{name}")
        _refuse_unknown(name, timm.list_models(include_tags="." in name), "timm has no model", "upgrade timm")
        build = partial(timm.create_model, in_chans=channels)
    else:
        from torchvision import models

        _refuse_unknown(name, models.list_models(module=models), "torchvision has no classifier", "upgrade it")
        build = partial(models.get_model)
    try:
        return build(name, num_classes=classes, **options)
    except Exception as error:
        raise InputError(f"cannot build {blueprint.kind}:{name}: {one_line(error)}") from error


def is_timm_folder(path: Path) -> bool:
    """For a folder with a config.json. transformers writes one too, but names the model in `model_type`."""
    config = _folder_config(path)
    return "architecture" in config and "model_type" not in config


def _folder_config(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise damaged(folder / "config.json", "model.source", error) from error


def from_timm(spec: ModelSpec, pretrained: bool = True) -> Network:
    timm, name = _import_timm(spec.source), spec.origin.location
    options = {}
    identity = name
    if in_folder := spec.origin.kind == "file":
        config = _folder_config(Path(name))
        identity = json.dumps([config["architecture"], config.get("model_args")], sort_keys=True)  # a folder may move
        name = f"local-dir:{name}"
    has_own_config = in_folder or name.startswith(("hf-hub:", "hf_hub:"))
    if not has_own_config:
        known = timm.list_models(include_tags="." in name)
        _refuse_unknown(name, known, "timm has no model", "see timm.list_models()")
        if spec.input_size and getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options["img_size"] = spec.input_size

    def build(classes: int, channels: int) -> nn.Module:
        return timm.create_model(name, num_classes=classes, in_chans=channels, **options)

    module: Any
    checkpoint = _checkpoint(spec, pretrained)
    if not pretrained:
        classes, channels = _IMAGENET_CLASSES, spec.channels or 3
        module = _pretrained(spec, lambda: build(classes, channels)) if has_own_config else build(classes, channels)
    elif checkpoint is None:
        module = _pretrained(spec, lambda: timm.create_model(name, pretrained=True, **options))
        classes, channels = module.num_classes, module.pretrained_cfg["input_size"][0]
        if classes == 0:
            raise InputError(f"{spec.source} has no classifier: it gives features, not logits; set model.weights")
    else:
        module, classes, channels, checkpoint = _fitted(spec, build, checkpoint)
    form, mean, std = timm_preprocessing(module, channels)
    names = (names_in(module.pretrained_cfg) if spec.weights is None else None) or imagenet_names(classes)
    own_name = module.pretrained_cfg["architecture"] if has_own_config else name
    blueprint = ArchitectureSpec(kind="timm", name=own_name, options=LibraryOptions.parse(options))
    if not pretrained and len(mean) != channels:
        mean = std = (0.5,)
    network = Network(module, f"timm:{identity} {options}".encode(), blueprint, form, mean, std, names)
    return network.with_checkpoint(checkpoint)


def timm_preprocessing(module: nn.Module, channels: int) -> tuple[InputForm, tuple[float, ...], tuple[float, ...]]:
    """The form, mean and deviation that the module's `pretrained_cfg` records."""
    config = _import_timm("the model").data.resolve_model_data_config(module)
    _, height, width = config["input_size"]
    down, across = (math.floor(side / config["crop_pct"]) for side in (height, width))
    resize = (down, across) if config.get("crop_mode") == "squash" else max(down, across)
    form = InputForm(channels, (height, width), resize, _INTERPOLATIONS.get(config["interpolation"], "bicubic"))
    return form, tuple(config["mean"]), tuple(config["std"])


def from_torchvision(spec: ModelSpec, pretrained: bool = True) -> Network:
    from torchvision import models

    name, _, tag = spec.origin.location.partition(".")
    name, tag = name.lower(), tag.upper() or "DEFAULT"
    _refuse_unknown(name, models.list_models(module=models), "torchvision has no classifier", "see its list_models()")
    published = models.get_model_weights(name).__members__
    _refuse_unknown(tag, published, f"torchvision's {name} has no weights", f"choose from {', '.join(published)}")
    recipe = published[tag].transforms()
    side = recipe.crop_size[0]
    own_side = spec.input_size[0] if spec.input_size else side
    checkpoint = _checkpoint(spec, pretrained)
    if not pretrained:
        options, classes = _torchvision_options(name, own_side, {}), _IMAGENET_CLASSES
        module = models.get_model(name, **options)
    elif checkpoint is None:
        module = _pretrained(spec, lambda: models.get_model(name, weights=published[tag], progress=False))
        classes = len(published[tag].meta["categories"])
        options = _torchvision_options(name, side, module.state_dict())
    else:
        options = _torchvision_options(name, own_side, checkpoint.weights)
        module, classes, _, checkpoint = _fitted(
            spec, lambda count, _: models.get_model(name, num_classes=count, **options), checkpoint
        )
    form = InputForm(3, (side, side), recipe.resize_size[0], _INTERPOLATIONS.get(recipe.interpolation.value, "bicubic"))
    code = f"torchvision:{name}".encode()
    blueprint = ArchitectureSpec(kind="torchvision", name=name, options=LibraryOptions.parse(options))
    network = Network(module, code, blueprint, form, tuple(recipe.mean), tuple(recipe.std), imagenet_names(classes))
    return network.with_checkpoint(checkpoint)


def _checkpoint(spec: ModelSpec, pretrained: bool) -> Checkpoint | None:
    return read_weights(Path(spec.weights), spec.trust, spec.weights_key) if pretrained and spec.weights else None


def _torchvision_options(name: str, side: int, weights: Weights) -> dict[str, Any]:
    """What torchvision sets by itself for its published weights, and so for anything fine-tuned from them."""
    if name in ("googlenet", "inception_v3"):
        auxiliary = any("aux" in key.lower() for key in weights)
        return {"transform_input": True, "aux_logits": auxiliary, "init_weights": False}
    return {"image_size": side} if name.startswith("vit_") else {}


def _pretrained(spec: ModelSpec, download: Callable[[], nn.Module]) -> nn.Module:
    try:
        return download()
    except Exception as error:
        if spec.origin.kind == "file":
            raise InputError(f"model.source: timm cannot load {spec.source} ({one_line(error, 200)})") from error
        raise InputError(
            f"cannot get the pretrained weights of {spec.source} ({one_line(error, 200)}); "
            "check the connection, or name a file with model.weights"
        ) from error


def _fitted(
    spec: ModelSpec, build: Callable[[int, int], nn.Module], checkpoint: Checkpoint
) -> tuple[nn.Module, int, int, Checkpoint]:
    """The architecture with the user's weights, and their numbers of classes and channels."""
    weights, path = checkpoint.weights, Path(str(spec.weights))
    classes, channels = usual = _IMAGENET_CLASSES, 3
    try:
        module = build(*usual)
        expected = module.state_dict()
        given = with_model_keys(weights, expected, path)
        layers = [(ours.shape, given[key].shape) for key, ours in expected.items() if key in given and ours.ndim > 1]
        layers = [(ours, theirs) for ours, theirs in layers if len(ours) == len(theirs)]
        classes = next((theirs[0] for ours, theirs in reversed(layers) if ours[0] == classes), classes)
        channels = next((theirs[1] for ours, theirs in layers if len(ours) == 4 and ours[1] == channels), channels)
        if (classes, channels) != usual:
            module = build(classes, channels)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot build {spec.source}: {one_line(error)}") from error
    return module, classes, channels, load_weights(module, checkpoint, path)


def _refuse_unknown(name: str, known: Collection[str], problem: str, otherwise: str) -> None:
    if name not in known:
        close = difflib.get_close_matches(name, list(known), n=3)
        raise InputError(f"{problem} {name!r}; " + (f"did you mean {' or '.join(close)}?" if close else otherwise))
