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
_WAY_ROUND = (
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


def build_from_config(blueprint: ArchitectureSpec, classes: int) -> nn.Module:
    """With fresh weights."""
    transformers = _import_transformers(f"hf:{blueprint.name}")
    try:
        config = transformers.AutoConfig.for_model(**json.loads(blueprint.files[_CONFIG]), num_labels=classes)
        return transformers.AutoModelForImageClassification.from_config(config, trust_remote_code=False)
    except Exception as error:
        raise InputError(f"cannot build hf:{blueprint.name}: {one_line(error)}") from error


def from_transformers(spec: ModelSpec, pretrained: bool = True) -> Network:
    transformers, place = _import_transformers(spec.source), spec.origin.location
    try:
        module, found = transformers.AutoModelForImageClassification.from_pretrained(
            place, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:
        raise InputError(
            f"model.source: cannot load {spec.source} as an image classifier ({one_line(error)})"
        ) from error
    config, classes = module.config.to_diff_dict(), module.config.num_labels
    unused = ("id2label", "label2id", "num_labels", "transformers_version", "_name_or_path", "dtype", "torch_dtype")
    layers = json.dumps({key: value for key, value in config.items() if key not in unused}, sort_keys=True).encode()
    blueprint = ArchitectureSpec(kind="hf", name=module.config.model_type, files={_CONFIG: layers})
    names = _class_names([str(module.config.id2label[number]) for number in range(classes)])
    form, checkpoint = InputForm(config.get("num_channels")), None
    if not pretrained:
        module = build_from_config(blueprint, classes)
    elif spec.weights:
        path = Path(spec.weights)
        checkpoint = load_weights(module.float(), read_weights(path, spec.trust, spec.weights_key), path)
    elif found["missing_keys"]:
        raise InputError(f"model.source: {spec.source} is no classifier: it has no {min(found['missing_keys'])}")
    network = Network(module, layers, blueprint, form, class_names=names).with_checkpoint(checkpoint)
    load_processor = partial(transformers.AutoImageProcessor.from_pretrained, place, trust_remote_code=False)
    if spec.mean and spec.std and spec.input_size:
        with contextlib.suppress(Exception):  # with these three, a model needs no processor
            return replace(network, channel_order=_channel_order(load_processor()))
        return network
    try:
        return _preprocessed(network, load_processor())
    except Exception as error:
        cause = one_line(error, 200)
        raise InputError(
            f"model.source: cannot follow the preprocessing of {spec.source} ({cause}); {_WAY_ROUND}"
        ) from error


def _class_names(names: list[str]) -> tuple[str, ...] | None:
    if all(re.fullmatch(r"LABEL_\d+", name) for name in names):  # which transformers makes up
        return None
    usual = imagenet_names(len(names))
    alike = usual and sum(ours in theirs for ours, theirs in zip(usual, names, strict=True)) > 0.9 * len(names)
    return usual if alike else tuple(names)


def _channel_order(processor: Any) -> ChannelOrder:
    return "bgr" if getattr(processor, "do_flip_channel_order", False) else "rgb"


def _preprocessed(network: Network, processor: Any) -> Network:
    """The processor's settings in our terms. Each kind reads them in its own way, so the outcome is checked."""
    settings = processor.to_dict()
    wanted, crop = settings["size"], settings.get("crop_size") if settings.get("do_center_crop") else None
    resize: int | tuple[int, int]
    if (side := wanted.get("shortest_edge")) is None:
        size = resize = wanted["height"], wanted["width"]
    else:
        size, share = (side, side), settings.get("crop_pct")
        resize = side if not share else int(side / share) if side < _SQUASHED_FROM else size
    interpolation = _INTERPOLATIONS.get(int(settings.get("resample", 2)), "bicubic")
    form = InputForm(network.form.channels, (crop["height"], crop["width"]) if crop else size, resize, interpolation)
    scale = 255 * settings["rescale_factor"] if settings.get("do_rescale") else 255
    mean, std = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize") else (0, 1)
    mean, std = (tuple((np.atleast_1d(each) / scale).tolist()) for each in (mean, std))
    network = replace(network, form=form, mean=mean, std=std, channel_order=_channel_order(processor))
    _check(network, processor)
    return network


def _check(network: Network, processor: Any) -> None:
    from torchvision.transforms.v2 import functional

    form, (down, across) = network.form, np.mgrid[0:1:300j, 0:1:420j]
    pixels = np.stack([down, across, (down - across + 1) / 2][: form.channels or 3], axis=2)
    trial = Image.fromarray((255 * pixels).round().astype(np.uint8).squeeze())
    ours = functional.center_crop(functional.resize(trial, np.atleast_1d(form.resize or ()).tolist()), form.size)
    theirs = processor(trial, return_tensors="pt")["pixel_values"][0]
    theirs = theirs * torch.tensor(network.std).view(-1, 1, 1) + torch.tensor(network.mean).view(-1, 1, 1)
    if network.channel_order == "bgr":
        theirs = theirs.flip(0)
    if not (functional.pil_to_tensor(ours) / 255 - theirs).abs().max() <= _TOLERANCE:
        raise InputError(f"{type(processor).__name__} does more than resize, crop and normalise")
