"""The overview of several threats against one classifier. Each also has its own section."""

import base64

from tss_dashboards import attack, broken, common, requirement, unchanged
from tss_dashboards.blocks import Block, Gallery, Headline, Note, Pair, Section, Table
from tss_dashboards.certification import certified_count
from tss_dashboards.images import picture_address, row_in
from tss_dashboards.phrases import INTERVALS, counted, share_cells, whole
from tss_dashboards.runs import RunData
from tss_ray.wording import change_phrase, guarantee, printable, threat_in_words

Members = dict[str, RunData]

_WHEN_FINISHED = "An image is finished when all its threats are."
_UNCHANGED = "Unchanged counts those of them that fail without any change: the model or the noise is at fault."


def of_certifications(title: str, run: RunData, members: Members) -> Section:
    threats = counted(len(run.job["threats"]), "threat")
    tile = common.share_tile("Certified against every threat, one at a time", certified_count(run), run.selected)
    blocks: list[Block] = [
        *(broken.notes(run) if run.broken else []),
        Note(guarantee(run.description, run.manifest, f"any one of the {threats} below"), "guarantee", "Guarantee"),
        *common.limits_checklist(run),
        *common.unfinished_notes(run, "image", _WHEN_FINISHED),
        Headline([tile, *common.clean_tiles(run, ("smoothed", "plain"))]),
        *common.estimates(run),
        _certifications_table(run, members),
        *_extremes(members),
    ]
    return Section(title, f"{threats} against one classifier, with the noise {run.noise_in_words()}", blocks)


def of_attacks(title: str, run: RunData, members: Members) -> Section:
    blocks: list[Block] = [
        *broken.notes(run),
        Note(attack.MEANING, "guarantee", "What this shows"),
        *common.unfinished_notes(run, "image", _WHEN_FINISHED),
    ]
    if (held := attack.held_count(run)) is not None:
        name = f"{attack.measure(run)} under every threat, one at a time"
        blocks.append(Headline([common.share_tile(name, held, run.selected)]))
    blocks += [*requirement.notes(run), _attacks_table(run, members)]
    threats = counted(len(run.job["threats"]), "threat")
    return Section(title, f"Attack on {counted(run.selected, 'image')} within each of {threats}", blocks)


def _certifications_table(run: RunData, members: Members) -> Table:
    rows = [
        [
            printable(name),
            threat_in_words(each.description),
            *share_cells(certified_count(each), each.selected),
            whole(each.count("refuted")),
            whole(len(unchanged.culprits(each))),
            whole(each.count("undecided")),
            whole(each.missing),
            broken.count_in_words(each),
            whole(each.summary["median_samples"]),
        ]
        for name, each in members.items()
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
            threat_in_words(each.description),
            *share_cells(attack.held_count(each), each.selected),
            whole(each.count("broken")),
            whole(len(unchanged.culprits(each))),
            whole(each.missing),
            broken.count_in_words(each),
        ]
        for name, each in members.items()
    ]
    header = ["Threat", "Allows", attack.measure(run), "95% interval", "Broken images", "Unchanged", "Missing"]
    header += ["Broken certificates"]
    return _table(run, members, header, rows, f"Broken images have a witness. {_UNCHANGED}")


def _table(run: RunData, members: Members, header: list[str], rows: list[list[str]], note: str) -> Table:
    if waiting := [printable(name) for name in run.job["threats"] if name not in members]:
        note = f"Not begun: {', '.join(waiting)}. {note}"
    return Table("Threats", header, rows, "ll".ljust(len(header), "r"), f"{note} {INTERVALS}", wide=True)


def _extremes(members: Members) -> list[Block]:
    pairs = [
        Pair(
            index=each["index"],
            name=printable(name),
            caption="",
            witness=change_phrase(each["witness"], run.description),
            picture=clean,
            witness_picture=changed,
            row_in=row_in(run, each["index"]),
        )
        for name, run in members.items()
        for each in ((run.manifest.get("pilot") or {}).get("figures") or {}).get("extremes", ())
        if (clean := picture_address(base64.b64decode(each["picture"])))
        and (changed := picture_address(base64.b64decode(each["changed"])))
    ]
    note = "Left, an image; right, the same image at a far corner of the threat. An ℓ₂ change is not shown."
    return [Gallery("Each threat's extremes", pairs, note)] if pairs else []
