"""Scores with more axes, or beside outputs that are no scores."""

import pytest
import torch
from torch import nn

from tss_ray.models import probe_model
from tss_ray.models.outputs import logits_of

SCORES = torch.arange(6.0).view(2, 3)


@pytest.mark.parametrize(
    "output",
    [
        SCORES.view(2, 3, 1, 1),
        SCORES.view(2, 1, 1, 3),
        {"logits": SCORES.view(2, 1, 3)},
        (torch.ones(2, 4, 5, 5), SCORES.view(2, 3, 1, 1)),
        (torch.ones(2, 4, 1, 1), SCORES),
    ],
)
def test_axes_of_length_one_are_dropped(output):
    assert torch.equal(logits_of(output), SCORES)


def test_one_number_with_more_axes():
    assert logits_of(torch.full((2, 1, 1, 1), 3.0), ("logit",)).tolist() == [[0, 3], [0, 3]]


class TwoHeads(nn.Module):
    def forward(self, images):
        return images.mean(dim=(2, 3)), {"peaks": images.amax(dim=(2, 3)), "loss": images.sum()}


def test_model_output_picks_among_an_exports_outputs(load, images, tmp_path):
    torch.export.save(torch.export.export(TwoHeads(), (images[:4],)), path := tmp_path / "a.pt2")
    assert torch.equal(load(str(path), trust=True, output=[1, "peaks"]).module(images), images.amax(dim=(2, 3)))


@pytest.mark.parametrize(
    ("batch", "outputs", "settings"),
    [
        ("n", "float[n, 3, 1, 1] pooled", {}),
        ("n", "seq(map(string, float)) table, float[n, 3] flat, float total", {}),
        ("n", "seq(map(string, float)) table", {}),
        ("n", "float[n, 3] negated, float[n, 3] flat", {"output": 1}),
        ("1", "float[3] squeezed", {}),
    ],
)
def test_the_scores_of_an_onnx_model_are_found(load, images, tmp_path, batch, outputs, settings):
    onnx = pytest.importorskip("onnx")
    text = f"""<ir_version: 8, opset_import: ["": 13, "ai.onnx.ml": 1]>
        colour (float[{batch}, 3, 8, 8] x) => ({outputs}) {{
            pooled = GlobalAveragePool(x)
            flat = Flatten(pooled)
            negated = Neg(flat)
            squeezed = Squeeze(pooled)
            total = ReduceSum<keepdims = 0>(flat)
            table = ai.onnx.ml.ZipMap<classlabels_strings = ["red", "green", "blue"]>(flat)
        }}"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "a.onnx")
    loaded = load(str(path), **settings)
    assert probe_model(loaded, (8, 8), 3) == (3, 3) and loaded.stored_names == ("red", "green", "blue")
    torch.testing.assert_close(loaded.module(images), images.mean(dim=(2, 3)))
