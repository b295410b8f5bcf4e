"""Arrow files, as `save_to_disk` of Hugging Face's `datasets` writes them."""

import bisect
import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from tss_ray.data.labels import Label, Labels
from tss_ray.data.source import Source, reading
from tss_ray.data.spec import DataSpec, check_count
from tss_ray.data.streaming import ForwardReader
from tss_ray.data.table_layout import cell_content, column_labels, row_names, table_layout
from tss_ray.errors import InputError
from tss_ray.storage import Place, local_copy

_STATE = "state.json"


class ArrowImages(Source):
    def __init__(self, shards: list[Place], spec: DataSpec) -> None:
        self._folder = spec.image_folder or shards[0].parent
        self._names: list[str] = []
        self._shard_starts: list[int] = []
        labels: list[Label | None] = []
        layout = None
        for shard in shards:
            with reading(shard):
                table = _memory_mapped(shard).read_all()
                shard_layout = table_layout(table.schema, shard, spec)
                layout = layout or shard_layout
                if shard_layout != layout:
                    raise InputError(f"{shard} has other columns or class names than {shards[0]}")
                check_count(len(labels) + len(table), spec.source)
                self._shard_starts.append(len(labels))
                self._names += row_names(_paths(table, layout.image_column), shard)
                if layout.label_column:
                    labels += column_labels(table, layout.label_column, layout.class_names, shard)
                else:
                    labels += [None] * len(table)
        if layout is None or not labels:
            raise InputError(f"{shards[0]} holds no images")
        super().__init__(Labels(labels, layout.class_names))
        self._cells = ForwardReader(partial(_batches, shards, layout.image_column))

    def _name(self, index: int) -> str:
        return self._names[index]

    def _stored(self, index: int) -> bytes:
        shard = bisect.bisect_right(self._shard_starts, index) - 1
        cell = self._cells.get(shard, index - self._shard_starts[shard])
        return cell_content(cell, self._folder, self.name(index))


def is_saved_dataset(paths: list[str]) -> bool:
    return _STATE in paths and any(path.endswith(".arrow") for path in paths)


def open_saved_dataset(folder: Place, spec: DataSpec) -> Source:
    """Open the shards that the folder's state file names. Other Arrow files there are caches."""
    with reading(folder / _STATE):
        state = json.loads((folder / _STATE).read_bytes())
        shards = [folder / shard["filename"] for shard in state["_data_files"]]
    return ArrowImages(shards, spec)


def _memory_mapped(shard: Place) -> pa.RecordBatchReader:
    """Open a shard so that only the parts that are used are read from the disk."""
    return pa.ipc.open_stream(pa.memory_map(str(local_copy(shard))))


def _batches(shards: list[Place], column: str, part: int) -> Iterator[Sequence[Any]]:
    return (batch.column(column) for batch in _memory_mapped(shards[part]) if len(batch))


def _paths(table: pa.Table, column: str) -> list[str | None]:
    fields = table.select([column]).flatten()
    for name in (f"{column}.path", column):
        if name in fields.column_names and pa.types.is_string(fields[name].type):
            return fields[name].to_pylist()
    return [None] * len(table)
