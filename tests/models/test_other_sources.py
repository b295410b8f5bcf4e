"""transformers folders, ONNX files and functions with arguments."""

import numpy as np
import pytest
import torch
from PIL import Image

from tss_ray.data import DataSpec, open_source
from tss_ray.errors import InputError
from tss_ray.models import probe_model


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
        ("ViTImageProcessor", {"size": {"height": 24, "width": 32}, "image_mean": 0.3, "image_std": 0.2}),
        ("MobileViTImageProcessor", {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
@pytest.mark.slow
def test_a_transformers_folder_brings_its_preprocessing_and_names(load, tmp_path, kind, settings):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], id2label={0: "cat", 1: "dog"})
    network, processor = transformers.ResNetForImageClassification(config), getattr(transformers, kind)(**settings)
    for each in (network.eval(), processor):
        each.save_pretrained(tmp_path / "saved")
    photo = Image.fromarray(np.random.default_rng(0).integers(256, size=(5, 8, 3), dtype=np.uint8)).resize((90, 60))
    photo.save(tmp_path / "photo.png")

    loaded = load(str(tmp_path / "saved"))
    pixels = open_source(DataSpec(source=str(tmp_path / "photo.png"))).read(0, loaded.form)
    assert loaded.class_names == ("cat", "dog")
    expected = network(**processor(photo, return_tensors="pt")).logits
    torch.testing.assert_close(loaded.module(pixels[None]), expected, atol=0.01, rtol=0)
    assert loaded.channel_order == ("bgr" if kind.startswith("MobileViT") else "rgb")
    assert load(str(tmp_path / "saved"), mean=0, std=1, input_size=32).channel_order == loaded.channel_order

    network.resnet.save_pretrained(tmp_path / "saved")
    with pytest.raises(InputError, match="is no classifier"):
        load(str(tmp_path / "saved"))


@pytest.mark.parametrize(("shape", "axes"), [("n, 3, 8, 8", "2, 3"), ("4, 8, 8, 3", "1, 2")])
def test_an_onnx_file_of_any_batch_and_layout(load, images, tmp_path, shape, axes):
    onnx = pytest.importorskip("onnx")
    text = f"""<ir_version: 8, opset_import: ["": 13]> colour (float[{shape}] x) => (float[m, 3] y)
        {{ y = ReduceMean<axes = [{axes}], keepdims = 0>(x) }}"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "model.onnx")
    loaded = load(str(path), mean=0.5)
    assert loaded.form.size == (8, 8) and probe_model(loaded, (8, 8), 3) == (3, 3)
    torch.testing.assert_close(loaded.module(images), images.mean(dim=(2, 3)) - 0.5)
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(InputError, match=r"model\.onnx"):
        load(str(path))


def test_a_functions_arguments_are_part_of_the_models_identity(load, model_file):
    source = model_file("from torch import nn\nbuild = lambda slope: nn.Sequential(nn.LeakyReLU(slope), nn.Flatten())")
    first, second = (load(source, args={"slope": slope}) for slope in (0.1, 0.2))
    assert first.digest != second.digest and second.module(-torch.ones(1, 2, 1, 1))[0, 0] == pytest.approx(-0.2)
    with pytest.raises(InputError, match=r"model\.args"):
        load(source)
    with pytest.raises(InputError, match="slop"):
        load(source, args={"slop": 1})
