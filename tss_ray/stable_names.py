"""The names under which a saved `SmoothedClassifier` refers to our classes.

A pickle names each class by its module, so moving a class would break every file that holds one. A public class
therefore sets `__module__ = "tss_ray"`, and any other that a saved classifier can hold is marked `@stable_name`.
This module's name, the keys of its table and those classes' attributes are a stored format. When a class moves or is
renamed, keep its key and change the value.
"""

import pkgutil
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)

CLASSES = {
    "Denoised": "tss_ray.models.denoiser:Denoised",
    "Exported": "tss_ray.models.exported:Exported",
    "OnnxModel": "tss_ray.models.onnx_file:OnnxModel",
    "PixelsToLogits": "tss_ray.models.network:PixelsToLogits",
    "Plugin": "tss_ray.transformations.plugins:Plugin",
    "SmallDenoiser": "tss_ray.models.denoiser:SmallDenoiser",
    "_ResidualBlock": "tss_ray.models.architectures:_ResidualBlock",
}


def stable_name(cls: Class) -> Class:
    """Makes pickles refer to a class by its key in `CLASSES`."""
    keys = {place: key for key, place in CLASSES.items()}
    cls.__qualname__ = keys[f"{cls.__module__}:{cls.__name__}"]
    cls.__module__ = __name__
    return cls


def __getattr__(name: str) -> Any:
    if name not in CLASSES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(CLASSES[name])
