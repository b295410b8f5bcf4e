"""A certification's columns and headline figures."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tss_ray.commands.certify.diagnosis import deployment_needs, limited_by
from tss_ray.runs.requirements import required_of, unmet
from tss_ray.runs.rows import ERROR, added_column, count_verdicts
from tss_ray.stats.confidence import rate_interval
from tss_ray.wording import significance_level

SCHEMA = pa.schema(
    [
        ("index", pa.int64()),
        ("name", pa.string()),
        ("label", pa.int64()),
        ("prediction", pa.int64()),
        ("verdict", pa.string()),
        ("reason", pa.string()),
        ("radius", pa.float64()),
        ("witness", pa.string()),  # JSON
        ("samples", pa.int64()),
        ("seconds", pa.float64()),
        ("target", pa.int64()),  # the class that the verdict is about
        ("plain_prediction", pa.int64()),
        ("model_seconds", pa.float64()),
        ("digest", pa.string()),  # of the stored image
        ("win_rates", pa.list_(pa.struct([("at", pa.float64()), ("wins", pa.int64()), ("votes", pa.int64())]))),
        ("picture", pa.binary()),  # these two for refuted images only
        ("witness_picture", pa.binary()),
        added_column("win_rate", pa.float64()),
        added_column("clean_votes", pa.int64()),
    ]
)


def summarise(table: pa.Table, selected: int, manifest: dict[str, Any]) -> dict[str, Any]:
    """Returns a certification's headline figures (docs/results.md).

    Certified shares are of all selected images, so errors and unfinished images count against them. Clean accuracy is
    of the finished images: it is a measurement, where the others are lower bounds.
    """
    verdicts = count_verdicts(table)
    labelled = manifest.get("labelled", True)
    samples = table["samples"].drop_null().to_numpy()
    certified_with_label = _count(pc.and_(pc.equal(table["verdict"], "certified"), table["label"].is_valid()))
    timed = table.select(["seconds", "model_seconds"]).filter(table["model_seconds"].is_valid())

    def accuracy(column: str) -> float | None:
        if not labelled or not len(table):
            return None
        return _count(pc.equal(table[column], table["label"])) / len(table)

    figures = {
        "state": manifest["state"],
        "images": selected,
        "certified": verdicts["certified"],
        "refuted": verdicts["refuted"],
        "undecided": verdicts["undecided"],
        "errors": verdicts[ERROR],
        "unfinished": selected - len(table),
        "certified_share": verdicts["certified"] / selected,
        "certified_accuracy": certified_with_label / selected if labelled else None,
        "certified_accuracy_interval": rate_interval(certified_with_label, selected) if labelled else None,
        "smoothed_accuracy": accuracy("prediction"),
        "plain_accuracy": accuracy("plain_prediction"),
        "median_samples": float(np.median(samples)) if len(samples) else None,
        "mean_samples": float(np.mean(samples)) if len(samples) else None,
        "seconds": manifest.get("seconds"),
        "model_time_share": _sum(timed, "model_seconds") / _sum(timed, "seconds") if len(timed) else None,
        "alpha": significance_level(manifest),
        "limited_by": limited_by(table),
        "deployment": deployment_needs(table),
    }
    return figures | {"unmet": unmet(required_of("certify", manifest["job"]), figures)}


def _count(truths: pa.ChunkedArray) -> int:
    return pc.sum(truths, min_count=0).as_py()


def _sum(table: pa.Table, column: str) -> float:
    return float(table[column].to_numpy().sum())
