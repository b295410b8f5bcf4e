"""The header and rows of a table in a text file: JSON Lines, or the forms of CSV that scripts and spreadsheets save."""

import csv
import io
import json
import re
from typing import NamedTuple

from tss_ray.data.columns import IMAGE_COLUMNS, LABEL_COLUMNS, as_labels, normalized, refuse_pixel_table
from tss_ray.data.folders import has_image_suffix
from tss_ray.data.listed_files import ListedFiles
from tss_ray.data.spec import DataSpec
from tss_ray.errors import InputError
from tss_ray.storage import Place
from tss_ray.text import decode_text

# With the names that Kaggle's tables use.
TABLE_IMAGE_COLUMNS = (*IMAGE_COLUMNS, "id")
TABLE_LABEL_COLUMNS = (*LABEL_COLUMNS, "predictionstring")

_SEPARATORS = "\t;|,"  # a comma comes last, since it is the likeliest to be part of a column's name
_ANY_SEPARATOR = re.compile(f"[{_SEPARATORS}]")
_HEADER_WITHIN_ROWS = 20
_NUMBERS = re.compile(r"[-\d. ]+")
_TRAILING_BOX = re.compile(r"( +[-\d.]+){2,}$")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    header: list[str]
    rows: list[Row]


def read_table(file: Place, spec: DataSpec, files: ListedFiles) -> Table:
    """Read a `.jsonl` file as JSON Lines, and any other as CSV or as a list of files and their classes."""
    content = file.read_bytes().rstrip(b"\x1a")  # Windows's `copy` ends the files that it joins with Ctrl-Z
    text = decode_text(content, file)
    text = text.replace("\ufeff", "")  # files that were joined each bring a byte order mark
    if file.suffix.lower() == ".jsonl":
        return _json_lines(text, file, spec)
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    separator = _sniff_separator([line for _, line in lines[:_HEADER_WITHIN_ROWS]], spec)
    try:
        table = _under_header(_csv_rows(text, separator), spec)
    except csv.Error as error:
        raise InputError(f"{file} has a quote that is misplaced or never closed ({error})") from None
    table = table or _file_list(lines, file, files)
    if table is None:
        refuse_pixel_table(file, _ANY_SEPARATOR.split(lines[0][1]) if lines else [])
        wanted = f"the column {spec.image_column!r}" if spec.image_column else "a column of image paths"
        raise InputError(
            f"{file}: cannot find {wanted}; start the file with the line path,label, or set data.image_column"
        )
    return table


def _json_lines(text: str, file: Place, spec: DataSpec) -> Table:
    """The keys of all lines as a header, and their values as the cells of a CSV file."""
    label_keys = {normalized(spec.label_column)} if spec.label_column else set(TABLE_LABEL_COLUMNS)
    records: dict[int, dict[str, str]] = {}
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if not isinstance(record, dict):
            raise InputError(f'{file}, line {number}: needs one JSON object, like {{"file_name": "a.png", "label": 3}}')
        for key, value in record.items():
            if normalized(key) in label_keys:
                record[key] = as_labels([value], f"{file}, line {number}: {key}")[0]
        records[number] = {key: "" if value is None else str(value).strip() for key, value in record.items()}
    header = list(dict.fromkeys(key for record in records.values() for key in record))
    return Table(header, [Row(number, [record.get(key, "") for key in header]) for number, record in records.items()])


def _sniff_separator(first_lines: list[str], spec: DataSpec) -> str:
    """Sniff the header alone, or the first line without one. Titles and decimal commas would mislead the sniffer."""
    words = [[word.strip('" ') for word in _ANY_SEPARATOR.split(line)] for line in first_lines]
    position = _header_position(words, spec) or 0
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    try:
        return sniffer.sniff(first_lines[position] if first_lines else "", _SEPARATORS).delimiter
    except csv.Error:  # a single column has no separator
        return ","


def _csv_rows(text: str, separator: str) -> list[Row]:
    """The rows that are not blank."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    # An open quote swallows the lines after it, which would drop their images.
    for row in rows:
        swallowed = (line for cell in row.cells for line in cell.splitlines()[1:])
        if any(has_image_suffix(part.strip()) for line in swallowed for part in line.split(separator)):
            raise csv.Error(f"a cell runs over several rows, up to line {row.line}")
    return [row for row in rows if any(row.cells)]


def _header_position(first_rows: list[list[str]], spec: DataSpec) -> int | None:
    """Which row is the header. Titles and Excel's `sep=;` may stand above it, and a title may read "Images"."""
    image_names = {normalized(spec.image_column)} if spec.image_column else set(TABLE_IMAGE_COLUMNS)
    header = None
    for position, cells in enumerate(first_rows):
        if any(map(has_image_suffix, cells)):
            break
        names = set(map(normalized, cells))
        if names & image_names and (header is None or names & set(TABLE_LABEL_COLUMNS)):
            header = position
    return header


def _under_header(rows: list[Row], spec: DataSpec) -> Table | None:
    """The rows under the header, without its repeats. A table of paths, or paths and labels, needs no header."""
    if rows and len(rows[0].cells) <= 2 and has_image_suffix(rows[0].cells[0]):
        return Table(["path", "label"][: len(rows[0].cells)], rows)
    position = _header_position([row.cells for row in rows[:_HEADER_WITHIN_ROWS]], spec)
    if position is None:
        return None
    header = rows[position].cells
    return Table(header, [row for row in rows[position + 1 :] if row.cells != header])


def _file_list(lines: list[tuple[int, str]], file: Place, files: ListedFiles) -> Table | None:
    """Lines of a file and its class, split by spaces or tabs, as in ImageNet's val.txt."""
    rows = [Row(number, _file_and_class(line.strip())) for number, line in lines]
    if not rows or len(rows[0].cells) < 2:
        return None
    first_file = rows[0].cells[0]
    if not (has_image_suffix(first_file) or files.with_stem(first_file)):
        return None
    if all(len(row.cells) > 2 and set(row.cells[1:]) <= {"0", "1"} for row in rows):
        raise InputError(f"{file} seems to have a column of 0 or 1 for each class; give one label an image")
    return Table(["path", "label"], [Row(row.line, row.cells[:2]) for row in rows])


def _file_and_class(line: str) -> list[str]:
    """Split a line of such a list. The file and the class may have spaces, and numbers such as a box may follow."""
    if "\t" in line:
        return [cell.strip() for cell in line.split("\t") if cell.strip()]
    gaps = list(re.finditer(" +", line))
    if not gaps or has_image_suffix(line):
        return [line]
    gap = next((gap for gap in gaps if has_image_suffix(line[: gap.start()])), gaps[0])
    file = line[: gap.start()]
    rest = line[gap.end() :]
    if _NUMBERS.fullmatch(rest):
        return [file, *rest.split()]
    return [file, _TRAILING_BOX.sub("", rest)]
