"""The files in tests/compatibility/format-1, and comparisons with what the release that stored them gave."""

import json
import lzma
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

FOLDER = Path(__file__).parents[1] / "compatibility" / "format-1"
MADE_IN = "/tmp/example"

needs_python_3_11 = pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the file holds Python 3.11's bytecode")


def copy_stored_files(folder):
    shutil.copytree(FOLDER, folder, ignore=shutil.ignore_patterns("expected"))
    for packed in folder.rglob("*.xz"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
    return folder


def move_stored_paths(folder):
    for file in [*folder.rglob("*.json"), *folder.rglob("*.yaml")]:
        file.write_bytes(file.read_bytes().replace(MADE_IN.encode(), bytes(folder)))


def expected(name):
    return json.loads((FOLDER / "expected" / f"{name}.json").read_text())


def stored_images():
    """As [B, C, H, W] in uint8, which every CPU resizes to the same pixels, and so gives the same noise."""
    return torch.from_numpy(np.load(FOLDER / "images.npz")["images"])[:, None]


def assert_same_rows(run, rows):
    """In the columns that were stored then, but for times, the wording of a reason and a picture's bytes."""
    found = run.table.select(list(rows[0])).to_pylist()
    assert [_comparable(row) for row in found] == [_roughly(_comparable(row)) for row in rows]


def assert_rows_kept(before, after):
    """With their times, which a row that was made again would not have."""
    assert after.table.slice(0, len(before.table)).to_pylist() == before.table.to_pylist()


def assert_same_answers(classifier, images, answers):
    torch.testing.assert_close(classifier(images), torch.tensor(answers["shares"]))
    assert classifier.predict(images) == answers["predictions"]


def _comparable(value, key=None):
    if key in ("reason", "picture", "witness_picture"):
        return bool(value)
    if key in ("witness", "noise") and value:
        return json.loads(value)
    if isinstance(value, dict):
        return {name: _comparable(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [_comparable(each) for each in value]
    return value


def _roughly(value):
    """Another CPU may give a float other last bits. Counts stay exact."""
    if isinstance(value, dict):
        return {name: _roughly(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_roughly(each) for each in value]
    if isinstance(value, float):
        return pytest.approx(value, rel=1e-6, abs=1e-6)
    return value
