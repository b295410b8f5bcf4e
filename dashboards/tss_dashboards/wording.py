"""A run's job and figures in plain words. It takes the plain data that a run stores."""

import unicodedata
from typing import Any

from tss_dashboards.coverage import limits


def printable(text: str) -> str:
    """Control characters in a file's name must not steer the terminal."""
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") else char for char in text)


def duration(seconds: float) -> str:
    for size, unit in ((86_400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.{int(seconds < 10 * size)}f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def threat_in_words(threat: dict[str, Any]) -> str:
    parts = []
    for key, allowed in threat.items():
        if key == "translation" and allowed < 1:
            parts.append(f"no shift (translation {allowed:g} is under a pixel)")
        elif key == "translation":
            parts.append(f"translation up to {allowed:g} px ({threat.get('padding', 'wrap')} padding)")
        elif key == "l2":
            parts.append(f"any change of ℓ₂ norm up to {allowed:g}")
        elif key != "padding":
            low, high = allowed
            unit = "°" if key == "rotation" else ""
            parts.append(f"{key} ±{high:g}{unit}" if low == -high else f"{key} from {low:g}{unit} to {high:g}{unit}")
    return ", ".join(parts) + (
        " (blur wraps around the border too)" if {"blur", "translation"} <= threat.keys() else ""
    )


def of_finished(summary: dict[str, Any]) -> str:
    return f", of the {summary['images'] - summary['unfinished']:,} finished" if summary["unfinished"] else ""


def summary_lines(
    job: dict[str, Any], summary: dict[str, Any], preprocessing: dict[str, Any] | None = None
) -> list[tuple[str, str]]:
    lines = [("Threat", threat_in_words(job["threat"]))]
    counted = f"{summary['certified']:,} of {summary['images']:,} images"
    if summary["certified_accuracy"] is None:
        lines.append(("Certified", f"{summary['certified_share']:.1%} ({counted}), as their predicted class"))
    else:
        low, high = summary["certified_accuracy_interval"]
        interval = f"95% interval {low:.1%} to {high:.1%}"
        lines.append(("Certified accuracy", f"{summary['certified_accuracy']:.1%} ({counted}; {interval})"))
    if summary["plain_accuracy"] is not None:
        both = f"{summary['smoothed_accuracy']:.1%} smoothed, {summary['plain_accuracy']:.1%} for the plain model"
        lines.append(("Clean accuracy", both + of_finished(summary)))
    others = [f"{summary[key]:,} {key}" for key in ("refuted", "undecided", "errors", "unfinished") if summary[key]]
    lines.append(("Not certified", ", ".join(others) or "none"))
    lines.append(("Guarantee", f"an image gets a false certificate with probability at most {job['alpha']:g}"))
    lines += [("" if place else "Its limits", text) for place, text in enumerate(limits(job, preprocessing))]
    if summary["median_samples"] is not None:
        lines.append(
            ("Forward passes", f"median {summary['median_samples']:,.0f}, mean {summary['mean_samples']:,.0f}")
        )
    share = summary["model_time_share"]
    lines.append(
        ("Time", duration(summary["seconds"]) + (f"; {share:.0%} of the workers' time in the model" if share else ""))
    )
    return lines
