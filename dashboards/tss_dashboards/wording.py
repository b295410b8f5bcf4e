"""A run's job and figures in plain words. It takes the plain data that a run stores."""

import json
import unicodedata
from typing import Any

import numpy as np

UNCHANGED = "unchanged image"
LIMITERS = {
    "model": "the model is wrong anyway",
    "noise": "it fails under the noise",
    "threat": "it fails under the threat",
    "margin": "its majority is too thin to prove within the budget",
    "budget": "the budget ran out",
}


def printable(text: str) -> str:
    """Control characters in a file's name must not steer the terminal."""
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cs") else char for char in text)


def duration(seconds: float) -> str:
    for size, unit in ((86_400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:.{int(seconds < 10 * size)}f} {unit}"
    return f"{max(seconds, 1):.0f} s"


def threat_in_words(description: dict[str, Any], threat: dict[str, Any] | None = None) -> str:
    """The run's own threat, or another that it speaks of."""
    return printable(next(each["words"] for each in description["threats"] if threat in (None, each["threat"])))


def changes_nothing(witness: str, description: dict[str, Any]) -> bool:
    """Whether each key is at its identity. An image that fails there fails through no fault of the threat."""
    values, keys = json.loads(witness), description["keys"]
    return all(_is_identity(values[key], names.get("identity")) for key, names in keys.items() if key in values)


def _is_identity(value: Any, identity: Any) -> bool:
    """None stands for a part that may have any value, such as the direction of a streak of no length."""
    if isinstance(identity, list):
        return all(own in (None, part) for own, part in zip(identity, value, strict=True))
    return bool(np.all(np.array(value) == identity))


def witness_phrase(witness: str, description: dict[str, Any], digits: str = ".4g") -> str:
    if changes_nothing(witness, description):
        return f"the {UNCHANGED} (the model or the noise is at fault)"
    return change_phrase(witness, description, digits)


def change_phrase(witness: str, description: dict[str, Any], digits: str = ".4g") -> str:
    """The values of the threat's keys."""
    parts, values = [], json.loads(witness)
    for key in filter(values.__contains__, description["keys"]):
        names, value = description["keys"][key], np.array(values[key])
        if isinstance(values[key], bool):
            parts.append(key)
        elif not names["noun"]:
            parts.append(f"{key} {float(value):{digits}}{names['unit']}")
        elif value.ndim == 1:
            parts.append(f"{names['noun']} = ({', '.join(format(each, digits) for each in value.tolist())})")
        else:
            parts.append(f"{names['noun']} of norm {np.linalg.norm(value):.4g}")
    return printable(", ".join(parts))


def limits(description: dict[str, Any], preprocessing: dict[str, Any]) -> list[str]:
    """What a certificate leaves out. It stands wherever the guarantee does."""
    sentences, resize, size = list(description["limits"]), preprocessing.get("resize"), preprocessing.get("size")
    squashed = isinstance(resize, list | tuple)
    steps = [f"squashed to {resize[0]} by {resize[1]}"] if isinstance(resize, list | tuple) else []
    steps += [f"resized to a shorter side of {resize}"] if resize and not squashed else []
    if size and size != resize:
        steps.append(f"{'cropped' if resize else 'resized and cropped'} to {size[0]} by {size[1]}")
    if done := " and ".join(steps):
        sentences.append(f"Changes apply after the image is {done}; changes to the original are not covered.")
    if not description["exact"]:
        sentences.append("The deployed classifier samples its votes, so it may abstain on a certified image.")
    return sentences


def level(manifest: dict[str, Any]) -> float:
    """The most chance that an image has a false certificate: alpha for each attempt, by the union bound."""
    return min(manifest["job"]["alpha"] * manifest.get("attempts", 1), 1)


def level_note(manifest: dict[str, Any]) -> str:
    if (attempts := manifest.get("attempts", 1)) == 1:
        return ""
    return f"That is {attempts} times alpha, because undecided images were tried again with a larger max_samples."


def limiting(summary: dict[str, Any]) -> str:
    counts = sorted((summary.get("limited_by") or {}).items(), key=lambda each: -each[1])
    text = "; ".join(f"{LIMITERS[cause]} on {count:,}" for cause, count in counts if count)
    return text and f"Of the images that are not certified, {text}."


def deploying(summary: dict[str, Any]) -> str:
    if not (needs := summary.get("deployment")):
        return ""
    latency = f"{needs['seconds'] * 1000:,.3g} ms" if needs["seconds"] < 0.9995 else f"{needs['seconds']:,.1f} s"
    return (
        f"With {needs['votes']:,} forward pass{'es' if needs['votes'] > 1 else ''} an image, expect about {latency} on "
        f"one of this run's workers, and abstentions on {needs['abstaining']:.1%} of clean images; "
        "changed images may need more."
    )


def attacked_models(description: dict[str, Any], manifest: dict[str, Any]) -> list[str]:
    """Without noise the smoothed model is the plain one, and is not shown a second time."""
    models = manifest["fingerprint"]["attack"]["models"]
    return models if description["smoothed"] else models[-1:]


def unmet(summary: dict[str, Any]) -> str:
    """Each requirement that a certification or an attack has missed."""
    missed = summary.get("unmet") or {}
    return "; ".join(_shortfall(key, summary.get(key) or 0, bound) for key, bound in missed.items())


def _shortfall(key: str, figure: float, bound: float) -> str:
    if key == "broken_certificates":  # the one bound that is a maximum
        return f"{key} is {figure:,}, and at most {bound:,} are allowed"
    return f"{key} is {figure:,.8g}, under the {bound:,.8g} required"


def why_it_won(summary: dict[str, Any]) -> str:
    if not (winner := summary["winner"]):
        return ""
    others = [each for each in summary["trials"] if each["state"] == "finished" and each["trial"] != winner["trial"]]
    if not others:
        return "It is the only trial that saw every validation image."
    if not (tied := [each["votes"] for each in others if each["certified"] == winner["certified"]]):
        runner_up = max(each["certified"] for each in others)
        return f"It certified the most validation images: {winner['certified']:,}, against {runner_up:,} for the next."
    tie = f"{len(tied) + 1} trials tied at {winner['certified']:,} certified"
    if min(tied) == winner["votes"]:
        return f"{tie}, and it is the earliest of those that took the fewest votes."
    return f"{tie}, and it took the fewest votes: {winner['votes']:,}, against {min(tied):,} for the next."


def of_finished(summary: dict[str, Any]) -> str:
    return f", of the {summary['images'] - summary['unfinished']:,} finished" if summary["unfinished"] else ""


def summary_lines(
    manifest: dict[str, Any], summary: dict[str, Any], description: dict[str, Any]
) -> list[tuple[str, str]]:
    left_out = limits(description, manifest["fingerprint"]["preprocessing"])
    lines = [("Threat", threat_in_words(description))]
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
    lines.append(("Guarantee", f"an image gets a false certificate with probability at most {level(manifest):g}"))
    lines += [("", level_note(manifest))] if level_note(manifest) else []
    lines += [("" if place else "Its limits", text) for place, text in enumerate(left_out)]
    if summary["median_samples"] is not None:
        lines.append(
            ("Forward passes", f"median {summary['median_samples']:,.0f}, mean {summary['mean_samples']:,.0f}")
        )
    share = summary["model_time_share"]
    lines.append(
        ("Time", duration(summary["seconds"]) + (f"; {share:.0%} of the workers' time in the model" if share else ""))
    )
    return lines
