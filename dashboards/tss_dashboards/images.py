"""A run's single images: their table, their win rates and the gallery of witnesses."""

import base64
import json
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tss_dashboards import unchanged
from tss_dashboards.blocks import Block, Gallery, Images, Note, PicturePair
from tss_dashboards.charts import label
from tss_dashboards.phrases import rounded_down
from tss_dashboards.runs import RunData
from tss_ray.wording import UNCHANGED, change_phrase, changes_nothing, printable

GALLERY_SIZE = 24
_PLACES = 2**16 - 1  # a win rate's angle or factor is kept to one part in this many of the range
_PICTURE_TYPES = {b"\x89PN": "png", b"\xff\xd8\xff": "jpeg"}
_TITLES = {
    "index": "Index",
    "name": "Name",
    "label": "Label",
    "target": "Class",
    "prediction": "Prediction",
    "verdict": "Verdict",
    "plain_verdict": "Plain model",
    "radius": "Radius",
    "win_rate": "Win rate",
    "witness": "Witness",
    "samples": "Votes",
    "seconds": "Seconds",
    "reason": "Reason",
}
# The columns of numbers, and how each is rounded for show.
_ROUNDINGS: dict[str, Callable[[Any], float]] = {
    "index": int,
    "samples": int,
    "radius": rounded_down,
    "win_rate": lambda share: min(round(100 * share, 1), 100 if share == 1 else 99.9),  # only all is 100%
    "seconds": lambda seconds: round(seconds, 2),
}
_NOTES = {
    "prediction": "A prediction of – means that the smoothed classifier gave no answer.",
    "radius": "Radii are rounded down.",
    "win_rate": "The win rate is the share of an undecided image's votes that its class won; it proves nothing.",
}


def image_blocks(run: RunData, failure: str) -> list[Block]:
    """The gallery of witnesses and the table of images. `failure` is the verdict of images that have a witness."""
    if not len(run.table):
        return []
    failures = _failures(run, failure)
    example = run.table["index"][failures[0] if len(failures) else 0].as_py()
    columns = _columns(run)
    note = " ".join(_NOTES[column["key"]] for column in columns if column["key"] in _NOTES)
    return [*_gallery(run, failure, failures), Images(columns, _win_rates(run), example, note)]


def _clean_answers(run: RunData) -> pa.ChunkedArray:
    """Each clean image's class, by the model that the verdicts are about."""
    plain = run.kind == "attack" and "smoothed" not in run.manifest["fingerprint"]["attack"]["models"]
    return run.table["plain_prediction" if plain else "prediction"]


def _failures(run: RunData, failure: str) -> np.ndarray:
    """The failed rows' positions. Those that were right when clean come first: they say most about the threat."""
    positions = np.flatnonzero(pc.equal(run.table["verdict"], failure).to_numpy())
    right = pc.equal(_clean_answers(run), run.table["target"]).fill_null(False).to_numpy()
    return positions[np.argsort(~right[positions], kind="stable")]


def _columns(run: RunData) -> list[dict[str, Any]]:
    """The table of images by column, for the page's script. Empty columns are left out."""
    table = _as_shown(run)
    columns = []
    for key, title in _TITLES.items():
        is_empty = key not in table.column_names or table[key].null_count == len(table)
        if is_empty or (key == "target" and run.labelled):
            continue
        content = _number_column(key, table[key]) if key in _ROUNDINGS else _text_column(key, table[key], run)
        columns.append({"key": key, "title": title} | content)
    return columns


def _number_column(key: str, values: pa.ChunkedArray) -> dict[str, Any]:
    rounded = _ROUNDINGS[key]
    return {"values": [None if value is None else rounded(value) for value in values.to_pylist()]}


def _text_column(key: str, values: pa.ChunkedArray, run: RunData) -> dict[str, Any]:
    """`words` holds each distinct text once, and `values` points into it.

    The page sorts words as text, unless they are `ordered` already.
    """
    column: dict[str, Any] = {}
    distinct = values.unique().drop_null()
    if key == "witness":
        witnesses = sorted(distinct.to_pylist(), key=lambda witness: _witness_numbers(witness, run))
        distinct = pa.array(witnesses, distinct.type)
        column["ordered"] = True
        words = [_witness_cell(witness, run) for witness in witnesses]
    elif key in ("label", "target", "prediction"):
        words = [run.class_name(number) for number in distinct.to_pylist()]
    else:
        words = [_text(text) for text in distinct.to_pylist()]
    return column | {"values": pc.index_in(values, distinct).to_pylist(), "words": words}


def _witness_numbers(witness: str, run: RunData) -> list[list[float]]:
    """The numbers in a witness's phrase, in their order."""
    values = json.loads(witness)
    arrays = [np.array(values.get(key, []), float) for key in run.description["keys"]]
    return [array.ravel().tolist() if array.ndim <= 1 else [float(np.linalg.norm(array))] for array in arrays]


def _witness_cell(witness: str, run: RunData) -> str:
    return UNCHANGED if changes_nothing(witness, run.description) else change_phrase(witness, run.description)


def _as_shown(run: RunData) -> pa.Table:
    """The rows as the page shows them.

    A broken certificate's row must not go on saying that it is certified, nor a row blame a change that is none.
    """
    changes = {index: {"reason": _blame(culprit)} for index, culprit in unchanged.culprits(run).items()}
    if run.kind == "certify":
        for broken in run.broken:
            reason = f"a {broken.method} attack broke its certificate"
            changes[broken.index] = {"verdict": "broken", "witness": broken.witness, "reason": reason}
    if not changes:
        return run.table
    table = run.table
    indexes = table["index"].to_pylist()
    for key in ("verdict", "witness", "reason"):
        values = pa.array([changes.get(index, {}).get(key) for index in indexes], pa.string())
        table = table.set_column(table.column_names.index(key), key, pc.coalesce(values, table[key]))
    return table


