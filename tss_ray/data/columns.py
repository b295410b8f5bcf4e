"""Finds the images and the labels among a table's columns, or an archive's arrays."""

import math
import re
from collections.abc import Iterable, Sequence

from tss_ray.data.labels import Label
from tss_ray.errors import InputError
from tss_ray.spec import suggest

# Most telling first. Names are compared by `normalized`.
_PATH_NAMES = ("path", "filepath", "imagepath", "imgpath", "filename", "file")
IMAGE_NAMES = ("image", "img", "images", "imagename", "imagefile", "imageid", "jpg", "png")
IMAGE_COLUMNS = (*_PATH_NAMES, *IMAGE_NAMES)
LABEL_COLUMNS = (
    *("label", "labels", "finelabel", "target", "targets", "y"),
    *("class", "classname", "classid", "classindex", "category", "cls"),
)
_MOST_COLUMNS = 48  # a wider table with no images in it is taken for one pixel a column


def normalized(name: str) -> str:
    """A column's name without case or punctuation, so that `File Name` is `filename`."""
    return re.sub(r"[\W_]", "", name.casefold())


def find_column(setting: str, given: str | None, columns: Sequence[str], usual: Iterable[str]) -> str | None:
    """The column that the user named, else the first with a usual name."""
    if given in columns and columns.count(given) == 1:
        return given
    for wanted in usual if given is None else [normalized(given)]:
        matches = [column for column in columns if normalized(column) == wanted]
        if len(matches) > 1:
            raise InputError(
                f"data.{setting}: could be {matches[0]!r} or {matches[1]!r}; name one, or rename the other"
            )
        if matches:
            return matches[0]
    if given is not None:
        raise InputError(f"data.{setting}: there is no {given!r}; {suggest(given, columns)}")
    return None


def find_label_column(
    given: str | None, others: Sequence[str], file: object, usual: Iterable[str] = LABEL_COLUMNS
) -> str | None:
    """The labels among the columns that are not the images. Labels under an unknown name are never just dropped."""
    if given is not None and given.lower() == "none":
        return None
    column = find_column("label_column", given, others, usual)
    if column is None and others:
        raise InputError(
            f"{file}: cannot tell which of {', '.join(others)} holds the labels; set data.label_column to one, "
            "or to none"
        )
    return column


def refuse_pixel_table(file: object, columns: Sequence[str], has_arrays: bool = False) -> None:
    """Refuse, with advice, a table without an image column that seems to hold pixel values."""
    if has_arrays or len(columns) > _MOST_COLUMNS or "pixels" in map(normalized, columns):
        raise InputError(
            f"{file} seems to hold the pixels themselves, a row an image, which is not read; reshape them to "
            "[N, H, W] or [N, H, W, C] and save them with np.savez(FILE, images=…, labels=…). If a column does hold "
            "image files or their paths, name it in data.image_column"
        )


def as_labels(values: Iterable[object], where: str) -> list[Label | None]:
    """Typed values as labels. Whole floats are class numbers: one missing value makes pandas write those."""
    labels: list[Label | None] = []
    for value in values:
        if value is None or value == "" or (isinstance(value, float) and math.isnan(value)):
            labels.append(None)
        elif isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
            labels.append(int(value))
        elif isinstance(value, str | bytes):
            labels.append(value.decode() if isinstance(value, bytes) else value)
        else:
            raise InputError(f"{where} holds {str(value)[:40]}, but a label is one whole number or one name")
    return labels
