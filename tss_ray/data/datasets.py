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

from tss_ray.data.columns import IMAGE_NAMES, LABEL_COLUMNS, as_labels, find_column
from tss_ray.data.labels import Label
from tss_ray.errors import InputError
from tss_ray.models.class_names import Names, names_in

Pair = tuple[Any, Label | None]  # an image and its label

_ROWS_COMPARED = 16  # rows of each label, between a wrapper and the Dataset inside it


def is_in_memory(given: Any) -> bool:
    return isinstance(given, DataLoader) or (not isinstance(given, str | Mapping) and hasattr(given, "__getitem__"))


def refuse_splits(given: Any, setting: str) -> None:
    """Refuse Hugging Face's DatasetDict, which would pass for a section with unknown keys."""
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
        parts = _chained_parts(given)
        name_lists = set(map(_declared_names, parts))
        items = ((item, _declared_names(part)) for part in parts for item in part)
    else:
        names_by_row = _names_by_row(given, range(len(given)))
        name_lists = set(names_by_row)
        if len(name_lists) == 1 and names_by_row[0]:
            # Without names all labels are needed: they show the classes, or that they count from 1.
            return names_by_row[0], _wanted_pairs(given, wanted)
        items = ((given[row], names) for row, names in enumerate(names_by_row))
    if len(name_lists - {None}) <= 1:
        return next(filter(None, name_lists), None), (_pair(item) for item, _ in items)
    if None in name_lists:
        raise InputError("the joined sets name different classes, and one names none; give it a list `classes`")
    return None, (_named_pair(item, names or ()) for item, names in items)


def _wanted_pairs(dataset: Any, wanted: range) -> Iterator[Pair]:
    """A pair for each row, of which only the wanted are read. The first is too, since it shows the labels' type."""
    return (_pair(dataset[row]) if row in wanted or row == 0 else (None, None) for row in range(len(dataset)))


def _dataset_of(loader: DataLoader) -> Any:
    """The rows that a loader draws, in the Dataset's order, so that shuffling does not stop a run from resuming."""
    if loader.collate_fn not in (default_collate, default_convert):
        raise InputError(
            "the DataLoader has its own collate_fn, which may change images or labels; "
            "give a Dataset that makes those changes, or the loader's .dataset if it makes none"
        )
    if isinstance(loader.dataset, IterableDataset):
        return loader.dataset
    has_batch_sampler = loader.batch_size is None and loader.batch_sampler is not None
    with torch.random.fork_rng(devices=[]):
        batches = (loader.batch_sampler or ()) if has_batch_sampler else [loader.sampler]
        drawn = {int(row) for batch in batches for row in batch}
        return Subset(loader.dataset, sorted(drawn))


def _is_indexed(given: Any) -> bool:
    """Whether this is a torch or Hugging Face Dataset that is not a stream."""
    is_dataset = isinstance(given, Dataset) or hasattr(given, "features")
    return is_dataset and hasattr(given, "__len__") and not isinstance(given, IterableDataset)


def _chained_parts(given: Any) -> list[Any]:
    if type(given) is ChainDataset:
        return [part for dataset in given.datasets for part in _chained_parts(dataset)]
    return [given]


def _declared_names(dataset: Any) -> Names | None:
    """The class names that a Dataset itself declares, in the way of any common library."""
    if getattr(dataset, "target_transform", None):  # names would be wrong for labels that are changed on the way out
        return None
    features = getattr(dataset, "features", None)
    if isinstance(features, Mapping):  # Hugging Face's
        column = find_column("label_column", None, list(features), LABEL_COLUMNS)
        return names_in({"names": getattr(features.get(column), "names", None)})
    classes = getattr(dataset, "classes", None)
    if isinstance(classes, list | tuple | np.ndarray):  # torchvision's
        return tuple(map(str, classes)) or None
    holder = getattr(dataset, "reader", dataset)  # timm's
    return names_in({key: getattr(holder, key, None) for key in ("class_to_idx", "class_names")})


def _names_by_row(dataset: Any, rows: Sequence[int]) -> list[Names | None]:
    """For each of these rows, the names that its label counts in. Joined sets may each have their own."""
    names = _declared_names(dataset)
    if names or getattr(dataset, "target_transform", None):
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
    names_of_row: dict[int, Names | None] = {}
    for part, part_rows in rows_by_part.items():
        rows_within = [row - starts[part] for row in part_rows]
        names_of_row |= zip(part_rows, _names_by_row(dataset.datasets[part], rows_within), strict=True)
    return [names_of_row[row] for row in rows]


def _names_through_wrapper(wrapper: Any, rows: Sequence[int]) -> list[Names | None]:
    """The names of the Dataset inside a user's wrapper, if the wrapper is seen to hand on its labels unchanged."""
    unknown: list[Names | None] = [None] * len(rows)
    inner = _wrapped(wrapper)
    if not inner:
        return unknown
    names = _names_by_row(inner, [row % len(inner) for row in rows])
    if not any(names):
        return unknown
    rows_by_label: dict[Label | None, list[int]] = {}
    for row in rows:
        rows_by_label.setdefault(_pair(wrapper[row])[1], []).append(row)
    examples = []
    for label, label_rows in rows_by_label.items():
        step = len(label_rows) // _ROWS_COMPARED + 1
        examples += [(row, label) for row in label_rows[::step]]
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
    datasets = [value for value in attributes.values() if _is_indexed(value) and value is not wrapper]
    if len(datasets) != 1:
        return None
    return Subset(datasets[0], attributes["indices"]) if attributes.get("indices") is not None else datasets[0]


def _pair(item: Any) -> Pair:
    if isinstance(item, Mapping):
        image = find_column("image_column", None, list(item), ("pixelvalues", *IMAGE_NAMES))
        label = find_column("label_column", None, list(item), LABEL_COLUMNS)
        if image is None or (label is None and len(item) > 1):
            raise InputError(f"an item has the keys {', '.join(item)}; name them image and label")
        return item[image], _label(item[label]) if label else None
    if not isinstance(item, tuple | list):
        return item, None
    return item[0], _label(item[1]) if len(item) > 1 else None


def _named_pair(item: Any, names: Names) -> Pair:
    """An item's pair with its class's name for its number, since joined sets may number their classes differently."""
    image, label = _pair(item)
    if not isinstance(label, int):
        return image, label
    if not -1 <= label < len(names):
        raise InputError(f"a set has the label {label}, but names only {len(names)} classes")
    return image, None if label == -1 else names[label]


def _label(given: Any) -> Label | None:
    is_scalar = isinstance(given, torch.Tensor | np.ndarray | np.generic) and given.reshape(-1).shape == (1,)
    return as_labels([given.item() if is_scalar else given], "a label")[0]
