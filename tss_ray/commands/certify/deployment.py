"""Rebuilding the classifier that a stored run certified, which takes only what its certificates speak of."""

from dataclasses import replace
from typing import Any, cast

import torch

from tss_ray.certificates.exact import Exact
from tss_ray.certificates.options import Options
from tss_ray.certificates.plugin_checks import plugin_entry
from tss_ray.config.plugin_files import read_plugins
from tss_ray.data import DataSpec, open_source
from tss_ray.data.preprocessor import Preprocessor
from tss_ray.errors import InputError
from tss_ray.models import InputForm, ModelSpec, load_model
from tss_ray.models.behaviour import behaves_as_stored
from tss_ray.models.classifier import at_precision
from tss_ray.smoothed_classifier import SmoothedClassifier
from tss_ray.smoothers import parse_smoother
from tss_ray.threats.threat import Threat
from tss_ray.transformations.registry import preferring

_SLACK = 0.01  # resampling filters and half precision overshoot a little
_IMAGES_ASKED = 64


def smoothed_classifier(manifest: dict[str, Any], largest_radius: float | None, **sampling: Any) -> SmoothedClassifier:
    job, stored = manifest["job"], manifest["fingerprint"]["preprocessing"]
    model = load_model(ModelSpec.parse(job["model"], "model"))
    if model.digest != manifest["fingerprint"]["model"] or not behaves_as_stored(manifest, model.module):
        raise InputError(
            f"{job['model']['source']}, its weights or its settings changed since this run, "
            "so its certificates do not apply"
        )
    with preferring(read_plugins(job.get("plugins", ()))):
        smoother = parse_smoother(job["threat"], job["noise"])
    digests = manifest["fingerprint"].get("plugins")
    if digests and digests != plugin_entry(smoother, shape=manifest["behaviour"]["shape"]).get("plugins"):
        raise InputError("the plug-ins or their code changed since this run, so its certificates do not apply")
    size, resize = (tuple(each) if isinstance(each, list) else each for each in (stored["size"], stored["resize"]))
    form = InputForm(stored["channels"], cast(Any, size), resize, stored["interpolation"])
    sizes = manifest.get("sizes") or []
    size = form.size or (tuple(sizes[0]) if len(sizes) == 1 else None)
    threats = [smoother.threat]
    if largest_radius:  # which may lie beyond the threat
        threats.append(smoother.threat.resized(job["radius"], largest_radius))
    lows, highs = zip(*map(_reach, threats), strict=True)
    options = Options.parse({key: job.get(key) for key in ("method", "max_samples")})
    if not Exact(torch.empty(1, *size or (1, 1)), smoother, options).applies():
        sampling = {"exact": False} | sampling
    deployed = SmoothedClassifier(
        at_precision(model.module, job["precision"]), smoother.threat, smoother.noise, **sampling
    )
    deployed.preprocessor = Preprocessor(form, size, min(lows), max(highs), _eight_bit(manifest, form))
    return deployed


def shared_classifier(members: list[SmoothedClassifier]) -> SmoothedClassifier:
    """They differ only in the pixel values that they take, and in whether shifts are counted out."""
    preprocessors = [each.preprocessor for each in members if isinstance(each.preprocessor, Preprocessor)]
    shared = max(members, key=lambda each: each.exact)
    shared.preprocessor = replace(
        preprocessors[0], low=min(each.low for each in preprocessors), high=max(each.high for each in preprocessors)
    )
    return shared


def _eight_bit(manifest: dict[str, Any], form: InputForm) -> bool | None:
    """Whether the run's images had 8 bits; None unless all agree. Where the run does not say, its data is asked."""
    depths = manifest.get("eight_bit")
    if depths is None:
        depths = _depths_in_the_data(manifest, form)
    return depths[0] if len(set(depths)) == 1 else None


def _depths_in_the_data(manifest: dict[str, Any], form: InputForm) -> list[bool]:
    indexes = range(*(manifest["selection"][key] for key in ("start", "stop", "step")))
    try:
        source = open_source(DataSpec.parse(manifest["job"]["data"], "data"))
        return [source.read_with_depth(index, form)[1] for index in indexes[:: len(indexes) // _IMAGES_ASKED + 1]]
    except InputError:  # the classifier is often deployed far from the data
        return []


def _reach(threat: Threat) -> tuple[float, float]:
    """The least and the greatest pixel of an image in [0, 1], as it is or under any attack."""
    low, high = -_SLACK, 1 + _SLACK
    for key, each in threat.transformations.items():
        low, high = each.reach(threat[key], low, high)
    return min(low, -_SLACK), max(high, 1 + _SLACK)
