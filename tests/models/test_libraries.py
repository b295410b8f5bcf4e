import sys
from dataclasses import replace

import pytest
import torch
from torchvision import models

from support.requirements import unavailable
from tss_ray.errors import InputError
from tss_ray.models import InputForm, probe_model


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("no route to host")

    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", offline)


def normalised(pixels, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
    return (pixels - torch.tensor(mean).view(-1, 1, 1)) / torch.tensor(std).view(-1, 1, 1)


def test_torchvision_pretrained(load, monkeypatch):
    with pytest.raises(InputError, match=r"no route to host.*model\.weights"):
        load("torchvision:squeezenet1_1")
    network, pixels = models.squeezenet1_1().eval(), torch.rand(2, 3, 32, 32)
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *args, **kwargs: network.state_dict())
    loaded = load("torchvision:squeezenet1_1.imagenet1k_v1")
    assert loaded.form == InputForm(3, (224, 224), 256, "bilinear")
    assert loaded.class_names[1] == "goldfish" and len(set(loaded.class_names)) == 1000
    torch.testing.assert_close(loaded.module(pixels), network(normalised(pixels)))


@pytest.mark.parametrize(
    ("name", "options"),
    [("squeezenet1_1", {}), ("googlenet", {"aux_logits": False, "transform_input": True, "init_weights": False})],
)
def test_torchvision_with_own_weights(load, saved, name, options):
    network, pixels = models.get_model(name, num_classes=7, **options).eval(), torch.rand(2, 3, 56, 56)
    loaded = load(f"torchvision:{name}", weights=saved(network.state_dict(prefix="module.")), input_size=56)
    assert (loaded.form, loaded.class_names) == (InputForm(3, (56, 56), 64), None)
    assert torch.equal(loaded.module(pixels), network(normalised(pixels)))


def test_timm_with_own_weights(load, saved):
    timm = pytest.importorskip("timm")
    network, pixels = timm.create_model("test_vit", num_classes=4, in_chans=1, img_size=32), torch.rand(2, 1, 32, 32)
    settings = {"weights": saved(network.state_dict()), "input_size": 32}
    with pytest.raises(InputError, match=r"model\.mean has 3 values for 1 channel"):
        load("timm:test_vit", **settings)
    loaded = load("timm:test_vit", **settings, mean=0.2, std=0.4)
    assert probe_model(loaded, (32, 32), 3) == (1, 4)
    torch.testing.assert_close(loaded.module(pixels), network.eval()(normalised(pixels, [0.2], [0.4])))
    with pytest.raises(InputError, match="do not fit the model"):
        load("timm:test_resnet", **settings)


def test_timm_weights_that_were_published_with_a_squash(load, saved, monkeypatch):
    timm = pytest.importorskip("timm")
    published = timm.get_pretrained_cfg("test_resnet")
    monkeypatch.setitem(
        timm.models._registry._model_pretrained_cfgs, "test_resnet", replace(published, crop_mode="squash")
    )
    loaded = load("timm:test_resnet", weights=saved(timm.create_model("test_resnet").state_dict()))
    assert loaded.form.resize == (int(160 / published.crop_pct),) * 2


def test_timm_pretrained(load):
    pytest.importorskip("timm")
    import huggingface_hub

    try:
        huggingface_hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    except Exception as error:
        unavailable(f"the hub cannot be reached: {error}")
    loaded = load("timm:resnet18.a1_in1k")
    assert loaded.form == InputForm(3, (224, 224), 235, "bicubic")
    assert loaded.class_names[0] == "tench"
    assert probe_model(loaded, (64, 64), 1) == (3, 1000)


def test_timm_missing(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(InputError, match=r"tss-ray\[timm\]"):
        load("timm:resnet18")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("torchvision:resnet_18", "did you mean resnet18"),
        ("torchvision:fcn_resnet50", "no classifier"),
        ("torchvision:resnet18.best", "choose from IMAGENET1K_V1"),
        ("timm:resnte18", "did you mean resnet18"),
        ("timm:resnet18.a1_in1", r"did you mean resnet18\.a1_in1k"),
        ("timm:", "list_models"),
    ],
)
def test_unknown_names(load, source, message):
    pytest.importorskip(source.partition(":")[0])
    with pytest.raises(InputError, match=message):
        load(source)
