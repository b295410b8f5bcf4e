"""A table of paths and labels, as JSON Lines or in the forms of CSV that scripts and spreadsheets save."""

import csv
import io
import json
import re
import unicodedata

from tss_ray.data.columns import (
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    as_labels,
    find_column,
    find_label_column,
    plain,
    refuse_pixel_table,
)
from tss_ray.data.folders import ImageFiles, has_image_suffix
from tss_ray.data.labels import Label, Labels
from tss_ray.data.listed_files import ListedFiles
from tss_ray.data.source import Source, reading
from tss_ray.data.spec import DataSpec
from tss_ray.errors import InputError
from tss_ray.storage import Place, is_remote
from tss_ray.text import decode_text

Row = tuple[int, list[str]]  # a line number and its cells

_IMAGE_COLUMNS, _LABEL_COLUMNS = (*IMAGE_COLUMNS, "id"), (*LABEL_COLUMNS, "predictionstring")
_HEADER_WITHIN_ROWS = 20
_NUMBERS = re.compile(r"[-\d. ]+")
_TRAILING_BOX = re.compile(r"( +[-\d.]+){2,}$")
_BOXES = re.compile(r"(n\d{8})( \d+){4}( \1( \d+){4})*")  # ImageNet's LOC_val_solution.csv
_S3_SAMPLE = 100  # there, each look at a path is a request
_NO_VALUE = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"})
# A spreadsheet shows 3 as 3.0 or 3,00. Three zeros are left out: 1.000 could be a thousand.
_WHOLE_NUMBER = re.compile(r"'?([+-]?\d+)(?:[.,](?:0{1,2}|0{4,}))?")
_SCIENTIFIC = re.compile(r"\d(?:\.\d+)?[eE]\+0\d")  # np.savetxt's default
_OTHER_NUMBER = re.compile(r"[+-]?\d*[.,]\d[\d.,]*(?:[eE][+-]?\d+)?")


