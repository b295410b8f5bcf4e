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
from tss_dashboards.blocks import Block, Gallery, Images, Pair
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
_NOTES = {
    "prediction": "A prediction of – means that the smoothed classifier gave no answer.",
    "radius": "Radii are rounded down.",
    "win_rate": "The win rate is the share of an undecided image's votes that its class won; it proves nothing.",
}


def image_blocks(run: RunData, failure: str) -> list[Block]:
    """`failure` is the verdict of images that have a witness."""
    if not len(run.table):
        return []
    failures = _failures(run, failure)
    example = run.table["index"][failures[0] if len(failures) else 0].as_py()
    columns = _columns(run)
    note = " ".join(_NOTES[column["key"]] for column in columns if column["key"] in _NOTES)
    return [*_gallery(run, failure, failures), Images(columns, _win_rates(run), example, note)]


def _clean_answers(run: RunData) -> pa.ChunkedArray:
    """Of the model that the verdicts are about."""
    plain = run.kind == "attack" and "smoothed" not in run.manifest["fingerprint"]["attack"]["models"]
    return run.table["plain_prediction" if plain else "prediction"]


def _failures(run: RunData, failure: str) -> np.ndarray:
    """Their places in the table, with those that were right when clean first: they say most about the threat."""
    places = np.flatnonzero(pc.equal(run.table["verdict"], failure).to_numpy())
    right = pc.equal(_clean_answers(run), run.table["target"]).fill_null(False).to_numpy()
    return places[np.argsort(~right[places], kind="stable")]


def _columns(run: RunData) -> list[dict[str, Any]]:
    """A column of `words` holds each distinct text once, and its values point into them.

    The page sorts words as text, unless they are `ordered` already.
    """
    table, columns = _as_shown(run), []
    numbers: dict[str, Callable[[Any], float]] = {
        "index": int,
        "samples": int,
        "radius": rounded_down,
        "win_rate": lambda share: min(round(100 * share, 1), 100 if share == 1 else 99.9),  # only all is 100%
        "seconds": lambda seconds: round(seconds, 2),
    }
    phrases: dict[str, Callable[[Any], str]] = {"witness": lambda each: _witness_cell(each, run)}
    phrases |= dict.fromkeys(("label", "target", "prediction"), run.class_name)
    for key, title in _TITLES.items():
        if key not in table.column_names or table[key].null_count == len(table) or (key == "target" and run.labelled):
            continue
        column: dict[str, Any] = {"key": key, "title": title}
        if key in numbers:
            column["values"] = [None if each is None else numbers[key](each) for each in table[key].to_pylist()]
        else:
            distinct = table[key].unique().drop_null()
            if key == "witness":
                distinct = pa.array(sorted(distinct.to_pylist(), key=lambda each: _figures(each, run)), distinct.type)
                column["ordered"] = True
            column["values"] = pc.index_in(table[key], distinct).to_pylist()
            column["words"] = list(map(phrases.get(key, _text), distinct.to_pylist()))
        columns.append(column)
    return columns


def _figures(witness: str, run: RunData) -> list[list[float]]:
    """The numbers in a witness's phrase, in their order."""
    values = json.loads(witness)
    arrays = [np.array(values.get(key, []), float) for key in run.description["keys"]]
    return [each.ravel().tolist() if each.ndim <= 1 else [float(np.linalg.norm(each))] for each in arrays]


def _witness_cell(witness: str, run: RunData) -> str:
    return UNCHANGED if changes_nothing(witness, run.description) else change_phrase(witness, run.description)


