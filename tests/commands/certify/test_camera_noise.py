"""`noise: auto` with `geometry: camera`."""

import pytest
import torch

import tss_ray as tss
from support.camera import harsh_frames
from support.jobs import write_job
from tss_ray.commands.certify.camera_noise import camera_noise
from tss_ray.config.job_file import read_job

SMOOTH = torch.linspace(0.2, 0.8, 80).expand(1, 80, 80)
SHARP = harsh_frames((1, 80, 80))["white noise"]


def chosen(threat, frames, noise=None, **settings):
    job = {"model": "net.pt2", "data": "images", "out": "out", "noise": {"view": 20} | (noise or {}), **settings}
    return camera_noise(read_job(job | {"threat": {"geometry": "camera"} | threat}), frames)


def test_the_pixel_noise_covers_the_aliasing_of_most_frames():
    zooms = {"scaling": 0.3}
    easy = chosen(zooms, [SMOOTH] * 4 + [SHARP])
    assert easy.noise == {"scaling": 0.08, "pixel": 0.015, "view_blur": 0.62} and easy.votes < 200
    hard = chosen(zooms, [SMOOTH, SHARP])
    assert hard.noise["pixel"] > 0.03 and hard.noise["pixel"] == pytest.approx(hard.distance, rel=0.05)
    assert hard.noise["view_blur"] == 0.8
    assert "view_blur" not in chosen(zooms, [SHARP], {"view_blur": 0.5}).noise  # the user's stands


def test_a_small_budget_gets_a_stronger_pose_noise_or_a_refusal():
    wide = {"rotation": 90}
    assert chosen(wide, [SMOOTH]).noise["rotation"] == 6
    assert chosen(wide, [SMOOTH], max_samples=1000).noise["rotation"] > 6
    with pytest.raises(tss.InputError, match="within 50 votes an image; raise max_samples"):
        chosen(wide, [SMOOTH], max_samples=50)


@pytest.mark.slow
def test_a_list_gets_one_noise_and_a_frame_and_resumes_with_them(tmp_path):
    threats = {"roll": {"rotation": 10}, "zoom": {"scaling": 0.1, "shift": "1%"}}
    threats = {name: {"geometry": "camera"} | threat for name, threat in threats.items()}
    job = write_job(tmp_path, 2, threat=None, threats=threats, noise="auto", batch_size=256, channels_last=False)
    first = tss.run(job, ["data.limit=1"])
    stored = first.manifest["job"]
    assert set(stored["noise"]) == {"rotation", "scaling", "shift", "pixel", "view", "view_blur"}
    assert stored["noise"]["view"] == 10 and stored["data"]["crop"] == [50, 50]
    second = tss.run(job)
    assert second.threats["roll"].manifest["fingerprint"]["preprocessing"]["interpolation"] == "bicubic"
    assert second.summary["certified"] == 2 and second.manifest["job"]["noise"] == stored["noise"]
