"""`tss certify`: run a job in view, then print how it stands."""

from pathlib import Path

from tss_dashboards.wording import summary_lines
from tss_ray.cli.terminal import Terminal
from tss_ray.jobs.job_file import read_job
from tss_ray.launch import run
from tss_ray.runs.rows import ERROR
from tss_ray.runs.stored import MANIFEST, Run, load

_RADIUS_POINTS = 4


def certify_and_report(job_file: Path, overrides: list[str]) -> int:
    """Returns the exit status."""
    job = read_job(job_file, overrides)
    with Terminal() as terminal:
        try:
            result = run(job, observer=terminal)
        except KeyboardInterrupt:
            terminal.note("Stopped. The same command goes on from here.")
            if not (terminal.began and (job.out / MANIFEST).exists()):
                return 1
            result = load(job.out)
    terminal.table(
        summary_lines(result.manifest["job"], result.summary, result.manifest["fingerprint"]["preprocessing"])
        + _details(result, job.threat.size(job.radius) if job.radius else None)
    )
    return int(bool(result.summary["errors"] or result.summary["unfinished"]))


def _details(result: Run, size: float | None) -> list[tuple[str, str]]:
    lines = []
    if size:
        radii = [size * n / _RADIUS_POINTS for n in range(_RADIUS_POINTS + 1)]
        lines.append(("By radius", ", ".join(f"{result.certified_accuracy(each):.1%} at {each:.4g}" for each in radii)))
    if result.summary["errors"]:
        first = result.table.slice(result.table["verdict"].index(ERROR).as_py(), 1).to_pylist()[0]
        lines.append(("First error", f"{first['name']}: {first['reason']}"))
    return [*lines, ("Results", str(result.out))]
