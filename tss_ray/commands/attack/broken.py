"""Which certificates of a stored run an attack has broken. This needs neither torch nor Ray.

Runs are matched by their classifier and images, never by their paths, since folders move.
"""

import hashlib
import json
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from tss_ray.commands.attack.rows import SCHEMA
from tss_ray.errors import InputError, one_line
from tss_ray.identity import CLASSIFIER, same_behaviour
from tss_ray.runs.reader import MANIFEST, StoredRun, read_manifest, read_rows
from tss_ray.runs.rows import Row
from tss_ray.storage import Place, read_whole, save

Breaks = dict[int, dict[str, Any]]  # by the image's index: its `name`, and the attack's `method` and `witness`

_RECORDS = "broken"  # in a certification's folder: what attacks that are stored elsewhere have found
_THREAT_SETTINGS = ("padding", "geometry")
_IMAGE_COLUMNS = ["index", "digest", "target"]  # two rows are about one image and class if these agree


class Outcome(NamedTuple):
    """What one attack did to a certification."""

    tried: int  # the number of certified images that it attacked
    broken: Breaks


def broken_certificates(run: StoredRun) -> Breaks:
    """Gathers the breaks by the attack in a certification's folder, and by any other attack that named it."""
    broken = _recorded_breaks(run)
    if attack := attack_inside(run):
        broken |= outcome_of(attack, run).broken
    return broken


def attack_inside(run: StoredRun) -> StoredRun | None:
    """Opens the attack in a certification's folder, if there is one."""
    folder = run.out / "attack"
    if not (folder / MANIFEST).exists():
        return None
    manifest = read_manifest(folder)
    return StoredRun(folder, manifest, read_rows(folder, SCHEMA)) if manifest["kind"] == "attack" else None


def outcome_of(attack: StoredRun, run: StoredRun) -> Outcome:
    """Finds the certificates that an attack has broken, from its stored comparison and from its rows.

    The rows count too, because it may have been killed before it stored a comparison, or have come first.
    """
    if not _attacks_the_classifier(attack.manifest, run.manifest):
        return Outcome(0, {})
    threat = run.manifest["job"]["threat"]
    certificates = _certificates(run)
    contradictions = _stored_contradictions(attack, threat)
    tried = 0
    broken = {}
    for row in attack.table.select([*_IMAGE_COLUMNS, "name", "breaks"]).to_pylist():
        certificate = certificates.get(_image_key(row))
        if certificate is None:
            continue
        if certificate["verdict"] == "certified":
            tried += 1
            for entry in row["breaks"]:
                if entry["model"] == "smoothed" and _is_within(threat, entry["witness"]):
                    broken[row["index"]] = entry | {"name": row["name"]}
        contradiction = contradictions.get(row["index"])
        if contradiction and contradiction["radius"] == certificate["radius"]:
            broken[row["index"]] = contradiction
    return Outcome(tried, broken)


def is_attack_on(attack: StoredRun, run: StoredRun) -> bool:
    """Says whether an attack is on a certification's smoothed classifier, and within the same threat."""
    has_same_threat = attack.manifest["job"]["threat"] == run.manifest["job"]["threat"]
    return has_same_threat and _attacks_the_classifier(attack.manifest, run.manifest)


def record_breaks(attack: StoredRun, certification: Place) -> None:
    """Leaves the attack's contradictions with a certification in another folder, so that its gates find them."""
    comparison = attack.manifest["certification"]
    if not comparison["contradictions"] or attack.out == certification / "attack":
        return
    images = {row["index"]: row for row in attack.table.select(_IMAGE_COLUMNS).to_pylist()}
    record = {
        "classifier": _classifier_of(attack.manifest),
        "threat": comparison["threat"],
        "contradictions": [entry | images[entry["index"]] for entry in comparison["contradictions"]],
    }
    content = json.dumps(record, indent=2).encode() + b"\n"
    name = f"{hashlib.sha256(content).hexdigest()[:16]}.json"
    save(certification / _RECORDS / name, content, "an attack has broken its certificates, so do not rely on them")


def _stored_contradictions(attack: StoredRun, threat: dict[str, Any]) -> Breaks:
    """Returns the contradictions of the attack's own comparison, if that was with a certification of this threat."""
    comparison = attack.manifest.get("certification") or {}
    if comparison.get("threat") != threat:
        return {}
    return {entry["index"]: entry for entry in comparison.get("contradictions", [])}


def _recorded_breaks(run: StoredRun) -> Breaks:
    """Reads what `record_breaks` has left with a certification, and keeps what is about its present rows."""
    broken: Breaks = {}
    paths: list[Place] = list((run.out / _RECORDS).glob("*.json"))
    for path in sorted(paths, key=str):
        try:
            record = json.loads(read_whole(path))
            about = record["classifier"], record["threat"]
            if about != (_classifier_of(run.manifest), run.manifest["job"]["threat"]):
                continue
            certificates = _certificates(run)
            for entry in record["contradictions"]:
                if _image_key(entry) in certificates:
                    broken[entry["index"]] = entry
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} lists broken certificates, and is damaged ({one_line(error, 120)}); "
                "delete it, and run the attack again"
            ) from None
    return broken


def _certificates(run: StoredRun) -> dict[tuple[Any, ...], Row]:
    """Returns the rows that are certified or have a radius, by `_image_key`."""
    rows = run.table.select([*_IMAGE_COLUMNS, "verdict", "radius"])
    rows = rows.filter((pc.field("verdict") == "certified") | pc.field("radius").is_valid())
    return {_image_key(row): row for row in rows.to_pylist()}


def _image_key(row: Row) -> tuple[Any, ...]:
    return tuple(row[column] for column in _IMAGE_COLUMNS)


def _classifier_of(manifest: dict[str, Any]) -> dict[str, Any]:
    """Identifies a run's smoothed classifier. The threat's keys and settings count: they fix its mask and borders."""
    threat = manifest["job"]["threat"]
    borders = {"keys": sorted(threat)} | {key: threat.get(key) for key in _THREAT_SETTINGS}
    return {key: manifest["fingerprint"].get(key) for key in CLASSIFIER} | {"threat": borders}


def _attacks_the_classifier(attack: dict[str, Any], certification: dict[str, Any]) -> bool:
    settings = attack["fingerprint"]["attack"]
    if "smoothed" not in settings["models"] or not settings["methods"]:
        return False
    same_settings = _classifier_of(attack) == _classifier_of(certification)
    return same_settings and _behave_alike(attack.get("behaviour"), certification.get("behaviour"))


def _behave_alike(one: dict[str, Any] | None, other: dict[str, Any] | None) -> bool:
    if not (one and other and one["shape"] == other["shape"]):
        return True
    return same_behaviour(other, one)


def _is_within(threat: dict[str, Any], witness: str) -> bool:
    """Says whether a witness lies in a threat. It works on the stored JSON, since `Threat` would import torch."""
    values = {key: value for key, value in json.loads(witness).items() if key not in _THREAT_SETTINGS}
    return all(_is_allowed(value, threat[key]) for key, value in values.items())


def _is_allowed(value: Any, allowed: Any) -> bool:
    if isinstance(allowed, dict):  # a range for each part of the value
        return all(map(_is_allowed, value, allowed.values()))
    if isinstance(allowed, int):  # a setting, which 0 leaves out
        return value in (0, allowed)
    if isinstance(allowed, list):
        return allowed[0] <= value <= allowed[1]
    return np.linalg.norm(np.ravel(value)) <= allowed
