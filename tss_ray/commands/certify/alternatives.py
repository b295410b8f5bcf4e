"""Other threats that a stock model can pass, where the job's own needs more pixel noise than it stands.

They are offered, and never taken: each proves something else.
"""

import contextlib
import json
import shlex
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tss_ray.config.fetching import fetched
from tss_ray.config.job import Job
from tss_ray.errors import InputError
from tss_ray.models.load import trained_noise
from tss_ray.smoothers.camera import POSE_KEYS
from tss_ray.smoothers.camera_keys import ANGLE, SHIFT, VIEW, ZOOM
from tss_ray.smoothers.field_of_view import Size
from tss_ray.threats.combinations import GAIN
from tss_ray.threats.threat import Threat

_EXPOSURE = "exposure"
_CAMERA = (
    "A stock model seldom stands the pixel noise that bilinear rotation, scaling and shifts need. The camera geometry "
    "needs almost none, but is another threat: a spline warp of a larger frame"
)
_CONTRAST = (
    "A stock model seldom stands the pixel noise that exposure needs. Contrast needs none, but is another threat: the "
    "same factor, without clipping"
)

ThreatSettings = dict[str, Any]


class Alternative(NamedTuple):
    """Another threat for the same model and images."""

    reason: str
    overrides: list[str]  # that turn the job into it

    def __str__(self) -> str:
        return f"{self.reason}. To certify that, add to the command: {shlex.join(self.overrides)}"


def alternatives(job: Job, size: Size, in_a_list: bool = False) -> list[Alternative]:
    """Those for a job whose images have this size. `in_a_list` says that it is one of a job's `threats`."""
    if job.threat.geometry == "camera" or job.model.denoiser or trained_noise(fetched(job.model)):
        return []
    threats = job.threats or {job.out.name if in_a_list else "": job.threat}
    out = job.out.parents[1] if in_a_list else job.out
    found = []
    if posed := _converted(threats, lambda threat: _in_camera_geometry(threat, min(size))):
        found.append(Alternative(_CAMERA, [*_in_place(job, posed), *_for_a_frame(job, size), f"out={out}-camera"]))
    if unclipped := _converted(threats, _with_contrast):
        found.append(Alternative(_CONTRAST, [*_in_place(job, unclipped), "noise=auto", f"out={out}-contrast"]))
    return found


def _converted(
    threats: Mapping[str, Threat], convert: Callable[[Threat], ThreatSettings | None]
) -> dict[str, ThreatSettings]:
    """The threats that have a valid counterpart, by name."""
    converted = {}
    for name, threat in threats.items():
        if settings := convert(threat):
            with contextlib.suppress(InputError):  # a range that the other key does not allow
                Threat.parse(settings, "threat")
                converted[name] = settings
    return converted


def _in_camera_geometry(threat: Threat, side: int) -> ThreatSettings | None:
    settings = _settings(threat)
    if not settings.keys() & {ANGLE, ZOOM, SHIFT} or not settings.keys() <= set(POSE_KEYS):
        return None
    if SHIFT in settings:
        shares = {axis: [round(end / side, 4) for end in ends] for axis, ends in threat[SHIFT].items()}
        pixels = threat.size(SHIFT)
        settings[SHIFT] = round(pixels / side, 4) if pixels else shares
    return {"geometry": "camera"} | settings


def _with_contrast(threat: Threat) -> ThreatSettings | None:
    others = [transformation for key, transformation in threat.transformations.items() if key != _EXPOSURE]
    if _EXPOSURE not in threat.keys or GAIN in threat.keys or not all(other.composes for other in others):
        return None
    return _settings(threat) | threat.model_dump(include={"padding"}, exclude_defaults=True)


def _settings(threat: Threat) -> ThreatSettings:
    """The keys as a user would write them, with contrast for exposure unless there are both."""
    in_full = threat.model_dump(mode="json")
    renamed = {} if GAIN in threat.keys else {_EXPOSURE: GAIN}
    return {renamed.get(key, key): threat.size(key) or in_full[key] for key in threat.keys}


def _in_place(job: Job, threats: dict[str, ThreatSettings]) -> list[str]:
    """The overrides that put these threats in place of the job's, and remove what belonged to those."""
    overrides = [f"threat={_json(threats[''])}" if "" in threats else f"threats={_json(threats)}"]
    outdated = {
        "method": job.method != "auto",
        "anchors": job.anchors,
        "steps": job.steps,
        "radius": job.radius and not any(job.radius in settings for settings in threats.values()),
        "attack.beyond": job.attack and job.attack.beyond,
    }
    return overrides + [f"{key}=null" for key, is_outdated in outdated.items() if is_outdated]


def _for_a_frame(job: Job, size: Size) -> list[str]:
    """The job's resize and crop would set the frame, so the size that they give becomes the view's."""
    sizing = [key for key in ("resize", "crop") if getattr(job.data, key)]
    if not sizing:
        return ["noise=auto"]
    return [f"noise={_json({VIEW: size})}", *(f"data.{key}=null" for key in sizing)]


def _json(settings: Mapping[str, Any]) -> str:
    return json.dumps(settings, ensure_ascii=False)
