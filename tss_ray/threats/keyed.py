"""What the `threat` and `noise` sections share: their keys come from the registry."""

import pickle
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

from pydantic import ConfigDict, PrivateAttr, model_validator

from tss_ray.spec import Spec
from tss_ray.transformations import registry
from tss_ray.transformations.base import Transformation
from tss_ray.transformations.plugins import Plugin


class Keyed(Spec):
    """A section whose keys are transformations.

    It keeps the plug-ins that it was read with, whatever is registered later, and takes them along in a pickle.
    """

    model_config = ConfigDict(extra="allow")
    _plugins: dict[str, Plugin] = PrivateAttr(default_factory=dict)

    @classmethod
    def read_keys(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """The section's settings in their standard form and order. Raises ValueError for a bad key or value."""
        raise NotImplementedError

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, given: Any) -> Any:
        return cls.read_keys(given) if isinstance(given, Mapping) else given

    def model_post_init(self, context: Any) -> None:
        self._plugins = {key: plugin for key, plugin in registry.plugins().items() if key in self.keys}

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy without the cached properties, which may no longer hold."""
        copied = super().model_copy(update=update, deep=deep)
        for name in vars(copied).keys() - type(self).model_fields.keys():
            del vars(copied)[name]
        return copied

    def __getitem__(self, key: str) -> Any:
        return (self.model_extra or {})[key]

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def as_saved(self) -> dict[str, Any]:
        """The settings as plain data, and each plug-in as a pickle of its own."""
        plugins = {key: plugin.packed() for key, plugin in self._plugins.items()}
        return {"settings": self.model_dump(), "plugins": plugins}

    @classmethod
    def from_saved(cls, saved: dict[str, Any]) -> Self:
        section = cls.__new__(cls)
        section.__setstate__(saved)
        return section

    def __getstate__(self) -> dict[str, Any]:
        return self.as_saved()

    def __setstate__(self, state: dict[str, Any]) -> None:
        plugins = {key: pickle.loads(packed) for key, packed in state.get("plugins", {}).items()}
        with registry.preferring(plugins):
            Spec.__init__(self, **state["settings"])

    @property
    def keys(self) -> list[str]:
        """The keys that are set, in the order in which they apply."""
        return list(self.model_extra or ())

    @cached_property
    def plugins(self) -> dict[str, Plugin]:
        return self._plugins

    @cached_property
    def transformations(self) -> dict[str, Transformation]:
        """The transformation of each key that has one."""
        return self._known_transformations()

    def _known_transformations(self) -> dict[str, Transformation]:
        known = registry.BUILT_IN | {key: plugin.transformation for key, plugin in self._plugins.items()}
        return {key: known[key] for key in self.keys if key in known}
