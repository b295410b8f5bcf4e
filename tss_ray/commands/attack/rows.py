"""An attack run's columns and headline figures (docs/attacks.md)."""

from collections import Counter
from statistics import fmean, median
from typing import Any

import pyarrow as pa

from tss_ray.runs.requirements import required_of, unmet
from tss_ray.runs.rows import ERROR, Row
from tss_ray.stats.confidence import rate_interval

BROKEN, HELD, NOT_ATTACKED = "broken", "held", "not attacked"
ALL_METHODS = "all"

_BREAK = pa.struct(
    [
        ("model", pa.string()),
        ("method", pa.string()),
        ("sets", pa.list_(pa.int64())),  # those that hold the witness: 0 is the threat, 1 the first of `beyond`
        ("witness", pa.string()),  # JSON
    ]
)
_CORRUPTED = pa.struct(
    [
        ("name", pa.string()),
        ("severity", pa.int64()),
        ("label", pa.int64()),
        ("prediction", pa.int64()),
        ("plain_prediction", pa.int64()),
    ]
)
SCHEMA = pa.schema(
    [
        ("index", pa.int64()),
        ("name", pa.string()),
        ("label", pa.int64()),
        ("prediction", pa.int64()),
        ("verdict", pa.string()),  # within the job's threat, of the smoothed model; of the plain one if it is alone
        ("reason", pa.string()),
        ("witness", pa.string()),
        ("samples", pa.int64()),
        ("seconds", pa.float64()),
        ("target", pa.int64()),  # the class that the verdict is about
        ("plain_prediction", pa.int64()),
        ("plain_verdict", pa.string()),
        ("digest", pa.string()),
        ("breaks", pa.list_(_BREAK)),
        ("corruptions", pa.list_(_CORRUPTED)),
        ("picture", pa.binary()),  # these two for broken images only
        ("witness_picture", pa.binary()),
    ]
)
PREDICTIONS = {"smoothed": "prediction", "plain": "plain_prediction"}


def summarise(table: pa.Table, selected: int, manifest: dict[str, Any]) -> dict[str, Any]:
    """Shares are of all selected images, so errors and unfinished images count against them. Clean accuracy is
    of the finished images.

    `sets` has, for the threat and then each wider set, {"threat": …, MODEL: {METHOD or "all": the share that held}}.
    `corruptions` has {"name", "severity", MODEL: accuracy} for each corrupted set.
    `certification` is None, or the comparison that `attacks.comparison.Certificates.compare` describes.
    """
    settings, labelled = manifest["fingerprint"]["attack"], manifest["labelled"]
    models, methods = settings["models"], settings["methods"]
    verdicts = Counter(table["verdict"].to_pylist())
    rows = [row for row in table.drop_columns(["picture", "witness_picture"]).to_pylist() if row["verdict"] != ERROR]
    counted = [row for row in rows if row["label"] is not None or not labelled]
    samples = [row["samples"] for row in rows]

    def shares(model: str, number: int) -> dict[str, float]:
        return {method: _held(counted, model, method, number) / selected for method in (*methods, ALL_METHODS)}

    def empirical(model: str) -> float | None:
        return shares(model, 0)[ALL_METHODS] if labelled and methods and model in models else None

    def clean(model: str) -> float | None:
        right = sum(row[PREDICTIONS[model]] == row["label"] for row in counted)
        return right / len(table) if labelled and len(table) and model in models else None

    accuracy = empirical("smoothed")
    figures = {
        "state": manifest["state"],
        "images": selected,
        "broken": verdicts[BROKEN],
        "held": verdicts[HELD],
        "errors": verdicts[ERROR],
        "unfinished": selected - len(table),
        "empirical_accuracy": accuracy,
        "empirical_accuracy_interval": None
        if accuracy is None
        else rate_interval(round(accuracy * selected), selected),
        "plain_empirical_accuracy": empirical("plain"),
        "smoothed_accuracy": clean("smoothed"),
        "plain_accuracy": clean("plain"),
        "sets": [
            {"threat": threat} | {model: shares(model, number) for model in models}
            for number, threat in enumerate(settings["sets"] if methods else [])
        ],
        "corruptions": _corruption_accuracies(rows, models, selected),
        "certification": manifest.get("certification"),
        "median_samples": float(median(samples)) if samples else None,
        "mean_samples": fmean(samples) if samples else None,
        "seconds": manifest.get("seconds"),
    }
    return figures | {"unmet": _unmet(figures, manifest["job"])}


def summarise_list(worst_rows: pa.Table, selected: int, manifest: dict[str, Any]) -> dict[str, Any]:
    """For a job's `threats`, from each image's worst row. An image counts if it held against every one of them."""
    verdicts = Counter(worst_rows["verdict"].to_pylist())
    rows = worst_rows.select(["verdict", "label"]).to_pylist()
    right = sum(row["verdict"] == HELD and row["label"] is not None for row in rows)
    figures = {
        "state": manifest["state"],
        "images": selected,
        "broken": verdicts[BROKEN],
        "held": verdicts[HELD],
        "errors": verdicts[ERROR],
        "unfinished": selected - len(worst_rows),
        _headline_key(manifest["job"]): right / selected if manifest["labelled"] else None,
    }
    return figures | {"unmet": _unmet(figures, manifest["job"])}


def _headline_key(job: dict[str, Any]) -> str:
    """The accuracy of the model that the verdicts are about."""
    only_plain = job.get("attack", {}).get("models") == ["plain"]
    return "plain_empirical_accuracy" if only_plain else "empirical_accuracy"


def _unmet(figures: dict[str, Any], job: dict[str, Any]) -> dict[str, float]:
    required = required_of("attack", job)
    if "empirical_accuracy" in required:
        required[_headline_key(job)] = required.pop("empirical_accuracy")
    return unmet(required, figures)


def _held(rows: list[Row], model: str, method: str, number: int) -> int:
    return sum(
        not any(
            each["model"] == model and method in (each["method"], ALL_METHODS) and number in each["sets"]
            for each in row["breaks"]
        )
        for row in rows
    )


def _corruption_accuracies(rows: list[Row], models: list[str], selected: int) -> list[dict[str, Any]]:
    """An abstention is not a right answer."""
    right: dict[tuple[str, int], Counter[str]] = {}
    for row in rows:
        for each in row["corruptions"] or ():
            right.setdefault((each["name"], each["severity"]), Counter()).update(
                model for model in models if each["label"] is not None and each[PREDICTIONS[model]] == each["label"]
            )
    return [
        {"name": name, "severity": severity} | {model: counts[model] / selected for model in models}
        for (name, severity), counts in sorted(right.items())
    ]
