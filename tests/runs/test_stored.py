import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tss_ray as tss
from support.jobs import run_tss
from tss_ray.cli.summary import summary_lines
from tss_ray.commands.certify.rows import SCHEMA
from tss_ray.runs import writer as writer_module
from tss_ray.runs.checksum import parquet_with_checksum
from tss_ray.runs.execution.description import describe
from tss_ray.runs.migration import first_description
from tss_ray.runs.reader import read_part, read_rows
from tss_ray.runs.rows import error_row
from tss_ray.runs.writer import RunWriter
from tss_ray.threats.threat import Threat

# Written by the release that introduced format 1. Never regenerate it: every later release must open it.
FORMAT_1 = Path(__file__).parent / "format-1"


def test_format_1_opens_whole():
    run = tss.load(FORMAT_1)
    rows = run.table.select(["index", "name", "label", "prediction", "verdict", "radius", "witness"]).to_pylist()
    assert [tuple(row.values()) for row in rows] == [
        (0, "=dark.png", 0, 0, "certified", 10.0, None),
        (1, "broken.png", 0, None, "error", None, None),
        (2, "café.png", 0, 1, "refuted", None, '{"rotation":0.0}'),
        (3, "light.png", 1, 1, "certified", 10.0, None),
    ]
    assert (run.summary["certified_accuracy"], run.summary["state"]) == (0.5, "finished")
    assert run.manifest["job"]["noise"] == {"pixel": 0.1}
    assert run.table["picture"][2].as_py().startswith(b"\x89PNG") and run.table["win_rates"][0].as_py()


def test_csv_keeps_a_formula_as_text(tmp_path):
    assert run_tss("export", FORMAT_1, tmp_path / "rows.csv") == (0, "")
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text("utf-8-sig").splitlines()))
    assert [row["name"] for row in rows] == ["'=dark.png", "broken.png", "café.png", "light.png"]
    assert rows[1]["prediction"] == ""


def test_the_fields_table_never_counts_a_row_without_a_certificate(tmp_path):
    tss.load(FORMAT_1).export(tmp_path / "rows.tsv")
    header, *rows = (line.split("\t") for line in (tmp_path / "rows.tsv").read_text().splitlines())
    assert header == ["idx", "label", "predict", "radius", "correct", "time"]
    assert [" ".join(row[:5]) for row in rows] == ["0 0 0 10.0 1", "1 0 -1 0.0 0", "2 0 -1 0.0 0", "3 1 1 10.0 1"]
    assert rows[1][5] == "0:00:00.000000"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda out: (out / "run.json").unlink(), "not a run"),
        (lambda out: (out / "run.json").write_text("{"), "cannot be read"),
        (lambda out: (out / "run.json").write_text(json.dumps({"format": 2})), "newer tss_ray"),
        (lambda out: (out / "results/part-000001.parquet").write_bytes(b"PAR1"), "part-000001.parquet is damaged"),
        (lambda out: shutil.copy(out / "results/part-000001.parquet", out / "results/part-9.parquet"), "twice"),
    ],
)
def test_a_damaged_run_is_named(tmp_path, damage, message):
    damage(out := shutil.copytree(FORMAT_1, tmp_path / "out"))
    with pytest.raises(tss.InputError, match=message):
        tss.load(out)


def test_a_reader_with_an_older_footer_still_reads_the_right_rows(tmp_path):
    with RunWriter.locked(tmp_path, SCHEMA) as store:
        store.write_manifest({})
        for index in range(70):
            store.add([error_row(index, f"image {index}", None, "why")])
            store.flush()
            if index == 2:
                footer = pq.read_metadata(part := tmp_path / "results" / "part-000001.parquet")
    assert pq.ParquetFile(part, metadata=footer).read()["name"].to_pylist() == ["image 0", "image 1", "image 2"]
    assert sorted(pq.read_table(tmp_path / "results")["index"].to_pylist()) == list(range(70))
    assert len(list((tmp_path / "results").iterdir())) == 4


def test_what_only_certificates_have_is_refused_for_other_kinds(tmp_path):
    run = tss.load(FORMAT_1)
    attack = tss.Run(run.out, run.manifest | {"kind": "attack"}, run.table)
    for ask in (lambda: attack.export(tmp_path / "rows.tsv"), lambda: attack.certified_accuracy(1), attack.classifier):
        with pytest.raises(tss.InputError, match="a run of tss attack"):
            ask()


def changed(columns=None, rows=4, **job):
    run = tss.load(FORMAT_1)
    table = pa.Table.from_pylist([row | (columns or {}).get(row["index"], {}) for row in run.table.to_pylist()], SCHEMA)
    return tss.Run(run.out, run.manifest | {"job": run.manifest["job"] | job}, table[:rows])


