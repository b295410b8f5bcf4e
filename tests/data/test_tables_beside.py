"""A label table beside a folder's images is read, or named."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tss_ray import InputError

LINES = '{"file_name": "a.png", "label": 2, "box": [1, 2]}\r\n\r\n{"label": 0.0, "file_name": "b.png"}\r\n'


def labels_of(source):
    return dict(zip(map(source.name, range(len(source))), source.stored_labels.values, strict=True))


@pytest.mark.parametrize(
    ("table", "text"),
    [
        ("metadata.jsonl", LINES),
        ("metadata.csv", "file_name,label\na.png,2\nb.png,0\n"),
        ("Labels.csv", "id;class\na;2\nb;0\n"),
        ("labels.txt", "a.png 2\nb.png 0\n"),
    ],
)
@pytest.mark.parametrize("folder", ["set", "set/test", "set/images"])
def test_a_label_table_is_read(tmp_path, opened, write_images, folder, table, text):
    write_images(f"{folder}/a.png", f"{folder}/b.png")
    (tmp_path / folder / table).write_bytes(text.encode("utf-8-sig"))
    source = opened("set")
    assert labels_of(source) == {"a.png": 2, "b.png": 0} and not source.warnings


def test_a_parquet_table_is_read_unless_labels_are_turned_off(tmp_path, opened, write_images):
    write_images("set/a.png")
    pq.write_table(pa.table({"file_name": ["a.png"], "label": [1]}), tmp_path / "set/metadata.parquet")
    assert labels_of(opened("set")) == {"a.png": 1}
    assert labels_of(opened("set", label_column="none")) == {"a.png": None}


def test_a_missing_image_keeps_its_row_and_an_unlisted_one_is_named(tmp_path, opened, write_images):
    write_images("set/a.png", "set/c.png")
    (tmp_path / "set/metadata.jsonl").write_text(LINES)
    source = opened("set")
    assert list(labels_of(source)) == ["a.png", "b.png"]
    assert "such as c.png, are left out" in source.warnings[0]


@pytest.mark.parametrize("table", ["set/sample_submission.csv", "truth.csv", "set/annotations.json", "set/truth.xlsx"])
def test_any_other_table_of_the_images_is_named_and_not_read(tmp_path, opened, write_images, table):
    write_images("set/img01.png")
    (tmp_path / table).write_text("id,label\nimg01,0\n")
    source = opened("set")
    assert labels_of(source) == {"img01.png": None} and table in source.warnings[0]


def test_class_folders_keep_their_labels(tmp_path, opened, write_images):
    write_images("set/0/a.png", "set/1/b.png")
    (tmp_path / "set/metadata.csv").write_text("file_name,label\n0/a.png,1\n1/b.png,1\n")
    source = opened("set")
    assert list(source.stored_labels.values) == ["0", "1"] and "metadata.csv" in source.warnings[0]


def test_files_that_list_no_image_are_passed_over(tmp_path, opened, write_images):
    write_images("set/1.png")
    (tmp_path / "set/labels.txt").write_text("cat\ndog\n")
    (tmp_path / "set/prices.csv").write_text("item,price\ntea,1\n")
    source = opened("set")
    assert len(source) == 1 and not source.warnings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"file_name": "a.png", "label": 1}\n{"file_name": "b.p', "line 2: needs one JSON object"),
        ('{"file_name": "a.png", "label": [1, 2]}', r"line 1: label holds \[1, 2\]"),
        ('{"file_name": "a.png", "breed": "pug"}', "which of breed holds the labels"),
    ],
)
def test_a_faulty_label_table_is_refused(tmp_path, opened, write_images, text, message):
    write_images("set/a.png")
    (tmp_path / "set/metadata.jsonl").write_text(text)
    with pytest.raises(InputError, match=message):
        opened("set")
