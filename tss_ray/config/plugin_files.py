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
    """Each file's subclasses of `Transformation` that have a key, and what it registers. The registry is unchanged."""
    plugins: dict[str, Plugin] = {}
    for path in map(Path, files):
        for plugin in _run(path):
            if (key := plugin.transformation.key) in plugins:
                names = " and ".join(type(each.transformation).__name__ for each in (plugins[key], plugin))
                raise InputError(f"plugins: {names} both have the key {key!r}; give each its own")
            plugins[key] = plugin
    return plugins


def _run(path: Path) -> list[Plugin]:
    first_bytes(path, "plugins")
    before = dict(registry.PLUGINS)
    with importing_from(path.parent) as folder:
        try:
            module = folder.run(path)
            found: list[Any] = [
                each.transformation for key, each in registry.PLUGINS.items() if each is not before.get(key)
            ]
        except (Exception, SystemExit) as error:
            raise InputError(f"plugins: running {path} failed with {folder.describe(error)}") from error
        finally:
            registry.PLUGINS.clear()
            registry.PLUGINS.update(before)
        classes = dict.fromkeys(each for each in vars(module).values() if _is_plugin(each, folder.sources))
        found += [each for each in classes if each not in map(type, found)]
        if not found:
            raise InputError(f"plugins: {path} has no subclass of tss.Transformation with a key")
        return [Plugin.of(each, folder.code()) for each in found]


def _is_plugin(member: object, own_modules: Iterable[str]) -> bool:
    is_class = inspect.isclass(member) and issubclass(member, Transformation)
    return is_class and hasattr(member, "key") and member.__module__ in own_modules
