"""`tss attack`: run the attacks in view, then print how the model and its certificates stood up."""

import json
from collections import Counter
from statistics import fmean
from typing import Any

from tss_ray.cli.arguments import JobArguments
from tss_ray.cli.gate import exit_status, requirement_lines
from tss_ray.cli.summary import of_finished
from tss_ray.cli.terminal import Terminal, first_error
from tss_ray.commands.attack.comparison import contradiction_in_words
from tss_ray.commands.attack.rows import ALL_METHODS, BROKEN
from tss_ray.commands.attack.task import Attack
from tss_ray.config.job_file import read_job
from tss_ray.launch import attack
from tss_ray.results import Run
from tss_ray.wording import attacked_models, duration, threat_in_words

Lines = list[tuple[str, str]]

_LISTED_CONTRADICTIONS = 5


def attack_and_report(words: JobArguments, as_json: bool = False) -> int:
    """Returns the exit status."""
    with _AttackTerminal.beside_json(as_json) as (terminal, output):
        job = read_job(words.file, words.overrides, certifying=False)
        if not (run := terminal.run(lambda: attack(job, observer=terminal), Attack().folder(job))):
            return 1
        for each in run.threats.values() if job.threats else [run]:
            _report(each, terminal)
        if lines := _against_all(run) + requirement_lines(run, "attack"):
            terminal.table(lines)
        if as_json:
            print(json.dumps(run.summary | {"out": str(run.out)}), file=output)
    return exit_status(run.summary)


def _against_all(run: Run) -> Lines:
    held = f"{run.summary['held']:,} of {run.summary['images']:,} images held against every one"
    return [("All threats", held)] if run.summary["held"] and run.threats else []


def _report(run: Run, terminal: Terminal) -> None:
    summary, models = run.summary, attacked_models(run.description, run.manifest)
    contradictions = (summary["certification"] or {}).get("contradictions", [])
    terminal.table(
        _accuracies(run, models)
        + _corruptions(summary["corruptions"], models)
        + _certification(run)
        + _details(run)
        + _alarm(contradictions, run)
    )


class _AttackTerminal(Terminal):
    def headline(self, verdicts: Counter[str]) -> str:
        return f"{verdicts[BROKEN]:,} broken"


def _accuracies(run: Run, models: list[str]) -> Lines:
    summary, labelled = run.summary, run.manifest["labelled"]
    clean = {"smoothed": summary["smoothed_accuracy"], "plain": summary["plain_accuracy"]}
    lines = [("Images", f"{summary['images']:,}")]
    if clean[models[0]] is not None:
        lines.append(
            ("Clean accuracy", ", ".join(f"{clean[model]:.1%} {model}" for model in models) + of_finished(summary))
        )
    for number, attacked in enumerate(summary["sets"]):
        words = threat_in_words(run.description, attacked["threat"])
        lines.append(("Beyond the threat" if number else "Threat", words))
        for model in models:
            apart = ", ".join(f"{name} {share:.1%}" for name, share in attacked[model].items() if name != ALL_METHODS)
            what = "empirical accuracy" if labelled else "kept their answer"
            lines.append((f"  {model}", f"{attacked[model][ALL_METHODS]:.1%} {what} ({apart})"))
    return lines


def _corruptions(figures: list[dict[str, Any]], models: list[str]) -> Lines:
    if not figures:
        return []
    means = ", ".join(f"{fmean(each[model] for each in figures):.1%} {model}" for model in models)
    lines = [("Corruptions", f"mean accuracy {means}; by severity:")]
    for name in dict.fromkeys(each["name"] for each in figures):
        own = [each for each in figures if each["name"] == name]
        cells = [f"{each['severity']}: " + " /".join(f"{each[model]:6.1%}" for model in models) for each in own]
        lines.append((f"  {name}", "   ".join(cells)))
    return lines


def _certification(run: Run) -> Lines:
    if not (compared := run.summary["certification"]) or not compared["images"]:
        return []
    words = threat_in_words(run.description, compared["threat"])
    lines = [("Certification", f"{words}, on {compared['images']:,} of these images, in {compared['out']}")]
    if compared["certified_accuracy"] is not None:
        both = f"{compared['certified_accuracy']:.1%} certified, {compared['empirical_accuracy']:.1%} empirical"
        lines.append(("  accuracy", both))
    counts = [
        f"{compared[f'{verdict}_broken']:,} of {compared[verdict]:,} {verdict}"
        for verdict in ("certified", "refuted", "undecided")
    ]
    return [*lines, ("  broken", ", ".join(counts))]


def _details(run: Run) -> Lines:
    summary, lines = run.summary, []
    if summary["errors"]:
        lines.append(("Errors", f"{summary['errors']:,}; the first is {first_error(run)}"))
    if summary["unfinished"]:
        lines.append(("Unfinished", f"{summary['unfinished']:,}"))
    if summary["mean_samples"] is not None:
        lines.append(("Passes an image", f"mean {summary['mean_samples']:,.0f}"))
    return [*lines, ("Time", duration(summary["seconds"])), ("Results", str(run.out))]


def _alarm(contradictions: list[dict[str, Any]], run: Run) -> Lines:
    if not contradictions:
        return []
    advice = (
        f"{len(contradictions):,}, confirmed on fresh votes. Chance alone explains about alpha of the images for each "
        f"attempt at certifying; beyond that, do not rely on the certification. "
        f"All witnesses are in the run.json of {run.out}"
    )
    listed = [("", contradiction_in_words(each, run.description)) for each in contradictions[:_LISTED_CONTRADICTIONS]]
    return [("BROKEN CERTIFICATES", advice), *listed]
