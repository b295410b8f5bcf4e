"""Reports on, and comparisons of, runs with `geometry: camera`."""

import base64
import json

import pytest
import torch

import tss_ray as tss
from support.camera import camera
from support.camera_jobs import camera_job
from tss_ray.cli.report import write_report
from tss_ray.commands.certify import pilot_pictures
from tss_ray.config.job_file import read_job
from tss_ray.data import open_source
from tss_ray.models import InputForm
from tss_ray.runs.execution.pictures import thumbnail
from tss_ray.transformations.camera import LIMITS, CameraWarp


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A camera run with an oblong view, whose dark images are refuted, and a bilinear run."""
    folder = tmp_path_factory.mktemp("camera")
    job = camera_job(folder)
    threat = {"geometry": "camera", "rotation": 5, "shift": "1%", "brightness": [0, 0.5]}
    noise = {"rotation": 5, "shift": "2%", "brightness": 0.2, "pixel": 0.05, "view": [4, 16]}
    data = {"source": job["data"], "limit": 2, "resize": [32, 64]}
    bilinear = {"threat": {"rotation": 5}, "noise": {"pixel": 0.1}, "out": str(folder / "bilinear")}
    return tss.run(job, threat=threat, noise=noise, data=data), tss.run(job | bilinear, ["data.limit=2"])


def test_the_report_says_what_the_model_sees_and_what_is_left_out(runs, tmp_path):
    run, _ = runs
    scale = read_job(run.manifest["job"]).smoother.field((32, 64)).scale
    page = write_report([str(run.out)]).read_text()
    text = write_report([str(run.out)], tmp_path / "report.md").read_text()
    for report in (page, text):
        assert f"32 by 64 pixels, the model sees the middle {4 * scale:.0f} by {16 * scale:.0f}" in report
        assert f"{scale**2 / 32:.0%} of its area" in report and "view 4 × 16" in report
    assert LIMITS in text and "The threats differ" not in page
    assert f"--height: {round(scale / 16, 4)}; --width: {round(scale / 4, 4)}" in page


def test_a_witness_is_shown_through_the_cameras_warp(runs):
    run, _ = runs
    row = run.table.to_pylist()[0]
    frame = open_source(read_job(run.manifest["job"]).data).read(0, InputForm(1, (32, 64), (32, 64), "bicubic"))
    witness = json.loads(row["witness"])
    assert (row["verdict"], witness["geometry"]) == ("refuted", "camera")
    assert row["witness_picture"] == thumbnail(tss.transform(frame, **witness))
    assert base64.b64encode(row["witness_picture"]).decode() in write_report([str(run.out)]).read_text()


def test_a_camera_run_compares_with_its_like_and_with_no_bilinear_one(runs, tmp_path):
    run, bilinear = runs
    assert not tss.compare(run, run)["drop"]
    with pytest.raises(tss.InputError, match=r"different threats.*another threat than the bilinear ones"):
        tss.compare(bilinear, run)
    assert "The threats differ" in write_report([str(each.out) for each in runs], tmp_path / "both.md").read_text()


def test_a_threats_corners_are_warped_a_few_at_a_time_and_the_same_are_shown(monkeypatch):
    smoother = camera({"rotation": 10, "scaling": 0.1, "shift": 0.05}, rotation=5, scaling=0.04, shift=0.02)
    frame = torch.rand(1, 48, 48, generator=torch.Generator().manual_seed(0))
    all_at_once = pilot_pictures.extreme_pictures(smoother, 0, frame)
    counts = []
    warp = CameraWarp.apply
    monkeypatch.setattr(CameraWarp, "apply", lambda *given: counts.append(len(given[2]["shift"])) or warp(*given))
    monkeypatch.setattr(pilot_pictures, "_VALUES_AT_ONCE", 5 * frame.numel())
    assert pilot_pictures.extreme_pictures(smoother, 0, frame) == all_at_once
    assert counts == [5, 5, 5, 1]
