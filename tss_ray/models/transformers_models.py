"""`hf:OWNER/NAME`, or a folder that transformers saved. Code that comes with a model is never run."""

import contextlib
import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from tss_ray.errors import InputError, one_line
from tss_ray.models.architecture_spec import ArchitectureSpec
from tss_ray.models.libraries import imagenet_names
from tss_ray.models.loaded import ChannelOrder, InputForm, Interpolation
from tss_ray.models.network import Network
from tss_ray.models.spec import ModelSpec
from tss_ray.models.weight_keys import load_weights
from tss_ray.models.weights import read_weights

_CONFIG = "config.json"
_INTERPOLATIONS: dict[int, Interpolation] = {0: "nearest", 2: "bilinear"}  # by Pillow's numbers; else bicubic
_SQUASHED_FROM = 384  # ConvNeXt's processor crops only smaller images
_TOLERANCE = 0.02  # of a pixel in [0, 1]
# The entries of a config that do not decide the layers.
_NOT_ABOUT_LAYERS = (
    *("id2label", "label2id", "num_labels"),
    *("transformers_version", "_name_or_path", "dtype", "torch_dtype"),
)
_ADVICE = (
    "wrap the model and those steps in a FILE.py:FUNCTION; or, if model.mean, model.std, model.input_size and "
    "model.channel_order can say them all, set these"
)


def is_transformers_folder(path: Path) -> bool:
    return (path / _CONFIG).is_file()


def _import_transformers(source: str) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            f"{source} needs tss-ray[transformers]: pip install transformers ({one_line(error)})"
        ) from None
    transformers.logging.disable_progress_bar()
    return transformers


def build_from_config(architecture: ArchitectureSpec, classes: int) -> nn.Module:
    """A network with fresh weights, from the config that the architecture carries."""
    transformers = _import_transformers(f"hf:{architecture.name}")
    try:
        config = transformers.AutoConfig.for_model(**json.loads(architecture.files[_CONFIG]), num_labels=classes)
        return transformers.AutoModelForImageClassification.from_config(config, trust_remote_code=False)
    except Exception as error:
        raise InputError(f"cannot build hf:{architecture.name}: {one_line(error)}") from error


def from_transformers(spec: ModelSpec, pretrained: bool = True) -> Network:
    """The network for `hf:OWNER/NAME`, or for a folder that transformers saved."""
    transformers = _import_transformers(spec.source)
    try:
        module, loading_info = transformers.AutoModelForImageClassification.from_pretrained(
            spec.origin.location, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:
        raise InputError(
            f"model.source: cannot load {spec.source} as an image classifier ({one_line(error)})"
        ) from error
    config = {key: value for key, value in module.config.to_diff_dict().items() if key not in _NOT_ABOUT_LAYERS}
    code = json.dumps(config, sort_keys=True).encode()
    architecture = ArchitectureSpec(kind="hf", name=module.config.model_type, files={_CONFIG: code})
    classes = module.config.num_labels
    names = _class_names([str(module.config.id2label[number]) for number in range(classes)])

    checkpoint = None
    missing = loading_info["missing_keys"]
    if not pretrained:
        module = build_from_config(architecture, classes)
    elif spec.weights:
        path = Path(spec.weights)
        checkpoint = load_weights(module.float(), read_weights(path, spec.trust, spec.weights_key), path)
    elif missing:
        raise InputError(f"model.source: {spec.source} is no classifier: it has no {min(missing)}")
    network = Network(module, code, architecture, InputForm(config.get("num_channels")), class_names=names)
    return _with_preprocessing(network.with_checkpoint(checkpoint), spec, transformers)


def _with_preprocessing(network: Network, spec: ModelSpec, transformers: Any) -> Network:
    """The network with the preprocessing of the model's image processor."""
    load = partial(transformers.AutoImageProcessor.from_pretrained, spec.origin.location, trust_remote_code=False)
    if spec.mean and spec.std and spec.input_size:
        with contextlib.suppress(Exception):  # with these three, a model needs no processor
            return replace(network, channel_order=_channel_order(load()))
        return network
    try:
        return _following(network, load())
    except Exception as error:
        cause = one_line(error, 200)
        raise InputError(
            f"model.source: cannot follow the preprocessing of {spec.source} ({cause}); {_ADVICE}"
        ) from error


def _class_names(names: list[str]) -> tuple[str, ...] | None:
    if all(re.fullmatch(r"LABEL_\d+", name) for name in names):  # which transformers makes up
        return None
    imagenet = imagenet_names(len(names))
    if imagenet is None:
        return tuple(names)
    matches = sum(short in name for short, name in zip(imagenet, names, strict=True))
    return imagenet if matches > 0.9 * len(names) else tuple(names)


def _channel_order(processor: Any) -> ChannelOrder:
    return "bgr" if getattr(processor, "do_flip_channel_order", False) else "rgb"


def _following(network: Network, processor: Any) -> Network:
    """The network with a processor's settings. Each kind reads them in its own way, so the outcome is checked."""
    settings = processor.to_dict()
    scale = 255 * settings["rescale_factor"] if settings.get("do_rescale") else 255
    mean = settings["image_mean"] if settings.get("do_normalize") else 0
    std = settings["image_std"] if settings.get("do_normalize") else 1
    network = replace(
        network,
        form=_input_form(settings, network.form.channels),
        mean=tuple((np.atleast_1d(mean) / scale).tolist()),
        std=tuple((np.atleast_1d(std) / scale).tolist()),
        channel_order=_channel_order(processor),
    )
    _check_against(network, processor)
    return network


def _input_form(settings: dict[str, Any], channels: int | None) -> InputForm:
    """The resize and crop in a processor's settings."""
    side = settings["size"].get("shortest_edge")
    size = (settings["size"]["height"], settings["size"]["width"]) if side is None else (side, side)
    crop_share = settings.get("crop_pct")
    resize: int | tuple[int, int]
    if side is None or (crop_share and side >= _SQUASHED_FROM):
        resize = size
    elif crop_share:
        resize = int(side / crop_share)
    else:
        resize = side
    if settings.get("do_center_crop") and settings.get("crop_size"):
        size = settings["crop_size"]["height"], settings["crop_size"]["width"]
    interpolation = _INTERPOLATIONS.get(int(settings.get("resample", 2)), "bicubic")
    return InputForm(channels, size, resize, interpolation)


def _check_against(network: Network, processor: Any) -> None:
    """Raises InputError unless the network's preprocessing gives a trial image the same pixels as the processor."""
    from torchvision.transforms.v2 import functional

    form = network.form
    down, across = np.mgrid[0:1:300j, 0:1:420j]
    ramps = [down, across, (down - across + 1) / 2]
    pixels = np.stack(ramps[: form.channels or 3], axis=2)
    trial = Image.fromarray((255 * pixels).round().astype(np.uint8).squeeze())

    resized = functional.resize(trial, np.atleast_1d(form.resize or ()).tolist())
    our_pixels = functional.pil_to_tensor(functional.center_crop(resized, form.size)) / 255

    normalised = processor(trial, return_tensors="pt")["pixel_values"][0]
    their_pixels = normalised * torch.tensor(network.std).view(-1, 1, 1) + torch.tensor(network.mean).view(-1, 1, 1)
    if network.channel_order == "bgr":
        their_pixels = their_pixels.flip(0)
    if not (our_pixels - their_pixels).abs().max() <= _TOLERANCE:
        raise InputError(f"{type(processor).__name__} does more than resize, crop and normalise")
