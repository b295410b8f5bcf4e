"""Reading a checkpoint, finding the weights in it, and loading them strictly."""

import pickle
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from tss_ray.errors import InputError, one_line
from tss_ray.models.files import damaged, file_format, untrusted

Weights = dict[str, Any]  # tensors, but for a layer's `_extra_state`

CARRIED_FILE = "tss_ray.file/"  # starts the key of a file, not a weight, that a trained model carries

_USUAL_ENTRIES = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "module", "weights")
_WRAPPERS = ("module", "_orig_mod")  # DataParallel's and torch.compile's


def read_weights(path: Path, trust: bool) -> Weights:
    return find_weights(read_checkpoint(path, "model.weights", trust), path)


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


def find_weights(checkpoint: Any, path: Path) -> Weights:
    found = _candidates(checkpoint, "")
    if len(found) == 1:
        return next(iter(found.values()))
    if not found:
        raise InputError(f"{path} holds no weights: expected tensors by name, at the top or under state_dict")
    raise InputError(f"{path} holds several sets of weights ({_some(found)}); save the one to certify by itself")


def _candidates(held: Any, where: str, depth: int = 0) -> dict[str, Weights]:
    if isinstance(held, nn.Module):
        return {where: dict(held.state_dict())}
    if not isinstance(held, Mapping) or depth > 4:
        return {}
    for entry in _USUAL_ENTRIES:
        if found := _candidates(held.get(entry), f"{where}/{entry}".lstrip("/"), depth + 1):
            return found
    if held and all(
        isinstance(key, str) and (isinstance(value, torch.Tensor) or key.endswith("_extra_state"))
        for key, value in held.items()
    ):
        return {where: dict(held)}
    found = {}
    for key, value in held.items():
        if isinstance(key, str) and not re.search("optim|sched|scaler|rng", key):
            found |= _candidates(value, f"{where}/{key}".lstrip("/"), depth + 1)
    return found


def without_wrappers(key: str) -> str:
    *parents, leaf = key.split(".")
    return ".".join([*(part for part in parents if part not in _WRAPPERS), leaf])


def load_weights(module: nn.Module, weights: Weights, path: Path) -> None:
    expected = module.state_dict(keep_vars=True)
    given = with_model_keys(weights, expected)
    _fill_in_implied(given, expected)
    problems = {
        "missing": [key for key in expected if key not in given],
        "unexpected": [key for key in given if key not in expected],
        "wrong shape": [
            f"{key} is {list(given[key].shape)} but the model's is {list(tensor.shape)}"
            for key, tensor in expected.items()
            if key in given and _has_shape(tensor) and given[key].shape != tensor.shape
        ],
    }
    if any(problems.values()):
        listed = "; ".join(f"{problem}: {_some(keys)}" for problem, keys in problems.items() if keys)
        raise InputError(f"the weights in {path} do not fit the model; {listed}")
    try:
        module.load_state_dict(given, strict=True)
    except Exception as error:
        raise InputError(f"the weights in {path} do not fit the model; {one_line(error)}") from error


def _has_shape(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not nn.parameter.is_lazy(value)


def with_model_keys(weights: Weights, expected: Collection[str]) -> Weights:
    """Rename keys that differ from the model's only by wrappers, on either side, where that is unambiguous."""
    wanted = _by_bare_key(expected)
    weights = _without_holder(weights, wanted)
    offered = _by_bare_key(weights)
    renamed = {}
    for bare, keys in offered.items():
        if len(keys) == 1 and len(wanted.get(bare, ())) == 1:
            renamed[keys[0]] = wanted[bare][0]
        elif bare in wanted:  # a real child is called `module`: only an outer wrapper can be told from it
            outer = min(keys, key=len).removesuffix(min(wanted[bare], key=len))
            if sorted(keys) == sorted(outer + key for key in wanted[bare]):
                renamed |= {key: key.removeprefix(outer) for key in keys}
    return {renamed.get(key, key): value for key, value in weights.items()}


def _without_holder(weights: Weights, wanted: Collection[str]) -> Weights:
    """A training harness, such as Lightning's, saves the network under the attribute that holds it."""
    bare = [without_wrappers(key) for key in weights]
    for holder in ("model.", "net.", "network."):
        if all(key.startswith(holder) and key not in wanted and key.removeprefix(holder) in wanted for key in bare):
            return {key.replace(holder, "", 1): value for key, value in weights.items()}
    return weights


def _by_bare_key(keys: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for key in keys:
        groups[without_wrappers(key)].append(key)
    return groups


def _fill_in_implied(given: Weights, expected: Weights) -> None:
    """Files may leave out batch norm's step counter, which eval ignores, and all but one name of a tied tensor."""
    tied = {id(tensor): given[key] for key, tensor in expected.items() if key in given}
    for key, tensor in expected.items():
        if key.endswith("num_batches_tracked"):
            given.setdefault(key, tensor)
        elif isinstance(tensor, torch.Tensor) and id(tensor) in tied:
            given.setdefault(key, tied[id(tensor)])


def _some(items: Collection[str], shown: int = 5) -> str:
    more = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(list(items)[:shown]) + more
