"""`tss submit`: send a job to a cluster, then follow, list, stop or resume it."""

import os
import re
import secrets
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from tss_ray.cluster.jobs import Cluster, Submitted
from tss_ray.config.yaml_file import format_yaml, parse_yaml
from tss_ray.errors import InputError, StorageError
from tss_ray.files import cache_folder
from tss_ray.spec import suggest
from tss_ray.storage import save
from tss_ray.wording import printable

COMMANDS = ("certify", "train", "tune", "attack")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)
_STATUS_LINES = 12
_RECORD_FORMAT = 1


@dataclass(frozen=True)
class Request:
    command: str = "certify"
    address: str | None = None
    name: str | None = None
    include: Sequence[Path] = ()
    detach: bool = False

    def __post_init__(self) -> None:
        if self.command not in COMMANDS:
            raise InputError(f"--command: {self.command!r} is unknown; {suggest(self.command, COMMANDS)}")
        if self.name is not None and not _NAME.fullmatch(self.name):
            raise InputError("--name takes up to 100 letters, digits, dots, dashes and underscores")


def submit_or_manage(words: list[str], actions: list[str], request: Request) -> int:
    """`words` are a job file, or with an action a job's name, and then overrides. Returns the exit status."""
    if len(actions) > 1:
        raise InputError(f"give --{actions[0]} or --{actions[1]}, not both")
    action = actions[0] if actions else None
    if not words and action != "status":
        raise InputError(f"--{action} needs a job's name" if action else "give a job file, as in tss submit JOB.yaml")
    if action is None:
        return _send(Path(words[0]), words[1:], request)
    if action == "resume":
        record = _recall(words[0])
        include = [*map(Path, record["include"]), *request.include]
        return _send(record["job"], words[1:], replace(request, command=record["command"], include=include))
    if len(words) > 1:
        raise InputError(f"--{action} takes one job's name, and no overrides")
    cluster = Cluster(request.address)
    if action == "follow":
        return _follow(cluster, cluster.job(words[0]).name)
    if action == "stop":
        _say(_line(cluster.stop(words[0])), f"To go on from here: tss submit --resume {words[0]}")
    elif words:
        _say(_line(cluster.job(words[0])), "", *cluster.log(words[0]).splitlines()[-_STATUS_LINES:])
    else:
        _say(*[_line(job) for job in cluster.jobs()] or [f"No job was submitted to {cluster.address}"])
    return 0


def _send(given: Path | dict, overrides: list[str], request: Request) -> int:
    from tss_ray.cluster.packing import pack_job  # these two import torch, which --status should not wait for
    from tss_ray.config.job_file import read_job

    job, include = (
        read_job(given, overrides, certifying=request.command != "attack"),
        [Path(os.path.normpath(path.absolute())) for path in request.include],
    )
    command, name = request.command, request.name
    cluster = Cluster(request.address)
    for other in cluster.jobs():
        if other.name == name:
            raise InputError(f"--name: the cluster already has a job named {name}")
        if not other.over and (other.command, other.out) == (command, str(job.out)):
            raise InputError(f"{other.name} is still writing to {job.out}; use --follow or --stop, or another out")
    title = re.sub(r"[^A-Za-z0-9_.]+", "-", job.out.name).strip("-")[:60] or "job"
    name = name or f"{command}-{title}-{secrets.token_hex(3)}"
    options = ["--address", cluster.address] if request.address else []
    options += [word for path in include for word in ("--include", str(path))]
    if isinstance(given, Path):
        words = {"file": str(given), "overrides": overrides, "options": options}
    else:  # a resumed job may be far from its file, in settings and in folder
        words = {"file": str(_job_file(name)), "overrides": [], "options": options}
    with tempfile.TemporaryDirectory(prefix="tss-submit-") as scratch:
        pack_job(job, command, include, Path(scratch) / "upload.zip", _say, words)
        cluster.submit(name, command, Path(scratch) / "upload.zip", str(job.out))
    _say(f"Submitted {name}: {cluster.address}/#/jobs/{name}")
    _remember(name, {"command": command, "job": job.as_json(), "include": [str(path) for path in include]})
    if not request.detach:
        return _follow(cluster, name)
    _say(f"To see how it goes: tss submit --follow {name}")
    return 0


def _follow(cluster: Cluster, name: str) -> int:
    try:
        job = cluster.follow(name, lambda text: _say(*text.splitlines()))
    except KeyboardInterrupt:
        _say(f"The job goes on. To stop it: tss submit --stop {name}")
        return 1
    if job.state == "failed" and job.exit_code is None:  # it never ran, so its log does not say why
        _say(*job.message.splitlines())
    _say(_line(job))
    return job.exit_status


def _record_file(name: str) -> Path:
    return cache_folder() / "submitted" / f"{name}.yaml"


def _job_file(name: str) -> Path:
    return cache_folder() / "submitted" / "jobs" / f"{name}.yaml"


def _remember(name: str, record: dict) -> None:
    """Here and not on the cluster: it outlives the cluster, and says which of this machine's files to upload."""
    try:
        save(_record_file(name), format_yaml({"format": _RECORD_FORMAT, **record}, sort_keys=True).encode())
        save(_job_file(name), format_yaml(record["job"]).encode())
    except (InputError, StorageError) as error:
        _say(f"Warning: {error}; to resume, submit the job file again")


def _recall(name: str) -> dict:
    try:
        record = parse_yaml(_record_file(name).read_text("utf-8"), name) if _NAME.fullmatch(name) else None
    except (OSError, ValueError):
        record = None
    if not isinstance(record, dict) or record.get("format") != _RECORD_FORMAT or record.get("command") not in COMMANDS:
        raise InputError(f"--resume: {name} was not submitted from here; submitting its job file again resumes it too")
    return record


def _line(job: Submitted) -> str:
    started = f"{datetime.fromtimestamp(job.started):%Y-%m-%d %H:%M}" if job.started else ""
    return f"{job.state:<9}  {started}  {job.name}  {job.out}"


def _say(*lines: str) -> None:
    for line in lines:
        print(printable(line.expandtabs()), flush=True)
