"""Rewrite the tables of docs/paper-table.md from the finished runs of jobs/recipes.

python benchmarks/paper_table.py
"""

import re
import statistics
from pathlib import Path

import tss_ray as tss
from tss_ray.jobs.job_file import read_job

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "paper-table.md"
# Each job's threat in words, and the paper's certified accuracy.
ROWS = {
    "mnist": {
        "blur": ("blur ≤ 36", 90.6),
        "translation": ("translation ≤ 8", 99.6),
        "brightness": ("brightness ±50%", 98.2),
        "contrast-brightness": ("contrast and brightness ±50%", 97.6),
        "four-way": ("blur ≤ 1, translation ≤ 5, contrast and brightness ±10%", 90.2),
        "rotation": ("rotation ±50°", 97.4),
        "rotation-brightness": ("… with brightness ±20%", 97.0),
        "rotation-brightness-l2": ("… and ℓ₂ 0.05", 96.6),
        "scaling": ("scaling ±30%", 99.0),
        "scaling-brightness": ("scaling ±50%, brightness ±50%", 96.6),
        "scaling-brightness-l2": ("… and ℓ₂ 0.05", 96.4),
    },
    "cifar10": {"rotation30": ("rotation ±30°", 63.6)},
}
COLUMNS = ["Threat", "The paper", "Certified", "Refuted", "Undecided", "Clean", "Votes", "Seconds", "`JOB`"]


def figures(name: str) -> list[float]:
    run = tss.load(read_job(ROOT / "jobs" / "recipes" / f"{name}.yaml").out)
    summary = run.summary
    if summary["unfinished"] or summary["errors"]:
        raise SystemExit(f"{run.out} has unfinished images or errors; run tss certify on it again")
    shares = [summary["certified_accuracy"], *(summary[key] / summary["images"] for key in ("refuted", "undecided"))]
    percents = [100 * share for share in (*shares, summary["smoothed_accuracy"])]
    return [*percents, summary["mean_samples"], summary["seconds"]]


def table(data: str) -> str:
    found = {name: figures(f"{data}-{name}") for name in ROWS[data]}
    lines = [COLUMNS, ["---"] * len(COLUMNS)]
    for name, (threat, paper) in ROWS[data].items():
        certified, *others, votes, seconds = found[name]
        percents = [f"{paper:.1f}", f"**{certified:.1f}**", *(f"{each:.1f}" for each in others)]
        lines.append([threat, *percents, f"{votes:,.0f}", f"{seconds:,.0f}", f"`{data}-{name}`"])
    if len(found) > 1:
        theirs = statistics.mean(paper for _, paper in ROWS[data].values())
        ours = statistics.mean(each[0] for each in found.values())
        lines.append(["Mean", f"{theirs:.1f}", f"**{ours:.1f}**", *[""] * (len(COLUMNS) - 3)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    page = PAGE.read_text(encoding="utf-8")
    for data in ROWS:
        page = re.sub(rf"(?<=<!-- {data} -->\n\n)(\|.*\n)*", table(data), page)
    PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except tss.InputError as error:
        raise SystemExit(str(error)) from None
