"""The functions that work on one image. They check what users give, then hand over."""

import operator
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from tss_ray.certificates.certifier import Certifier
from tss_ray.certificates.options import Options
from tss_ray.certificates.result import Certificate
from tss_ray.errors import InputError
from tss_ray.models.classifier import Classifier
from tss_ray.pixels import as_image, as_pixels
from tss_ray.threats import interpolation, path
from tss_ray.threats.base import Borders, Geometric, Range
from tss_ray.threats.bound_cache import cached_bound
from tss_ray.threats.catalogue import apply_all
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.threat import Threat

Values = Any  # one value for all images, or one an image


def certify(
    model: nn.Module,
    image: torch.Tensor,
    label: int | None = None,
    threat: Any = None,
    noise: Any = None,
    method: Literal["auto", "paper"] = "auto",
    alpha: float = 0.001,
    seed: int = 0,
    max_samples: int | None = None,
    *,
    radius: str | None = None,
    anchors: int | None = None,
    steps: int | None = None,
    device: str | torch.device | None = None,
) -> Certificate:
    """Decide whether `model`, smoothed by `noise`, answers `label` under every attack in `threat`.

    A `certified` verdict is wrong with probability at most `alpha`, and so is a `refuted` one. Without a label, the
    predicted class is certified. `radius` names a threat key whose largest certified size is found as well.
    """
    settings = {"method": method, "alpha": alpha, "seed": seed, "max_samples": max_samples, "radius": radius}
    options = Options.parse({**settings, "anchors": anchors, "steps": steps})
    certifier = Certifier(Classifier(model, device), Smoothing.parse(threat, noise), options)
    certifier.classifier.refuses_draws = True
    return certifier.certify(as_image(image), None if label is None else _class_number(label))


def transform(
    image: torch.Tensor,
    *,
    rotation: Values = None,
    scaling: Values = None,
    blur: Values = None,
    translation: Values = None,
    brightness: Values = None,
    contrast: Values = None,
    l2: Values = None,
    padding: Literal["wrap", "reflect", "black"] = "wrap",
) -> torch.Tensor:
    """Attack an image [C, H, W] or a batch [B, C, H, W], in the order of these arguments. Nothing is clipped.

    `scaling` and `contrast` are factors, `translation` is (down, right), and `l2` is the change to add.
    Blur mirrors the border, except beside a wrap-around `translation` (even (0, 0)), where it wraps too.
    `transform(image, **certificate.witness)` gives the image that refutes.
    """
    pixels = as_pixels(image)
    if pixels.ndim not in (3, 4) or pixels.numel() == 0:
        raise InputError(f"image must have the shape [C, H, W] or [B, C, H, W], not {list(pixels.shape)}")
    if padding not in ("wrap", "reflect", "black"):
        raise InputError(f"padding must be wrap, reflect or black, not {padding!r}")
    batch = pixels.reshape(-1, *pixels.shape[-3:])
    given = {"rotation": rotation, "scaling": scaling, "blur": blur, "translation": translation}
    given |= {"brightness": brightness, "contrast": contrast, "l2": l2}
    points = {key: _values(key, value, batch) for key, value in given.items() if value is not None}
    borders = Borders(padding, periodic_blur=translation is not None and padding == "wrap")
    attacked = apply_all(batch.to(torch.promote_types(batch.dtype, torch.float32)), points, borders)
    return attacked.reshape(pixels.shape).to(pixels.dtype, copy=True)


def path_length(image: torch.Tensor, threat: Any) -> float:
    """An upper bound on the ℓ₂ length of the path that the image draws under the threat, jumps left out."""
    return sum(arc.length for arc in path.measure(as_image(image), *_geometric(threat)))


def interpolation_bound(
    image: torch.Tensor, threat: Any, anchors: int | None = None, steps: int | None = None
) -> float:
    """The paper's √M: how far, in ℓ₂, a warp can lie from its nearest anchor. The default grid is the paper's."""
    options, pixels = Options.parse({"anchors": anchors, "steps": steps}), as_image(image)
    transformation, span = _geometric(threat)
    grid = interpolation.grid(transformation, span, *transformation.size(pixels), options.anchors, options.steps)
    return cached_bound(pixels, transformation, span, *grid)


def _geometric(given: Any) -> tuple[Geometric, Range]:
    threat = Threat.parse(given, "threat")
    if threat.geometric is None:
        raise InputError("threat: only rotation and scaling have a path")
    return threat.geometric, getattr(threat, threat.geometric.key)


def _class_number(label: Any) -> int:
    try:
        if not isinstance(label, bool) and (number := operator.index(label)) >= 0:
            return number
    except TypeError:
        pass
    raise InputError(f"label must be a class number from 0, not {label!r}")


def _values(key: str, given: Values, batch: torch.Tensor) -> np.ndarray:
    try:
        values = np.asarray(given.detach().cpu() if isinstance(given, torch.Tensor) else given, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{key} must be made of numbers, not {given!r:.60}") from None
    one = {"translation": (2,), "l2": tuple(batch.shape[1:]) if values.any() or values.ndim else ()}.get(key, ())
    if values.shape not in (one, (len(batch), *one)):
        wanted = {"translation": "(down, right)", "l2": "a change of the image's shape"}.get(key, "one number")
        raise InputError(f"{key} must be {wanted}, or one for each image of a batch")
    rule, holds = {
        "scaling": ("a positive factor", values > 1e-300),
        "contrast": ("a positive factor", values > 0),
        "blur": ("at least 0", values >= 0),
        "translation": ("whole pixels", (values == values.round()) & (abs(values) < 2**31)),
    }.get(key, ("finite", True))
    if not np.all(holds & np.isfinite(values)):
        raise InputError(f"{key} must be {rule}, not {given!r:.60}")
    return np.broadcast_to(values, (len(batch), *one)).copy()
