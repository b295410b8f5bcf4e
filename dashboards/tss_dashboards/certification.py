"""The report on a certification."""

from collections import Counter, defaultdict

from tss_dashboards import broken, common, unchanged
from tss_dashboards.blocks import Block, Chart, Headline, Note, Section, Table, Tile
from tss_dashboards.charts import bars, named_axis, share_axis
from tss_dashboards.images import image_blocks, seen_blocks
from tss_dashboards.phrases import counted, interval_in_words, percent, whole
from tss_dashboards.radii import radius_blocks
from tss_dashboards.runs import RunData
from tss_ray.wording import guarantee, significance_level, threat_in_words

VERDICTS = ("certified", "refuted", "undecided", "error")
_MOST_BARS = 20


def section(title: str, run: RunData) -> Section:
    blocks = [
        *(broken.notes(run) if run.broken else []),
        Note(guarantee(run.description, run.manifest), "guarantee", "Guarantee"),
        *common.limits_checklist(run),
        *([] if run.broken else broken.notes(run)),
        *common.warnings(run),
        _headline(run),
        *common.estimates(run),
        *unchanged.notes(run, "refuted"),
        Note(_small_print(run)),
        *seen_blocks(run),
        *radius_blocks(run),
        common.verdicts_table(run, _counts(run), _models(run)),
        *_classes(run),
        *common.cost_blocks(run, VERDICTS),
        *image_blocks(run, "refuted"),
        common.settings(run),
    ]
    about = f"Certification of {counted(run.selected, 'image')} against {threat_in_words(run.description)}"
    return Section(title, about, blocks)


def certified_count(run: RunData) -> int:
    """Where some images have labels, one without cannot count towards accuracy."""
    return common.count_of(run.summary["certified_accuracy" if run.labelled else "certified_share"], run)


def _counts(run: RunData) -> dict[str, int]:
    return {name: run.summary["errors" if name == "error" else name] for name in (*VERDICTS, "unfinished")}


def _models(run: RunData) -> tuple[str, ...]:
    return ("smoothed", "plain") if run.description["smoothed"] else ("plain",)


def _headline(run: RunData) -> Headline:
    name = "Certified accuracy" if run.labelled else "Certified as their predicted class"
    tiles = [common.share_tile(name, certified_count(run), run.selected)]
    tiles += common.clean_tiles(run, _models(run))
    mean = run.summary["mean_samples"]
    tiles.append(
        Tile("Median votes an image", whole(run.summary["median_samples"]), f"mean {whole(mean)}" if mean else "")
    )
    return Headline(tiles, _counts(run))


def _small_print(run: RunData) -> str:
    job, sentences = run.job, []
    if run.description["smoothed"]:
        sentences.append(
            f"The smoothed classifier gives the model's most likely answer under noise ({run.noise_in_words()}); "
            "the plain model is not certified."
        )
    if job["model"].get("denoiser"):
        sentences.append("The denoiser is part of the smoothed classifier; the plain model leaves it out.")
    if run.labelled and certified_count(run) < run.summary["certified"]:
        sentences.append("An image without a label is certified as its predicted class, and adds nothing to accuracy.")
    if not run.description["exact"]:
        expected = run.selected * significance_level(run.manifest)
        sentences.append(f"The expected number of false certificates in this run is at most {expected:g}.")
    sentences.append("A refuted image has a witness at which another class wins; an undecided one has neither proof.")
    return " ".join(sentences)


def _classes(run: RunData) -> list[Block]:
    key = "label" if run.labelled else "target"
    tallies: dict[int | None, Counter[str]] = defaultdict(Counter)
    for number, verdict in zip(run.table[key].to_pylist(), run.table["verdict"].to_pylist(), strict=True):
        tallies[number][verdict] += 1
    known = sorted(number for number in tallies if number is not None)
    if not known:
        return []
    classes = [(run.class_name(number), tallies[number]) for number in known]
    rows = [
        [
            name,
            *(whole(tally[verdict]) for verdict in VERDICTS),
            percent(tally["certified"] / tally.total()),
            interval_in_words(tally["certified"], tally.total()),
        ]
        for name, tally in classes + ([("no class", tallies[None])] if None in tallies else [])
    ]
    header = ["Class", *map(str.capitalize, VERDICTS), "Share", "95% interval"]
    note = (
        f"By {'label' if run.labelled else 'predicted class'}. The share is of the class's images that are certified."
    )
    if run.summary["unfinished"]:
        note += " Unfinished images are left out here, because their classes are not stored."
    named = bool(run.manifest.get("class_names"))  # names need the page's whole width
    return [_class_chart(classes), Table("Results by class", header, rows, "lrrrrrr", note, wide=named)]


def _class_chart(classes: list[tuple[str, Counter[str]]]) -> Chart:
    note = ""
    if len(classes) > _MOST_BARS:
        note = f"The {_MOST_BARS} least certified of {len(classes):,} classes."
        classes = sorted(classes, key=lambda each: each[1]["certified"] / each[1].total())[:_MOST_BARS]
    traces = [
        bars(verdict, shares)
        for verdict in VERDICTS
        if any(shares := [tally[verdict] / tally.total() for _, tally in classes])
    ]
    axes = {"xaxis": named_axis("class", [name for name, _ in classes]), "yaxis": share_axis("share of the class")}
    return Chart("Verdicts by class", traces, {"barmode": "stack", "showlegend": True, **axes}, note)
