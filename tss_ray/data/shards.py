"""Choosing the files of one split from a folder of Parquet or tar shards."""

import re
from pathlib import Path

from tss_ray.data.folders import SPLITS
from tss_ray.errors import InputError
from tss_ray.storage import Place

# Shards of one set differ only in their numbers, and in the hash that some writers add.
_SHARD_NUMBERS = re.compile(r"[0-9a-f-]{16,}|(?<![a-zA-Z\d])\d+|\d+$")
_SHARD_COUNT = re.compile(r"-\d+-of-(\d+)")


def parquet_shards(paths: list[str]) -> list[str]:
    return [path for path in paths if path.lower().endswith(".parquet") and Path(path).name != "metadata.parquet"]


def splits_of(shard: str, split: str) -> set[str]:
    """The splits that a shard is named for, as in test-00000-of-00002.parquet, test_1.parquet or test/0000.parquet."""
    words = re.split(r"[-./]|_(?=\d)", shard.lower())
    return {name for name in (*SPLITS, split.lower()) for word in words if word == name or word.endswith(f"_{name}")}


def shards_of_split(folder: Place, shards: list[str], split: str) -> list[Place]:
    """A split's shards in order. They must be one whole set. If none is named for a split, all are taken."""
    splits = sorted({name for shard in shards for name in splits_of(shard, split)})
    chosen = [shard for shard in shards if not splits or split.lower() in splits_of(shard, split)]
    if not chosen:
        raise InputError(f"data.split: {folder} has the splits {', '.join(splits)}, not {split!r}")
    _refuse_several_sets(folder, chosen)
    _refuse_missing_shards(folder, chosen)
    return [folder / shard for shard in sorted(chosen, key=_with_padded_numbers)]


def _refuse_several_sets(folder: Place, shards: list[str]) -> None:
    example_by_set = {(Path(shard).parent, _SHARD_NUMBERS.sub("", Path(shard).stem)): shard for shard in shards}
    if len(example_by_set) > 1:
        first, second, *_ = example_by_set.values()
        raise InputError(f"{folder} holds several data sets ({first}, {second}); give one's folder or file")


def _refuse_missing_shards(folder: Place, shards: list[str]) -> None:
    expected = max((int(match[1]) for match in map(_SHARD_COUNT.search, shards) if match), default=0)
    if len(shards) < expected:
        raise InputError(
            f"{folder} has only {len(shards)} of the {expected} shards that {shards[0]} is one of; "
            "fetch the rest, or give one file as data.source"
        )


def _with_padded_numbers(name: str) -> str:
    """A sort key by which 9 comes before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
