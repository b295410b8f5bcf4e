"""Reading a run's folder. This needs neither torch nor Ray, and writes nothing."""

import json
import logging
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from tss_ray.certification import export
from tss_ray.errors import InputError, one_line
from tss_ray.runs.checksum import verified
from tss_ray.runs.kinds import KINDS
from tss_ray.storage import Place, S3Path, as_place, read_whole

if TYPE_CHECKING:
    from tss_ray.certificates.smoothed import SmoothedClassifier

FORMAT = 1
MANIFEST, RESULTS = "run.json", "results"
SPARE_MANIFEST = ".run.json"  # the same again: without a manifest, no row can be vouched for


@dataclass(frozen=True)
class Run:
    """A run as it stood when it was loaded."""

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

    @cached_property
    def summary(self) -> dict[str, Any]:
        return KINDS[self.manifest["kind"]].summarise(self.table, len(self.indexes), self.manifest)

    def certified_accuracy(self, radius: float) -> float:
        """The share of all selected images certified as their label, or without labels at all, to this radius."""
        self._need_certificates("radii")
        if not self.manifest["job"].get("radius"):
            raise InputError("this run has no radii; set `radius:` in the job to a key of its threat")
        reached = self.table.filter(pc.field("radius") >= radius)
        unlabelled = reached["label"].null_count if self.manifest.get("labelled", True) else 0
        return (len(reached) - unlabelled) / len(self.indexes)

    def export(self, path: str | os.PathLike[str], format: str | None = None) -> None:
        """Write the rows as `csv`, or as the field's `tsv` table. The default follows the file's ending."""
        target = as_place(path)
        if (format := export.format_of(target, format)) == "tsv":
            self._need_certificates("tsv table; export it as CSV")
        export.write(self.table, target, format, self.manifest["job"])

    def classifier(self, **sampling: Any) -> "SmoothedClassifier":
        """The smoothed classifier that this run's certificates are about. It loads, and so runs, the job's model."""
        from tss_ray.certification.deployment import smoothed_classifier
        from tss_ray.jobs.fetching import fetched
        from tss_ray.models import ModelSpec

        self._need_certificates("certified classifier")
        job = self.manifest["job"]
        model = fetched(ModelSpec.parse(job["model"], "model")).model_dump()
        largest_radius = pc.max(self.table["radius"]).as_py()
        return smoothed_classifier(self.manifest | {"job": job | {"model": model}}, largest_radius, **sampling)

    def _need_certificates(self, wanted: str) -> None:
        if self.manifest["kind"] != "certify":
            raise InputError(f"{self.out} is a run of tss {self.manifest['kind']}, which has no {wanted}")


class _Damaged(InputError):
    pass


class NoRun(InputError):
    """There is no run at that place, as opposed to a damaged one."""


def load(out: str | os.PathLike[str] | S3Path) -> Run:
    """Open a finished, stopped or running run, in a folder or at `s3://BUCKET/PREFIX`."""
    folder = as_place(out)
    if isinstance(folder, Path):
        folder = folder.expanduser().absolute()
    manifest = read_manifest(folder)
    schema = KINDS[manifest["kind"]].schema
    parts = [read_part(path, schema) for path in part_files(folder)]
    table = pa.concat_tables([schema.empty_table(), *parts]).sort_by("index").combine_chunks()
    if len(table["index"].unique()) != len(table):
        raise InputError(f"{folder / RESULTS} holds an image twice; were files copied into it?")
    return Run(folder, manifest, table)


def read_manifest(out: Place) -> dict[str, Any]:
    try:
        return _manifest_at(out, MANIFEST)
    except _Damaged as error:
        try:
            manifest = _manifest_at(out, SPARE_MANIFEST)
        except InputError:
            raise InputError(f"{error}. The rows in {out / RESULTS} still open as plain Parquet") from None
        logging.getLogger("tss_ray").warning("%s; its spare copy is used", error)
        return manifest


def _manifest_at(out: Place, name: str) -> dict[str, Any]:
    path = out / name
    try:
        manifest = json.loads(read_whole(path))
    except (FileNotFoundError, NotADirectoryError):
        raise NoRun(f"{out} is not a run: it has no {MANIFEST}") from None
    except (OSError, ValueError) as error:
        raise _Damaged(f"{path} cannot be read: {one_line(error)}") from None
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise InputError(f"{path} has format {version}, from a newer tss_ray; upgrade to open it")
    if version != FORMAT or not {"job", "fingerprint", "selection", "state"} <= manifest.keys():
        raise _Damaged(f"{path} was not written by tss_ray, or is damaged")
    if manifest.get("kind") not in KINDS:
        raise InputError(f"{path} is a run of the unknown kind {manifest.get('kind')!r}; a newer tss_ray may open it")
    return manifest


def part_files(out: Place) -> list[Place]:
    return sorted(path for path in (out / RESULTS).glob("part-*.parquet") if path.stem[5:].isdecimal())


def read_part(path: Place, schema: pa.Schema) -> pa.Table:
    try:
        return verified(read_whole(path)).select(schema.names).cast(schema)
    except InputError:  # S3 did not answer, which says nothing about the file
        raise
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"{path} is damaged ({one_line(error, 120)}); delete it, and the job redoes its images"
        ) from None
