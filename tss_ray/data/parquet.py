"""Parquet as Hugging Face's `datasets` writes it: one file, or a folder of shards."""

import bisect
import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tss_ray.data.columns import (
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    as_labels,
    find_column,
    find_label_column,
    normalized,
    refuse_pixel_table,
)
from tss_ray.data.folders import SPLITS
from tss_ray.data.labels import Label, Labels
from tss_ray.data.source import Source, reading
from tss_ray.data.spec import DataSpec, check_count
from tss_ray.data.streaming import ForwardReader
from tss_ray.errors import InputError
from tss_ray.storage import Place, arrow_source, version_of

STORED_ROWS = b"tss_ray.rows"  # in the metadata of a copy from memory: the range of the rows that have their pixels

_SHARD_NUMBERS = re.compile(r"[0-9a-f-]{16,}|(?<![a-zA-Z\d])\d+|\d+$")
_BATCH_ROWS = 16
_BUFFER_BYTES = 1 << 20  # without a buffer, Arrow reads a row group's whole column at once


class ParquetImages(Source):
    def __init__(self, shards: list[Place], spec: DataSpec) -> None:
        self._folder = spec.image_folder or shards[0].parent
        self._names: list[str] = []
        self._group_starts: list[int] = []
        groups: list[tuple[Place, int]] = []
        labels: list[Label | None] = []
        layout = None
        for shard in shards:
            with reading(shard), pq.ParquetFile(arrow_source(shard)) as file:
                layout, before = table_layout(file.schema_arrow, shard, spec), layout
                if before not in (None, layout):
                    raise InputError(f"{shard} has other columns or class names than {shards[0]}")
                self._embedded = not _is_text(file.schema_arrow.field(layout[0]).type)
                _refuse_rows_not_stored(file, shard, spec)
                start = len(self._names)
                check_count(start + file.metadata.num_rows, spec.source)
                for group in range(file.num_row_groups):
                    groups.append((shard, group))
                    self._group_starts.append(start)
                    start += file.metadata.row_group(group).num_rows
                self._names += [path or f"{shard.name}/{row}" for row, path in enumerate(_paths(file, layout[0]))]
                labels += _labels(file, layout[1], layout[2], shard)
        if layout is None or not labels:
            raise InputError(f"{shards[0]} holds no images")
        super().__init__(Labels(labels, layout[2]))
        self._cells = ForwardReader(partial(_batches, groups, layout[0]))

    def files(self) -> Iterator[Place]:
        return (self._folder / name for name in self._names if not self._embedded)

    def _name(self, index: int) -> str:
        return self._names[index]

    def _stored(self, index: int) -> bytes:
        group = bisect.bisect_right(self._group_starts, index) - 1
        return cell_content(self._cells.get(group, index - self._group_starts[group]), self._folder, self.name(index))


def cell_content(scalar: pa.Scalar, folder: Place, name: str) -> bytes:
    """The image file that a cell holds, or names."""
    cell = scalar.as_py()
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if cell is None:
        raise InputError(f"{name} has no image in its row")
    return (folder / cell).read_bytes() if isinstance(cell, str) else cell


def _refuse_rows_not_stored(file: pq.ParquetFile, shard: Place, spec: DataSpec) -> None:
    if recorded := (file.schema_arrow.metadata or {}).get(STORED_ROWS):
        stored = range(*json.loads(recorded))
        if not all(index in stored for index in spec.select(file.metadata.num_rows)):
            raise InputError(
                f"{shard} holds only the {len(stored):,} images that were selected when they were given from Python; "
                "to use others, give the data again"
            )


@lru_cache(maxsize=2)
def _footer(shard: Place, _version: object) -> pq.FileMetaData:
    """It describes every row group, so parsing it again for each would be quadratic."""
    return pq.read_metadata(arrow_source(shard))


def _batches(groups: list[tuple[Place, int]], column: str, part: int) -> Iterator[Sequence[Any]]:
    shard, group = groups[part]
    footer = _footer(shard, version_of(shard))
    with pq.ParquetFile(
        arrow_source(shard),
        metadata=footer,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        page_checksum_verification=True,
    ) as file:
        for batch in file.iter_batches(_BATCH_ROWS, row_groups=[group], columns=[column], use_threads=False):
            yield batch.column(column)


def _is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _fields(kind: pa.DataType) -> list[str]:
    return [field.name for field in kind] if pa.types.is_struct(kind) else []


