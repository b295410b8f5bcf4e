"""Rebuilding the classifier that a stored run certified. It takes only the images that its certificates are about."""

from dataclasses import replace
from typing import Any

import torch

from tss_ray.certificates.exact import Exact
from tss_ray.certificates.options import Options
from tss_ray.certificates.plugin_checks import plugin_entry
from tss_ray.config.plugin_files import read_plugins
from tss_ray.data import DataSpec, open_source
from tss_ray.data.preprocessor import Preprocessor
from tss_ray.errors import InputError
from tss_ray.models import InputForm, LoadedModel, ModelSpec, load_model
from tss_ray.models.behaviour import behaves_as_stored
from tss_ray.models.classifier import at_precision
from tss_ray.smoothed_classifier import SmoothedClassifier
from tss_ray.smoothers import parse_smoother
from tss_ray.smoothers.base import Smoother
from tss_ray.threats.threat import Threat
from tss_ray.transformations.registry import preferring

_SLACK = 0.01  # resampling filters and half precision overshoot a little
_IMAGES_READ = 64  # at most, to learn their bit depth


def smoothed_classifier(manifest: dict[str, Any], largest_radius: float | None, **sampling: Any) -> SmoothedClassifier:
    """The classifier of the run with this manifest. `sampling` holds options of `SmoothedClassifier`."""
    job = manifest["job"]
    model = _unchanged_model(manifest)
    smoother = _unchanged_smoother(manifest)
    preprocessor = _preprocessor(manifest, smoother.threat, largest_radius)
    options = Options.parse({key: job.get(key) for key in ("method", "max_samples")})
    example = torch.empty(1, *(preprocessor.size or (1, 1)))
    if not Exact(example, smoother, options).applies():
        sampling = {"exact": False} | sampling
    module = at_precision(model.module, job["precision"])
    classifier = SmoothedClassifier(module, smoother.threat, smoother.noise, **sampling)
    classifier.preprocessor = preprocessor
    return classifier


def shared_classifier(members: list[SmoothedClassifier]) -> SmoothedClassifier:
    """One classifier for a list of threats, from those of its members.

    The members differ only in the pixel values that they take, and in whether they are exact.
    """
    preprocessors = [member.preprocessor for member in members if isinstance(member.preprocessor, Preprocessor)]
    low = min(preprocessor.low for preprocessor in preprocessors)
    high = max(preprocessor.high for preprocessor in preprocessors)
    shared = next((member for member in members if member.exact), members[0])
    shared.preprocessor = replace(preprocessors[0], low=low, high=high)
    return shared


def image_shape(manifest: dict[str, Any], smoother: Smoother) -> tuple[int, int, int]:
    """The shape of the run's images after the resize and crop, or of one of them if they had several.

    The stored behaviour has the shape of the model's input, which a smoother may make smaller than the image.
    """
    channels, *input_size = manifest["behaviour"]["shape"]
    crop = manifest["fingerprint"]["preprocessing"]["size"]
    for height, width in [crop] if crop else manifest.get("sizes") or []:
        if smoother.input_shape((channels, height, width)) == (channels, *input_size):
            return channels, height, width
    return channels, input_size[0], input_size[1]


def _unchanged_model(manifest: dict[str, Any]) -> LoadedModel:
    section = manifest["job"]["model"]
    model = load_model(ModelSpec.parse(section, "model"))
    if model.digest != manifest["fingerprint"]["model"] or not behaves_as_stored(manifest, model.module):
        raise InputError(
            f"{section['source']}, its weights or its settings changed since this run, so its certificates do not apply"
        )
    return model


def _unchanged_smoother(manifest: dict[str, Any]) -> Smoother:
    job = manifest["job"]
    with preferring(read_plugins(job.get("plugins", ()))):
        smoother = parse_smoother(job["threat"], job["noise"])
    digests = manifest["fingerprint"].get("plugins")
    if digests and digests != plugin_entry(smoother, shape=manifest["behaviour"]["shape"]).get("plugins"):
        raise InputError("the plug-ins or their code changed since this run, so its certificates do not apply")
    return smoother


def _preprocessor(manifest: dict[str, Any], threat: Threat, largest_radius: float | None) -> Preprocessor:
    form = _input_form(manifest["fingerprint"]["preprocessing"])
    sizes = manifest.get("sizes") or []
    only_size = tuple(sizes[0]) if len(sizes) == 1 else None
    threats = [threat]
    if largest_radius:  # which may lie beyond the threat
        threats.append(threat.resized(manifest["job"]["radius"], largest_radius))
    lows, highs = zip(*map(_pixel_range, threats), strict=True)
    return Preprocessor(form, form.size or only_size, min(lows), max(highs), _eight_bit(manifest, form))


def _input_form(stored: dict[str, Any]) -> InputForm:
    """The form in a run's fingerprint, where JSON has made lists of its pairs."""
    fields: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
    return InputForm(fields["channels"], fields["size"], fields["resize"], fields["interpolation"])


def _eight_bit(manifest: dict[str, Any], form: InputForm) -> bool | None:
    """Whether the run's images had 8 bits, or None unless all agree. Where the run does not say, its data is read."""
    flags = manifest.get("eight_bit")
    if flags is None:
        flags = _eight_bit_in_the_data(manifest, form)
    return flags[0] if len(set(flags)) == 1 else None


def _eight_bit_in_the_data(manifest: dict[str, Any], form: InputForm) -> list[bool]:
    selection = manifest["selection"]
    indexes = range(selection["start"], selection["stop"], selection["step"])
    sample = indexes[:: len(indexes) // _IMAGES_READ + 1]
    try:
        source = open_source(DataSpec.parse(manifest["job"]["data"], "data"))
        return [source.read_with_depth(index, form)[1] for index in sample]
    except InputError:  # the classifier is often deployed far from the data
        return []


def _pixel_range(threat: Threat) -> tuple[float, float]:
    """The least and the greatest pixel of an image in [0, 1], as it is or under any attack."""
    low = -_SLACK
    high = 1 + _SLACK
    for key, transformation in threat.transformations.items():
        low, high = transformation.reach(threat[key], low, high)
    return min(low, -_SLACK), max(high, 1 + _SLACK)
