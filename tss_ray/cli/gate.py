"""How a run ends a command: what it says of `require`, and its exit status."""

from typing import Any

from tss_ray.cli.summary import Lines
from tss_ray.results import Run
from tss_ray.runs.requirements import BROKEN_CERTIFICATES, TESTED_KEYS
from tss_ray.wording import unmet_phrase

UNMET = 3  # the exit status of a finished run that is not good enough


def exit_status(summary: dict[str, Any]) -> int:
    """UNMET if a finished run misses `require`, 1 if it is incomplete or a certificate is broken, and otherwise 0."""
    if summary["unmet"] and not summary["unfinished"]:
        return UNMET
    return 1 if summary["errors"] or summary["unfinished"] or summary[BROKEN_CERTIFICATES] else 0


def requirement_lines(run: Run, command: str) -> Lines:
    """The keys that this command leaves to the other one, and those that a finished run misses."""
    lines = []
    other_command = "attack" if command == "certify" else "certify"
    untested = [key for key in run.manifest["job"].get("require", {}) if key not in TESTED_KEYS[command]]
    if untested:
        keys = ", ".join(f"require.{key}" for key in untested)
        lines.append(("Not tested", f"{keys}: that is for tss {other_command}"))
    if run.summary["unmet"] and not run.summary["unfinished"]:
        lines.append(("REQUIREMENT MISSED", unmet_phrase(run.summary)))
    return lines
