import pytest

from tss_ray import InputError
from tss_ray.smoothers import parse_smoother
from tss_ray.threats.threat import Threat


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("rotation", 30, (-30, 30)),
        ("rotation", "30°", (-30, 30)),
        ("rotation", "±30 degrees", (-30, 30)),
        ("rotation", [10, "3e1"], (10, 30)),
        ("scaling", 0.7, (0.3, 1.7)),
        ("scaling", "30%", (0.7, 1.3)),
        ("blur", 36, (0, 36)),
        ("translation", "8px", 8),
    ],
)
def test_sizes_are_read_as_people_write_them(key, given, expected):
    threat = Threat.parse({key: given})
    assert threat[key] == expected
    assert Threat.parse(threat.model_dump(mode="json", exclude_none=True)) == threat


@pytest.mark.parametrize(
    ("threat", "noise", "message"),
    [
        ({"rotation": [30, -30]}, {"pixel": 0.1}, "threat.rotation: .*reversed"),
        ({"rotation": -30}, {"pixel": 0.1}, "negative"),
        ({"rotation": float("nan")}, {"pixel": 0.1}, "finite"),
        ({"rotation": []}, {"pixel": 0.1}, r"\[low, high\]"),
        ({"rotation": True}, {"pixel": 0.1}, "finite number"),
        ({"rotation": 30, "l2": None}, {"pixel": 0.1}, "threat.l2"),
        ({"rotaton": 30}, {"pixel": 0.1}, "did you mean rotation"),
        ({"scaling": 30}, {"pixel": 0.1}, "0.3 means ±30%"),
        ({"scaling": [0, 1]}, {"pixel": 0.1}, "must lie within"),
        ({}, {"pixel": 0.1}, "empty"),
        (None, {"pixel": 0.1}, "threat must be keys with values"),
        ({"rotation": 5, "translation": 1}, {"pixel": 0.1}, "no certificate covers translation with rotation"),
        ({"blur": 1, "l2": 0.1}, {"pixel": 0.1, "blur": 1}, "noise.blur: threat.l2 has a certificate under pixel"),
        ({"rotation": 5}, {}, "noise.pixel is missing"),
        ({"rotation": 5}, {"pixel": 0}, "noise.pixel"),
        ({"rotation": 5}, {"pixel": float("inf")}, "noise.pixel"),
        ({"rotation": 5}, {"pixel": {"distribution": "laplace", "scale": 1}}, "always Gaussian"),
        ({"blur": 5, "brightness": 0.1}, {"pixel": 0.1, "blur": 1}, "noise.brightness is missing"),
        ({"l2": 0.1}, {"pixel": 0.1, "contrast": 0.1}, "noise.contrast"),
        ({"contrast": 0.1}, {"contrast": 0.1, "brightness": {"distribution": "laplace", "scale": 1}}, "Gaussian"),
        ({"translation": 2, "padding": "black"}, {"translation": 2}, "unsmoothed"),
        ({"translation": 2, "blur": 1, "padding": "reflect"}, {}, "translation alone"),
    ],
)
def test_a_mistake_is_named(threat, noise, message):
    with pytest.raises(InputError, match=message):
        parse_smoother(threat, noise)
