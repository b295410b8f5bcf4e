"""A certification's summary as the lines of a table in the terminal."""

from typing import Any

from tss_ray.wording import duration, level_note, limits, significance_level, threat_in_words

Lines = list[tuple[str, str]]  # a heading, which may be empty, and its text


def summary_lines(manifest: dict[str, Any], summary: dict[str, Any], description: dict[str, Any]) -> Lines:
    return [
        ("Threat", threat_in_words(description)),
        *_accuracy_lines(summary),
        *_guarantee_lines(manifest, description),
        *_cost_lines(summary),
    ]


def under_heading(heading: str, texts: list[str]) -> Lines:
    """A line for each text, with the heading beside the first."""
    return [(heading if position == 0 else "", text) for position, text in enumerate(texts)]


def of_finished(summary: dict[str, Any]) -> str:
    """The words to put after a clean accuracy, which leaves unfinished images out."""
    if not summary["unfinished"]:
        return ""
    return f", of the {summary['images'] - summary['unfinished']:,} finished"


def _accuracy_lines(summary: dict[str, Any]) -> Lines:
    lines = []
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
    if broken := summary.get("broken_certificates"):
        lines.append(("Broken certificates", f"{broken:,}, by an attack; the certified figure still counts them"))
    return lines


def _guarantee_lines(manifest: dict[str, Any], description: dict[str, Any]) -> Lines:
    level = significance_level(manifest)
    lines = [("Guarantee", f"an image gets a false certificate with probability at most {level:g}")]
    if note := level_note(manifest):
        lines.append(("", note))
    return lines + under_heading("Its limits", limits(description, manifest["fingerprint"]["preprocessing"]))


def _cost_lines(summary: dict[str, Any]) -> Lines:
    lines = []
    if summary["median_samples"] is not None:
        passes = f"median {summary['median_samples']:,.0f}, mean {summary['mean_samples']:,.0f}"
        lines.append(("Forward passes", passes))
    time = duration(summary["seconds"])
    if summary["model_time_share"]:
        time += f"; {summary['model_time_share']:.0%} of the workers' time in the model"
    return [*lines, ("Time", time)]
