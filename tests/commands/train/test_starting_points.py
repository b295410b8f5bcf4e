import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import tss_ray as tss
from tss_ray.commands.train import train, trained_model
from tss_ray.errors import InputError
from tss_ray.models import InputForm, ModelSpec, load_model, read_card

FIXTURES = Path(__file__).parent / "fixtures"


def load(source, **settings):
    return load_model(ModelSpec.parse({"source": source, **settings}))


@pytest.mark.parametrize(
    ("name", "shape", "size"),
    [
        ("mnist_43", (28, 28), 28),
        ("cifar_resnet20", (32, 32, 3), 32),
        ("cifar_resnet110", (32, 32, 3), 32),
        ("resnet50", (40, 40, 3), 64),
    ],
)
@pytest.mark.slow
def test_one_step_and_one_certificate_for_each_of_the_papers_architectures(
    make_job, write_images, stop_after, tmp_path, name, shape, size
):
    data = {"source": write_images("two.npz", 2, shape=shape), "limit": 1}
    model = {"source": str(tmp_path / "m.safetensors"), "input_size": size}  # 224 would take most of a minute
    rest = {"model": model, "data": data, "max_samples": 30, "alpha": 0.05, "batch_size": 2, "channels_last": False}
    rest |= {"threat": {"brightness": 0.001}, "noise": {"brightness": 0.05}}
    job, steps = make_job(rest, architecture=name, epochs=1, optimizer="sgd", learning_rate=1e-4), stop_after(None)
    assert load(train(job, **steps)).form.size == (size, size)
    assert steps["observer"].seen == [1]
    (row,) = tss.run(job, ["data.label_column=none"]).table.to_pylist()
    assert row["verdict"] == "certified"


def test_the_file_needs_nothing_else_and_has_learnt(make_job, write_images, tmp_path):
    data = write_images("named.npz", class_names=["night", "day"])
    model = {"source": str(tmp_path / "m.safetensors"), "mean": 0.25}
    job = make_job({"model": model, "data": data}, architecture="small_cnn", holdout=5, noise={"pixel": 0.3})
    loaded, card = load(train(job)), read_card(tmp_path / "m.safetensors")
    assert (loaded.form, loaded.class_names) == (InputForm(1, (28, 28)), ("night", "day"))
    assert (card.mean, card.std, card.noise.pixel, card.holdout, card.source_length) == ((0.25,), (0.5,), 0.3, 5, 40)
    assert loaded.module(torch.tensor([0.1, 0.9]).view(2, 1, 1, 1).expand(2, 1, 28, 28)).argmax(1).tolist() == [0, 1]
    with pytest.warns(UserWarning, match="held out only 5"):
        train(make_job({"data": data}, model=model["source"], holdout=6))


def test_code_in_a_file_runs_only_with_trust(make_job, tmp_path, monkeypatch):
    (tmp_path / "layers.py").write_text((tmp_path / "net.py").read_text())
    (tmp_path / "net.py").write_text("import os\nfrom layers import build\nopen(os.environ['MARK'], 'w').close()\n")
    monkeypatch.setenv("MARK", str(mark := tmp_path / "mark"))
    job = make_job({"model": {"source": f"{tmp_path}/net.py:build", "std": 2, "classes": ["a", "b"]}})
    path = train(job)
    beside = load_model(trained_model(job, path))
    assert (beside.class_names, beside.form.size, float(beside.module.std)) == (("a", "b"), (8, 8), 2)
    for file in (mark, tmp_path / "net.py", tmp_path / "layers.py"):
        file.unlink()
    with pytest.raises(InputError, match=r"carries the code of net.py:build.*model.trust.*model.weights"):
        load(path)
    assert not mark.exists()
    images = torch.rand(2, 1, 8, 8)
    assert torch.equal(load(path, trust=True).module(images), beside.module(images))


def test_the_jobs_own_weights_file_can_be_the_output(make_job, tmp_path):
    model = {"source": f"{tmp_path}/net.py:build", "weights": str(tmp_path / "w.safetensors")}
    with pytest.raises(InputError, match=r"name it in train\.output"):
        train(make_job({"model": model}))
    job = make_job({"model": model}, output=model["weights"], learning_rate=0.02)
    assert train(job) == train(job) == tmp_path / "w.safetensors"
    assert tss.run(job).table["verdict"].to_pylist() == ["certified"] * 2


@pytest.mark.parametrize("kind", ["weights", "pickle", "torchscript", "export"])
@pytest.mark.slow
def test_fine_tuning_keeps_the_body_and_fits_the_head(make_job, write_images, tmp_path, kind):
    first = make_job()
    model = trained_model(first, train(first)).model_dump(exclude_none=True)
    network, saved = load(**model).module.network, tmp_path / "saved.pt2"
    if kind == "pickle":
        torch.save(network, saved)
    elif kind == "torchscript":
        torch.jit.script(network).save(saved)
    elif kind == "export":
        torch.export.save(torch.export.export(network, (torch.rand(4, 1, 8, 8),)), saved)
    model = model if kind == "weights" else {"source": str(saved), "trust": True}
    three = {"model": model, "data": write_images("three.npz", classes=3), "out": str(tmp_path / "three")}
    job, classes = make_job(three, learning_rate=1e-5), 3
    if kind in ("torchscript", "export"):
        with pytest.raises(InputError, match="no Linear or Conv2d layer that could be replaced"):
            train(job)
        job, classes = make_job({"model": model, "out": three["out"]}, learning_rate=1e-5), 2
    path = train(job)
    saved.unlink(missing_ok=True)
    tuned = load_model(trained_model(job, path)).module
    assert tuned(torch.rand(4, 1, 8, 8)).shape == (4, classes)
    assert 0 < (next(tuned.parameters()) - network[0].weight).abs().max() < 1e-3


