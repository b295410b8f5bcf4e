import json
import warnings

import duckdb
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import tss_ray as tss
from support.jobs import results, run_tss, write_job
from tss_ray.models import ModelSpec, load_model


def pixels(path):
    return torch.from_numpy(np.array(Image.open(path)))[None]


@pytest.mark.slow
def test_rows_are_what_certify_gives_for_any_number_of_workers(tmp_path):
    job = write_job(tmp_path)
    run = tss.run(job)
    assert results(tss.run(job, ["workers=3", "batch_size=7", f"out={tmp_path}/three"])) == results(run)
    model = load_model(ModelSpec(source=f"{tmp_path}/net.py:build")).module
    for row in run.table.to_pylist():
        image = pixels(tmp_path / "images" / row["name"])
        direct = tss.certify(model, image, row["label"], {"rotation": 10}, {"pixel": 0.1}, device="cpu")
        assert (row["verdict"], row["samples"], row["prediction"]) == ("certified", direct.samples, row["label"])
        assert row["reason"] is row["radius"] is row["witness"] is None
        assert sum(each["votes"] for each in row["win_rates"]) == direct.samples - 16 - 4  # prediction, checks


def test_the_folder_holds_the_job_and_opens_in_pandas_and_duckdb(tmp_path):
    run = tss.run(write_job(tmp_path, data={"source": "images", "every": 2, "offset": 1, "limit": 3}))
    manifest = json.loads((tmp_path / "out" / "run.json").read_text())
    assert (manifest["format"], manifest["state"], manifest["job"]["threat"]["rotation"]) == (1, "finished", [-10, 10])
    assert manifest["versions"]["torch"] and list(run.indexes) == [1, 3, 5]
    assert sorted(pd.read_parquet(tmp_path / "out" / "results")["index"]) == [1, 3, 5]
    assert duckdb.sql(f"select count(*) from '{tmp_path}/out/results/*.parquet'").fetchall() == [(3,)]
    assert tss.load(tmp_path / "out").table == run.table


def test_errors_and_refutations_count_against_certified_accuracy(tmp_path):
    job = write_job(tmp_path, radius="rotation")
    broken = tmp_path / "images" / "0" / "001.png"
    broken.write_bytes(broken.read_bytes()[:60])
    (tmp_path / "images" / "0" / "002.png").rename(tmp_path / "images" / "1" / "002.png")
    with pytest.warns(match="1 of the pilot's images failed"):
        run = tss.run(job)
    rows = {row["name"]: row for row in run.table.to_pylist()}
    assert (rows["0/001.png"]["verdict"], rows["0/001.png"]["label"]) == ("error", 0)
    assert "001.png" in rows["0/001.png"]["reason"]
    assert json.loads(rows["1/002.png"]["witness"]) == {"rotation": 0.0}
    assert rows["1/002.png"]["witness_picture"].startswith(b"\x89PNG")
    summary = run.summary
    assert (summary["certified"], summary["refuted"], summary["errors"]) == (6, 1, 1)
    assert summary["certified_accuracy"] == summary["smoothed_accuracy"] == summary["plain_accuracy"] == 0.75
    assert summary["certified_accuracy_interval"] == pytest.approx((0.349, 0.968), abs=1e-3)
    assert (run.certified_accuracy(10), run.certified_accuracy(10.1)) == (0.75, 0)


def test_images_without_labels_are_certified_as_their_prediction(tmp_path):
    run = tss.run(write_job(tmp_path, data="images/1"))
    assert (run.summary["certified_share"], run.summary["certified_accuracy"]) == (1, None)
    assert {(row["label"], row["prediction"], row["target"]) for row in run.table.to_pylist()} == {(None, 1, 1)}


