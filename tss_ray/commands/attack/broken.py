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
from tss_ray.identity import BEHAVIOUR_TOLERANCE, CLASSIFIER
from tss_ray.runs.reader import MANIFEST, StoredRun, read_manifest, read_rows
from tss_ray.runs.rows import Row
from tss_ray.storage import Place, read_whole, save

Breaks = dict[int, dict[str, Any]]  # by the image's index: its `name`, and the attack's `method` and `witness`

_RECORDS = "broken"  # in a certification's folder: what attacks that are stored elsewhere have found
_THREAT_SETTINGS = ("padding", "geometry")
_IMAGE = ["index", "digest", "target"]


class Outcome(NamedTuple):
    tried: int  # certificates
    broken: Breaks


def broken_certificates(run: StoredRun) -> Breaks:
    """By the attack in the certification's own folder, and by any other that named it in `attack.certification`."""
    broken = _recorded(run)
    if attack := attack_inside(run):
        broken |= outcome_of(attack, run).broken
    return broken


def attack_inside(run: StoredRun) -> StoredRun | None:
    folder = run.out / "attack"
    if not (folder / MANIFEST).exists():
        return None
    manifest = read_manifest(folder)
    return StoredRun(folder, manifest, read_rows(folder, SCHEMA)) if manifest["kind"] == "attack" else None


def outcome_of(attack: StoredRun, run: StoredRun) -> Outcome:
    """From the attack's rows too: it may have been killed before it stored its comparison, or have come first."""
    if not _attacks_the_classifier(attack.manifest, run.manifest):
        return Outcome(0, {})
    threat, claims = run.manifest["job"]["threat"], _claims(run)
    compared = attack.manifest.get("certification") or {}
    contradictions = compared.get("contradictions", []) if compared.get("threat") == threat else []
    by_index = {each["index"]: each for each in contradictions}
    tried, broken = 0, {}
    for row in attack.table.select([*_IMAGE, "name", "breaks"]).to_pylist():
        if not (claim := claims.get(_image_of(row))):
            continue
        if claim["verdict"] == "certified":
            tried += 1
            for each in row["breaks"]:
                if each["model"] == "smoothed" and _is_within(threat, each["witness"]):
                    broken[row["index"]] = each | {"name": row["name"]}
        if (each := by_index.get(row["index"])) and each["radius"] == claim["radius"]:
            broken[row["index"]] = each
    return Outcome(tried, broken)


def record_breaks(attack: StoredRun, certification: Place) -> None:
    """Leave the attack's contradictions with a certification in another folder, so that its gates find them."""
    compared = attack.manifest["certification"]
    if not compared["contradictions"] or attack.out == certification / "attack":
        return
    images = {row["index"]: row for row in attack.table.select(_IMAGE).to_pylist()}
    record = {
        "classifier": _classifier_of(attack.manifest),
        "threat": compared["threat"],
        "contradictions": [each | images[each["index"]] for each in compared["contradictions"]],
    }
    content = json.dumps(record, indent=2).encode() + b"\n"
    name = f"{hashlib.sha256(content).hexdigest()[:16]}.json"
    save(certification / _RECORDS / name, content, "an attack has broken its certificates, so do not rely on them")


def _recorded(run: StoredRun) -> Breaks:
    broken: Breaks = {}
    paths: list[Place] = list((run.out / _RECORDS).glob("*.json"))
    for path in sorted(paths, key=str):
        try:
            record = json.loads(read_whole(path))
            about = record["classifier"], record["threat"]
            if about != (_classifier_of(run.manifest), run.manifest["job"]["threat"]):
                continue
            claims = _claims(run)
            broken.update({each["index"]: each for each in record["contradictions"] if _image_of(each) in claims})
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} lists broken certificates, and is damaged ({one_line(error, 120)}); "
                "delete it, and run the attack again"
            ) from None
    return broken


def _claims(run: StoredRun) -> dict[tuple[Any, ...], Row]:
    """The rows that claim something: a certificate, or a radius."""
    rows = run.table.select([*_IMAGE, "verdict", "radius"])
    rows = rows.filter((pc.field("verdict") == "certified") | pc.field("radius").is_valid())
    return {_image_of(row): row for row in rows.to_pylist()}


def _image_of(row: Row) -> tuple[Any, ...]:
    return tuple(row[key] for key in _IMAGE)


def _classifier_of(manifest: dict[str, Any]) -> dict[str, Any]:
    """The threat's keys and settings count too, because they decide the classifier's mask and borders."""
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
    apart = np.abs(np.subtract(one["sketch"], other["sketch"])).max()
    return apart <= BEHAVIOUR_TOLERANCE * np.abs(other["sketch"]).max() and one["packed"] == other["packed"]


def _is_within(threat: dict[str, Any], witness: str) -> bool:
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
