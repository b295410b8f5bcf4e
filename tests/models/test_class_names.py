"""Class names in each kind of model file."""

import json

import pytest
import safetensors.torch
import torch

from tss_ray.models.class_names import names_in, names_in_metadata

NAMES = ("owl", "yak", "elk", "ant", "gnu")


@pytest.mark.parametrize(
    "metadata",
    [
        {"names": str(dict(enumerate(NAMES))), "task": "classify"},
        {"Class_Names": json.dumps(NAMES)},
        {"labels": ", ".join(NAMES)},
        {"classes": "\r\n".join(NAMES)},
        {"label2id": json.dumps({name: NAMES.index(name) for name in sorted(NAMES)})},
        {"config": json.dumps({"id2label": dict(enumerate(NAMES))})},
    ],
)
def test_the_usual_forms_of_metadata(metadata):
    assert names_in_metadata(metadata) == NAMES


def test_other_entries_are_not_taken_for_names():
    assert names_in_metadata({"author": "a, b", "classes": "5", "names": "{0: 'a', 2: 'b'}"}) is None
    assert names_in({"labels": [3, 1, 1, 0]}) is None


def test_names_in_torch_files(load, model_file, saved, tiny, images, tmp_path):
    extra = {"config.txt": json.dumps({"names": dict(enumerate(NAMES))})}
    torch.jit.save(torch.jit.trace(tiny, images), tmp_path / "script.pt", extra)
    torch.export.save(torch.export.export(tiny, (images,)), tmp_path / "export.pt2", extra_files=extra)
    safetensors.torch.save_file(tiny.state_dict(), tmp_path / "a.safetensors", {"classes": json.dumps(NAMES)})
    checkpoint = saved({"state_dict": tiny.state_dict(), "meta": {"CLASSES": NAMES}})
    tiny.class_to_idx = {name: number for number, name in enumerate(NAMES)}

    for whole in (tmp_path / "script.pt", tmp_path / "export.pt2", saved(tiny)):
        assert load(str(whole), trust=True).stored_names == NAMES
    for weights in (tmp_path / "a.safetensors", checkpoint):
        assert load(model_file(), weights=weights).stored_names == NAMES


def test_names_in_an_onnx_file(load, tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 13]>
        colour (float[n, 3, 8, 8] x) => (float[n, 3] y) { y = ReduceMean<axes = [2, 3], keepdims = 0>(x) }""")
    onnx.helper.set_model_props(model, {"names": "{0: 'red', 1: 'green', 2: 'blue'}"})
    onnx.save(model, tmp_path / "a.onnx")
    assert load(str(tmp_path / "a.onnx")).stored_names == ("red", "green", "blue")


def test_a_timm_folder_brings_its_names_and_may_move(load, tmp_path, images):
    timm = pytest.importorskip("timm")
    record = {"input_size": (3, 8, 8), "mean": (0.1, 0.2, 0.3), "std": (1, 1, 1)}
    network = timm.create_model("test_resnet", num_classes=5, pretrained_cfg_overlay=record).eval()
    timm.models.save_for_hf(network, tmp_path / "saved", {"label_names": dict(enumerate(NAMES))})

    loaded = load(str(tmp_path / "saved"))
    assert loaded.class_names == NAMES and loaded.form.size == (8, 8)
    torch.testing.assert_close(loaded.module(images), network(images - torch.tensor(record["mean"]).view(3, 1, 1)))
    assert load(str((tmp_path / "saved").rename(tmp_path / "moved"))).digest == loaded.digest
