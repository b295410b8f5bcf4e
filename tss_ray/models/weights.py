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
_WRAPPERS = ("module", "_orig_mod")  # DataParallel's and torch.compile's


@dataclass(frozen=True)
class Checkpoint:
    weights: Weights
    class_names: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
    unloaded: tuple[str, ...] = ()  # the model's tensors that it had nothing for, which inference must not use


def read_weights(path: Path, trust: bool, key: str | None) -> Checkpoint:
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
                held = safetensors.torch.load_file(path)
                return {key: tensor for key, tensor in held.items() if not key.startswith(CARRIED_FILE)}
            if kind == "torchscript":
                return torch.jit.load(path, map_location="cpu")
            with path.open("rb") as file:  # given a path, torch would choose the format by its ending
                return torch.load(file, map_location="cpu", weights_only=not trust)
    except Exception as error:
        raise _unreadable(path, setting, trust, error) from error


def _unreadable(path: Path, setting: str, trust: bool, error: Exception) -> InputError:
    if isinstance(error, pickle.UnpicklingError) and not trust:
        found = re.search(r"GLOBAL ([\w.]+)", str(error))
        return untrusted(path, setting, f"holds pickled objects ({found[1]})" if found else "is not plain tensors")
    if isinstance(error, ImportError | AttributeError):
        return InputError(
            f"{setting}: {path} needs Python code that cannot be imported ({one_line(error)}); "
            "put that module beside it, or save the model's state_dict() and use model.source: FILE.py:FUNCTION"
        )
    return damaged(path, setting, error)


def find_weights(held: Any, path: Path, key: str | None) -> Checkpoint:
    every = _candidates(held, "", usual=())
    found = _chosen(every, key, path) if key else _candidates(held, "", _USUAL_ENTRIES)
    if not found:
        raise InputError(f"{path} holds no weights: expected tensors by name, at the top or under state_dict")
    if len(found) > 1:
        raise InputError(f"{path} holds several sets of weights ({some(found)}); set model.weights_key to one")
    ((name, weights),) = found.items()
    others = [each for each, rival in every.items() if each != name and len(rival) >= len(weights) and not key]
    notes = [f"{path.name}: using {name}; model.weights_key can pick {some(others)}"] if others else []
    return Checkpoint(weights, names_in(held), tuple(notes))


def _chosen(every: dict[str, Weights], key: str, path: Path) -> dict[str, Weights]:
    """An entry of the checkpoint, or the start that some keys of one have in common."""
    if entries := {name: weights for name, weights in every.items() if f"{name}/".startswith(f"{key}/")}:
        return entries
    start = without_wrappers(f"{key}.")
    parts = {
        name: {
            bare.removeprefix(start): value
            for each, value in weights.items()
            if (bare := without_wrappers(each)).startswith(start)
        }
        for name, weights in every.items()
    }
    if not any(parts.values()):
        known = [name for name in every if name] or sorted({each.partition(".")[0] for each in every.get("", ())})
        raise InputError(f"model.weights_key: {path} has no weights under {key!r}; it has {some(known)}")
    return {name: weights for name, weights in parts.items() if weights}


def _candidates(held: Any, where: str, usual: tuple[str, ...], depth: int = 0) -> dict[str, Weights]:
    if isinstance(held, nn.Module):
        return {where: dict(held.state_dict())}
    if not isinstance(held, Mapping) or depth > 4:
        return {}
    for entry in usual:
        if found := _candidates(held.get(entry), f"{where}/{entry}".lstrip("/"), usual, depth + 1):
            return found
    if held and all(
        isinstance(key, str) and (isinstance(value, torch.Tensor) or key.endswith("_extra_state"))
        for key, value in held.items()
    ):
        return {where: dict(held)}
    found = {}
    for key, value in held.items():
        if isinstance(key, str) and not re.search("optim|sched|scaler|rng", key):
            found |= _candidates(value, f"{where}/{key}".lstrip("/"), usual, depth + 1)
    return found


def without_wrappers(key: str) -> str:
    *parents, leaf = key.split(".")
    return ".".join([*(part for part in parents if part not in _WRAPPERS), leaf])


def some(items: Collection[str], shown: int = 5) -> str:
    more = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(list(items)[:shown]) + more
