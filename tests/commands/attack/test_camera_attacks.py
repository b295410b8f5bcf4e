"""`tss attack` with `geometry: camera`."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import tss_ray as tss
from support.camera_job import write_camera_job
from support.jobs import forge
from tss_ray.smoothers import camera
from tss_ray.transformations.camera import CameraWarp
from tss_ray.wording import attacked_models

SHIFTS = {"geometry": "camera", "rotation": 3, "shift": "1%"}
SHIFT_NOISE = {"rotation": 3, "shift": 0.01, "pixel": 0.02}


@pytest.mark.slow
def test_certificates_are_checked_on_real_warps_under_the_runs_own_noise(tmp_path, monkeypatch):
    job = write_camera_job(tmp_path)
    run = tss.run(job)
    assert run.table["verdict"].to_pylist() == ["certified", "refuted"]

    warped = []
    apply = CameraWarp.apply
    monkeypatch.setattr(CameraWarp, "apply", lambda *given: warped.append(apply(*given)) or warped[-1])
    monkeypatch.setattr(camera, "_VALUES_AT_ONCE", 2 * 48 * 48)
    monkeypatch.delattr(camera.CameraSmoother, "anchors_at")
    attack = tss.attack(job, ["noise=null"])
    assert max(map(len, warped)) == 2
    assert attack.manifest["job"]["noise"] == run.manifest["job"]["noise"]
    halves = {"random": 0.5, "random+": 0.5, "pgd": 0.5, "all": 0.5}
    assert attack.summary["sets"][0]["smoothed"] == attack.summary["sets"][0]["plain"] == halves
    compared = attack.summary["certification"]
    assert (compared["certified"], compared["certified_broken"], compared["refuted_broken"]) == (1, 0, 1)

    witness = json.loads(attack.table["witness"][1].as_py())
    assert witness["geometry"] == "camera"
    frame = torch.tensor(np.array(Image.open(tmp_path / "images" / "0" / "1.png")))[None] / 255
    frames = torch.stack([frame, tss.transform(frame, **witness)])
    assert run.classifier(seed=0, samples=1000).predict(frames) == [0, 1]

    forge(tmp_path / "out", verdict="certified", witness=None)
    with pytest.warns(UserWarning, match="BROKEN CERTIFICATE: image 1 .* fails at rotation"):
        assert tss.attack(job).table == attack.table
    assert list(tss.load(tmp_path / "out").broken_certificates) == [1]


def test_a_list_of_threats_and_wider_sets_whose_shift_is_a_share(tmp_path):
    threats = {"roll": {"geometry": "camera", "rotation": 3}, "aim": SHIFTS}
    # Aiming 4% to the right makes the view too bright or too dark.
    extra = "margin = torch.minimum(margin, 1000 * (0.012 - (images.mean(dim=(1, 2, 3)) - 0.502).abs()))"
    job = write_camera_job(tmp_path, extra, threat=None, threats=threats, noise=SHIFT_NOISE | {"shift": 0.002})
    attack = tss.attack(job, ["attack.beyond={shift: 4%}", "attack.methods=random+", "data.limit=1"])
    assert attack.summary["held"] == 1 and attack.description["smoothed"]
    assert len(attack.threats["roll"].summary["sets"]) == 1
    aim = attack.threats["aim"]
    assert [each["smoothed"]["all"] for each in aim.summary["sets"]] == [1, 0]
    assert "shift ±4% of the frame" in aim.description["threats"][-1]["words"]
    for entry in aim.table["breaks"][0].as_py():
        assert entry["sets"] == [1] and 0.01 < abs(json.loads(entry["witness"])["shift"][1]) <= 0.04


def test_without_noise_there_is_only_the_plain_model(tmp_path):
    job = write_camera_job(tmp_path, noise=None)
    attack = tss.attack(job)
    assert attacked_models(attack.description, attack.manifest) == ["plain"]
    assert attack.table["plain_verdict"].to_pylist() == ["held", "broken"]
    alone = tss.attack(job, ["attack.models=plain", f"out={tmp_path / 'plain'}"])
    assert attack.table["samples"] == alone.table["samples"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("attack.beyond={shift: 3}", "a share of the frame's shorter side"),
        ("attack.beyond={shift: 0.04, geometry: affine}", "geometry cannot differ"),
        ("threat.l2=0.5", "the ℓ₂ attack needs gradients, and the camera classifier gives none"),
    ],
)
def test_what_a_camera_attack_cannot_do_is_refused(tmp_path, override, message):
    with pytest.raises(tss.InputError, match=message):
        tss.attack(write_camera_job(tmp_path, threat=SHIFTS, noise=SHIFT_NOISE), [override])
    assert not (tmp_path / "out").exists()
