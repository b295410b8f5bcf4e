"""What else a checkpoint holds, and what else a model returns."""

import pytest
import torch

from tss_ray import InputError
from tss_ray.models import probe_model

NAMES = ("e", "d", "c", "b", "a")
RETURNING = """
import torch

class Net(torch.nn.Linear):
    def forward(self, images):
        z = images.flatten(1)[:, :3] - 0.5
        return {output}

def build():
    return Net(1, 1)
"""
WITH_AUXILIARY = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.aux_head = nn.Linear(192, 2), nn.Linear(192, 2)

    def forward(self, images):
        return self.head(images.flatten(1)) + (images.flatten(1) @ self.aux_head.weight.T if {used} else 0)

def build():
    return Net()
"""


def under(prefix, weights):
    return {f"{prefix}.{key}": value for key, value in weights.items()}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"class_to_idx": {name: place for place, name in reversed(list(enumerate(NAMES)))}}, NAMES),
        ({"id2label": {str(place): name for place, name in enumerate(NAMES)}}, NAMES),
        ({"classes": list(NAMES)}, NAMES),
        ({"classes": 5}, None),
    ],
)
@pytest.mark.slow
def test_the_stored_order_of_classes_is_read_unless_the_job_has_its_own(load, model_file, saved, tiny, entry, expected):
    path = saved({"state_dict": tiny.state_dict(), **entry})
    assert load(model_file(), weights=path).stored_names == expected
    assert load(model_file(), weights=path, classes=list("vwxyz")).stored_names is None


def test_a_harness_is_unwrapped_and_what_is_left_over_is_named(load, model_file, saved, tiny, images):
    held = under("wrapper.backbone", tiny.state_dict()) | {"criterion.weight": torch.ones(5)}
    loaded = load(model_file(), weights=saved({"state_dict": held}))
    assert torch.equal(loaded.module(images), tiny(images)) and "left over: criterion.weight" in loaded.notes[0]
    with pytest.raises(InputError, match=r"unexpected: 5\.weight"):  # a layer that the model's code lacks
        load(model_file(), weights=saved(held | {"wrapper.backbone.5.weight": torch.ones(5, 5)}))
    with_head = saved(held | {"wrapper.head.weight": torch.ones(3, 5)})
    with pytest.raises(InputError, match=r"wrapper\.head\.weight, which may be its real head"):
        load(model_file(), weights=with_head)
    assert torch.equal(
        load(model_file(), weights=with_head, weights_key="wrapper.backbone").module(images), tiny(images)
    )


def test_one_odd_key_is_not_hidden_among_many(load, model_file, saved):
    held = {f"encoder.{n}.kernel": torch.ones(1) for n in range(20)} | {"odd.weight": torch.ones(1)}
    with pytest.raises(InputError, match=r"unexpected: odd\.weight, encoder\.0\.kernel \(and 19 like it\)"):
        load(model_file(), weights=saved(held))


def test_a_layer_may_lack_weights_only_if_inference_never_runs_it(load, model_file, saved):
    path = saved({"head.weight": torch.ones(2, 192), "head.bias": torch.ones(2)})
    assert probe_model(load(model_file(WITH_AUXILIARY.format(used="self.training")), weights=path), (8, 8), 3) == (3, 2)
    with pytest.raises(InputError, match=r"it uses aux_head\.weight"):
        probe_model(load(model_file(WITH_AUXILIARY.format(used=True), "always.py"), weights=path), (8, 8), 3)


def test_of_two_sets_of_weights_it_says_which_and_a_key_picks(load, model_file, saved, tiny, images):
    good, other = tiny.state_dict(), {key: 2 * value for key, value in tiny.state_dict().items()}
    nested, flat = (
        saved({"state_dict": other, "ema": good}),
        saved(under("module.student", other) | under("module.teacher", good)),
    )
    assert "using state_dict; model.weights_key can pick ema" in load(model_file(), weights=nested).notes[0]
    for path, key in ((nested, "ema"), (flat, "teacher")):
        assert torch.equal(load(model_file(), weights=path, weights_key=key).module(images), tiny(images))
    with pytest.raises(InputError, match=r"\(student, teacher\); set model\.weights_key"):
        load(model_file(), weights=flat)
    with pytest.raises(InputError, match="no weights under 'best'; it has state_dict, ema"):
        load(model_file(), weights=nested, weights_key="best")


@pytest.mark.parametrize(
    ("returned", "output"),
    [("images, z, None", None), ("{'map': images, 'out': z}", None), ("-z, z", 1), ("{'a': -z, 'b': z}", "b")],
)
def test_the_logits_are_found_among_several_outputs(load, model_file, images, returned, output):
    loaded = load(model_file(RETURNING.format(output=returned)), output=output)
    assert torch.equal(loaded.module(images), images.flatten(1)[:, :3] - 0.5)


@pytest.mark.parametrize(
    ("returned", "output"),
    [("z[:, :1]", "logit"), ("(1e4 * z[:, 0]).sigmoid()", "probability"), ("-z[:, 0], z[:, 0]", [1, "logit"])],
)
def test_one_number_an_image_is_two_classes(load, model_file, images, returned, output):
    loaded = load(model_file(RETURNING.format(output=returned)), output=output)
    assert loaded.module(images).argmax(dim=1).tolist() == (images[:, 0, 0, 0] > 0.5).tolist()
    assert probe_model(loaded, (8, 8), 3) == (3, 2)


@pytest.mark.parametrize(
    ("returned", "output", "message"),
    [("5 * z[:, 0]", "probability", "must lie within"), ("z", "logit", "one number"), ("z, z", 2, "has no 2")],
)
def test_an_output_that_is_not_as_stated_is_refused(load, model_file, returned, output, message):
    with pytest.raises(InputError, match=message):
        probe_model(load(model_file(RETURNING.format(output=returned)), output=output), (8, 8), 3)


def test_another_output_is_another_model(load, model_file):
    source = model_file(RETURNING.format(output="-z, z"))
    assert load(source, output=0).digest != load(source, output=1).digest
