"""The `plugins:` of a job: Python files whose transformations are registered before its threat is read."""

import inspect
from collections.abc import Iterable
from pathlib import Path

from tss_ray.errors import InputError
from tss_ray.models.files import first_bytes
from tss_ray.models.user_code import importing_from
from tss_ray.transformations import registry
from tss_ray.transformations.base import Transformation
from tss_ray.transformations.plugins import Plugin


def load_plugins(files: Iterable[str]) -> None:
    """Each file's subclasses of `Transformation` that have a key, and whatever it registers itself."""
    for path in map(Path, files):
        first_bytes(path, "plugins")
        before = dict(registry.PLUGINS)
        with importing_from(path.parent) as folder:
            try:
                module = folder.run(path)
            except (Exception, SystemExit) as error:
                raise InputError(f"plugins: running {path} failed with {folder.describe(error)}") from error
            found = {each.key: each for each in vars(module).values() if _is_plugin(each, folder.sources)}
            found |= {key: each.transformation for key, each in registry.PLUGINS.items() if each is not before.get(key)}
            if not found:
                raise InputError(f"plugins: {path} has no subclass of tss.Transformation with a key")
            for each in found.values():
                registry.add(Plugin.of(each, folder.code()))


def _is_plugin(member: object, own_modules: Iterable[str]) -> bool:
    is_class = inspect.isclass(member) and issubclass(member, Transformation)
    return is_class and hasattr(member, "key") and member.__module__ in own_modules
