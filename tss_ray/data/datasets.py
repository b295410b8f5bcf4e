"""The images, labels and class names of what users hand over in memory, however it is wrapped or joined."""

import bisect
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import (
    ChainDataset,
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    default_collate,
    default_convert,
)

from tss_ray.data.columns import IMAGE_COLUMNS, LABEL_COLUMNS, as_labels, find_column
from tss_ray.data.labels import Label
from tss_ray.errors import InputError
from tss_ray.models.class_names import Names, names_in

Pair = tuple[Any, Label | None]  # an image and its label

_COMPARED = 16  # rows of each label, between a wrapper and the Dataset inside it


def is_in_memory(given: Any) -> bool:
    return isinstance(given, DataLoader) or (not isinstance(given, str | Mapping) and hasattr(given, "__getitem__"))


def refuse_splits(given: Any, setting: str) -> None:
    """Hugging Face's DatasetDict would pass for a section with unknown keys."""
    if isinstance(given, Mapping) and given and all(hasattr(split, "features") for split in given.values()):
        raise InputError(f"{setting}: holds the splits {', '.join(given)}; give one, as in data[{list(given)[-1]!r}]")


def read_rows(given: Any, wanted: range) -> tuple[Names | None, Iterator[Pair]]:
    """The names of the class numbers, and a pair for each row. One that is not `wanted` may be left as two Nones."""
    if isinstance(given, DataLoader):
        given = _dataset_of(given)
    if isinstance(given, tuple) and len(given) == 2 and not isinstance(given[0], tuple):
        images, labels = given
        if labels is not None and len(images) != len(labels):
            raise InputError(f"there are {len(images):,} images but {len(labels):,} labels")
        return None, zip(images, [None] * len(images) if labels is None else map(_label, labels), strict=True)
    if not _is_indexed(given):
        parts = _chained(given)
        kinds = set(map(_own_names, parts))
        items = ((item, _own_names(part)) for part in parts for item in part)
    else:
        names_by_row = _names_by_row(given, range(len(given)))
        kinds = set(names_by_row)
        if len(kinds) == 1 and (names := names_by_row[0]):
            # Without names all labels are needed: they show the classes, or that they count from 1.
            return names, _wanted_pairs(given, wanted)
        items = ((given[row], names) for row, names in enumerate(names_by_row))
    if len(kinds - {None}) <= 1:
        return next(filter(None, kinds), None), (_pair(item) for item, _ in items)
    if None in kinds:
        raise InputError("the joined sets name different classes, and one names none; give it a list `classes`")
    return None, (_named_pair(item, names or ()) for item, names in items)


def _wanted_pairs(dataset: Any, wanted: range) -> Iterator[Pair]:
    """The first row is always read, since it shows whether labels are numbers."""
    return (_pair(dataset[row]) if row in wanted or row == 0 else (None, None) for row in range(len(dataset)))


def _dataset_of(loader: DataLoader) -> Any:
    """What it draws from, in the set's own order, so that shuffling does not stop a run from resuming."""
    if loader.collate_fn not in (default_collate, default_convert):
        raise InputError(
            "the DataLoader has its own collate_fn, which may change images or labels; "
            "give a Dataset that makes those changes, or the loader's .dataset if it makes none"
        )
    if isinstance(loader.dataset, IterableDataset):
        return loader.dataset
    has_own_batches = loader.batch_size is None and loader.batch_sampler is not None
    with torch.random.fork_rng(devices=[]):
        drawn = (row for batch in loader.batch_sampler or () for row in batch) if has_own_batches else loader.sampler
        return Subset(loader.dataset, sorted(set(map(int, drawn))))


def _is_indexed(given: Any) -> bool:
    """A torch or Hugging Face Dataset that is not a stream."""
    is_dataset = isinstance(given, Dataset) or hasattr(given, "features")
    return is_dataset and hasattr(given, "__len__") and not isinstance(given, IterableDataset)


def _chained(given: Any) -> list[Any]:
    if type(given) is ChainDataset:
        return [part for dataset in given.datasets for part in _chained(dataset)]
    return [given]