def open_label_file(file: Place, spec: DataSpec) -> Source:
    folder = spec.image_folder or file.parent
    files = ListedFiles(folder)
    with reading(file):
        header, rows = _json_lines(file, spec) if file.suffix.lower() == ".jsonl" else _table(file, spec, files)
    columns = [name for name in header if name and not name.startswith("Unnamed: ")]  # not pandas's row numbers
    image_column = find_column("image_column", spec.image_column, columns, _IMAGE_COLUMNS)
    split_column = find_column("split", None, columns, ["split"])
    others = [name for name in columns if name not in (image_column, split_column)]
    label_column = find_label_column(spec.label_column, others, file, _LABEL_COLUMNS)
    records = [(line, _record(header, cells, f"{file}, line {line}")) for line, cells in rows]
    if split_column and records:
        splits = sorted({record[split_column] for _, record in records})
        records = [(line, record) for line, record in records if record[split_column].lower() == spec.split.lower()]
        if not records:
            raise InputError(f"data.split: {file} has the splits {', '.join(splits)}, not {spec.split!r}")
    if not records or image_column is None:
        raise InputError(f"{file} lists no images")

    if plain(image_column) == "id" and not spec.image_column:
        for column in others:
            if has_image_suffix(records[0][1][column]):
                raise InputError(f"data.image_column: could be {image_column!r} or {column!r}; name one")
    paths: list[str] = []
    labels: list[Label | None] = []
    label_lines: dict[str, str] = {}
    first_seen: dict[str, tuple[int, Label | None]] = {}
    for line, record in records:
        where = f"{file}, line {line}"
        paths.append(files.path(record[image_column], where))
        labels.append(_label(record[label_column], where) if label_column else None)
        if labels[-1] is not None:
            label_lines.setdefault(str(labels[-1]), where)
        first_line, first_label = first_seen.setdefault(paths[-1], (line, labels[-1]))
        if first_label != labels[-1]:
            raise InputError(f"{where}: {paths[-1]} has another label on line {first_line}")
    sample = paths[:: len(paths) // _S3_SAMPLE + 1] if is_remote(folder) else paths
    if not any(map(files.exists, sample)):
        raise InputError(
            f"none of the images in {file} exists, such as {folder / paths[0]}; "
            "set data.image_folder to the folder where its paths start"
        )
    if any(isinstance(label, str) for label in labels):
        labels = [None if label is None else str(label) for label in labels]
    return ImageFiles(folder, paths, Labels(labels, first_seen=label_lines))


def _json_lines(file: Place, spec: DataSpec) -> tuple[list[str], list[Row]]:
    """The keys of all lines as a header, and their values as the cells of a CSV file."""
    label_keys = {plain(spec.label_column)} if spec.label_column else set(_LABEL_COLUMNS)
    records: dict[int, dict[str, str]] = {}
    lines = io.StringIO(decode_text(file.read_bytes(), file).replace("\ufeff", ""), newline=None)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise InputError(f'{file}, line {number}: needs one JSON object, like {{"file_name": "a.png", "label": 3}}')
        for key, value in record.items():
            if plain(key) in label_keys:
                (record[key],) = as_labels([value], f"{file}, line {number}: {key}")
        records[number] = {key: "" if value is None else str(value).strip() for key, value in record.items()}
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return header, [(number, [record.get(key, "") for key in header]) for number, record in records.items()]


def _table(file: Place, spec: DataSpec, files: ListedFiles) -> tuple[list[str], list[Row]]:
    """The header and the rows under it, by the separator that gives a header the most cells."""
    text = decode_text(file.read_bytes(), file).replace("\ufeff", "").rstrip("\x1a")
    tables, failures = [], []
    for separator in ",;\t|":
        try:
            tables.append(_under_header(_rows(text, separator), spec))
        except csv.Error as error:
            failures.append(error)
    if found := [table for table in tables if table is not None]:
        return max(found, key=lambda table: len(table[0]))
    lines = [(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    listed = [(number, _file_and_class(line)) for number, line in lines]
    if listed and len(first := listed[0][1]) > 1 and (has_image_suffix(first[0]) or files.with_stem(first[0])):
        if all(len(cells) > 2 and set(cells[1:]) <= {"0", "1"} for _, cells in listed):
            raise InputError(f"{file} seems to have a column of 0 or 1 for each class; give one label an image")
        return ["path", "label"], [(number, cells[:2]) for number, cells in listed]
    refuse_pixel_table(file, re.split(r"[,;\t]", lines[0][1]) if lines else [])
    if failures:
        raise InputError(f"{file} has a quote that is misplaced or never closed ({failures[0]})")
    wanted = f"the column {spec.image_column!r}" if spec.image_column else "a column of image paths"
    raise InputError(f"{file}: cannot find {wanted}; start the file with the line path,label, or set data.image_column")


def _file_and_class(line: str) -> list[str]:
    """A line of a list without a header. The class may have spaces, and numbers such as a box may follow it."""
    if "\t" in line:
        return [cell.strip() for cell in line.split("\t") if cell.strip()]
    gaps = list(re.finditer(" +", line))
    gap = next((each for each in gaps if has_image_suffix(line[: each.start()])), gaps[0] if gaps else None)
    if gap is None or has_image_suffix(line):
        return [line]
    file, rest = line[: gap.start()], line[gap.end() :]
    return [file, *rest.split()] if _NUMBERS.fullmatch(rest) else [file, _TRAILING_BOX.sub("", rest)]


def _rows(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    # An open quote swallows the lines after it, which would drop their images.
    for line, cells in rows:
        later_lines = (later for cell in cells for later in cell.splitlines()[1:])
        if any(has_image_suffix(part.strip()) for later in later_lines for part in later.split(separator)):
            raise csv.Error(f"a cell runs over several rows, up to line {line}")
    return [(line, cells) for line, cells in rows if any(cells)]


def _under_header(rows: list[Row], spec: DataSpec) -> tuple[list[str], list[Row]] | None:
    """Titles and Excel's `sep=;` above the header are passed over, and so are repeats of the header."""
    image_names = {plain(spec.image_column)} if spec.image_column else set(_IMAGE_COLUMNS)
    header: list[str] | None = None
    start = 0
    for place, (_, cells) in enumerate(rows[:_HEADER_WITHIN_ROWS]):
        if any(map(has_image_suffix, cells)):
            if place == 0 and len(cells) <= 2 and has_image_suffix(cells[0]):
                return ["path", "label"][: len(cells)], rows
            break
        names = set(map(plain, cells))
        if names & image_names and (header is None or names & set(_LABEL_COLUMNS)):  # a title may read "Images"
            header, start = cells, place + 1
    return None if header is None else (header, [row for row in rows[start:] if row[1] != header])


def _record(header: list[str], cells: list[str], where: str) -> dict[str, str]:
    named = max(place for place, name in enumerate(header) if name) + 1
    if any(cells[named:]):
        raise InputError(f"{where}: has more cells than the header; put quotes around a value that holds the separator")
    return dict(zip(header, cells + [""] * len(header), strict=False))


def _label(cell: str, where: str) -> Label | None:
    if cell in _NO_VALUE:
        return None
    if boxes := _BOXES.fullmatch(cell):
        return boxes[1]
    if whole := _WHOLE_NUMBER.fullmatch(cell):
        return int(whole[1])
    if _SCIENTIFIC.fullmatch(cell) and float(cell).is_integer():
        return int(float(cell))
    if _OTHER_NUMBER.fullmatch(cell) or cell.startswith(("#", "=")):
        raise InputError(f"{where}: the label {cell!r} is neither a plain whole number nor a class name")
    return unicodedata.normalize("NFC", cell)
