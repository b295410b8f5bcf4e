"""Training under `geometry: camera`, where the images are frames and the model sees a view of them."""

import numpy as np
import pytest
import torch

import tss_ray as tss
from support.camera_jobs import camera_job
from tss_ray.commands.certify.task import Certification
from tss_ray.commands.train import learner, train
from tss_ray.commands.train.batches import Batch
from tss_ray.commands.train.camera_augmentation import CameraAugmentation, augmentation_for
from tss_ray.config.job_file import read_job
from tss_ray.errors import InputError
from tss_ray.models import InputForm, read_card
from tss_ray.models.load import trained_noise
from tss_ray.runs.execution.plan import prepare
from tss_ray.transformations.camera import CameraWarp

NOISE = {"rotation": 5, "pixel": 0.05}
BRIEFLY = {"epochs": 1, "batch_size": 8, "mixed_precision": False}


@pytest.fixture
def make_job(tmp_path):
    return lambda job=None, **train: read_job(camera_job(tmp_path, **job or {}, train=BRIEFLY | train))


def augmented(job, frames):
    augmentation = augmentation_for(job, job.train, frames.shape[1:])
    return augmentation.before_and_after_noise(frames, np.random.SeedSequence(0))


def ramps(count):
    return torch.linspace(0.2, 0.8, 32).expand(count, 1, 32, 32)


def degrees(views):
    """By how much each view of `ramps` is rotated."""
    return torch.atan2(views.diff(dim=2).mean(dim=(1, 2, 3)), views.diff(dim=3).mean(dim=(1, 2, 3))).rad2deg()


def test_a_new_architecture_records_its_own_size_and_not_the_frames(make_job):
    job = make_job(architecture="small_cnn")
    file = train(job)
    card = read_card(file)
    assert card.form == InputForm(1, (28, 28))
    assert card.training["preprocessing"]["frame"]["size"] == [112, 112]

    def plan(**changes):
        return prepare(read_job(job.as_json() | {"model": str(file)} | changes), Certification())

    camera = plan()
    assert (camera.form.size, camera.job.noise) == ((112, 112), card.noise)
    assert plan(threat={"rotation": 10}, noise={"pixel": 0.1}).form.size == (28, 28)


def test_another_geometry_does_not_take_the_camera_noise_for_a_steered_one(make_job):
    job = make_job()
    file = train(job)
    bilinear = read_job(job.as_json() | {"threat": {"rotation": 10}, "noise": "auto"}, [f"model.weights={file}"])
    with pytest.raises(InputError, match=r"noise\.view needs threat\.geometry: camera"):
        bilinear.with_noise(trained_noise(bilinear.model))


def test_a_fine_tuned_model_learns_from_views_under_a_guessed_noise_and_is_certified(make_job):
    job = make_job({"noise": "auto"}, model={"mean": 0.4}, epochs=10, learning_rate=0.05)  # it starts with all dark
    file = train(job)
    noise = read_card(file).noise
    assert (noise["view"], noise.scaled_keys) == (8, ["rotation", "pixel"])
    run = tss.run(job.as_json(), [f"model.weights={file}"])
    assert (run.manifest["job"]["noise"], run.summary["certified"]) == (noise.model_dump(), 4)


def test_noise_auto_takes_the_noise_and_the_blur_that_the_model_was_trained_on(make_job):
    job = make_job({"noise": {"rotation": 3, "pixel": 0.03, "view_blur": 0.8}})
    run = tss.run(job.as_json() | {"noise": "auto"}, [f"model.weights={train(job)}", "data.limit=1"])
    assert run.manifest["job"]["noise"] == {"rotation": 3, "pixel": 0.03, "view": 8, "view_blur": 0.8}


def test_a_frame_that_the_job_sets_is_not_the_models_size(make_job, tmp_path):
    data = {"source": str(tmp_path / "images.npz"), "resize": [24, 40]}
    card = read_card(train(make_job({"data": data, "noise": NOISE | {"view": [4, 16]}})))
    assert (card.form, card.training["preprocessing"]["frame"]["size"]) == (InputForm(1, (4, 16)), [24, 40])


def test_without_augmentation_it_is_the_training_of_any_other_geometry(make_job, tmp_path):
    bilinear = make_job({"threat": {"rotation": 10}, "out": str(tmp_path / "other")}, augment="none", crop_padding=1)
    assert train(make_job(augment="none", crop_padding=1)).read_bytes() == train(bilinear).read_bytes()


