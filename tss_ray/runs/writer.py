"""Writing a run's folder (docs/results.md). Every file is replaced whole, so it can be read at any moment."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from tss_ray.runs.checksum import parquet_with_checksum
from tss_ray.runs.folder import locked, saving
from tss_ray.runs.reader import MANIFEST, MERGING, RESULTS, SPARE_MANIFEST, is_within, part_files, read_part
from tss_ray.runs.rows import Row
from tss_ray.storage import Place, is_remote, read_whole, write_whole

_FLUSH_SECONDS, _S3_FLUSH_SECONDS = 0.5, 2.0
_GROUPS_A_PART, _BYTES_A_PART = 32, 2**21
_ROWS_A_GROUP = 2**14
_SMALL_BYTES, _MOST_SMALL = 2**20, 16  # of a file; so many such parts are merged


def write_manifest(out: Place, manifest: dict[str, Any]) -> None:
    with saving(out):
        for name in (SPARE_MANIFEST, MANIFEST):
            write_whole(out / name, json.dumps(manifest, indent=2).encode() + b"\n")


class RunWriter:
    """The open part is written again with one more row group at each flush.

    As the earlier groups keep their offsets, a reader who has the old footer is not misled. Small parts are merged
    under a new name, so the number of files follows the size of the rows and not the hours.
    """

    def __init__(self, out: Place, schema: pa.Schema) -> None:
        """`schema` starts with `index`, and has a `verdict`."""
        self._out, self._schema = out, schema
        self._part = 1 + max((int(path.stem.removeprefix("part-")) for path in part_files(out)), default=0)
        self._groups: list[pa.Table] = []
        self._pending: list[Row] = []
        self._flushed = 0.0
        self._large: set[str] = set()

    @classmethod
    @contextmanager
    def locked(cls, out: Place, schema: pa.Schema) -> Iterator[Self]:
        with locked(out):
            yield cls(out, schema)

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        write_manifest(self._out, manifest)
        with saving(self._out):
            (self._out / RESULTS).mkdir(exist_ok=True)
        if not part_files(self._out):
            self._write(self._path(0), [])  # so that readers find the columns before the first row

    def tidy(self) -> None:
        """Before an attempt's first row: finish a merge that was cut short, and merge what earlier attempts left."""
        if (staged := self._out / RESULTS / MERGING).exists():
            merged, indexes = read_part(staged, self._schema), pa.schema([self._schema.field("index")])
            self._replace([path for path in part_files(self._out) if is_within(read_part(path, indexes), merged)])
        self._compact()

    def drop(self, verdict: str) -> None:
        """The rows with this verdict, before they are tried again, so that no index is ever stored twice."""
        self.tidy()
        verdicts, failed = pa.schema([self._schema.field("verdict")]), pc.field("verdict") == verdict
        for path in part_files(self._out):
            if len(kept := (found := read_part(path, verdicts)).filter(~failed)) < len(found):
                self._write(path, [read_part(path, self._schema).filter(~failed)] if len(kept) else [])

    def add(self, rows: list[Row]) -> None:
        self._pending += rows
        if time.monotonic() - self._flushed >= (_S3_FLUSH_SECONDS if is_remote(self._out) else _FLUSH_SECONDS):
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        groups = [*self._groups, pa.Table.from_pylist(self._pending, self._schema)]
        self._write(self._path(self._part), groups)
        full = len(groups) >= _GROUPS_A_PART or sum(group.nbytes for group in groups) >= _BYTES_A_PART
        self._part, self._groups, self._pending = self._part + full, [] if full else groups, []
        if full:
            self._compact()
        self._flushed = time.monotonic()

    def _compact(self) -> None:
        """There is no open part. The first one stays, so that a reader's listing is never empty."""
        while len(small := self._small_parts()) >= _MOST_SMALL:
            sums = accumulate(small.values(), initial=0)
            paths = [path for path, before in zip(small, sums, strict=False) if before < 2 * _SMALL_BYTES]
            merged = pa.concat_tables([read_part(path, self._schema) for path in paths])
            groups = [merged[start : start + _ROWS_A_GROUP] for start in range(0, len(merged), _ROWS_A_GROUP)]
            self._write(self._out / RESULTS / MERGING, groups)
            self._replace(paths)

    def _small_parts(self) -> dict[Place, int]:
        paths = [path for path in part_files(self._out)[1:] if path.name not in self._large]
        with saving(self._out):
            sizes = {path: path.stat().st_size for path in paths}
        self._large |= {path.name for path, size in sizes.items() if size >= _SMALL_BYTES}
        return {path: size for path, size in sizes.items() if size < _SMALL_BYTES}

    def _replace(self, paths: list[Place]) -> None:
        """With the staged part. In this order, other readers may miss rows for a moment, but see none twice."""
        with saving(self._out):
            content = read_whole(staged := self._out / RESULTS / MERGING)
            for path in paths:
                path.unlink()
            write_whole(self._path(self._part), content, scratch=self._out)
            self._part += 1
            staged.unlink()

    def _path(self, part: int) -> Place:
        return self._out / RESULTS / f"part-{part:06d}.parquet"

    def _write(self, path: Place, groups: list[pa.Table]) -> None:
        with saving(self._out):
            write_whole(path, parquet_with_checksum(self._schema, groups), scratch=self._out)