def test_a_misclassified_image_is_not_correct_though_a_range_without_the_identity_is_certified(tmp_path):
    changed({0: {"prediction": 1}}, threat={"brightness": [0.2, 0.3]}, radius=None).export(tmp_path / "rows.tsv")
    assert (tmp_path / "rows.tsv").read_text().splitlines()[1].split("\t")[:5] == ["0", "0", "1", "0.0", "0"]


def test_an_image_without_a_label_adds_nothing_to_certified_accuracy():
    run = changed({0: {"label": None}})
    assert run.certified_accuracy(5) == run.summary["certified_accuracy"] == 0.25


def test_clean_accuracy_is_of_the_finished_images():
    assert [changed(rows=rows).summary["plain_accuracy"] for rows in (0, 1)] == [None, 1]
    run = changed(rows=1)
    assert dict(summary_lines(run.manifest, run.summary, run.description))["Clean accuracy"].endswith(
        "of the 1 finished"
    )


def test_no_flipped_bit_changes_a_row_in_silence(tmp_path):
    table, path = tss.load(FORMAT_1).table, tmp_path / "part.parquet"
    content = parquet_with_checksum(SCHEMA, [table])
    path.write_bytes(content)
    assert read_part(path, SCHEMA) == table
    for place in range(0, len(content), 3):
        path.write_bytes(content[:place] + bytes([content[place] ^ 1 << place % 8]) + content[place + 1 :])
        try:
            assert read_part(path, SCHEMA) == table, place
        except tss.InputError as error:
            assert "is damaged" in str(error)


@pytest.mark.parametrize(
    ("threat", "noise"),
    [
        ({"rotation": [-5, 20], "brightness": 0.1, "l2": 0.1}, {"pixel": 1, "brightness": 1}),
        ({"scaling": 0.2}, {"pixel": 1}),
        ({"blur": 4, "translation": 2, "contrast": 0.2}, {"blur": 1, "translation": 1, "contrast": 1}),
        ({"blur": [1, 4]}, {"blur": 1}),
        ({"translation": 0.5}, {"translation": 1}),
        ({"translation": 3, "padding": "black"}, {}),
    ],
)
def test_a_run_that_stored_no_description_gets_the_one_that_it_would_store_today(threat, noise):
    job = {"threat": Threat.parse(threat).model_dump(mode="json", exclude_none=True), "noise": noise, "method": "auto"}
    migrated, today = (each({"job": job, "fingerprint": {}}) for each in (first_description, describe))
    unplotted = {} if "pixel" in noise else {"plotted": None}  # only paths had win rates
    assert migrated | unplotted == today | unplotted


def fill(store, indexes):
    for index in indexes:
        store.add([error_row(index, f"image {index}", None, "why") | {"verdict": "undecided"}])
        store.flush()


def test_the_parts_stay_few_however_long_a_run_lasts(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_module, "_GROUPS_A_PART", 1)
    order = np.random.default_rng(0).permutation(100).tolist()
    with RunWriter.locked(tmp_path, SCHEMA) as store:
        store.write_manifest({})
        for index in order:
            fill(store, [index])
            assert len(list((tmp_path / "results").iterdir())) <= 17
    assert read_rows(tmp_path, SCHEMA)["index"].to_pylist() == list(range(100))
    assert sorted(pq.read_table(tmp_path / "results")["index"].to_pylist()) == list(range(100))


@pytest.mark.parametrize("steps", [0, 7, 16])
def test_a_merge_that_is_cut_short_loses_and_doubles_no_row(tmp_path, monkeypatch, steps):
    monkeypatch.setattr(writer_module, "_GROUPS_A_PART", 1)
    unlink, left = Path.unlink, iter(range(steps))

    def unlink_until_killed(path, missing_ok=False):
        if path.parent.name == "results" and next(left, None) is None:
            raise KeyboardInterrupt
        unlink(path, missing_ok)

    with RunWriter.locked(tmp_path, SCHEMA) as store, monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", unlink_until_killed)
        store.write_manifest({})
        fill(store, range(16))
    plain = pq.read_table(tmp_path / "results")["index"].to_pylist()
    assert read_rows(tmp_path, SCHEMA)["index"].to_pylist() == list(range(16)) and len(set(plain)) == len(plain)
    with RunWriter.locked(tmp_path, SCHEMA) as store:
        store.drop("error")
        fill(store, [16])
    assert sorted(pq.read_table(tmp_path / "results")["index"].to_pylist()) == list(range(17))
    assert len(list((tmp_path / "results").iterdir())) == 3
