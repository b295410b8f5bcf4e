import copy
import importlib
import sys

import pytest
import torch
from torch import nn
from torch.export import Dim

from tss_ray.errors import InputError
from tss_ray.models import InputForm, build_architecture, probe_model

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


@pytest.fixture
def exported(tmp_path):
    def export(network, example, batch=None):
        shapes = None if batch is None else ({0: batch},)
        torch.export.save(torch.export.export(network, (example,), dynamic_shapes=shapes), tmp_path / "model.pt2")
        return tmp_path / "model.pt2"

    return export


def test_weights_alone_say_what_to_do(load, saved, tiny):
    with pytest.raises(InputError, match=r"only weights, not a model\. Give it as model\.weights"):
        load(saved(tiny.state_dict()))
    with pytest.raises(InputError, match=r"for 'resnet50'.*torchvision:NAME"):
        load(saved({"arch": "resnet50", "state_dict": tiny.state_dict(prefix="x.")}))
    with pytest.raises(InputError, match=r"model\.weights goes only with"):
        load(saved(tiny), weights=saved(tiny.state_dict()), trust=True)


@pytest.mark.parametrize("kind", ["pickle", "pickle in a dict", "script", "trace", "frozen"])
@pytest.mark.slow
def test_whole_models_need_trust(load, saved, tiny, images, kind):
    path = saved({"model": tiny, "epoch": 1} if kind == "pickle in a dict" else tiny)
    if "pickle" not in kind:
        script = torch.jit.trace(tiny, images) if kind == "trace" else torch.jit.script(tiny)
        torch.jit.save(torch.jit.freeze(script) if kind == "frozen" else script, path)
    with pytest.raises(InputError, match=r"model\.trust: true"):
        load(path)
    loaded = load(path, trust=True)
    assert probe_model(loaded, (8, 8), 1) == (3, 5)
    torch.testing.assert_close(loaded.module(images), tiny(images))
    assert loaded.digest == load(path.rename(path.with_name("moved")), trust=True).digest


def test_a_pickled_class_is_found_beside_the_file(load, saved, model_file, tmp_path, monkeypatch, images):
    model_file("import torch\nclass Net(torch.nn.Flatten): ...", "own_net.py")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        path = saved(importlib.import_module("own_net").Net())
        del sys.modules["own_net"]
    assert torch.equal(load(path, trust=True).module(images), images.flatten(1))
    (tmp_path / "own_net.py").unlink()
    with pytest.raises(InputError, match=r"cannot be imported.*own_net"):
        load(path, trust=True)


@pytest.mark.parametrize(
    "batch", [None, Dim("any"), Dim("bounded", min=3, max=5), Dim.AUTO, 2 * Dim("pairs", max=8)], ids=range(5)
)
def test_exports_take_any_batch(load, exported, tiny, images, batch):
    path = exported(tiny, images[:4].clone(), batch)
    with pytest.raises(InputError, match=r"model\.trust: true"):
        load(path)
    loaded = load(path, trust=True)
    assert loaded.form == InputForm(3, (8, 8))
    assert probe_model(loaded, (8, 8), 1) == (3, 5)
    module = copy.deepcopy(loaded.module).train().eval().train()
    for count in (1, 4, 7, 23):
        pixels = images.repeat(4, 1, 1, 1)[:count]
        torch.testing.assert_close(module(pixels), tiny(pixels))


@pytest.mark.parametrize("layer", [nn.BatchNorm2d(3), nn.Dropout(1e-9)], ids=["batch norm", "dropout"])
def test_exports_in_training_mode_are_refused(load, exported, images, layer):
    with pytest.raises(InputError, match="training mode"):
        load(exported(nn.Sequential(layer, nn.Flatten()).train(), images[:1]), trust=True)


class AttendsWithConstants(nn.Module):
    def __init__(self):
        super().__init__()
        self.offset = torch.arange(8.0)

    def forward(self, images):
        images = nn.functional.instance_norm(images) + self.offset + torch.ones(8, device=images.device)
        return nn.functional.scaled_dot_product_attention(images, images, images).flatten(1).to(torch.float32)