def _as_shown(run: RunData) -> pa.Table:
    """A broken certificate's row must not go on saying that it is certified, nor a row blame a change that is none."""
    changes = {index: {"reason": _blame(culprit)} for index, culprit in unchanged.culprits(run).items()}
    for each in run.broken if run.kind == "certify" else []:
        reason = f"a {each.method} attack broke its certificate"
        changes[each.index] = {"verdict": "broken", "witness": each.witness, "reason": reason}
    if not changes:
        return run.table
    table, indexes = run.table, run.table["index"].to_pylist()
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
    if "win_rates" not in run.table.column_names or not len(bins := pc.list_flatten(run.table["win_rates"])):
        return None
    at, wins, votes = (pc.struct_field(bins, name).to_numpy() for name in ("at", "wins", "votes"))
    low, step = float(at.min()), float(np.ptp(at)) / _PLACES or 1.0
    lengths = pc.list_value_length(run.table["win_rates"]).fill_null(0).to_numpy()
    arrays = {"lengths": lengths, "places": np.rint((at - low) / step), "losses": votes - wins, "votes": votes}
    key = run.description["plotted"]
    title, span = label(run.description["keys"][key]["label"]), run.job["threat"][key]
    packed = {name: _packed(array) for name, array in arrays.items()}
    return {"axis": title, "range": span, "low": low, "step": step, "arrays": packed}


def _packed(whole_numbers: np.ndarray) -> dict[str, Any]:
    width = np.min_scalar_type(int(whole_numbers.max())).itemsize
    content = zlib.compress(whole_numbers.astype(f"<u{width}").tobytes(), level=3)
    return {"width": width, "content": base64.b64encode(content).decode()}


def _gallery(run: RunData, failure: str, places: np.ndarray) -> list[Block]:
    pairs = [pair for place in places[:GALLERY_SIZE] if (pair := _pair(run, int(place)))]
    note = "Left, the image; right, the same image at its witness, a change under which another class wins."
    if not all(pair.witness_picture for pair in pairs):
        note += " An image that is wrong when clean stands alone, since no change is to blame."
    if len(pairs) < len(places):
        note += f" These are {len(pairs)} of {len(places):,}; the table of images lists every witness."
    return [Gallery(f"{failure.capitalize()} images and their witnesses", pairs, note)] if pairs else []


def _pair(run: RunData, place: int) -> Pair | None:
    row, answer = run.table.slice(place, 1).to_pylist()[0], _clean_answers(run)[place].as_py()
    clean, attacked = picture_address(row["picture"]), picture_address(row["witness_picture"])
    if not (clean and attacked):
        return None
    name = printable(row["name"])
    caption = f"{'label' if row['label'] is not None else 'class'} {run.class_name(row['target'])}"
    mistaken = answer not in (None, row["target"])
    caption += f"; taken for {run.class_name(answer)}" if mistaken else ""
    if mistaken or changes_nothing(row["witness"], run.description):
        return Pair(row["index"], name, caption, _blame(unchanged.culprit(row)), clean, None, run.out)
    caption += "; no answer even when clean" if answer is None else ""
    caption += f"; {printable(row['reason'])}" if row["reason"] else ""
    return Pair(row["index"], name, caption, change_phrase(row["witness"], run.description), clean, attacked, run.out)


def row_in(run: RunData, index: int) -> str | None:
    """The key of the run's section, if it has that image's row yet."""
    return run.out if pc.index(run.table["index"], index).as_py() >= 0 else None


def seen_blocks(run: RunData) -> list[Block]:
    pairs = [
        Pair(each["index"], printable(each["name"]), "", "one vote", clean, seen, row_in(run, each["index"]))
        for each in ((run.manifest.get("pilot") or {}).get("figures") or {}).get("seen", ())
        if (clean := picture_address(base64.b64decode(each["picture"])))
        and (seen := picture_address(base64.b64decode(each["input"])))
    ]
    note = "Left, the image; right, what the model is given in one vote, clipped to [0, 1] for display."
    return [Gallery("What the model sees", pairs, note)] if pairs else []


def picture_address(picture: bytes | None) -> str | None:
    kind = picture and _PICTURE_TYPES.get(picture[:3])
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}" if picture and kind else None
