"""`tss certify`: run a job in view, then print how it stands."""

import json
from typing import Any

from tss_ray.cli.arguments import JobArguments
from tss_ray.cli.gate import exit_status, requirement_lines
from tss_ray.cli.next_step import next_steps, steps_without_a_run
from tss_ray.cli.summary import summary_lines
from tss_ray.cli.terminal import Terminal, first_error
from tss_ray.commands.certify.noise_search import NothingCertifiable
from tss_ray.config.job_file import read_job
from tss_ray.launch import run
from tss_ray.results import Run
from tss_ray.wording import deployment_sentence, limited_by_sentence, limits, threat_in_words

_RADIUS_POINTS = 4


def certify_and_report(words: JobArguments, as_json: bool = False) -> int:
    """Returns the exit status."""
    with Terminal.beside_json(as_json) as (terminal, output):
        job = read_job(words.file, words.overrides)
        try:
            result = terminal.run(lambda: run(job, observer=terminal), job.out)
        except NothingCertifiable as stop:
            terminal.table([("Error", stop.finding), *_next_lines(steps_without_a_run(words, job, stop))])
            return 2
        if not result:
            return 1
        summary = result.summary
        lines = (
            [(f"Threat {name}", _in_brief(each)) for name, each in result.threats.items()]
            + summary_lines(result.manifest, summary, result.description)
            + _details(result, job.threat.size(job.radius) if job.radius and not job.threats else None)
        )
        if words.file is None:
            from tss_ray.cli.report import write_report

            lines.append(("Report", str(write_report([str(result.out)]))))
        lines += [("To deploy", deployment_sentence(summary)), ("Limited by", limited_by_sentence(summary))]
        if not summary["broken_certificates"]:
            lines += _next_lines(next_steps(words, job, result))
        lines += requirement_lines(result, "certify")
        terminal.table([line for line in lines if line[1]])
        if as_json:
            print(json.dumps(summary | _scope(result)), file=output)
    return exit_status(summary)


def _next_lines(steps: list[str]) -> list[tuple[str, str]]:
    return [("" if place else "Next", text) for place, text in enumerate(steps)]


def _scope(run: Run) -> dict[str, Any]:
    """What the figures are about, and what they leave out."""
    left_out = limits(run.description, run.manifest["fingerprint"]["preprocessing"])
    noise = run.manifest["job"]["noise"]
    return {"out": str(run.out), "threat": threat_in_words(run.description), "noise": noise, "limits": left_out}


def _in_brief(run: Run) -> str:
    counts = [
        f"{run.summary[key]:,} {key}"
        for key in ("certified", "refuted", "undecided", "errors", "unfinished")
        if run.summary[key]
    ]
    return f"{', '.join(counts)}: {threat_in_words(run.description)}"


def _details(result: Run, size: float | None) -> list[tuple[str, str]]:
    lines = []
    if size:
        radii = [size * n / _RADIUS_POINTS for n in range(_RADIUS_POINTS + 1)]
        lines.append(("By radius", ", ".join(f"{result.certified_accuracy(each):.1%} at {each:.4g}" for each in radii)))
    if result.summary["errors"]:
        lines.append(("First error", first_error(result)))
    return [*lines, ("Results", str(result.out))]