def test_a_run_hands_back_its_smoothed_classifier_unless_the_model_changed(tmp_path):
    run = tss.run(write_job(tmp_path, images=2))
    assert run.classifier(seed=0).predict(pixels(tmp_path / "images" / "1" / "001.png")[None]) == [1]
    write_job(tmp_path, images=2, extra="shade = 1 - shade")
    with pytest.raises(tss.InputError, match="changed since this run"):
        run.classifier()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"extra": "shade = 1 - shade"}, "near chance.*normalisation.*class order"),
        (
            {"extra": "shade = torch.where(images[:, 0, 4].std(dim=1) > 0.2, 0, shade)", "noise": {"pixel": 0.6}},
            "tss train.*noise: auto",
        ),
        ({"threat": {"brightness": 1}, "noise": {"brightness": 0.0001}}, r"Even a perfect model.*\(2 times as much"),
        ({"threat": {"rotation": 5, "l2": 3}}, "Even a perfect model"),
        ({"threat": {"rotation": 5, "l2": 3}, "method": "paper"}, "Even a perfect model"),
        ({"max_samples": 30}, "over max_samples"),
    ],
)
@pytest.mark.slow
def test_the_pilot_warns_before_any_row_is_written(tmp_path, settings, message):
    job = write_job(tmp_path, images=16, **settings)
    with warnings.catch_warnings(), pytest.raises(UserWarning, match=message):
        warnings.simplefilter("error", UserWarning)
        tss.run(job)
    assert not (tmp_path / "out" / "results").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"extra": "shade = shade * float('nan')"}, "NaN"),
        ({"model": {"source": "net.py:build", "weights": "gone.safetensors"}}, "gone.safetensors"),
        ({"data": "nowhere"}, "nowhere"),
        ({"out": "net.py"}, "a file is in the way"),
        ({"out": "."}, "results holds files"),
    ],
)
def test_a_job_that_cannot_work_stores_nothing(tmp_path, settings, message):
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "mine.txt").touch()
    with pytest.raises(tss.InputError, match=message):
        tss.run(write_job(tmp_path, **settings))
    assert not list(tmp_path.rglob("run.json"))


@pytest.mark.slow
def test_the_command_prints_an_estimate_and_a_summary_and_fails_on_error_rows(tmp_path):
    job = write_job(tmp_path)
    (tmp_path / "images" / "0" / "[bold]\x1b[2J.png").write_bytes(b"not a picture")
    status, output = run_tss("certify", job, "threat.rotation=5")
    assert status == 1 and "Traceback" not in output
    assert all(text in output for text in ("Time estimate", "rotation ±5°", "88.9% (8 of 9", "[bold]\\x1b[2J.png"))
    assert output.index("Warning: the first error") < output.index("Certified accuracy")


def test_a_mistake_exits_with_two_and_one_line(tmp_path):
    assert run_tss("certify", tmp_path / "gone.yaml") == (
        2,
        f"Error: cannot read the job file {tmp_path}/gone.yaml: No such file or directory\n",
    )


@pytest.mark.slow
def test_the_doctor_checks_the_kernels():
    status, output = run_tss("doctor")
    assert status == 0 and "numba kernels" in output and output.count(" ok: ") >= 3 and "torch" in output


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_radius_that_spends_all_of_max_samples_is_no_cause_for_a_warning(tmp_path):
    settings = {"threat": {"brightness": 0.1}, "noise": {"brightness": 0.1}, "radius": "brightness", "max_samples": 500}
    assert tss.run(write_job(tmp_path, images=2, **settings)).summary["certified"] == 2


def test_sharing_batches_and_the_pace_leave_the_rows_as_they_are(tmp_path):
    job = write_job(tmp_path)
    changes = ["images_at_once=3", "workers=2", "batch_size=7", "channels_last=false", f"out={tmp_path}/other"]
    other = tss.run(job, changes)
    assert results(other) == results(tss.run(job))
    assert other.manifest["pilot"]["pace"] == {"device": "cpu", "batch_size": 7, "channels_last": False}


def test_a_resumed_run_keeps_its_pace(tmp_path):
    job = write_job(tmp_path)
    tss.run(job, ["data.limit=2", "batch_size=7", "channels_last=false"])
    assert tss.run(job).manifest["pilot"]["pace"] == {"device": "cpu", "batch_size": 7, "channels_last": False}
