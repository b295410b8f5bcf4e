"""The `plugins:` of a job: Python files with the user's own transformations."""

import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tss_ray.errors import InputError
from tss_ray.models.files import first_bytes
from tss_ray.models.user_code import importing_from
from tss_ray.transformations import registry
from tss_ray.transformations.base import Transformation
from tss_ray.transformations.plugins import Plugin


def read_plugins(files: Iterable[str]) -> dict[str, Plugin]:
    """Run the files, and return their transformations by key. The registry is left as it was."""
    plugins: dict[str, Plugin] = {}
    for path in map(Path, files):
        for plugin in _plugins_in(path):
            key = plugin.transformation.key
            if key in plugins:
                first = type(plugins[key].transformation).__name__
                second = type(plugin.transformation).__name__
                raise InputError(f"plugins: {first} and {second} both have the key {key!r}; give each its own")
            plugins[key] = plugin
    return plugins


def _plugins_in(path: Path) -> list[Plugin]:
    """What a file registers as it runs, then its other subclasses of `Transformation` that have a key."""
    first_bytes(path, "plugins")
    before = dict(registry.PLUGINS)
    with importing_from(path.parent) as folder:
        try:
            module = folder.run(path)
            transformations: list[Any] = [
                plugin.transformation for key, plugin in registry.PLUGINS.items() if plugin is not before.get(key)
            ]
        except (Exception, SystemExit) as error:
            raise InputError(f"plugins: running {path} failed with {folder.describe(error)}") from error
        finally:
            registry.PLUGINS.clear()
            registry.PLUGINS.update(before)
        registered_classes = set(map(type, transformations))
        classes = dict.fromkeys(member for member in vars(module).values() if _is_plugin(member, folder.sources))
        transformations += [cls for cls in classes if cls not in registered_classes]
        if not transformations:
            raise InputError(f"plugins: {path} has no subclass of tss.Transformation with a key")
        return [Plugin.of(transformation, folder.code()) for transformation in transformations]


def _is_plugin(member: object, user_modules: Iterable[str]) -> bool:
    is_transformation = inspect.isclass(member) and issubclass(member, Transformation)
    return is_transformation and hasattr(member, "key") and member.__module__ in user_modules