def _blame(culprit: str) -> str:
    return f"wrong when clean: {culprit} is at fault"


def _text(text: str) -> str:
    return text if text.isprintable() else printable(text)


def _win_rates(run: RunData) -> dict[str, Any] | None:
    """All rows' bins end to end, as compressed arrays that the page unpacks once it has been drawn."""
    if "win_rates" not in run.table.column_names:
        return None
    bins = pc.list_flatten(run.table["win_rates"])
    if not len(bins):
        return None
    at, wins, votes = (pc.struct_field(bins, name).to_numpy() for name in ("at", "wins", "votes"))
    low = float(at.min())
    step = float(np.ptp(at)) / _PLACES or 1.0
    lengths = pc.list_value_length(run.table["win_rates"]).fill_null(0).to_numpy()
    arrays = {"lengths": lengths, "places": np.rint((at - low) / step), "losses": votes - wins, "votes": votes}
    key = run.description["plotted"]
    return {
        "axis": label(run.description["keys"][key]["label"]),
        "range": run.job["threat"][key],
        "low": low,
        "step": step,
        "arrays": {name: _packed(array) for name, array in arrays.items()},
    }


def _packed(whole_numbers: np.ndarray) -> dict[str, Any]:
    width = np.min_scalar_type(int(whole_numbers.max())).itemsize
    content = zlib.compress(whole_numbers.astype(f"<u{width}").tobytes(), level=3)
    return {"width": width, "content": base64.b64encode(content).decode()}


def _gallery(run: RunData, failure: str, positions: np.ndarray) -> list[Block]:
    candidates = [_pair(run, int(position)) for position in positions[:GALLERY_SIZE]]
    pairs = [pair for pair in candidates if pair]
    note = "Left, the image; right, the same image at its witness, a change under which another class wins."
    if not all(pair.witness_picture for pair in pairs):
        note += " An image that is wrong when clean stands alone, since no change is to blame."
    if len(pairs) < len(positions):
        note += f" These are {len(pairs)} of {len(positions):,}; the table of images lists every witness."
    return [Gallery(f"{failure.capitalize()} images and their witnesses", pairs, note)] if pairs else []


def _pair(run: RunData, position: int) -> PicturePair | None:
    (row,) = run.table.slice(position, 1).to_pylist()
    clean = picture_url(row["picture"])
    attacked = picture_url(row["witness_picture"])
    if not (clean and attacked):
        return None
    name = printable(row["name"])
    caption = f"{'label' if row['label'] is not None else 'class'} {run.class_name(row['target'])}"
    answer = _clean_answers(run)[position].as_py()
    mistaken = answer not in (None, row["target"])
    if mistaken:
        caption += f"; taken for {run.class_name(answer)}"
    if mistaken or changes_nothing(row["witness"], run.description):
        return PicturePair(row["index"], name, caption, _blame(unchanged.culprit(row)), clean, None, run.out)
    if answer is None:
        caption += "; no answer even when clean"
    if row["reason"]:
        caption += f"; {printable(row['reason'])}"
    change = change_phrase(row["witness"], run.description)
    return PicturePair(row["index"], name, caption, change, clean, attacked, run.out)


def row_in(run: RunData, index: int) -> str | None:
    """The key of the run's section, if it has that image's row yet."""
    return run.out if pc.index(run.table["index"], index).as_py() >= 0 else None


def model_input_blocks(run: RunData) -> list[Block]:
    """The gallery of what the model is given in a vote, where the pilot stored any such pictures."""
    examples = run.pilot_figures.get("seen", ())
    pairs = []
    for example in examples:
        clean = picture_url(base64.b64decode(example["picture"]))
        model_input = picture_url(base64.b64decode(example["input"]))
        if clean and model_input:
            index = example["index"]
            name = printable(example["name"])
            row = row_in(run, index)
            pairs.append(PicturePair(index, name, "", "one vote", clean, model_input, row, _outline(example)))
    note = "Left, the image; right, what the model is given in one vote, clipped to [0, 1] for display."
    if not pairs:
        return []
    if not pairs[0].outline:
        return [Gallery("What the model sees", pairs, note)]
    note += " The box is the view without noise; each vote moves it a little."
    return [_field_of_view_note(examples[0]), Gallery("What the model sees", pairs, note)]


def _outline(example: dict[str, Any]) -> tuple[float, float] | None:
    if "seen_size" not in example:
        return None
    height, width = example["seen_size"]
    longer_side = max(example["size"])
    return round(height / longer_side, 4), round(width / longer_side, 4)


def _field_of_view_note(example: dict[str, Any]) -> Note:
    height, width = example["size"]
    seen_height, seen_width = example["seen_size"]
    share = seen_height * seen_width / (height * width)
    text = (
        f"Of a frame of {height} by {width} pixels, the model sees the middle {seen_height:.0f} by {seen_width:.0f}, "
        f"which is {share:.0%} of its area. The plain model is given the same view."
    )
    return Note(text, title="Field of view")


def picture_url(picture: bytes | None) -> str | None:
    """A stored thumbnail as a `data:` URL, or None unless it is a PNG or a JPEG."""
    if not picture or picture[:3] not in _PICTURE_TYPES:
        return None
    return f"data:image/{_PICTURE_TYPES[picture[:3]]};base64,{base64.b64encode(picture).decode()}"
