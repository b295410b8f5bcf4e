"""Reading a run's folder. This needs neither torch nor Ray, and writes nothing."""

import contextlib
import json
import logging
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tss_ray.errors import InputError, StorageError, is_storage_fault, one_line
from tss_ray.runs.checksum import read_verified
from tss_ray.runs.rows import ADDED_COLUMN
from tss_ray.storage import Place, read_whole

FORMAT = 1
MANIFEST = "run.json"
RESULTS = "results"  # the folder of Parquet parts that hold the rows
MERGING = ".merging"  # in RESULTS: the rows of parts that are being replaced by one
SPARE_MANIFEST = ".run.json"  # the same again: without a manifest, no row can be vouched for
_READ_TRIES = 20  # a part may be merged away between the listing and its reading


@dataclass(frozen=True)
class StoredRun:
    """A run of any kind, as it stood when it was read."""

    out: Place
    manifest: dict[str, Any]  # run.json
    table: pa.Table  # one row an image, by index

    def __repr__(self) -> str:
        return f"Run({str(self.out)!r}: {self.manifest['kind']}, {self.manifest['state']}, {len(self.table)} rows)"

    @property
    def indexes(self) -> range:
        """The selected images' places in the source."""
        selection = self.manifest["selection"]
        return range(selection["start"], selection["stop"], selection["step"])


class _DamagedManifest(InputError):
    """A manifest cannot be used, so its spare copy is worth a try."""


class _PartGone(InputError):
    """A part was merged into another since it was listed."""


class NoRun(InputError):
    """There is no run at that place, as opposed to a damaged one."""


def read_run(out: Place, kind: str, schema: pa.Schema) -> StoredRun:
    """Read the run in `out`, or raise InputError unless it is of this kind."""
    manifest = read_manifest(out)
    if manifest["kind"] != kind:
        raise InputError(f"{out} holds the results of tss {manifest['kind']}; choose another out")
    return StoredRun(out, manifest, read_rows(out, schema))


def earlier_run(out: Place, kind: str, schema: pa.Schema) -> StoredRun | None:
    """What earlier attempts left, or None in a folder that is free for a new run."""
    if (out / MANIFEST).exists():
        return read_run(out, kind, schema)
    if (out / RESULTS).is_dir() and any((out / RESULTS).iterdir()):
        raise InputError(f"{out / RESULTS} holds files, but there is no {MANIFEST} beside it; choose another out")
    return None


def read_rows(out: Place, schema: pa.Schema) -> pa.Table:
    """All rows, sorted by index. `schema` may have only some of the columns.

    Parts overlap little, so sorting them in turn never has the rows in memory twice.
    """
    parts = [part for part in _read_parts(out, schema) if len(part)]
    parts.sort(key=_first_index, reverse=True)  # they are taken from the end
    in_order = []
    unsorted = schema.empty_table()
    while parts:
        unsorted = pa.concat_tables([unsorted, parts.pop()])
        indexes = unsorted["index"].to_numpy()
        order = np.argsort(indexes)
        if not np.diff(indexes[order]).all():
            raise InputError(f"{out / RESULTS} holds an image twice; were files copied into it?")
        # The rows that come before all of the next part's are in their final order.
        final = np.count_nonzero(indexes < _first_index(parts[-1])) if parts else len(unsorted)
        in_order.append(unsorted.take(order[:final]))
        unsorted = unsorted.take(order[final:])
    return pa.concat_tables(in_order or [unsorted])


def _first_index(part: pa.Table) -> int:
    return pc.min(part["index"]).as_py()


def _read_parts(out: Place, schema: pa.Schema) -> list[pa.Table]:
    """The parts' tables, with each row once even while the writer merges parts."""

    def listing() -> list[Place]:
        return sorted(path for path in (out / RESULTS).glob("*") if _is_part(path) or path.name == MERGING)

    for _ in range(_READ_TRIES):
        with contextlib.suppress(_PartGone):
            listed = listing()
            parts = {path.name: read_part(path, schema) for path in listed}
            merged = parts.pop(MERGING, None)
            if merged is None:
                return list(parts.values())
            if listing() == listed:  # or it may be the next merge's
                return [merged, *(part for part in parts.values() if not is_within(part, merged))]
    raise InputError(f"{out / RESULTS} changes faster than it can be read, or holds a link that leads nowhere")


def is_within(part: pa.Table, merged: pa.Table) -> bool:
    """Whether every image of `part` is in `merged`."""
    return bool(pc.all(pc.is_in(part["index"], merged["index"].combine_chunks())).as_py())


def read_manifest(out: Place) -> dict[str, Any]:
    """Read run.json, or its spare copy if it is damaged."""
    try:
        return _manifest_at(out, MANIFEST)
    except _DamagedManifest as error:
        try:
            manifest = _manifest_at(out, SPARE_MANIFEST)
        except InputError:
            if error.__cause__ and is_storage_fault(error.__cause__):
                raise StorageError(str(error)) from None
            raise InputError(f"{error}. The rows in {out / RESULTS} still open as plain Parquet") from None
        logging.getLogger("tss_ray").warning("%s; its spare copy is used", error)
        return manifest


def _manifest_at(out: Place, name: str) -> dict[str, Any]:
    path = out / name
    try:
        manifest = json.loads(read_whole(path))
    except (FileNotFoundError, NotADirectoryError):
        raise NoRun(f"{out} is not a run: it has no {MANIFEST}") from None
    except StorageError:
        raise
    except (OSError, ValueError) as error:
        raise _DamagedManifest(f"{path} cannot be read: {one_line(error)}") from error
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path} has format {version}, from a newer tss_ray; upgrade to open it")
    if version != FORMAT or not {"kind", "job", "fingerprint", "selection", "state"} <= manifest.keys():
        raise _DamagedManifest(f"{path} was not written by tss_ray, or is damaged")
    # Runs that were stored without these entries drew their noise from the job's own seed, and asked for no lead.
    return {"noise_seed": str(manifest["job"].get("seed", 0)), "lead_required": False} | manifest


def part_files(out: Place) -> list[Place]:
    return sorted(filter(_is_part, (out / RESULTS).glob("*")))


def _is_part(path: Place) -> bool:
    return bool(re.fullmatch(r"part-\d+\.parquet", path.name))


def read_part(path: Place, schema: pa.Schema) -> pa.Table:
    try:
        part = read_verified(read_whole(path), schema.names)
        for column in schema:
            if ADDED_COLUMN in (column.metadata or ()) and column.name not in part.column_names:
                part = part.append_column(column, pa.nulls(len(part), column.type))
        return part.select(schema.names).cast(schema)
    except (InputError, StorageError):  # S3 refused or did not answer, which says nothing about the file
        raise
    except FileNotFoundError:
        raise _PartGone(f"{path} is gone") from None
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        if is_storage_fault(error):
            raise StorageError(f"{path} cannot be read: {one_line(error, 120)}") from None
        raise InputError(
            f"{path} is damaged ({one_line(error, 120)}); delete it, and the job redoes its images"
        ) from None
