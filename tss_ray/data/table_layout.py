"""Where the images and labels are in an Arrow table, in the layout of Hugging Face's `datasets`."""

import json
from typing import NamedTuple

import pyarrow as pa

from tss_ray.data.columns import (
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    as_labels,
    find_column,
    find_label_column,
    normalized,
    refuse_pixel_table,
)
from tss_ray.data.labels import Label
from tss_ray.data.spec import DataSpec
from tss_ray.errors import InputError
from tss_ray.storage import Place

_NO_LABEL = -1


class TableLayout(NamedTuple):
    image_column: str
    label_column: str | None
    class_names: tuple[str, ...] | None


def table_layout(schema: pa.Schema, shard: Place, spec: DataSpec) -> TableLayout:
    """Choose the columns. The only column that has class names holds the labels, whatever it is called."""
    image_column = _image_column(schema, shard, spec)
    class_names = _class_names_by_column(schema)
    usual_names = list(LABEL_COLUMNS)
    if len(class_names) == 1:
        usual_names += map(normalized, class_names)
    others = [name for name in schema.names if name != image_column and not name.startswith("__index_level_")]
    label_column = find_label_column(spec.label_column, others, shard, usual_names)
    return TableLayout(image_column, label_column, class_names.get(label_column or ""))


def _image_column(schema: pa.Schema, shard: Place, spec: DataSpec) -> str:
    """A column of image files is preferred to one of paths, unless the job names the column."""
    binary = (pa.binary(), pa.large_binary(), pa.binary_view())
    file_columns = [field.name for field in schema if field.type in binary or "bytes" in struct_fields(field.type)]
    path_columns = [field.name for field in schema if is_text(field.type)]
    candidates = file_columns + path_columns if spec.image_column or not file_columns else file_columns
    column = find_column("image_column", spec.image_column, candidates, IMAGE_COLUMNS)
    if column is not None:
        return column
    if len(file_columns) == 1:
        return file_columns[0]
    if not file_columns:
        refuse_pixel_table(shard, schema.names, has_arrays=any(pa.types.is_nested(field.type) for field in schema))
    raise InputError(
        f"{shard}: cannot tell which of {', '.join(schema.names)} holds image files or their paths; "
        "set data.image_column"
    )


def _class_names_by_column(schema: pa.Schema) -> dict[str, tuple[str, ...]]:
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features") or {}
    return {
        column: tuple(map(str, feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names")
    }


def is_text(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def struct_fields(data_type: pa.DataType) -> list[str]:
    return [field.name for field in data_type] if pa.types.is_struct(data_type) else []


def row_names(paths: list[str | None], shard: Place) -> list[str]:
    """Each image's path, or else its shard and row."""
    shard_name = shard.name
    return [path or f"{shard_name}/{row}" for row, path in enumerate(paths)]


def cell_content(scalar: pa.Scalar, folder: Place, name: str) -> bytes:
    """The image file that a cell holds, or names."""
    cell = scalar.as_py()
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path")
    if cell is None:
        raise InputError(f"{name} has no image in its row")
    return (folder / cell).read_bytes() if isinstance(cell, str) else cell


def column_labels(table: pa.Table, column: str, names: tuple[str, ...] | None, shard: Place) -> list[Label | None]:
    """A column's values as labels, checked against its class names."""
    stored = as_labels(table.column(column).to_pylist(), f"{shard}: {column}")
    labels = [None if label == _NO_LABEL else label for label in stored]
    for label in set(labels) - {None}:
        if names and label not in range(len(names)):
            raise InputError(f"{shard}: {column} holds {label}, but the file names only {len(names)} classes")
    return labels
