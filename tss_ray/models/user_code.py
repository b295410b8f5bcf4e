"""Running a user's Python file, and the files beside it, without leaving a trace in this process or their folder."""

import contextlib
import copy
import hashlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from torch import nn

from tss_ray.errors import InputError, one_line
from tss_ray.models.files import first_bytes
from tss_ray.spec import suggest

_OWN_PACKAGES = ("tss_ray", "tss_kernels", "tss_dashboards", "__main__")
_UNIMPORTABLE_FILE = "_tss_model_file"


class _FreshLoader(SourceFileLoader):
    """A loader that compiles from source each time. Cached bytecode misses a same-size edit within one second."""

    def __init__(self, name: str, path: str, sources: dict[str, bytes]) -> None:
        super().__init__(name, path)
        self.sources = sources

    def get_code(self, fullname: str) -> CodeType:
        self.sources[fullname] = self.get_data(self.path)
        return compile(self.sources[fullname], self.path, "exec", dont_inherit=True)


class UserFolder:
    """An import finder for one folder, which remembers the source of all that it runs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.entry = _UNIMPORTABLE_FILE  # the module that the user named
        self.sources: dict[str, bytes] = {}
        self.paths: dict[str, str] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path or [str(self.folder)])
        if spec is None or spec.origin is None or not self.holds(name, spec):
            return None
        spec.loader = _FreshLoader(name, spec.origin, self.sources)
        self.paths[name] = spec.origin
        return spec

    def holds(self, name: str, spec: ModuleSpec | None) -> bool:
        """Whether a module is one of this folder's own."""
        top = name.partition(".")[0]
        if spec is None or top in _OWN_PACKAGES or top in sys.stdlib_module_names:
            return False
        if isinstance(spec.origin, str) and not spec.origin.startswith(str(self.folder)):
            return False  # most of sys.modules, and much quicker than building paths
        place = self.folder.joinpath(*name.removeprefix(f"{self.entry}.").split("."))
        if spec.origin is None:  # a package without __init__.py
            return str(place) in getattr(spec.submodule_search_locations, "_path", ())
        return Path(spec.origin) in (place.parent / f"{place.name}.py", place / "__init__.py")

    def take_modules(self) -> dict[str, ModuleType]:
        """Removes this folder's modules from sys.modules, and returns them."""
        names = [
            name
            for name, module in list(sys.modules.items())
            if name in self.sources or self.holds(name, _spec_of(module))
        ]
        return {name: sys.modules.pop(name) for name in names}

    def code(self) -> bytes:
        """The bytes that stand for all the sources that have run, in a digest."""
        return b"".join(sorted(hashlib.sha256(source).digest() for source in self.sources.values()))

    def files(self) -> dict[str, bytes]:
        """The sources that have run, by their paths within the folder."""
        return {
            Path(path).relative_to(self.folder).as_posix(): self.sources[name]
            for name, path in self.paths.items()
            if name in self.sources
        }

    def run(self, path: Path) -> ModuleType:
        """Runs a file of this folder as a module."""
        # Its own name lets siblings import it back and pickles find its classes, unless a library has that name.
        name = path.stem
        if not name.isidentifier() or name in sys.modules or name in sys.stdlib_module_names:
            name = _UNIMPORTABLE_FILE
        loader = _FreshLoader(name, str(path), self.sources)
        self.paths[name] = str(path)
        spec = ModuleSpec(name, loader, origin=str(path))
        spec.has_location = True
        spec.submodule_search_locations = [str(self.folder)]  # so `from .layers import …` works
        self.entry = name
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(module)
        return module

    def describe(self, error: BaseException) -> str:
        """The error, with the last line of the user's own code that it passed through."""
        frames = traceback.extract_tb(error.__traceback__)
        users_frames = [frame for frame in frames if Path(frame.filename).parent == self.folder]
        if not users_frames or isinstance(error, SyntaxError):  # which names its own line
            return one_line(error)
        last = users_frames[-1]
        return f"{one_line(error)} ({Path(last.filename).name}, line {last.lineno})"


def _spec_of(module: object) -> ModuleSpec | None:
    """Read from the module's namespace, since asking a lazy module for an attribute would import it."""
    if not issubclass(type(module), ModuleType):
        return None
    return object.__getattribute__(module, "__dict__").get("__spec__")


@contextlib.contextmanager
def importing_from(folder: Path) -> Iterator[UserFolder]:
    """Lets a block import from a folder. The caller's own imports from it are neither used nor lost."""
    finder = UserFolder(folder)
    callers_modules = finder.take_modules()
    callers_path = list(sys.path)
    callers_arguments = sys.argv
    callers_bytecode_flag = sys.dont_write_bytecode
    sys.path.append(str(folder))
    sys.argv = sys.argv[:1]  # a script's argparse must not read our arguments
    sys.dont_write_bytecode = True
    sys.meta_path.insert(0, finder)
    sys.path_importer_cache.pop(str(folder), None)
    importlib.invalidate_caches()
    try:
        yield finder
    finally:
        sys.meta_path.remove(finder)
        finder.take_modules()
        sys.modules.update(callers_modules)
        sys.path[:] = callers_path
        sys.argv = callers_arguments
        sys.dont_write_bytecode = callers_bytecode_flag


def build_from_file(folder: UserFolder, path: Path, function: str, args: Mapping[str, Any] | None) -> nn.Module:
    """The module that `function` in a Python file builds. That name may also hold a module that is built already."""
    first_bytes(path, "model.source")
    if not function:
        raise InputError(f"model.source: name the function that builds the model, as in {path.name}:build")
    try:
        module = folder.run(path)
    except (Exception, SystemExit) as error:
        raise InputError(f"model.source: running {path} failed with {folder.describe(error)}") from error
    if not hasattr(module, function):
        defined = [
            name
            for name, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        hint = suggest(function, defined) if defined else "it defines none"
        raise InputError(f"model.source: {path} has no function {function!r}; {hint}")
    build = getattr(module, function)
    if args and isinstance(build, nn.Module):
        raise InputError(f"model.args: {function} in {path} is a model already, and takes no arguments")
    try:
        built = build if isinstance(build, nn.Module) else build(**copy.deepcopy(args or {}))
    except (Exception, SystemExit) as error:
        is_about_arguments = isinstance(error, TypeError) and "argument" in str(error)
        hint = "; model.args gives its keyword arguments" if is_about_arguments else ""
        raise InputError(
            f"model.source: calling {function}() of {path} failed with {folder.describe(error)}{hint}"
        ) from error
    if not isinstance(built, nn.Module):
        raise InputError(f"model.source: {function}() of {path} returned {type(built).__name__}, not a torch.nn.Module")
    return built
