"""How images fared under other software's warps, rounding and JPEG. It is a measurement, and never an alarm."""

from tss_dashboards.blocks import Block, Note, Section, Table
from tss_dashboards.notes import warning_notes
from tss_dashboards.phrases import counted, whole
from tss_dashboards.runs import RunData
from tss_dashboards.settings import settings_table
from tss_ray.wording import software_scope, threat_in_words

_TITLE = "Under other software"
_NO_FIGURES = "The measurement is unfinished. The same command goes on from where it stopped."


def is_measurement(run: RunData) -> bool:
    """Whether the run holds the measurement itself, and no attack."""
    return "software" in run.manifest["fingerprint"].get("attack", ())


def section(title: str, run: RunData) -> Section:
    about = f"Other software's changes to {counted(run.selected, 'image')} within {threat_in_words(run.description)}"
    shown = blocks(run) if run.summary["software"] else [Note(_NO_FIGURES)]
    return Section(title, about, [*warning_notes(run), *shown, settings_table(run)])


def blocks(run: RunData) -> list[Block]:
    figures = run.summary.get("software")
    if not figures or not figures["results"]:
        return []
    group, total = ("certified", figures["certified"]) if figures["certified"] else ("all", figures["images"])
    header = ["Software", "Model", "Certified images" if figures["certified"] else "Images"]
    header += ["Kept their answer", "Abstained", "Changed"]
    rows = []
    for result in figures["results"]:
        counts = [total, *(result[group][outcome] for outcome in ("kept", "abstained", "changed"))]
        if figures["certified"]:
            counts.append(result["all"]["kept"])
        rows.append([result["name"], result["model"], *map(whole, counts)])
    if figures["certified"]:
        header.append(f"Kept, of all {figures['images']:,}")
    table = Table(_TITLE, header, rows, "ll".ljust(len(header), "r"), software_scope(figures), wide=True)
    return [Note(figures["note"], title="Beside the proof"), table]
