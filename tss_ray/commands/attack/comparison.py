"""Setting an attack beside a certification run. The attack is told what was certified, and never the witnesses."""

import json
from dataclasses import dataclass
from typing import Any, Self

from tss_ray.commands.attack.rows import HELD
from tss_ray.commands.certify import rows as certificate_rows
from tss_ray.config.attack_section import NO_CERTIFICATION, AttackSpec
from tss_ray.errors import InputError
from tss_ray.identity import CLASSIFIER
from tss_ray.models.behaviour import CHANGED, behaves_as_stored
from tss_ray.runs.execution.task import Plan
from tss_ray.runs.reader import MANIFEST, StoredRun, read_manifest, read_rows
from tss_ray.runs.rows import ERROR, Row
from tss_ray.storage import as_place
from tss_ray.threats.threat import Threat
from tss_ray.wording import witness_phrase

_COLUMNS = ["index", "name", "label", "digest", "verdict", "target", "radius"]
_ADVICE = "name another run in attack.certification, or set it to none"


@dataclass(frozen=True)
class Claim:
    verdict: str
    target: int | None
    radius: float | None


@dataclass(frozen=True)
class Certificates:
    out: str
    threat: Threat
    radius_key: str | None
    by_index: dict[int, Claim]  # the selected images that the run finished

    @classmethod
    def find(cls, plan: Plan, spec: AttackSpec) -> Self | None:
        """InputError unless the run is about the same smoothed classifier and the same images."""
        job = plan.job
        if spec.certification == NO_CERTIFICATION or "smoothed" not in spec.models or not spec.methods:
            return None
        if spec.certification is None and not (job.out / MANIFEST).exists():
            return None
        out = as_place(spec.certification or job.out)
        manifest = read_manifest(out)
        if manifest["kind"] != "certify":
            if spec.certification is None:
                return None
            raise InputError(f"{out} holds the results of tss {manifest['kind']}, not certificates; {_ADVICE}")
        run = StoredRun(out, manifest, read_rows(out, certificate_rows.SCHEMA))
        threat = Threat.parse(run.manifest["fingerprint"]["threat"], "threat")
        rows = [
            row
            for row in run.table.select(_COLUMNS).to_pylist()
            if row["index"] in plan.labels and row["verdict"] != ERROR
        ]
        if difference := _other_classifier(run, threat, plan) or _other_image(rows, plan):
            raise InputError(f"the certification in {run.out} cannot be compared: {difference}; {_ADVICE}")
        claims = {row["index"]: Claim(row["verdict"], row["target"], row["radius"]) for row in rows}
        return cls(str(run.out), threat, run.manifest["job"].get("radius"), claims)

    def certified_set(self, index: int) -> Threat | None:
        """Where the image's class is claimed to hold: within its radius if it has one, else in all of the threat."""
        claim = self.by_index.get(index)
        if claim and self.radius_key and claim.radius is not None:
            within = self.threat.resized(self.radius_key, claim.radius)
            return within.hull(self.threat) if claim.verdict == "certified" else within
        return self.threat if claim and claim.verdict == "certified" else None

    def compare(self, run: StoredRun) -> dict[str, Any]:
        """Figures over the `images` that both runs finished, and the `contradictions`: certificates that are broken."""
        columns = ["index", "name", "label", "target", "verdict", "breaks"]
        rows = [
            row
            for row in run.table.select(columns).to_pylist()
            if row["verdict"] != ERROR
            and (claim := self.by_index.get(row["index"]))
            and claim.target in (row["target"], None)
        ]
        figures: dict[str, Any] = {"out": self.out, "images": len(rows)}
        figures["threat"] = self.threat.model_dump(mode="json", exclude_none=True)
        for verdict in ("certified", "refuted", "undecided"):
            judged = [row for row in rows if self.by_index[row["index"]].verdict == verdict]
            figures[verdict] = len(judged)
            figures[f"{verdict}_broken"] = sum(bool(_break_within(row, self.threat)) for row in judged)
        labelled = [row for row in rows if row["label"] is not None]
        certified = sum(self.by_index[row["index"]].verdict == "certified" for row in labelled)
        held = sum(row["verdict"] == HELD for row in labelled)
        figures["certified_accuracy"] = certified / len(rows) if labelled else None
        figures["empirical_accuracy"] = held / len(rows) if labelled else None
        figures["contradictions"] = [
            {"index": row["index"], "name": row["name"], "radius": self.by_index[row["index"]].radius}
            | {"method": found["method"], "witness": found["witness"]}
            for row in rows
            if (certified_set := self.certified_set(row["index"])) and (found := _break_within(row, certified_set))
        ]
        return figures


def contradiction_in_words(contradiction: dict[str, Any], description: dict[str, Any]) -> str:
    where = witness_phrase(contradiction["witness"], description, digits="")  # in full, so that it replays
    radius = "" if contradiction["radius"] is None else f" to radius {contradiction['radius']:g}"
    return f"image {contradiction['index']} ({contradiction['name']}) is certified{radius}, but fails at {where}"


def _break_within(row: Row, threat: Threat) -> dict[str, Any] | None:
    for each in row["breaks"]:
        if each["model"] == "smoothed" and threat.holds(threat.point(json.loads(each["witness"]))):
            return each
    return None


def _other_classifier(run: StoredRun, threat: Threat, plan: Plan) -> str | None:
    for key in CLASSIFIER:
        was, now = run.manifest["fingerprint"].get(key), plan.fingerprint.get(key)
        if was != now:
            values = "" if key == "model" else f" ({json.dumps(was)}, not {json.dumps(now)})"
            return f"it is about another {key}{values}"
    if not behaves_as_stored(run.manifest, plan.model.module):
        return CHANGED
    ours = plan.job.threat
    if (threat.keys, threat.padding) != (ours.keys, ours.padding):  # these fix the classifier's mask and borders
        return f"its threat is {' with '.join(threat.keys)} under {threat.padding} padding, and this job's is not"
    if threat.geometry != ours.geometry:
        return f"its geometry is {threat.geometry or 'paper'}, and this job's is not"
    return None


def _other_image(rows: list[Row], plan: Plan) -> str | None:
    for row in rows:
        if plan.source.digest(row["index"]) != row["digest"]:
            return f"its image {row['index']} ({row['name']}) has other content"
        if plan.labels[row["index"]] != row["label"]:
            return f"its image {row['index']} ({row['name']}) has another label"
    return None
