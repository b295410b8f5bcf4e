"""`run.classifier()` takes what the run's certificates speak of, and nothing else."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image

import tss_ray as tss
from support.jobs import write_job
from support.toys import speckle
from tss_ray.commands.certify.deployment import _pixel_range
from tss_ray.commands.export.preprocessor import GraphPreprocessor
from tss_ray.data import DataSpec, open_source
from tss_ray.models import InputForm
from tss_ray.threats.threat import Threat

QUICK = {"batch_size": 64, "channels_last": True}
LIGHT = torch.full((1, 1, 10, 10), 0.8)


def test_it_resizes_and_crops_as_the_run_did_and_leaves_a_finished_image_alone(tmp_path):
    job = write_job(tmp_path, 2, data={"source": "images", "resize": 12, "crop": 8}, **QUICK)
    Image.fromarray((speckle(20, 30, 3) * 100).byte().numpy()).save(path := tmp_path / "images/0/000.png")
    deployed = tss.run(job, ["model.channels=1"]).classifier(seed=0)
    voted_on = open_source(DataSpec(source=str(tmp_path / "images"))).read(0, InputForm(1, (8, 8), 12))
    photo = np.array(Image.open(path)).transpose(2, 0, 1)
    assert torch.equal(deployed.preprocessor(torch.from_numpy(photo)), voted_on)
    assert deployed.preprocessor(voted_on) is voted_on and deployed.predict(photo[None]) == [0]


def test_what_no_attack_could_produce_is_refused(tmp_path):
    job = write_job(tmp_path, 2, threat={"brightness": 0.25}, noise={"brightness": 0.2}, **QUICK)
    deployed = tss.run(job).classifier(seed=0)
    assert deployed.predict(torch.cat([LIGHT + 0.45, LIGHT - 1.05])) == [1, 0]
    for images, message in [
        (LIGHT * 255, "0–255"),
        ((LIGHT - 0.13) / 0.3, "normalised"),
        (torch.ones(1, 1, 20, 20), "certified images of 10 × 10"),
    ]:
        with pytest.raises(tss.InputError, match=message):
            deployed.predict(images)


def test_a_run_on_images_of_several_sizes_takes_any(tmp_path):
    job = write_job(tmp_path, 2, **QUICK)
    Image.new("L", (12, 12), 200).save(tmp_path / "images/1/large.png")
    assert tss.run(job).classifier(seed=0).predict(torch.ones(1, 1, 12, 12)) == [1]


def test_the_worst_images_under_the_worst_attacks_are_within_reach():
    low, high = _pixel_range(Threat.parse({"blur": 4, "brightness": [-0.1, 0.3], "contrast": 0.4}))
    dot = torch.zeros(1, 29, 29).index_put((torch.tensor(0), torch.tensor(14), torch.tensor(14)), torch.tensor(1.0))
    for blur in np.geomspace(0.01, 4, 20):
        lobes = (tss.transform(dot, blur=blur) > 0).float()
        for image, brightness, contrast in itertools.product((lobes, 1 - lobes), (-0.1, 0.3), (0.6, 1.4)):
            attacked = tss.transform(image, blur=blur, brightness=brightness, contrast=contrast)
            assert low <= attacked.min() and attacked.max() <= high


@pytest.mark.parametrize(
    ("changes", "exact"), [([], True), (["max_samples=101"], False), (["method=paper", "max_samples=500"], False)]
)
def test_it_is_exact_where_the_certificates_were(tmp_path, changes, exact):
    job = write_job(tmp_path, 2, threat={"translation": 1}, noise={"translation": 2}, **QUICK)
    assert tss.run(job, changes).classifier().exact == exact


@pytest.mark.parametrize("stored_as", [np.uint8, np.float32])
@pytest.mark.parametrize("recorded", [True, False])
def test_the_export_rounds_as_the_run_did_whatever_the_pixels_values(tmp_path, stored_as, recorded):
    levels = (speckle(2, 15, 15) * 255).byte().numpy()
    whole_255ths = (levels / 255).astype(np.float32)
    np.savez(tmp_path / "set.npz", images=levels if stored_as == np.uint8 else whole_255ths, labels=[0, 1])
    job = write_job(tmp_path, 2, data={"source": "set.npz", "resize": 10}, **QUICK)
    run = tss.run(job)
    if not recorded:
        del run.manifest["eight_bit"]
    preprocessor = run.classifier().preprocessor

    voted_on = open_source(DataSpec(source=str(tmp_path / "set.npz"))).read(0, preprocessor.form)
    given = torch.from_numpy(whole_255ths[:1])
    assert torch.equal(preprocessor(given), voted_on)
    torch.testing.assert_close(
        GraphPreprocessor(preprocessor, (1, 10, 10))(given[None])[0], voted_on, atol=1e-6, rtol=0
    )