@pytest.mark.parametrize("source", ["torchvision:shufflenet_v2_x0_5", "timm:test_vit.r160_in1k"])
@pytest.mark.slow
def test_a_library_model_from_scratch_then_fine_tuned(make_job, write_images, tmp_path, source):
    pytest.importorskip(source.partition(":")[0])
    first, second = tmp_path / "first.safetensors", tmp_path / "second.safetensors"
    few = {"epochs": 1, "batch_size": 40, "learning_rate": 1e-5}
    train(make_job({"model": {"source": str(first), "input_size": 32}}, architecture=source, **few))
    data = write_images("three.npz", classes=3, class_names=["x", "y", "z"])
    train(make_job({"model": str(second), "data": data}, model={"source": source, "weights": str(first)}, **few))
    before, after = load(first), load(second)
    assert (after.class_names, after.form.size) == (("x", "y", "z"), (32, 32))
    assert after.module(torch.rand(2, 3, 32, 32)).shape == (2, 3)
    assert 0 < (next(after.module.parameters()) - next(before.module.parameters())).abs().max() < 1e-3


def test_a_file_of_format_1_loads():
    loaded = load(FIXTURES / "model-1.safetensors", trust=True)
    assert loaded.module(torch.tensor([0.1, 0.9]).view(2, 1, 1, 1).expand(2, 1, 8, 8)).argmax(1).tolist() == [0, 1]
    assert isinstance(loaded.module.network[0], nn.Conv2d)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "upgrade tss-ray"),
        ({"std": [0]}, "damaged"),
        ({"blueprint": {"kind": "timm", "name": "local-dir:."}}, "timm"),
        ({"blueprint": {"kind": "torchvision", "name": "resnet18", "options": {"weights": "DEFAULT"}}}, "damaged"),
        ({"blueprint": {"kind": "python", "name": "../net.py:build"}}, "outside it"),
        ({"blueprint": {"kind": "architecture", "name": "small_cnn"}}, "do not fit"),
    ],
)
def test_an_altered_card_is_refused(tmp_path, change, message):
    fixture, path = FIXTURES / "model-1.safetensors", tmp_path / "altered.safetensors"
    card = read_card(fixture).model_dump(mode="json") | change
    safetensors.torch.save_file(safetensors.torch.load_file(fixture), path, {"tss_ray": json.dumps(card)})
    with pytest.raises(InputError, match=message):
        load(path, trust=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "say what to train"),
        ({"architecture": "cifar_resnet21"}, "did you mean cifar_resnet"),
        ({"architecture": "mnist_43", "model": "timm:resnet18"}, "not both"),
        ({"architecture": "absent.py:build"}, "train.architecture: .* does not exist"),
        ({"consistency": 10, "copies": 1}, "at least 2"),
        ({"augment": False, "noise": {"pixel": 1}}, "neither noise nor consistency"),
        ({"architecture": "mnist_43", "holdout": 40}, "must be below the 40 images"),
    ],
)
def test_bad_settings(make_job, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train(make_job({"model": str(tmp_path / "m.safetensors")}, **settings))


def test_channels_last_reaches_the_model_and_changes_only_rounding(make_job, tmp_path):
    network = tmp_path / "net.py"
    network.write_text(network.read_text().replace("nn.Dropout(0.2), ", ""))  # its draws follow the layout
    layouts, weights = {}, {}

    def note_layout(layer, _, output):
        if isinstance(layer, nn.Conv2d) and output.requires_grad:
            layouts[last] = output.is_contiguous(memory_format=torch.channels_last)

    for last in (False, True):
        output = str(tmp_path / f"{last}.safetensors")
        with nn.modules.module.register_module_forward_hook(note_layout):
            train(make_job(output=output, channels_last=last, mixed_precision=False, optimizer="sgd"))
        weights[last] = safetensors.torch.load_file(output)
    assert layouts == {False: False, True: True}
    torch.testing.assert_close(weights[True], weights[False], atol=1e-4, rtol=1e-3)


@pytest.mark.gpu
def test_mixed_precision_on_cuda_learns(cuda, make_job, tmp_path):
    job = make_job({"model": str(tmp_path / "m.safetensors")}, architecture="small_cnn", consistency=1, flip=True)
    shades = torch.tensor([0.1, 0.9]).view(2, 1, 1, 1).expand(2, 1, 28, 28)
    assert load(train(job, device="cuda")).module(shades).argmax(1).tolist() == [0, 1]
