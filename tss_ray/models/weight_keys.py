"""Matching a checkpoint's keys to a model's, and loading all that inference uses or nothing."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tss_ray.errors import InputError, one_line
from tss_ray.models.weights import Checkpoint, Weights, some, without_wrappers

_USUAL_HOLDERS = ("model.", "net.", "network.")
_TRAINING_ONLY = re.compile(r"(\w*_)?(criterion|loss|metric|aux|n_averaged)\w*(\.|$)", re.IGNORECASE)


def load_weights(module: nn.Module, checkpoint: Checkpoint, path: Path) -> Checkpoint:
    """Returns it with what was left over or out. Any other extra key may be a layer that the code lacks."""
    expected = module.state_dict(keep_vars=True)
    held, outside = _without_holder(checkpoint.weights, expected, path)
    given = _renamed(held, expected)
    _fill_in_implied(given, expected)
    outside += [key for key in given if key not in expected and _TRAINING_ONLY.match(key)]
    given = {key: value for key, value in given.items() if key in expected or not _TRAINING_ONLY.match(key)}
    misshapen = [
        key for key, ours in expected.items() if key in given and _has_shape(ours) and given[key].shape != ours.shape
    ]
    absent = [key for key in expected if key not in given]
    unused = [key for key in (*absent, *misshapen) if _TRAINING_ONLY.match(key)]
    problems = {
        "missing": _grouped([key for key in absent if key not in unused]),
        "unexpected": _grouped([key for key in given if key not in expected]),
        "wrong shape": [
            f"{key} is {list(given[key].shape)} but the model's is {list(expected[key].shape)}"
            for key in misshapen
            if key not in unused
        ],
    }
    if any(problems.values()):
        listed = "; ".join(f"{problem}: {some(keys)}" for problem, keys in problems.items() if keys)
        raise InputError(f"the weights in {path} do not fit the model; {listed}")
    try:
        module.load_state_dict(given | {key: expected[key] for key in unused}, strict=True)
    except Exception as error:
        raise InputError(f"the weights in {path} do not fit the model; {one_line(error)}") from error
    notes = {"left over": outside, "not loaded, being for training only": unused}
    worded = [f"{path.name}: {what}: {some(_grouped(keys))}" for what, keys in notes.items() if keys]
    return replace(checkpoint, notes=(*checkpoint.notes, *worded), unloaded=tuple(map(without_wrappers, unused)))


def _grouped(keys: list[str]) -> list[str]:
    """A long list by its top names, rarest first, so that one odd key is not lost among a hundred alike."""
    if len(keys) <= 5:
        return keys
    tops = Counter(key.partition(".")[0] for key in keys)
    firsts = {key.partition(".")[0]: key for key in reversed(keys)}
    return [
        firsts[top] + f" (and {tops[top] - 1} like it)" * (tops[top] > 1) for top in sorted(tops, key=tops.__getitem__)
    ]


def _has_shape(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not nn.parameter.is_lazy(value)


def with_model_keys(weights: Weights, expected: Weights, path: Path) -> Weights:
    return _renamed(_without_holder(weights, expected, path)[0], expected)


def _renamed(weights: Weights, expected: Collection[str]) -> Weights:
    """Rename keys that differ from the model's only by wrappers, on either side, where that is unambiguous."""
    wanted, offered = _by_bare_key(expected), _by_bare_key(weights)
    renamed = {}
    for bare, keys in offered.items():
        if len(keys) == 1 and len(wanted.get(bare, ())) == 1:
            renamed[keys[0]] = wanted[bare][0]
        elif bare in wanted:  # a real child is called `module`: only an outer wrapper can be told from it
            outer = min(keys, key=len).removesuffix(min(wanted[bare], key=len))
            if sorted(keys) == sorted(outer + key for key in wanted[bare]):
                renamed |= {key: key.removeprefix(outer) for key in keys}
    return {renamed.get(key, key): value for key, value in weights.items()}


def _without_holder(weights: Weights, expected: Weights, path: Path) -> tuple[Weights, list[str]]:
    """A training harness saves the network under the attribute that holds it. Also the keys outside that."""
    wanted, bare = set(map(without_wrappers, expected)), {key: without_wrappers(key) for key in weights}
    fits = Counter(
        name[:place]
        for name in bare.values()
        for place in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
        if name[place:] in wanted
    )
    holders = [holder for holder, count in fits.items() if count == max(fits.values())]
    if not holders or "" in holders:
        return weights, []
    holder, *rivals = [each for each in holders if each in _USUAL_HOLDERS] or holders
    if rivals and 2 * fits[holder] <= len(wanted):  # a few layers that look alike, in another network
        return weights, []
    if rivals:
        names = some([each.removesuffix(".") for each in holders])
        raise InputError(f"{path} holds several sets of weights ({names}); set model.weights_key to one")
    inside = {bare[key].removeprefix(holder): value for key, value in weights.items() if bare[key].startswith(holder)}
    outside = [key for key in weights if not bare[key].startswith(holder)]
    if doubtful := [
        key for key in outside if not (bare[key].startswith(tuple(holders)) or _TRAINING_ONLY.match(bare[key]))
    ]:
        raise InputError(
            f"{path} has the model's weights under {holder[:-1]}, and beside them {some(_grouped(doubtful))}, "
            f"which may be its real head or normalisation; if they are not, set model.weights_key to {holder[:-1]}"
        )
    return inside, outside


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
