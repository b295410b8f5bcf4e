"""Shipping a run with `geometry: camera`, whose frame is neither square nor of the model's size."""

import io
import json
import pickletools
import zipfile

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import tss_ray as tss
from support.camera_job import write_camera_job
from tss_ray.commands.certify.deployment import image_shape
from tss_ray.commands.export import classifier as exporting
from tss_ray.commands.export.classifier_format import METADATA
from tss_ray.models.seeding import fixed_seeds

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("camera export")]  # the run is made once

NOISE = {"rotation": 4, "scaling": 0.05, "shift": 0.015, "contrast": 0.05, "brightness": 0.03, "pixel": 0.02}
VOTES = 2000
GAP = 0.07  # between two estimates of a share; exceeded with a chance under 2 exp(−VOTES · GAP²) = 1e-4
# Class 0 is near a slope that is not turned. The others grade the angle and the mean, so they follow the noise.
GRADES = (
    "return -torch.stack([(degrees - 14 - a).abs() / 4 + (planes.mean(dim=(1, 2)) - 0.5 - m).abs() / 0.04 "
    "for a, m in [(-14, 0), (0, 0), (5, 0), (-5, 0), (0, 0.05), (0, -0.05)]], dim=1)"
)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    data = {"source": "images", "resize": [44, 52]}
    folder = tmp_path_factory.mktemp("camera")
    threat = {"geometry": "camera", "rotation": 1}
    return tss.run(write_camera_job(folder, GRADES, data=data, threat=threat, noise=NOISE, max_samples=200))


@pytest.fixture(scope="module")
def photo(run):
    return torch.from_numpy(np.array(Image.open(f"{run.manifest['job']['data']['source']}/0/1.png")))[None, None] / 255


def opened(path):
    """A function from images to shares, and the metadata."""
    if path.suffix == ".pt2":
        module = torch.export.load(path, extra_files=(metadata := {METADATA: ""})).module()
        return module, json.loads(metadata[METADATA])
    onnxruntime.set_seed(0)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map[METADATA])
    return lambda images: torch.from_numpy(session.run(None, {"images": images.numpy()})[0]), metadata


class Stretch(torch.nn.Upsample):
    def forward(self, images):
        return super().forward(images.amax(dim=1, keepdim=True))


def quick_preprocessor(file_format, preprocessor, shape):
    """It leaves a gray frame as it is. The real one takes longest to trace, and test_files.py covers it."""
    module = Stretch(shape[1:])
    sizes = [[torch.export.Dim.DYNAMIC] * 4]
    return file_format.convert(torch.export.export(module, (torch.zeros(2, 3, 5, 7),), dynamic_shapes=sizes))


@pytest.mark.parametrize("ending", ["pt2", "onnx"])
def test_an_export_votes_as_the_runs_classifier_and_says_what_it_leaves_out(run, photo, ending, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_checked_preprocessor", quick_preprocessor)
    run.export(path := tmp_path / f"classifier.{ending}", votes=VOTES)
    exported, metadata = opened(path)
    deployed = run.classifier(samples=VOTES, seed=0)
    frame = deployed.preprocessor(photo[0])
    attacked = tss.transform(frame, geometry="camera", rotation=3)[None]
    expected = deployed(attacked)
    with fixed_seeds():
        assert (exported(attacked) - expected).abs().max() < GAP
    assert (expected > GAP).sum() >= 4

    assert metadata["preprocessing"]["shape"] == [1, 44, 52]
    assert metadata["noise"] == run.manifest["job"]["noise"]
    assert metadata["noise"]["view"] == 12
    for words in ("rotation ±1°", "squashed to 44 by 52", "Bilinear", "JPEG", "the model's own small input", "abstain"):
        assert words in metadata["statement"]


def test_the_runs_classifier_makes_a_frame_of_any_image_and_a_bare_one_refuses_the_models_input(run, photo):
    deployed = run.classifier(samples=50, seed=0)
    small = torch.nn.functional.avg_pool2d(photo, 4)
    assert deployed.preprocessor(small[0]).shape[1:] == (44, 52)
    bare = tss.SmoothedClassifier(deployed.model, deployed.smoother.threat, deployed.smoother.noise)
    with pytest.raises(tss.InputError, match="12 × 12 is too small a frame"):
        bare(small)


def test_a_saved_classifier_names_none_of_our_modules_and_gives_the_same_shares(run, photo):
    deployed = run.classifier(samples=200, seed=0)
    deployed.model = torch.nn.Flatten()  # the job's own is in no module that can be imported
    torch.save(deployed, file := io.BytesIO())
    with zipfile.ZipFile(file) as archive:
        pickled = archive.read("archive/data.pkl")
    names = {name for code, name, _ in pickletools.genops(pickled) if code.name == "GLOBAL" and "tss" in name}
    assert names == {"tss_ray SmoothedClassifier"}
    assert torch.equal(torch.load(io.BytesIO(file.getvalue()), weights_only=False)(photo), deployed(photo))


def test_without_a_crop_the_frame_is_that_of_the_runs_images(run):
    manifest = run.manifest | {"fingerprint": {"preprocessing": {"size": None}}, "sizes": [[48, 60], [48, 48]]}
    assert image_shape(manifest, run.classifier().smoother)[1:] == (48, 60)