def _own_names(dataset: Any) -> Names | None:
    if getattr(dataset, "target_transform", None):  # names would be wrong for labels that are changed on the way out
        return None
    if isinstance(features := getattr(dataset, "features", None), Mapping):  # Hugging Face's
        column = find_column("label_column", None, list(features), LABEL_COLUMNS)
        return names_in({"names": getattr(features.get(column), "names", None)})
    if isinstance(classes := getattr(dataset, "classes", None), list | tuple | np.ndarray):  # torchvision's
        return tuple(map(str, classes)) or None
    holder = getattr(dataset, "reader", dataset)  # timm's
    return names_in({key: getattr(holder, key, None) for key in ("class_to_idx", "class_names")})


def _names_by_row(dataset: Any, rows: Sequence[int]) -> list[Names | None]:
    """For each of these rows, the names that its label counts in. Joined sets may each have their own."""
    if (names := _own_names(dataset)) or getattr(dataset, "target_transform", None):
        return [names] * len(rows)
    if type(dataset) is Subset:
        whole: Any = dataset.dataset
        return _names_by_row(whole, [int(dataset.indices[row]) % len(whole) for row in rows])
    if type(dataset) is not ConcatDataset:
        return _names_through_wrapper(dataset, rows)
    starts = [0, *dataset.cumulative_sizes]
    rows_by_part: dict[int, list[int]] = {}
    for row in rows:
        rows_by_part.setdefault(bisect.bisect_right(starts, row) - 1, []).append(row)
    found: dict[int, Names | None] = {}
    for part, own in rows_by_part.items():
        found |= zip(own, _names_by_row(dataset.datasets[part], [row - starts[part] for row in own]), strict=True)
    return [found[row] for row in rows]


def _names_through_wrapper(wrapper: Any, rows: Sequence[int]) -> list[Names | None]:
    """A user's own Dataset around another has that one's names, if it is seen to hand on its labels unchanged."""
    unknown: list[Names | None] = [None] * len(rows)
    if not (inner := _wrapped(wrapper)):
        return unknown
    names = _names_by_row(inner, [row % len(inner) for row in rows])
    if not any(names):
        return unknown
    rows_by_label: dict[Label | None, list[int]] = {}
    for row in rows:
        rows_by_label.setdefault(_pair(wrapper[row])[1], []).append(row)
    examples = [(row, label) for label, own in rows_by_label.items() for row in own[:: len(own) // _COMPARED + 1]]
    if all(_pair(inner[row % len(inner)])[1] == label for row, label in examples):
        return names
    warnings.warn(
        f"{type(wrapper).__name__} gives other labels than the Dataset inside it, so that one's class names are not "
        "used, and its labels are taken as the model's class numbers. To match them by name, give it a list `classes`.",
        stacklevel=2,
    )
    return unknown


def _wrapped(wrapper: Any) -> Any:
    """The one Dataset that `wrapper` seems to draw its rows from."""
    if isinstance(wrapper, ConcatDataset):
        return ConcatDataset(wrapper.datasets)
    attributes = getattr(wrapper, "__dict__", {})
    held = [each for each in attributes.values() if _is_indexed(each) and each is not wrapper]
    if len(held) != 1:
        return None
    return Subset(held[0], attributes["indices"]) if attributes.get("indices") is not None else held[0]


def _pair(item: Any) -> Pair:
    if isinstance(item, Mapping):
        image = find_column("image_column", None, list(item), ("pixelvalues", *IMAGE_COLUMNS[6:]))
        label = find_column("label_column", None, list(item), LABEL_COLUMNS)
        if image is None or (label is None and len(item) > 1):
            raise InputError(f"an item has the keys {', '.join(item)}; name them image and label")
        return item[image], _label(item[label]) if label else None
    if not isinstance(item, tuple | list):
        return item, None
    return item[0], _label(item[1]) if len(item) > 1 else None


def _named_pair(item: Any, names: Names) -> Pair:
    image, label = _pair(item)
    if not isinstance(label, int):
        return image, label
    if not -1 <= label < len(names):
        raise InputError(f"a set has the label {label}, but names only {len(names)} classes")
    return image, None if label == -1 else names[label]


def _label(given: Any) -> Label | None:
    single = isinstance(given, torch.Tensor | np.ndarray | np.generic) and given.reshape(-1).shape == (1,)
    return as_labels([given.item() if single else given], "a label")[0]
