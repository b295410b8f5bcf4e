"""Reading a checkpoint, and finding the weights and the class names in it."""

import pickle
import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from tss_ray.errors import InputError, one_line
from tss_ray.models.class_names import names_in, names_in_extra_files, names_in_metadata
from tss_ray.models.files import damaged, file_format, untrusted

Weights = dict[str, Any]  # tensors, but for a layer's `_extra_state`

CARRIED_FILE = "tss_ray.file/"  # starts the key of a file, not a weight, that a trained model carries

_USUAL_ENTRIES = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "module", "weights")
_TRAINING_STATE = re.compile("optim|sched|scaler|rng")  # in the name of an entry that holds no model
_DEEPEST_ENTRY = 4
_WRAPPERS = ("module", "_orig_mod")  # DataParallel's and torch.compile's


@dataclass(frozen=True)
class Checkpoint:
    """One set of weights from a file, and what was learnt while reading and loading it."""

    weights: Weights
    class_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    unloaded: tuple[str, ...] = ()  # the model's tensors that it had nothing for, which inference must not use


def read_weights(path: Path, trust: bool, key: str | None) -> Checkpoint:
    """The weights and the class names in the file of `model.weights`."""
    checkpoint = find_weights(read_checkpoint(path, "model.weights", trust), path, key)
    return replace(checkpoint, class_names=checkpoint.class_names or names_beside_weights(path, "model.weights"))


def names_beside_weights(path: Path, setting: str) -> tuple[str, ...] | None:
    """The class names in the metadata of a file that has been read once without fault."""
    kind = file_format(path, setting)
    if kind == "safetensors":
        with safetensors.safe_open(path, "pt") as file:
            return names_in_metadata(file.metadata() or {})
    return None if kind == "torch" else names_in_extra_files(path)


def read_checkpoint(path: Path, setting: str, trust: bool) -> Any:
    """Whatever the file holds, on the CPU. Code in it runs only with `trust`."""
    kind = file_format(path, setting)
    if kind == "export":
        raise InputError(f"{setting}: {path} is a whole exported model; give it as model.source")
    if kind == "torchscript" and not trust:
        raise untrusted(path, setting, "is TorchScript")
    try:
        with warnings.catch_warnings(action="ignore"):
            if kind == "safetensors":
                tensors = safetensors.torch.load_file(path)
                return {key: tensor for key, tensor in tensors.items() if not key.startswith(CARRIED_FILE)}
            if kind == "torchscript":
                return torch.jit.load(path, map_location="cpu")
            with path.open("rb") as file:  # given a path, torch would choose the format by its ending
                return torch.load(file, map_location="cpu", weights_only=not trust)
    except Exception as error:
        raise _unreadable(path, setting, trust, error) from error


def _unreadable(path: Path, setting: str, trust: bool, error: Exception) -> InputError:
    if isinstance(error, pickle.UnpicklingError) and not trust:
        match = re.search(r"GLOBAL ([\w.]+)", str(error))
        return untrusted(path, setting, f"holds pickled objects ({match[1]})" if match else "is not plain tensors")
    if isinstance(error, ImportError | AttributeError):
        return InputError(
            f"{setting}: {path} needs Python code that cannot be imported ({one_line(error)}); "
            "put that module beside it, or save the model's state_dict() and use model.source: FILE.py:FUNCTION"
        )
    return damaged(path, setting, error)


def find_weights(content: Any, path: Path, key: str | None) -> Checkpoint:
    """The one set of weights in a file's content, or the one under `key`."""
    all_sets = _weight_sets(content, "", preferred=())
    chosen = _sets_under(key, all_sets, path) if key else _weight_sets(content, "", _USUAL_ENTRIES)
    if not chosen:
        raise InputError(f"{path} holds no weights: expected tensors by name, at the top or under state_dict")
    if len(chosen) > 1:
        raise InputError(f"{path} holds several sets of weights ({short_list(chosen)}); set model.weights_key to one")
    name, weights = next(iter(chosen.items()))
    rivals = [other for other in all_sets if other != name and len(all_sets[other]) >= len(weights)]
    notes = []
    if rivals and not key:
        notes.append(f"{path.name}: using {name}; model.weights_key can pick {short_list(rivals)}")
    return Checkpoint(weights, names_in(content), tuple(notes))


def _sets_under(key: str, all_sets: dict[str, Weights], path: Path) -> dict[str, Weights]:
    """The sets that `model.weights_key` picks. It names an entry of the file, or a prefix of some weights' names."""
    entries = {name: weights for name, weights in all_sets.items() if f"{name}/".startswith(f"{key}/")}
    if entries:
        return entries
    prefix = without_wrappers(f"{key}.")
    parts = {name: under_prefix(weights, prefix) for name, weights in all_sets.items()}
    if not any(parts.values()):
        entry_names = [name for name in all_sets if name]
        prefixes = sorted({name.partition(".")[0] for name in all_sets.get("", ())})
        known = short_list(entry_names or prefixes)
        raise InputError(f"model.weights_key: {path} has no weights under {key!r}; it has {known}")
    return {name: weights for name, weights in parts.items() if weights}


def under_prefix(weights: Weights, prefix: str) -> Weights:
    """The weights whose names start with `prefix`, by the rest of their names. Wrappers in the names are ignored."""
    bare = {without_wrappers(key): value for key, value in weights.items()}
    return {key.removeprefix(prefix): value for key, value in bare.items() if key.startswith(prefix)}


def _weight_sets(content: Any, where: str, preferred: tuple[str, ...], depth: int = 0) -> dict[str, Weights]:
    """Each set of weights by the entries that lead to it, as in "ema/state_dict". A preferred entry hides the rest."""
    if isinstance(content, nn.Module):
        return {where: dict(content.state_dict())}
    if not isinstance(content, Mapping) or depth > _DEEPEST_ENTRY:
        return {}

    def sets_in(entry: str) -> dict[str, Weights]:
        return _weight_sets(content.get(entry), f"{where}/{entry}".lstrip("/"), preferred, depth + 1)

    for entry in preferred:
        sets = sets_in(entry)
        if sets:
            return sets
    if content and all(_is_weight(key, value) for key, value in content.items()):
        return {where: dict(content)}
    sets = {}
    for entry in content:
        if isinstance(entry, str) and not _TRAINING_STATE.search(entry):
            sets |= sets_in(entry)
    return sets


def _is_weight(key: Any, value: Any) -> bool:
    return isinstance(key, str) and (isinstance(value, torch.Tensor) or key.endswith("_extra_state"))


def without_wrappers(key: str) -> str:
    """A weight's name without the parts that DataParallel and torch.compile add."""
    *parents, leaf = key.split(".")
    return ".".join([*(part for part in parents if part not in _WRAPPERS), leaf])


def short_list(items: Collection[str], shown: int = 5) -> str:
    """The first few items for a message, and how many more there are."""
    more = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(list(items)[:shown]) + more
