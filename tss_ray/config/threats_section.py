"""The `threats:` section of a job: several named threats against one smoothed classifier (docs/camera-effects.md)."""

import re
from collections.abc import Mapping
from typing import Any

from tss_ray.spec import at_key
from tss_ray.threats.threat import Threat

MAX_THREATS = 64
_NAME = re.compile(r"\w([\w +-]{0,58}\w)?")  # it becomes a folder's


def read_threats(given: Any) -> dict[str, Threat]:
    """The paper's rotation masks the image, so beside threats that do not, a rotation is affine unless it says so."""
    if not isinstance(given, Mapping) or not 0 < len(given) <= MAX_THREATS:
        raise ValueError(f"threats: needs 1 to {MAX_THREATS} named threats, as in {{tilt: {{rotation: 10}}}}")
    threats: dict[str, Threat] = {}
    for key, settings in given.items():
        if not _NAME.fullmatch(name := str(key)):
            raise ValueError(f"threats: the name {name!r:.70} must be up to 60 letters, digits, spaces, +, - and _")
        if name.casefold() in map(str.casefold, threats):
            raise ValueError(f"threats: the name {name!r} is used twice, if case is ignored")
        with at_key("threats", name):
            threats[name] = Threat.model_validate(settings)
    if all(each.masks for each in threats.values()):
        return threats
    unsaid = [isinstance(each, Mapping) and not each.get("geometry") for each in given.values()]
    return {
        name: each.model_copy(update={"geometry": "affine"}) if each.masks and free else each
        for (name, each), free in zip(threats.items(), unsaid, strict=True)
    }
