"""The migration that loads a `SmoothedClassifier` saved in format 1.

Those files pickle our internal objects under module names that are gone. Users open them with `torch.load` or
`pickle.load`, which import those names. So `import tss_ray` installs an import finder that answers for them, and
`upgraded_state` then turns what was unpickled into today's plain settings.

Classes are named here as text, because `import tss_ray` must not import torch.
"""

import importlib
import pkgutil
import sys
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_FIELDS = f"{__name__}:_Fields"

# For each module that is gone, what stands for each of its classes.
_OLD_MODULES: dict[str, dict[str, str]] = {
    "tss_ray.certificates.smoothed": {"SmoothedClassifier": "tss_ray:SmoothedClassifier", "_Sampling": _FIELDS},
    "tss_ray.certification": {},
    "tss_ray.certification.deployment": {"Intake": _FIELDS},
    "tss_ray.threats.smoothing": {"Smoothing": _FIELDS},
}
# The same for classes that are gone from a module which still exists.
_OLD_CLASSES: dict[str, dict[str, str]] = {
    "tss_ray.threats.noise": {"BlurNoise": _FIELDS, "BrightnessNoise": _FIELDS},
}


def install_finder() -> None:
    """Makes the old modules importable. The finder comes last, so it never hides a real module."""
    sys.meta_path.append(_OldModuleFinder())


def upgraded_state(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a classifier in format 1, as `SmoothedClassifier.__getstate__` gave it in format 2."""
    state = dict(state)
    smoothing = state.pop("smoothing")
    preprocessor = state.pop("intake", None)
    state["settings"] = {
        "format": 2,
        "threat": smoothing.threat.as_saved(),
        "noise": smoothing.noise.as_saved(),
        "sampling": vars(state.pop("sampling")),
        "exact": state.pop("exact", False),
        "preprocessor": preprocessor,
    }
    if isinstance(preprocessor, _Fields):
        fields = vars(preprocessor)
        state["settings"]["preprocessor"] = fields | {"form": vars(fields["form"])}
    _add_later_attributes(state["_modules"]["model"])
    return state


def _add_later_attributes(model: Any) -> None:
    """Gives the normalising wrapper the attributes that its earliest form lacked."""
    wrapper = pkgutil.resolve_name("tss_ray.stable_names:PixelsToLogits")
    for layer in model.modules():
        if isinstance(layer, wrapper):
            vars(layer).setdefault("output", ())
            vars(layer).setdefault("channel_order", "rgb")


class _Fields:
    """Stands for an old dataclass or pydantic model, and only holds its fields."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        fields = state.get("__dict__", state)  # pydantic keeps them one level down
        vars(self).update(fields)


class _OldModuleFinder(MetaPathFinder, Loader):
    """Builds an old module from its entry in `_OLD_MODULES`."""

    def find_spec(self, fullname: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if fullname not in _OLD_MODULES:
            return None
        return ModuleSpec(fullname, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        _define_classes(module, _OLD_MODULES[module.__name__])
        _prepare_existing_modules()


def _define_classes(module: ModuleType, classes: dict[str, str]) -> None:
    for name, replacement in classes.items():
        setattr(module, name, pkgutil.resolve_name(replacement))


@cache
def _prepare_existing_modules() -> None:
    """Teaches today's modules what format 1 asks of them. Each such file names an old module before it needs this."""
    for name, classes in _OLD_CLASSES.items():
        _define_classes(importlib.import_module(name), classes)

    section_class = pkgutil.resolve_name("tss_ray.threats.keyed:Keyed")
    set_state = section_class.__setstate__

    def set_any_state(section: Any, state: dict[str, Any]) -> None:
        set_state(section, _upgraded_section(state))

    section_class.__setstate__ = set_any_state


def _upgraded_section(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a threat or a noise. The earliest files have a pydantic field for every key, None where unused."""
    if "__dict__" not in state:
        return state
    settings = {}
    for key, value in state["__dict__"].items():
        if value is not None:
            settings[key] = vars(value) if isinstance(value, _Fields) else value
    return {"settings": settings, "plugins": {}}
