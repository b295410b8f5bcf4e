"""Layouts that other tools leave behind: read, or refused by name."""

import io
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tss_ray import InputError
from tss_ray.data.spec import MAX_IMAGES
from tss_ray.models import InputForm


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("id,label\nb 2,1\na1,340\n", [1, 340]),
        ("b 2.png 1\r\na1.png   340\r\n", [1, 340]),
        ("b 2.png\tn01443537\t0\t3\t9\t9\na1.png\tn02391049\t1\t1\t5\t5\n", [1, 340]),
        ("b 2.png n01443537 0 3 9 9\na1.png n02391049 1 1 5 5\n", [1, 340]),
        ("b 2.png 1 7\na1.png 340 2\n", [1, 340]),
        ("b 2\t1\na1\t340\n", [1, 340]),
        ("ImageId,PredictionString\nb 2,n01443537 1 2 3 4 n01443537 5 6 7 8 \na1,n02391049 1 2 3 4 \n", [1, 340]),
    ],
)
def test_lists_without_endings_or_headers(tmp_path, opened, write_images, text, labels):
    write_images("val/a1.png", "val/b 2.png")
    (tmp_path / "val.txt").write_bytes(text.encode())
    source = opened("val.txt", image_folder="val")
    assert [source.name(n) for n in range(2)] == ["b 2.png", "a1.png"] and source.labels([0, 1], None, 1000) == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\na,cat\nb,dog\n", "line 3: 'b' could be b.jpg or b.png"),
        ("path,label\na.png,cat\nb.png,dgo\n", r"'dgo' is first in .*labels\.csv, line 3"),
        ("path,label\na.png,cat\nb\xa0.png,dog\n", r"line 3: 'b\\xa0\.png' is not"),
        (",".join(["label", *(f"pixel{n}" for n in range(64))]) + "\n" + "0," * 64 + "0\n", "the pixels .*np.savez"),
        ("a.png 1 0 0\nb.png 0 1 0\n", "0 or 1 for each class"),
        ("id,scan,label\na,b.png,cat\n", "could be 'id' or 'scan'"),
        ("emotion,pixels\n0,1 2 3 4\n", "the pixels themselves"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused_with_its_line_or_layout(tmp_path, opened, write_images, text, message):
    write_images("a.png", "b.png", "b.jpg")
    (tmp_path / "labels.csv").write_text(text, "utf-8")
    with pytest.raises(InputError, match=message):
        opened("labels.csv").labels([0], ("cat", "dog"), 2)


def test_twelve_bits_in_sixteen(tmp_path, opened):
    values = np.array([[0, 819], [4095, 2048]], np.uint16)
    Image.fromarray(values).save(tmp_path / "a.png")
    np.savez(tmp_path / "a.npz", images=values[None])
    for name in ("a.png", "a.npz"):
        assert np.allclose(opened(name, bit_depth=12).read(0, InputForm())[0], values / 4095)
        with pytest.raises(InputError, match="bit_depth"):
            opened(name, bit_depth=10).read(0, InputForm())
    assert opened("a.png").digest(0) != opened("a.png", bit_depth=12).digest(0)


def test_a_part_that_cannot_be_reached_does_not_drop_out_of_the_count(tmp_path, opened, write_images, png):
    write_images("set/cat/a.png")
    (tmp_path / "set" / "dog").symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match="dog is a link that leads nowhere"):
        opened("set")
    (tmp_path / "shards").mkdir()
    pq.write_table(pa.table({"image": [png()]}), tmp_path / "shards" / "test-00000-of-00002.parquet")
    with pytest.raises(InputError, match="only 1 of the 2 shards"):
        opened("shards")


def test_a_tiny_file_that_declares_a_huge_set_is_refused_before_it_is_read(tmp_path, opened):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": (3 * 10**8, 8, 8)})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("images.npy", header.getvalue())
    with pytest.raises(InputError, match="truncated or damaged"):
        opened("a.npz")
    pq.write_table(pa.table({"image": pa.nulls(MAX_IMAGES + 1, pa.binary())}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="over the limit of 20,000,000"):
        opened("a.parquet")
