"""A Dataset, or arrays, as a Parquet file. It fixes the pixels, and workers read it as they do any other."""

import io
import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tss_ray.data.datasets import read_rows
from tss_ray.data.labels import Label
from tss_ray.data.parquet import STORED_ROWS
from tss_ray.data.spec import MAX_IMAGES, DataSpec, check_count
from tss_ray.errors import InputError, one_line
from tss_ray.pixels import as_image, as_tensor

_IMAGES_A_GROUP = 64
_MOST_ROWS_A_GROUP = 2**16
_IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_CHANNEL_COUNTS = (1, 3, 4)

_Row = tuple[dict[str, Any], Label | None]


def write_images(given: Any, path: Path, setting: str, selection: DataSpec | None) -> None:
    """Write the file. Every image has a row, so that indexes are the whole set's, but only the selected have pixels."""
    wanted = selection.select(MAX_IMAGES) if selection else range(MAX_IMAGES)
    try:
        names, pairs = read_rows(given, wanted)
        _write(_row_groups(pairs, wanted), names, wanted, path)
    except InputError as error:
        raise InputError(f"{setting}: {error}") from None
    except OSError:
        raise
    except Exception as error:
        raise InputError(f"{setting}: reading the images in memory failed with {one_line(error)}") from error


def _row_groups(pairs: Iterator[tuple[Any, Label | None]], wanted: range) -> Iterator[list[_Row]]:
    group: list[_Row] = []
    images = 0
    for number, (image, label) in enumerate(pairs):
        check_count(number + 1, "the set")
        name = f"memory/{number}"
        content = _encoded(image, name, is_first=number == wanted[0]) if number in wanted else None
        group.append(({"bytes": content, "path": name}, label))
        if content is not None:
            images += 1
        if images == _IMAGES_A_GROUP or len(group) == _MOST_ROWS_A_GROUP:
            yield group
            group = []
            images = 0
    if group:
        yield group


def _write(groups: Iterator[list[_Row]], names: tuple[str, ...] | None, wanted: range, path: Path) -> None:
    first = next(groups, None)
    if not first:
        raise InputError("there are no images")
    labels_are_names = any(isinstance(label, str) for _, label in first)
    features = {"label": {"_type": "ClassLabel", "names": names}} if names and not labels_are_names else {}
    metadata = {b"huggingface": json.dumps({"info": {"features": features}})}
    if len(wanted) < MAX_IMAGES:
        metadata[STORED_ROWS] = json.dumps([wanted.start, wanted.stop, wanted.step])
    schema = pa.schema([("image", _IMAGE), ("label", pa.string() if labels_are_names else pa.int64())], metadata)
    with pq.ParquetWriter(path, schema, compression="zstd", write_statistics=False) as writer:
        for group in chain([first], groups):
            writer.write_table(pa.table(list(zip(*group, strict=True)), schema=schema))


def _encoded(image: Any, name: str, is_first: bool) -> bytes:
    """A Pillow image as a TIFF file, and any other as a `[C, H, W]` .npy file."""
    content = io.BytesIO()
    if isinstance(image, Image.Image):
        image.save(content, "TIFF", exif=b"")
        return content.getvalue()
    pixels = as_tensor(image, name).detach().cpu()
    pixels = pixels.float() if pixels.is_floating_point() else pixels
    if pixels.ndim == 2:
        pixels = pixels[None]
    elif pixels.ndim == 3 and pixels.shape[2] in _CHANNEL_COUNTS and min(pixels.shape[:2]) > max(_CHANNEL_COUNTS):
        pixels = pixels.permute(2, 0, 1)
    if is_first or pixels.ndim != 3:  # a fault of the whole set; a later image's values cost only its own row
        as_image(pixels, name)
    np.save(content, pixels.contiguous().numpy())
    return content.getvalue()