def table_layout(schema: pa.Schema, shard: Place, spec: DataSpec) -> tuple[str, str | None, tuple[str, ...] | None]:
    """The image column, the label column and the names of its classes."""
    binary = (pa.binary(), pa.large_binary(), pa.binary_view())
    encoded = [field.name for field in schema if field.type in binary or "bytes" in _fields(field.type)]
    paths = [field.name for field in schema if _is_text(field.type)]
    candidates = encoded + paths if spec.image_column or not encoded else encoded
    image = find_column("image_column", spec.image_column, candidates, IMAGE_COLUMNS)
    if image is None and not encoded:
        arrays = any(pa.types.is_nested(field.type) for field in schema)
        refuse_pixel_table(shard, schema.names, arrays)
    if image is None and len(encoded) != 1:
        raise InputError(
            f"{shard}: cannot tell which of {', '.join(schema.names)} holds image files or their paths; "
            "set data.image_column"
        )
    image = image or encoded[0]
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features") or {}
    classes = {
        column: tuple(map(str, feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names")
    }
    usual = (*LABEL_COLUMNS, *(map(normalized, classes) if len(classes) == 1 else ()))
    others = [name for name in schema.names if name != image and not name.startswith("__index_level_")]
    label = find_label_column(spec.label_column, others, shard, usual)
    return image, label, classes.get(label or "")


def _paths(file: pq.ParquetFile, column: str) -> list[str | None]:
    kind = file.schema_arrow.field(column).type
    if "path" in _fields(kind):
        return file.read([f"{column}.path"]).flatten().column(0).to_pylist()
    return file.read([column]).column(0).to_pylist() if _is_text(kind) else [None] * file.metadata.num_rows


def _labels(
    file: pq.ParquetFile, column: str | None, names: tuple[str, ...] | None, shard: Place
) -> list[Label | None]:
    if column is None:
        return [None] * file.metadata.num_rows
    return column_labels(file.read([column]), column, names, shard)


def column_labels(table: pa.Table, column: str, names: tuple[str, ...] | None, shard: Place) -> list[Label | None]:
    stored = as_labels(table.column(column).to_pylist(), f"{shard}: {column}")
    labels = [None if label == -1 else label for label in stored]
    for label in set(labels) - {None}:
        if names and label not in range(len(names)):
            raise InputError(f"{shard}: {column} holds {label}, but the file names only {len(names)} classes")
    return labels


def shards_among(paths: list[str]) -> list[str]:
    return [path for path in paths if path.lower().endswith(".parquet") and Path(path).name != "metadata.parquet"]


def splits_of(shard: str, split: str) -> set[str]:
    """The splits that a shard is named for, as in test-00000-of-00002.parquet, test_1.parquet or test/0000.parquet."""
    words = re.split(r"[-./]|_(?=\d)", shard.lower())
    return {name for name in (*SPLITS, split.lower()) for word in words if word == name or word.endswith(f"_{name}")}


def open_shards(folder: Place, shards: list[str], spec: DataSpec) -> Source:
    return ParquetImages(shards_of_split(folder, shards, spec), spec)


def shards_of_split(folder: Place, shards: list[str], spec: DataSpec) -> list[Place]:
    """In order, and only if they are one whole set."""
    named = sorted({name for shard in shards for name in splits_of(shard, spec.split)})
    chosen = [shard for shard in shards if not named or spec.split.lower() in splits_of(shard, spec.split)]
    if not chosen:
        raise InputError(f"data.split: {folder} has the splits {', '.join(named)}, not {spec.split!r}")
    # Shards of one set differ only in their numbers, and in the hash that some writers add.
    sets = {(Path(shard).parent, _SHARD_NUMBERS.sub("", Path(shard).stem)): shard for shard in chosen}
    if len(sets) > 1:
        first, second, *_ = sets.values()
        raise InputError(f"{folder} holds several data sets ({first}, {second}); give one's folder or file")
    counts = {int(found[1]) for shard in chosen if (found := re.search(r"-\d+-of-(\d+)", shard))}
    if counts and len(chosen) < max(counts):
        raise InputError(
            f"{folder} has only {len(chosen)} of the {max(counts)} shards that {chosen[0]} is one of; "
            "fetch the rest, or give one file as data.source"
        )
    chosen.sort(key=lambda shard: re.sub(r"\d+", lambda digits: digits[0].zfill(20), shard))
    return [folder / shard for shard in chosen]
