"""Finding the runs that a report is about, and reading them as the plain data that it takes."""

import json
import os
import time
from collections import Counter, defaultdict
from itertools import product
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from tss_dashboards.runs import Break, RunData
from tss_ray.commands.attack.broken import Breaks, outcome_of
from tss_ray.files import SOFTWARE
from tss_ray.identity import CLASSIFIER
from tss_ray.results import Run, load
from tss_ray.runs.migration import up_to_date
from tss_ray.runs.reader import MANIFEST, NoRun, part_files
from tss_ray.runs.requirements import TESTED_KEYS, required_of
from tss_ray.runs.threat_rows import list_kind
from tss_ray.storage import Place

# A run may be dead once it has stored nothing for the longer of these: so many seconds, or its slowest image's times.
_QUIET_SECONDS = 120
_QUIET_IMAGES = 3


def find_runs(outs: list[str]) -> tuple[list[RunData], list[str]]:
    """The runs in these folders, each once, and the folders that hold none."""
    first_names: dict[str, str] = {}
    for out in outs:  # two names may lead to one folder
        real_path = out if "://" in out else os.path.realpath(Path(out).expanduser())
        first_names.setdefault(real_path, out)
    runs_by_out = {out: _runs_in(out) for out in first_names.values()}
    runs = list({run.out: run for out_runs in runs_by_out.values() for run in out_runs}.values())
    broken, tried = _what_attacks_found(runs)
    absent = [out for out, out_runs in runs_by_out.items() if not out_runs]
    return [_as_data(run, broken, tried) for run in runs], absent


def _runs_in(out: str) -> list[Run]:
    """A job's certification, attack and search, and the same for the search's winner."""
    runs = _run_at(out) + _run_at(_inside(out, "attack"))
    # An attack's own list names only the threats that were attacked last.
    if runs and runs[0].manifest["kind"] == list_kind("certify"):
        known = {run.out for run in runs}
        for member in runs[0].threats.values():
            if member.out / "attack" not in known:
                runs += _run_at(str(member.out / "attack"))
    runs += _measurements_in(out, runs) + _run_at(_inside(out, "tune"))
    winners = [_winner_of(run) for run in runs]
    return runs + [run for winner in winners if winner for run in _runs_in(winner)]


def _measurements_in(out: str, shown: list[Run]) -> list[Run]:
    """The measurement of each threat under other software, unless an attack's section has its figures."""
    folders = dict.fromkeys([out, *(str(member.out) for run in shown[:1] for member in run.threats.values())])
    in_attacks = [(run.out.parent, run.manifest["software"]) for run in shown if run.manifest.get("software")]
    runs = [run for folder in folders for run in _run_at(_inside(folder, SOFTWARE))]
    return [run for run in runs if not run.threats and (run.out.parent, run.manifest.get("software")) not in in_attacks]


def _inside(out: str, name: str) -> str:
    return f"{(out or '.').rstrip('/')}/{name}"


def _run_at(out: str) -> list[Run]:
    """The run in this folder, if any, and for a list of threats its members. A damaged run is an error."""
    try:
        run = load(out)
    except NoRun:
        return []
    return [run, *run.threats.values()]


def _winner_of(run: Run) -> str | None:
    winner = run.manifest.get("winner")
    return str(run.out / winner["out"]) if winner else None


def _what_attacks_found(runs: list[Run]) -> tuple[dict[Place, list[Break]], Counter[Place]]:
    """By each run's folder, the broken certificates and how many were tried.

    That is what the run itself knows, and what any attack in the report shows of any certification in it.
    """
    broken: dict[Place, list[Break]] = defaultdict(list)
    tried: Counter[Place] = Counter()
    attacks = [run for run in runs if run.manifest["kind"] == "attack"]
    certifications = [run for run in runs if run.manifest["kind"] == "certify"]
    for run in certifications:
        broken[run.out] += _as_breaks(run.broken_certificates, run, run.manifest["job"]["threat"])
    for attack in attacks:
        if compared := attack.manifest.get("certification"):
            broken[attack.out] += _as_breaks(attack.broken_certificates, attack, compared["threat"])
            tried[attack.out] = compared["certified"]
    for attack, run in product(attacks, certifications):
        outcome = outcome_of(attack, run)
        for out in (attack.out, run.out):
            broken[out] += _as_breaks(outcome.broken, run, run.manifest["job"]["threat"])
            tried[out] = max(tried[out], outcome.tried)
    return broken, tried


def _as_breaks(breaks: Breaks, run: Run, certified_threat: dict[str, Any]) -> list[Break]:
    classifier = [run.manifest["fingerprint"].get(key) for key in CLASSIFIER]
    claim = json.dumps([classifier, certified_threat], sort_keys=True)
    return [Break(claim, index, row["name"], row["method"], row["witness"]) for index, row in breaks.items()]


def _as_data(run: Run, broken: dict[Place, list[Break]], tried: Counter[Place]) -> RunData:
    folders = [member.out for member in run.threats.values() or [run]]
    command = next((name for name in TESTED_KEYS if run.manifest["kind"] in (name, list_kind(name))), None)
    return RunData(
        out=str(run.out),
        manifest=run.manifest,
        table=run.table,
        summary=run.summary,
        description=up_to_date(run.description),
        selected=len(run.indexes),
        members={name: str(member.out) for name, member in run.threats.items()},
        winner=_winner_of(run),
        required=required_of(command, run.manifest["job"]) if command else {},
        advancing=_is_advancing(run),
        broken=list(dict.fromkeys(certificate for out in folders for certificate in broken[out])),
        tried=sum(tried[out] for out in folders),
    )


def _is_advancing(run: Run) -> bool:
    """Whether the run is alive, by the age of its files. Trying its lock could turn away a job that is starting."""
    return run.manifest["state"] == "running" and any(map(_stored_lately, (run, *run.threats.values())))


def _stored_lately(run: Run) -> bool:
    slowest_image = pc.max(run.table["seconds"]).as_py() or 0
    patience = max(_QUIET_SECONDS, _QUIET_IMAGES * slowest_image)
    return any(_age(path) < patience for path in (*part_files(run.out)[-1:], run.out / MANIFEST))


def _age(path: Place) -> float:
    """A part that is gone has just been merged away."""
    try:
        written = path.stat().st_mtime
    except FileNotFoundError:
        return 0
    return time.time() - written if written else 0
