"""Writing a run's folder (docs/results.md). Every file is replaced whole, so it can be read at any moment."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from tss_ray.runs.checksum import sealed
from tss_ray.runs.folder import locked, saving
from tss_ray.runs.rows import ERROR, Row
from tss_ray.runs.stored import MANIFEST, RESULTS, SPARE_MANIFEST, part_files, read_part
from tss_ray.storage import Place, S3Path, write_whole

_FLUSH_SECONDS, _S3_FLUSH_SECONDS = 0.5, 2.0
_GROUPS_A_PART, _BYTES_A_PART = 32, 2**21


class Store:
    """The open part is written again with one more row group at each flush.

    That keeps files few, and as the earlier groups keep their offsets, a reader who has the old footer is not misled.
    """

    def __init__(self, out: Place, schema: pa.Schema) -> None:
        """`schema` starts with `index`, and has a `verdict` that is "error" for rows to try again."""
        self._out, self._schema = out, schema
        self._part = 1 + max((int(path.stem.removeprefix("part-")) for path in part_files(out)), default=0)
        self._groups: list[pa.Table] = []
        self._pending: list[Row] = []
        self._flushed = 0.0

    @classmethod
    @contextmanager
    def locked(cls, out: Place, schema: pa.Schema) -> Iterator[Self]:
        with locked(out):
            yield cls(out, schema)

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        with saving(self._out):
            for name in (SPARE_MANIFEST, MANIFEST):
                write_whole(self._out / name, json.dumps(manifest, indent=2).encode() + b"\n")
            (self._out / RESULTS).mkdir(exist_ok=True)
        if not part_files(self._out):
            self._write(self._path(0), [])  # so that readers find the columns before the first row

    def drop_errors(self) -> None:
        """Before they are tried again, so that no index is ever stored twice."""
        for path in part_files(self._out):
            table = read_part(path, self._schema)
            kept = table.filter(pc.field("verdict") != ERROR)
            if len(kept) < len(table):
                self._write(path, [kept])

    def add(self, rows: list[Row]) -> None:
        self._pending += rows
        if time.monotonic() - self._flushed >= (_S3_FLUSH_SECONDS if isinstance(self._out, S3Path) else _FLUSH_SECONDS):
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        groups = [*self._groups, pa.Table.from_pylist(self._pending, self._schema)]
        self._write(self._path(self._part), groups)
        full = len(groups) >= _GROUPS_A_PART or sum(group.nbytes for group in groups) >= _BYTES_A_PART
        self._part, self._groups, self._pending = self._part + full, [] if full else groups, []
        self._flushed = time.monotonic()

    def _path(self, part: int) -> Place:
        return self._out / RESULTS / f"part-{part:06d}.parquet"

    def _write(self, path: Place, groups: list[pa.Table]) -> None:
        with saving(self._out):
            write_whole(path, sealed(self._schema, groups), scratch=self._out)
