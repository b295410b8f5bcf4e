"""`tss compare`: print how a run differs from an earlier one."""

import json
from typing import Any

from tss_ray.cli.gate import UNMET
from tss_ray.cli.summary import Lines
from tss_ray.cli.terminal import Terminal
from tss_ray.comparison import LEVEL, compare

_LISTED_IMAGES = 20


def compare_and_report(old: str, new: str, as_json: bool, common: bool = False) -> int:
    """Returns the exit status."""
    comparison = compare(old, new, common=common)
    if as_json:
        print(json.dumps(comparison))
    else:
        Terminal().table(
            _counts(comparison) + _differences(comparison) + _changes(comparison) + _conclusion(comparison)
        )
    return UNMET if comparison["drop"] else 0


def _counts(comparison: dict[str, Any]) -> Lines:
    images = f"{comparison['paired']:,} in both"
    if comparison["only_old"] or comparison["only_new"]:
        images += (
            f"; {comparison['only_old']:,} only in the old run, and {comparison['only_new']:,} only in the new one"
        )
    if comparison["old_errors"]:
        images += f"; {comparison['old_errors']:,} were errors in the old run, and count for neither"
    passed = "Certified" if comparison["kind"] == "certify" else "Held"
    return [
        ("Images", images),
        (passed, f"{comparison['old_certified']:,} before, {comparison['new_certified']:,} now"),
    ]


def _differences(comparison: dict[str, Any]) -> Lines:
    return [
        ("Differs in", f"{key}: {json.dumps(values['old'])} before, {json.dumps(values['new'])} now")
        for key, values in comparison["differences"].items()
    ]


def _changes(comparison: dict[str, Any]) -> Lines:
    lines = []
    for title, changes in (("Better", comparison["better"]), ("Worse", comparison["worse"])):
        doubtful = sum(not change["proven"] for change in changes)
        chance = f", of which {doubtful:,} may be the chance of the votes" if doubtful else ""
        lines.append((title, f"{len(changes):,}{chance}"))
    proven_first = sorted(comparison["worse"], key=lambda change: not change["proven"])
    lines += [
        ("", f"{change['name']}: {change['new']}, {change['reason']}") for change in proven_first[:_LISTED_IMAGES]
    ]
    if len(proven_first) > _LISTED_IMAGES:
        lines.append(("", "--json lists them all"))
    return lines


def _conclusion(comparison: dict[str, Any]) -> Lines:
    if comparison["drop"]:
        return [("DROP" if cause == "loss" else "FAILED", text) for cause, text in comparison["failures"].items()]
    if len(comparison["worse"]) > len(comparison["better"]):
        chance = f"p = {comparison['p_value']:.2g}, against {LEVEL:g}"
        return [("No drop shown", f"the chance of the votes could explain the loss ({chance})")]
    return [("No drop", "on these images, at least as many got better as got worse")]
