"""Parquet as Hugging Face's `datasets` writes it: one file, or a folder of shards."""

import bisect
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import pyarrow.parquet as pq

from tss_ray.data.labels import Label, Labels
from tss_ray.data.source import Source, reading
from tss_ray.data.spec import DataSpec, check_count
from tss_ray.data.streaming import ForwardReader
from tss_ray.data.table_layout import (
    TableLayout,
    cell_content,
    column_labels,
    is_text,
    row_names,
    struct_fields,
    table_layout,
)
from tss_ray.errors import InputError
from tss_ray.storage import Place, arrow_source, version_of

STORED_ROWS = b"tss_ray.rows"  # in the metadata of a copy from memory: the range of the rows that have their pixels

_BATCH_ROWS = 16
_BUFFER_BYTES = 1 << 20  # without a buffer, Arrow reads a row group's whole column at once


class ParquetImages(Source):
    """The rows of some shards. Names and labels are read at once, and images a few rows at a time."""

    def __init__(self, shards: list[Place], spec: DataSpec) -> None:
        self._folder = spec.image_folder or shards[0].parent
        self._names: list[str] = []
        self._group_starts: list[int] = []
        row_groups: list[tuple[Place, int]] = []
        labels: list[Label | None] = []
        layout = None
        for shard in shards:
            with reading(shard), pq.ParquetFile(arrow_source(shard)) as file:
                shard_layout = table_layout(file.schema_arrow, shard, spec)
                layout = layout or shard_layout
                if shard_layout != layout:
                    raise InputError(f"{shard} has other columns or class names than {shards[0]}")
                self._holds_paths = is_text(file.schema_arrow.field(layout.image_column).type)
                _refuse_rows_not_stored(file, shard, spec)
                start = len(self._names)
                check_count(start + file.metadata.num_rows, spec.source)
                for group in range(file.num_row_groups):
                    row_groups.append((shard, group))
                    self._group_starts.append(start)
                    start += file.metadata.row_group(group).num_rows
                self._names += row_names(_paths(file, layout.image_column), shard)
                labels += _labels(file, layout, shard)
        if layout is None or not labels:
            raise InputError(f"{shards[0]} holds no images")
        super().__init__(Labels(labels, layout.class_names))
        self._cells = ForwardReader(partial(_batches, row_groups, layout.image_column))

    def files(self) -> Iterator[Place]:
        return (self._folder / name for name in self._names if self._holds_paths)

    def _name(self, index: int) -> str:
        return self._names[index]

    def _stored(self, index: int) -> bytes:
        group = bisect.bisect_right(self._group_starts, index) - 1
        cell = self._cells.get(group, index - self._group_starts[group])
        return cell_content(cell, self._folder, self.name(index))


def _refuse_rows_not_stored(file: pq.ParquetFile, shard: Place, spec: DataSpec) -> None:
    recorded = (file.schema_arrow.metadata or {}).get(STORED_ROWS)
    if not recorded:
        return
    stored = range(*json.loads(recorded))
    if not all(index in stored for index in spec.select(file.metadata.num_rows)):
        raise InputError(
            f"{shard} holds only the {len(stored):,} images that were selected when they were given from Python; "
            "to use others, give the data again"
        )


@lru_cache(maxsize=2)
def _footer(shard: Place, _version: str) -> pq.FileMetaData:
    """A shard's footer. It describes every row group, so parsing it again for each would be quadratic."""
    return pq.read_metadata(arrow_source(shard))


def _batches(row_groups: list[tuple[Place, int]], column: str, part: int) -> Iterator[Sequence[Any]]:
    shard, group = row_groups[part]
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


def _paths(file: pq.ParquetFile, column: str) -> list[str | None]:
    data_type = file.schema_arrow.field(column).type
    if "path" in struct_fields(data_type):
        return file.read([f"{column}.path"]).flatten().column(0).to_pylist()
    if is_text(data_type):
        return file.read([column]).column(0).to_pylist()
    return [None] * file.metadata.num_rows


def _labels(file: pq.ParquetFile, layout: TableLayout, shard: Place) -> list[Label | None]:
    if layout.label_column is None:
        return [None] * file.metadata.num_rows
    return column_labels(file.read([layout.label_column]), layout.label_column, layout.class_names, shard)