def test_a_denoiser_works_on_views_and_needs_no_labels(make_job, tmp_path):
    np.savez(tmp_path / "unlabelled.npz", images=np.random.default_rng(0).random((8, 8, 8)))
    job = make_job(denoiser=True, data=str(tmp_path / "unlabelled.npz"))
    run = tss.run(job.as_json(), [f"model.denoiser={train(job)}"])
    assert run.summary["certified"] == 4 and trained_noise(read_job(run.manifest["job"]).model)["view"] == 8


@pytest.mark.gpu
def test_it_trains_on_cuda(cuda, make_job):
    job = make_job({"device": "cuda"}, consistency=1, flip=True, crop_padding=1)
    assert read_card(train(job)).form.size == (8, 8)


def test_frames_are_taken_a_few_at_a_time_and_training_resumes(make_job, stop_after, tmp_path, monkeypatch):
    monkeypatch.setattr(learner, "_VALUES_AT_ONCE", 3 * 32 * 32)
    held = []
    as_floats = Batch.images.fget
    monkeypatch.setattr(Batch, "images", property(lambda batch: held.append(len(batch.labels)) or as_floats(batch)))
    job = make_job(epochs=2, consistency=1, flip=True, crop_padding=1)
    with pytest.raises(KeyboardInterrupt):
        train(job, **stop_after(1))
    assert held == [3, 3, 2]
    with pytest.raises(InputError, match=r"preprocessing\.frame\.size was \[32, 32\]"):
        train(read_job(job.as_json(), ["model.input_size=8", "data.crop=40"]))
    unbroken = train(job, folder=tmp_path / "unbroken", output=tmp_path / "unbroken.safetensors")
    assert train(job).read_bytes() == unbroken.read_bytes()


def test_each_copy_keeps_its_label_when_a_batch_is_taken_in_parts(make_job, monkeypatch):
    monkeypatch.setattr(learner, "_VALUES_AT_ONCE", 3 * 32 * 32)
    notes = []
    observer = type("Notes", (), {"note": notes.append, "warn": notes.append})()
    train(make_job(copies=3), observer=observer)
    assert notes[-1].endswith("training accuracy 100.0%")


@pytest.mark.parametrize(
    ("settings", "spread"),
    [({}, 7.6), ({"threat": {"rotation": 30}}, 18), ({"augment": "noise"}, 5), ({"noise": {"rotation": 1}}, 5.9)],
)
def test_the_attacks_angle_adds_to_the_random_one_without_a_warp(make_job, monkeypatch, settings, spread):
    monkeypatch.delattr(CameraWarp, "apply")
    views, _ = augmented(make_job({"noise": NOISE | {"view": 8}}, **settings), ramps(400))
    assert views.shape == (400, 1, 8, 8) and degrees(views).std() == pytest.approx(spread, rel=0.1)


def test_a_denoiser_is_asked_to_remove_only_the_pixel_noise(make_job):
    views, noisy = augmented(make_job({"noise": NOISE | {"view": 8, "brightness": 0.3}}), ramps(100))
    assert (noisy - views).std() == pytest.approx(0.05, rel=0.05)


def test_a_key_without_an_anchor_is_really_applied(make_job):
    job = make_job({"noise": NOISE | {"view": 8}}, threat={"rotation": 5, "gamma": [2, 2]})
    views, _ = augmented(job, torch.full((2, 1, 32, 32), 0.5))
    torch.testing.assert_close(views, torch.full_like(views, 0.25), atol=1e-3, rtol=0)


def test_the_training_noise_keeps_the_jobs_view(make_job):
    job = make_job({"noise": NOISE | {"view": 8, "view_blur": 0.8}}, noise={"pixel": 0.1})
    noise = CameraAugmentation(job, job.train, (1, 32, 32)).noise
    assert noise.model_dump() == {"pixel": 0.1, "view": 8, "view_blur": 0.8}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threat": {"shift": 0.1}}, "train.threat needs geometry: camera"),
        ({"noise": NOISE | {"view": 6}}, "set noise.view instead"),
        ({"noise": {"blur": 1}}, "noise.blur cannot be used with geometry: camera"),
    ],
)
def test_what_does_not_fit_the_camera_is_refused(make_job, settings, message):
    with pytest.raises(InputError, match=message):
        train(make_job(**settings))
