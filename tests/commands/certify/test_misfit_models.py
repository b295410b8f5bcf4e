"""Models that take blue first, keep output 0 for a background, or expect a normalisation that the job lacks."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn

import tss_ray as tss
from tss_ray.models import ModelSpec, load_model

LABELS = np.arange(12) % 3
COLOURS = (0.2 + 0.6 * torch.eye(3))[LABELS].view(12, 3, 1, 1).expand(12, 3, 8, 8)  # red, green and blue


def linear(weight):
    """A model of each channel's mean."""
    layer = nn.Linear(3, len(weight), bias=False)
    layer.weight.data = 10 * weight
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), layer)


BLUE_FIRST = linear(torch.eye(3).flip(1))


@pytest.fixture
def job(tmp_path):
    usual = {"data": (COLOURS, LABELS), "threat": {"brightness": 0.1}, "noise": {"brightness": 0.2}, "max_samples": 50}
    usual |= {"engine": "local", "workers": 1, "device": "cpu", "batch_size": 64, "channels_last": False}
    return usual | {"out": tmp_path / "out"}


def warnings_of(job, **keys):
    """The run, and what it warned of."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        run = tss.run(job | keys)
    return run, " ".join(str(each.message) for each in caught)


@pytest.mark.slow
def test_the_pilot_points_to_blue_first_which_then_holds_everywhere(job, tmp_path):
    wrong, said = warnings_of(job, model=BLUE_FIRST, out=tmp_path / "wrong")
    assert "right on 4 of 12 clean images, but on 12" in said and "model.channel_order=bgr" in said
    assert "normalisation" not in said

    job["model"] = {"source": BLUE_FIRST, "channel_order": "BGR"}
    run, said = warnings_of(job)
    assert run.summary["certified_accuracy"] == 1 and "channel_order" not in said
    assert run.manifest["fingerprint"]["model"] != wrong.manifest["fingerprint"]["model"]
    assert run.classifier().predict(COLOURS[:3]) == [0, 1, 2]
    run.export(tmp_path / "shipped.pt2", votes=20)
    assert torch.export.load(tmp_path / "shipped.pt2").module()(COLOURS[:3]).argmax(dim=1).tolist() == [0, 1, 2]
    assert tss.attack(job, ["attack.starts=2"]).summary["empirical_accuracy"] == 1


def test_a_fine_tuned_model_stays_blue_first(job):
    job["model"] = {"source": BLUE_FIRST, "channel_order": "bgr"}
    file = tss.train(job, train={"allow_overlap": True, "epochs": 1})
    trained = load_model(ModelSpec(source=str(file), trust=True))
    assert trained.channel_order == "bgr" and trained.module(COLOURS[:3]).argmax(dim=1).tolist() == [0, 1, 2]


def test_mean_and_std_are_in_the_networks_own_order(tmp_path):
    torch.save(linear(torch.eye(3) / 10), path := tmp_path / "a.pt")

    def load(**settings):
        return load_model(ModelSpec(source=str(path), trust=True, **settings))

    logits = load(channel_order="bgr", mean=[0.1, 0, 0]).module(COLOURS[:1])
    torch.testing.assert_close(logits, torch.tensor([[0.1, 0.2, 0.8]]))
    assert load(channel_order="rgb").digest == load().digest
    with pytest.raises(tss.InputError, match="bgr is for three channels"):
        load(channel_order="bgr", channels=1)


def test_the_pilot_points_to_a_background_class(job, tmp_path):
    job["model"] = linear(torch.cat([torch.zeros(1, 3), torch.eye(3)]))
    _, said = warnings_of(job, out=tmp_path / "wrong")
    assert "set data.label_offset=1" in said and "normalisation" not in said
    assert tss.run(job, ["data.label_offset=1"]).summary["certified_accuracy"] == 1


@pytest.mark.slow
def test_a_bare_timm_module_is_preprocessed_as_it_records(job, tmp_path):
    timm = pytest.importorskip("timm")
    record = {"input_size": (3, 16, 16), "crop_pct": 0.8, "mean": (0.1, 0.2, 0.3), "num_classes": 3}
    module = timm.create_model("test_resnet", pretrained_cfg_overlay=record)
    job |= {"data": (COLOURS[:1], LABELS[:1]), "max_samples": 20}

    def loaded(model, out):
        run, said = warnings_of(job, model=model, out=tmp_path / out)
        return load_model(ModelSpec.parse(run.manifest["job"]["model"])), said

    bare, _ = loaded(module, "bare")
    assert bare.normalisation == ((0.1, 0.2, 0.3), (0.5, 0.5, 0.5))
    assert bare.form.resize == 20 and bare.form.size == (16, 16)
    stated, said = loaded({"source": module, "mean": 0, "std": 1}, "stated")
    assert stated.normalisation is None and stated.form.size is None and "timm module" not in said
    module.reset_classifier(4)
    other_head, said = loaded(module, "other head")
    assert other_head.normalisation == bare.normalisation and "If you trained it with others" in said
    module.register_forward_pre_hook(lambda _, given: given[0] - 0.5)
    hooked, said = loaded(module, "hooked")
    assert hooked.normalisation is None and "bare timm module" in said


def test_a_bare_torchvision_module_is_told_what_it_lacks(job):
    from torchvision.models import VisionTransformer

    run, said = warnings_of(job, model=VisionTransformer(8, 4, 1, 1, 4, 4, num_classes=3), data=COLOURS[:1])
    assert "bare torchvision module" in said and "model.mean" in run.manifest["pilot"]["warnings"][0]
