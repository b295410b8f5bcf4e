"""Rewrite the tables of docs/paper-table.md from the runs of jobs/recipes. A row without a run stays as it is.

python benchmarks/paper_table.py
"""

import re
import statistics
from pathlib import Path

import tss_ray as tss
from tss_ray.config.job_file import read_job

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "paper-table.md"
# Each job's threat in words, and the paper's certified accuracy.
ROTATIONS = {
    "rotation10": ("rotation ±10°", 70.6),
    "rotation10-brightness": ("… with brightness ±10%", 70.2),
    "rotation10-brightness-l2": ("… with brightness ±10% and ℓ₂ 0.05", 64.2),
    "rotation30": ("rotation ±30°", 63.6),
    "rotation30-brightness": ("… with brightness ±20%", 61.4),
    "rotation30-brightness-l2": ("… and ℓ₂ 0.05", 55.2),
}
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
    "cifar10": {
        "blur": ("blur ≤ 16", 63.6),
        "translation": ("translation ≤ 20", 80.8),
        "brightness": ("brightness ±40%", 87.0),
        "contrast-brightness": ("contrast and brightness ±40%", 82.4),
        "four-way": ("blur ≤ 1, translation ≤ 5, contrast and brightness ±10%", 58.2),
        **ROTATIONS,
        "scaling": ("scaling ±30%", 58.8),
        "scaling-brightness": ("… with brightness ±30%", 54.2),
        "scaling-brightness-l2": ("… and ℓ₂ 0.05", 51.2),
    },
    "cifar10 steered": {f"{row}-steered": entry for row, entry in ROTATIONS.items()},
    "imagenet": {
        "brightness": ("brightness ±40%", 70.0),
        "contrast-brightness": ("contrast and brightness ±40%", 61.4),
        "translation": ("translation ≤ 100", 50.0),
        "four-way": ("blur ≤ 10, translation ≤ 10, contrast and brightness ±20%", 32.8),
        "blur": ("blur ≤ 36", 51.6),
        "rotation-steered": ("rotation ±30°, steered", 30.4),
    },
}
COLUMNS = ["Threat", "The paper", "Certified", "Refuted", "Undecided", "Clean", "Votes", "Minutes", "`JOB`"]


def measured(job: str) -> list[str] | None:
    """Returns a job's cells, from `Certified` to `Minutes`, or None if it has no run."""
    out = read_job(ROOT / "jobs" / "recipes" / f"{job}.yaml").out
    if not out.exists():
        return None
    summary = tss.load(out).summary
    if summary["unfinished"] or summary["errors"]:
        raise SystemExit(f"{out} has unfinished images or errors; run tss certify on it again")
    others = [summary["refuted"] / summary["images"], summary["undecided"] / summary["images"]]
    percents = [f"{100 * share:.1f}" for share in (*others, summary["smoothed_accuracy"])]
    minutes = summary["seconds"] / 60
    costs = [f"{summary['mean_samples']:,.0f}", f"{minutes:.{0 if minutes >= 10 else 1}f}"]
    return [f"**{100 * summary['certified_accuracy']:.1f}**", *percents, *costs]


def table(name: str, page: str) -> str:
    rows = []
    for row, (threat, paper) in ROWS[name].items():
        job = f"{name.split()[0]}-{row}"
        written = re.search(rf"^\|[^|]*\|[^|]*\| (.*) \| `{job}` \|$", page, re.MULTILINE)
        figures = measured(job)
        if not figures and written:
            figures = written[1].split(" | ")
        if figures:
            rows.append([threat, f"{paper:.1f}", *figures, f"`{job}`"])
    if not rows:
        return ""
    papers_mean, our_mean = (statistics.mean(float(row[column].strip("*")) for row in rows) for column in (1, 2))
    mean = ["Mean", f"{papers_mean:.1f}", f"**{our_mean:.1f}**", *[""] * (len(COLUMNS) - 3)]
    return "".join(f"| {' | '.join(line)} |\n" for line in [COLUMNS, ["---"] * len(COLUMNS), *rows, mean])


def main() -> None:
    page = PAGE.read_text(encoding="utf-8")
    for name in ROWS:
        page = re.sub(rf"(?<=<!-- {name} -->\n\n)(\|.*\n)*", table(name, page), page)
    PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except tss.InputError as error:
        raise SystemExit(str(error)) from None
