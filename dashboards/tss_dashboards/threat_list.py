"""The overview of several threats against one classifier. Each also has its own section."""

import base64

from tss_dashboards import attack, broken, requirement, unchanged
from tss_dashboards.blocks import Block, Gallery, Headline, Note, PicturePair, Section, Table
from tss_dashboards.certification import certified_count
from tss_dashboards.images import picture_url, row_in
from tss_dashboards.notes import advice_notes, limits_checklist, unfinished_notes
from tss_dashboards.phrases import INTERVALS, counted, share_cells, whole
from tss_dashboards.runs import RunData
from tss_dashboards.shares import clean_tiles, share_tile
from tss_ray.wording import change_phrase, guarantee, printable, threat_in_words

Members = dict[str, RunData]

_WHEN_FINISHED = "An image is finished when all its threats are."
_UNCHANGED = "Unchanged counts those of them that fail without any change: the model or the noise is at fault."


def of_certifications(title: str, run: RunData, members: Members) -> Section:
    threats = counted(len(run.job["threats"]), "threat")
    tile = share_tile("Certified against every threat, one at a time", certified_count(run), run.selected)
    blocks: list[Block] = [
        *(broken.notes(run) if run.broken else []),
        Note(guarantee(run.description, run.manifest, f"any one of the {threats} below"), "guarantee", "Guarantee"),
        *limits_checklist(run),
        *unfinished_notes(run, "image", _WHEN_FINISHED),
        Headline([tile, *clean_tiles(run, ("smoothed", "plain"))]),
        *advice_notes(run),
        _certifications_table(run, members),
        *_extremes(members),
    ]
    return Section(title, f"{threats} against one classifier, with the noise {run.noise_in_words()}", blocks)


def of_attacks(title: str, run: RunData, members: Members) -> Section:
    blocks: list[Block] = [
        *broken.notes(run),
        Note(attack.MEANING, "guarantee", "What this shows"),
        *unfinished_notes(run, "image", _WHEN_FINISHED),
    ]
    held = attack.held_count(run)
    if held is not None:
        name = f"{attack.measure(run)} under every threat, one at a time"
        blocks.append(Headline([share_tile(name, held, run.selected)]))
    blocks += [*requirement.notes(run), _attacks_table(run, members)]
    threats = counted(len(run.job["threats"]), "threat")
    return Section(title, f"Attack on {counted(run.selected, 'image')} within each of {threats}", blocks)


def _certifications_table(run: RunData, members: Members) -> Table:
    rows = [
        [
            printable(name),
            threat_in_words(member.description),
            *share_cells(certified_count(member), member.selected),
            whole(member.count("refuted")),
            whole(len(unchanged.culprits(member))),
            whole(member.count("undecided")),
            whole(member.missing),
            broken.count_in_words(member),
            whole(member.summary["median_samples"]),
        ]
        for name, member in members.items()
    ]
    header = ["Threat", "Allows", "Certified", "95% interval", "Refuted", "Unchanged", "Undecided", "Missing"]
    header += ["Broken", "Median votes"]
    note = (
        f"Refuted images have a witness. {_UNCHANGED} "
        "Broken counts the certificates that an attack broke, and is blank where none was attacked."
    )
    return _table(run, members, header, rows, note)


def _attacks_table(run: RunData, members: Members) -> Table:
    rows = [
        [
            printable(name),
            threat_in_words(member.description),
            *share_cells(attack.held_count(member), member.selected),
            whole(member.count("broken")),
            whole(len(unchanged.culprits(member))),
            whole(member.missing),
            broken.count_in_words(member),
        ]
        for name, member in members.items()
    ]
    header = ["Threat", "Allows", attack.measure(run), "95% interval", "Broken images", "Unchanged", "Missing"]
    header += ["Broken certificates"]
    return _table(run, members, header, rows, f"Broken images have a witness. {_UNCHANGED}")


def _table(run: RunData, members: Members, header: list[str], rows: list[list[str]], note: str) -> Table:
    waiting = [printable(name) for name in run.job["threats"] if name not in members]
    if waiting:
        note = f"Not begun: {', '.join(waiting)}. {note}"
    return Table("Threats", header, rows, "ll".ljust(len(header), "r"), f"{note} {INTERVALS}", wide=True)


def _extremes(members: Members) -> list[Block]:
    """The gallery of what each threat can do to an image, from the pictures that its pilot stored."""
    pairs = []
    for name, member in members.items():
        for extreme in member.pilot_figures.get("extremes", ()):
            clean = picture_url(base64.b64decode(extreme["picture"]))
            changed = picture_url(base64.b64decode(extreme["changed"]))
            if not (clean and changed):
                continue
            pair = PicturePair(
                index=extreme["index"],
                name=printable(name),
                caption="",
                witness=change_phrase(extreme["witness"], member.description),
                picture=clean,
                witness_picture=changed,
                row_in=row_in(member, extreme["index"]),
            )
            pairs.append(pair)
    note = "Left, an image; right, the same image at a far corner of the threat. An ℓ₂ change is not shown."
    return [Gallery("Each threat's extremes", pairs, note)] if pairs else []
