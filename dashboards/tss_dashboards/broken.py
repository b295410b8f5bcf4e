"""The certificates that an attack has broken. A report says so before anything else."""

from collections import defaultdict

from tss_dashboards.blocks import Block, Note, Section, Table
from tss_dashboards.phrases import counted, whole
from tss_dashboards.runs import Break, RunData
from tss_ray.wording import printable, witness_phrase


def alarm(runs: dict[str, RunData]) -> list[Section]:
    """The section that lists each broken certificate once, however many attacks broke it. Empty if none is."""
    runs_by_break: defaultdict[Break, dict[str, RunData]] = defaultdict(dict)
    for title, run in runs.items():
        if not run.is_list:  # its members are among the runs too
            for broken in run.broken:
                runs_by_break[broken][title] = run
    if not runs_by_break:
        return []
    in_order = sorted(runs_by_break, key=lambda broken: (_titles(runs_by_break[broken], "certify"), broken.index))
    rows = [_row(broken, runs_by_break[broken]) for broken in in_order]
    text = (
        f"The attack broke {counted(len(rows), 'certificate')}, confirmed on fresh votes. Chance alone explains "
        "at most about the share of the images that the guarantee states; beyond that, do not rely on the "
        "certification."
    )
    header = ["Certification", "Index", "Name", "Attack", "Method", "Witness"]
    table = Table("Broken certificates", header, rows, "lrllll", wide=True)
    blocks: list[Block] = [Note(text, "alarm", "Broken certificates"), table]
    return [Section("Broken certificates", "An attack contradicts a certification", blocks)]


def _row(broken: Break, runs: dict[str, RunData]) -> list[str]:
    """`runs` are the certifications that hold the certificate, and the attacks that broke it."""
    witness = witness_phrase(broken.witness, next(iter(runs.values())).description)
    image = [whole(broken.index), printable(broken.name)]
    return [_titles(runs, "certify"), *image, _titles(runs, "attack"), broken.method, witness]


def _titles(runs: dict[str, RunData], kind: str) -> str:
    return ", ".join(title for title, run in runs.items() if run.kind == kind) or "not in this report"


def count_in_words(run: RunData) -> str:
    """The number of broken certificates as a table's cell, which is blank where none was attacked."""
    return whole(len(run.broken) if run.broken or run.tried else None)


def notes(run: RunData) -> list[Block]:
    if run.broken:
        text = (
            f"An attack broke {counted(len(run.broken), 'certificate')}. The guarantee is untrue for those images, "
            "and the certified figures below still count them."
        )
        return [Note(text, "alarm", "Broken certificates")]
    text = f"None was broken, of {counted(run.tried, 'certificate')} that an attack tried."
    return [Note(text, title="Attacked")] if run.tried else []
