from pathlib import Path

import pytest

from tss_ray.errors import InputError
from tss_ray.models import ModelSpec


def test_short_forms():
    spec = ModelSpec.parse({"source": "a.pt2", "mean": 0.5, "std": "1e-1", "input_size": 8, "classes": [1, 2, "x"]})
    assert (spec.mean, spec.std, spec.input_size, spec.classes) == ((0.5,), (0.1,), (8, 8), ("1", "2", "x"))
    assert ModelSpec.parse("timm:resnet18") == ModelSpec(source="timm:resnet18")
    assert not spec.trust


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("nets/a.py:build", "/jobs/nets/a.py:build"),
        ("../run:1/a.pt2", "/run:1/a.pt2"),
        ("timm:hf-hub:owner/name", "timm:hf-hub:owner/name"),
        ("torchvision:resnet18", "torchvision:resnet18"),
    ],
)
def test_resolving_is_idempotent_and_survives_json(source, expected):
    given = {"source": source, "weights": "w.pt", "classes": "names.txt", "mean": 0.5, "input_size": [4, 6]}
    spec = ModelSpec.parse(given).resolved(Path("/jobs"))
    assert (spec.source, spec.weights, spec.classes) == (expected, "/jobs/w.pt", "/jobs/names.txt")
    assert ModelSpec.parse(spec.model_dump(mode="json")).resolved(Path("/elsewhere")) == spec


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"wieghts": "w"}, "did you mean weights"),
        ({"std": [1, 0, 1]}, "model.std: must be above 0"),
        ({"mean": True}, "must be one number, but got true"),
        ({"mean": float("nan")}, "finite"),
        ({"input_size": [3, 8, 8]}, r"\[height, width\]"),
        ({"input_size": 0}, "from 1 × 1"),
        ({"input_size": 5000}, "4096"),
        ({"channels": 0}, "model.channels"),
        ({"classes": [True, False]}, "quotes"),
        ({"classes": ["one"]}, "at least two"),
        ({"classes": 10}, "list of names"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(InputError, match=message):
        ModelSpec.parse({"source": "a.py:b", **settings}, "model")


def test_class_names_from_a_file(tmp_path, load, model_file):
    names = tmp_path / "names.txt"
    with pytest.raises(InputError, match="cannot read"):
        load(model_file(), classes=names)
    names.write_bytes("\ufeffcafé\r\n10 \r\n\r\n".encode())
    assert load(model_file(), classes=names).class_names == ("café", "10")
    names.write_text("a\n\nc\n")
    with pytest.raises(InputError, match="no name for class 1"):
        load(model_file(), classes=names)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_class_names_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "names.txt").write_bytes("café\r\n30°\r\n".encode(encoding))
    assert ModelSpec(source="a.pt", classes=tmp_path / "names.txt").class_names() == ("café", "30°")