def test_exports_move_between_devices(load, exported, images):
    module = load(exported(AttendsWithConstants().eval(), images), trust=True).module
    torch.testing.assert_close(module(images), AttendsWithConstants()(images))
    assert module.to("meta")(images.to("meta")).is_meta


def test_exports_must_take_images(load, exported, model_file):
    path = exported(nn.Linear(4, 2), torch.ones(2, 4))
    with pytest.raises(InputError, match="one float32 input"):
        load(path, trust=True)
    with pytest.raises(InputError, match=r"give it as model\.source"):
        load(model_file(), weights=path)


@pytest.mark.parametrize(
    ("name", "prefix", "form", "classes", "mean", "std", "last_name"),
    [
        ("mnist_43", "1.", InputForm(1, (28, 28)), 10, [0.5], [0.5], None),
        (
            "cifar_resnet20",
            "1.",
            InputForm(3, (32, 32)),
            10,
            [0.4914, 0.4822, 0.4465],
            [0.2023, 0.1994, 0.201],
            "truck",
        ),
        ("cifar_resnet110", "1.", InputForm(3, (32, 32)), 7, [0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.201], None),
        (
            "resnet50",
            "1.module.",
            InputForm(3, (224, 224), 256),
            1000,
            [0.485, 0.456, 0.406],
            [0.229, 0.224, 0.225],
            "toilet tissue",
        ),
    ],
)
@pytest.mark.slow
def test_checkpoints_of_the_research_code(load, saved, monkeypatch, name, prefix, form, classes, mean, std, last_name):
    network = build_architecture(name, form.channels, classes).eval()
    optimizer = torch.optim.SGD(network.parameters()).state_dict()
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
        path = saved(
            {"epoch": 90, "arch": name, "state_dict": network.state_dict(prefix=prefix), "optimizer": optimizer},
            _use_new_zipfile_serialization=False,
        )
    assert b"cuda:7" in path.read_bytes()
    loaded = load(path)
    assert (loaded.form, loaded.class_names and loaded.class_names[-1]) == (form, last_name)
    pixels = torch.rand(1, form.channels, 28, 28)
    normalised = (pixels - torch.tensor(mean).view(-1, 1, 1)) / torch.tensor(std).view(-1, 1, 1)
    torch.testing.assert_close(loaded.module(pixels), network(normalised))


def test_architectures_have_the_published_layers():
    def layers(name):
        return {key.removesuffix(".weight") for key in build_architecture(name, 3, 10).state_dict() if "weight" in key}

    assert layers("mnist_43") == {"0", "2", "4", "6", "9", "11", "13"}
    for name, blocks in (("cifar_resnet20", 3), ("cifar_resnet110", 18)):
        parts = ("conv1", "bn1", "conv2", "bn2")
        inner = {f"layer{stage}.{block}.{part}" for stage in (1, 2, 3) for block in range(blocks) for part in parts}
        shortcuts = {f"layer{stage}.0.downsample.{part}" for stage in (2, 3) for part in (0, 1)}
        assert layers(name) == {"conv1", "bn1", "fc"} | inner | shortcuts
    with pytest.raises(InputError, match="did you mean cifar_resnet20"):
        build_architecture("cifar_resnet2", 3, 10)


def test_the_residual_block_computes_what_torchvisions_does():
    from torchvision.models.resnet import BasicBlock

    ours = build_architecture("cifar_resnet20", 3, 10).layer2[0]
    reference = BasicBlock(16, 32, 2, nn.Sequential(nn.Conv2d(16, 32, 1, 2, bias=False), nn.BatchNorm2d(32)))
    reference.load_state_dict(ours.state_dict())
    features = torch.randn(2, 16, 8, 8)
    torch.testing.assert_close(ours(features), reference(features))
