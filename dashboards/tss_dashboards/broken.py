"""Which certificates an attack has broken. A report says so before anything else."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tss_dashboards.blocks import Block, Note, Section, Table
from tss_dashboards.identity import BEHAVIOUR_TOLERANCE, CLASSIFIER
from tss_dashboards.phrases import counted, whole
from tss_dashboards.runs import RunData
from tss_dashboards.wording import printable, witness_phrase

Breaks = dict[int, dict[str, Any]]  # by the image's index: its name, and the attack's method and witness

_SETTINGS = ("padding", "geometry")  # of a threat
_IMAGE = ["index", "digest", "target"]


def with_breaks(runs: dict[str, RunData]) -> dict[str, RunData]:
    """Each attack and certification, with what the attacks among these runs found."""
    found = dict(runs)
    for title, attack in runs.items():
        if attack.kind != "attack":
            continue
        compared = attack.summary["certification"] or {}
        stored = {each["index"]: each for each in compared.get("contradictions", [])}
        found[title] = replace(attack, broken=stored, tried=compared.get("certified", 0))
        for name, run in runs.items():
            if run.kind == "certify" and _same_classifier(attack, run):
                tried, broken = _outcome(attack, run, stored if compared.get("threat") == run.job["threat"] else {})
                for each in (title, name):
                    known = found[each]
                    found[each] = replace(known, broken=known.broken | broken, tried=max(known.tried, tried))
    return found


def alarm(runs: dict[str, RunData]) -> list[Section]:
    rows = [
        [title, whole(index), printable(each["name"]), each["method"], witness_phrase(each["witness"], run.description)]
        for title, run in runs.items()
        if run.kind == "attack"
        for index, each in sorted(run.broken.items())
    ]
    text = (
        f"The attack broke {counted(len(rows), 'certificate')}, confirmed on fresh votes. Chance alone explains "
        "at most about the share of the images that the guarantee states; beyond that, do not rely on the "
        "certification."
    )
    header = ["Attack", "Index", "Name", "Method", "Witness"]
    table = Table("Broken certificates", header, rows, "lrlll", wide=True, keys=2)
    blocks: list[Block] = [Note(text, "alarm", "Broken certificates"), table]
    return [Section("Broken certificates", "An attack contradicts a certification", blocks)] if rows else []


def notes(run: RunData) -> list[Block]:
    if run.broken:
        text = (
            f"An attack broke {counted(len(run.broken), 'certificate')}. The guarantee is untrue for those images, "
            "and the certified figures below still count them."
        )
        return [Note(text, "alarm", "Broken certificates")]
    text = f"None was broken, of {counted(run.tried, 'certificate')} that an attack tried."
    return [Note(text, title="Attacked")] if run.tried else []


def _same_classifier(attack: RunData, run: RunData) -> bool:
    """By content, since folders move."""
    ours, theirs = attack.manifest["fingerprint"], run.manifest["fingerprint"]
    attacked = "smoothed" in ours["attack"]["models"] and ours["attack"]["methods"]
    one, other = (each.manifest.get("behaviour") for each in (attack, run))
    if one and other and one["shape"] == other["shape"]:
        apart = np.abs(np.subtract(one["sketch"], other["sketch"])).max()
        if apart > BEHAVIOUR_TOLERANCE * np.abs(other["sketch"]).max() or one["packed"] != other["packed"]:
            return False
    masks = [(job["threat"].keys(), *map(job["threat"].get, _SETTINGS)) for job in (attack.job, run.job)]
    return bool(attacked) and masks[0] == masks[1] and all(ours.get(key) == theirs.get(key) for key in CLASSIFIER)


def _within(threat: dict[str, Any], witness: str) -> bool:
    return all(_holds(threat[key], value) for key, value in json.loads(witness).items() if key not in _SETTINGS)


def _holds(allowed: Any, value: Any) -> bool:
    if isinstance(allowed, dict):
        return all(map(_holds, allowed.values(), value))
    if isinstance(allowed, int):  # a setting, which 0 leaves out
        return value in (0, allowed)
    return (
        allowed[0] <= value <= allowed[1] if isinstance(allowed, list) else np.linalg.norm(np.ravel(value)) <= allowed
    )


def _outcome(attack: RunData, run: RunData, stored: Breaks) -> tuple[int, Breaks]:
    """How many certificates were tried, and those broken. From the rows too: an attack stores its comparison last."""
    claims = run.table.select([*_IMAGE, "verdict", "radius"])
    claims = claims.filter((pc.field("verdict") == "certified") | pc.field("radius").is_valid())
    by_image = {tuple(row[key] for key in _IMAGE): row for row in claims.to_pylist()}
    tried, broken = 0, {}
    for row in attack.table.select([*_IMAGE, "name", "breaks"]).to_pylist():
        if not (claim := by_image.get(tuple(row[key] for key in _IMAGE))):
            continue
        if claim["verdict"] == "certified":
            tried += 1
            for each in row["breaks"]:
                if each["model"] == "smoothed" and _within(run.job["threat"], each["witness"]):
                    broken[row["index"]] = each | {"name": row["name"]}
        if (each := stored.get(row["index"])) and each["radius"] == claim["radius"]:
            broken[row["index"]] = each
    return tried, broken
