"""`tss compare`: print how a run differs from an earlier one."""

import json
from typing import Any

from tss_ray.cli.gate import UNMET
from tss_ray.cli.terminal import Terminal
from tss_ray.comparison import LEVEL, compare

Lines = list[tuple[str, str]]

_LISTED = 20


def compare_and_report(old: str, new: str, as_json: bool, common: bool = False) -> int:
    """Returns the exit status."""
    found = compare(old, new, common=common)
    if as_json:
        print(json.dumps(found))
    else:
        Terminal().table(_counts(found) + _differences(found) + _changes(found) + _conclusion(found))
    return UNMET if found["drop"] else 0


def _counts(found: dict[str, Any]) -> Lines:
    images = f"{found['paired']:,} in both"
    if found["only_old"] or found["only_new"]:
        images += f"; {found['only_old']:,} only in the old run, and {found['only_new']:,} only in the new one"
    if found["old_errors"]:
        images += f"; {found['old_errors']:,} were errors in the old run, and count for neither"
    passed = "Certified" if found["kind"] == "certify" else "Held"
    return [("Images", images), (passed, f"{found['old_certified']:,} before, {found['new_certified']:,} now")]


def _differences(found: dict[str, Any]) -> Lines:
    return [
        ("Differs in", f"{key}: {json.dumps(values['old'])} before, {json.dumps(values['new'])} now")
        for key, values in found["differences"].items()
    ]


def _changes(found: dict[str, Any]) -> Lines:
    lines = []
    for title, changes in (("Better", found["better"]), ("Worse", found["worse"])):
        doubtful = sum(not each["proven"] for each in changes)
        chance = f", of which {doubtful:,} may be the chance of the votes" if doubtful else ""
        lines.append((title, f"{len(changes):,}{chance}"))
    proven_first = sorted(found["worse"], key=lambda each: not each["proven"])
    lines += [("", f"{each['name']}: {each['new']}, {each['reason']}") for each in proven_first[:_LISTED]]
    if len(proven_first) > _LISTED:
        lines.append(("", "--json lists them all"))
    return lines


def _conclusion(found: dict[str, Any]) -> Lines:
    if found["drop"]:
        return [("DROP" if cause == "loss" else "FAILED", text) for cause, text in found["failures"].items()]
    if len(found["worse"]) > len(found["better"]):
        chance = f"p = {found['p_value']:.2g}, against {LEVEL:g}"
        return [("No drop shown", f"the chance of the votes could explain the loss ({chance})")]
    return [("No drop", "on these images, at least as many got better as got worse")]
