import argparse
import os
from collections import OrderedDict

import pytest
import torch
from safetensors.torch import save_file, save_model
from torch import nn

from tss_ray.errors import InputError

LAYOUTS = {
    "bare": lambda weights: weights,
    "state_dict": lambda weights: {"epoch": 3, "loss": torch.tensor(0.1), "state_dict": weights},
    "twice nested": lambda weights: {"model": {"state_dict": weights}},
    "unusual entry": lambda weights: {"student": weights, "optimizer": {"step": torch.tensor(1)}},
    "module": lambda weights: {f"module.{key}": value for key, value in weights.items()},
    "compiled": lambda weights: {f"_orig_mod.module.{key}": value for key, value in weights.items()},
    "inner wrappers": lambda weights: {key.replace(".", "._orig_mod."): value for key, value in weights.items()},
    "harness": lambda weights: {"state_dict": {f"model._orig_mod.{key}": value for key, value in weights.items()}},
    "no step counter": lambda weights: {key: value for key, value in weights.items() if "tracked" not in key},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.slow
def test_layouts(load, model_file, saved, tiny, images, layout):
    loaded = load(model_file(), weights=saved(LAYOUTS[layout](tiny.state_dict())))
    assert torch.equal(loaded.module(images), tiny(images))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.slow
def test_formats_and_precisions_agree(load, model_file, saved, tiny, images, tmp_path, dtype):
    weights = tiny.to(dtype).state_dict()
    save_file(weights, tmp_path / "misnamed.pt")
    files = [tmp_path / "misnamed.pt", saved(weights), saved(weights, _use_new_zipfile_serialization=False)]
    models = [load(model_file(), weights=file) for file in files]
    assert len({model.digest for model in models}) == 1
    assert torch.equal(models[0].module(images), tiny.float()(images))


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.module."])
def test_a_real_child_called_module(load, model_file, saved, images, prefix):
    source = model_file("""
        from collections import OrderedDict
        from torch import nn
        inner = nn.Sequential(OrderedDict(fc=nn.Linear(8, 8), out=nn.Linear(8, 8)))
        build = lambda: nn.Sequential(OrderedDict(module=inner, fc=nn.Linear(8, 8)))
    """)
    inner = nn.Sequential(OrderedDict(fc=nn.Linear(8, 8), out=nn.Linear(8, 8)))
    network = nn.Sequential(OrderedDict(module=inner, fc=nn.Linear(8, 8)))
    assert torch.equal(load(source, weights=saved(network.state_dict(prefix=prefix))).module(images), network(images))


def test_tied_layers_saved_once(load, model_file, tmp_path, images):
    network = nn.Sequential(*[nn.Linear(8, 8)] * 2)
    save_model(network, tmp_path / "tied.safetensors")
    source = model_file("from torch import nn\nbuild = lambda: nn.Sequential(*[nn.Linear(8, 8)] * 2)")
    assert torch.equal(load(source, weights=tmp_path / "tied.safetensors").module(images), network(images))


def test_a_mismatch_lists_the_keys(load, model_file, saved, tiny):
    weights = tiny.state_dict() | {"extra.weight": torch.ones(1), "4.bias": torch.ones(7)}
    del weights["0.bias"]
    expected = r"missing: 0.bias; unexpected: extra.weight; wrong shape: 4.bias is \[7\] but the model's is \[5\]"
    with pytest.raises(InputError, match=expected):
        load(model_file(), weights=saved(weights))


def test_ambiguous_weights_are_not_guessed_at(load, model_file, saved, tiny):
    weights = tiny.state_dict()
    with pytest.raises(InputError, match=r"several sets of weights \(student, teacher\)"):
        load(model_file(), weights=saved({"student": weights, "teacher": weights}))
    with pytest.raises(InputError, match=r"unexpected: module\.0\.bias"):
        load(model_file(), weights=saved(weights | {"module.0.bias": torch.ones(4)}))
    with pytest.raises(InputError, match="holds no weights"):
        load(model_file(), weights=saved([1, 2]))


@pytest.mark.parametrize(("key", "value"), [("0.weight", "nan"), ("4.bias", "inf"), ("1.running_var", "nan")])
def test_diverged_weights(load, model_file, saved, tiny, key, value):
    tiny.state_dict()[key].view(-1)[0] = float(value)
    with pytest.raises(InputError, match=f"{key} holds NaN or infinite"):
        load(model_file(), weights=saved(tiny.state_dict()))


@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_code_runs_only_with_trust(load, model_file, saved, tiny, images, tmp_path, zipped):
    marker = tmp_path / "ran"

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    held = {"state_dict": tiny.state_dict(), "hook": MakesFolder(), "args": argparse.Namespace(rate=0.1)}
    path = saved(held, _use_new_zipfile_serialization=zipped)
    for settings in ({"source": model_file(), "weights": path}, {"source": path}):
        with pytest.raises(InputError, match=r"model\.trust: true"):
            load(**settings)
    assert not marker.exists()
    assert torch.equal(load(model_file(), weights=path, trust=True).module(images), tiny(images))
    assert marker.exists()


@pytest.mark.parametrize("kind", ["safetensors", "zip", "legacy"])
@pytest.mark.parametrize("share", [0.01, 0.1, 0.5, 0.99])
def test_truncated_files(load, model_file, saved, tiny, kind, share):
    path = saved(tiny.state_dict(), _use_new_zipfile_serialization=kind == "zip")
    if kind == "safetensors":
        save_file(tiny.state_dict(), path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="truncated or damaged"):
        load(model_file(), weights=path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"\x08\x07\x12\x07pytorch", "not a safetensors file"),
        (None, "does not exist"),
    ],
)
def test_files_that_are_not_weights(load, model_file, tmp_path, content, message):
    path = tmp_path / "model.safetensors"
    if content is not None:
        path.write_bytes(content)
    for settings in ({"source": model_file(), "weights": path}, {"source": path}):
        with pytest.raises(InputError, match=message):
            load(**settings)


def test_the_weights_file_can_change_after_loading(load, model_file, tiny, images, tmp_path):
    path = tmp_path / "model.safetensors"
    save_file(tiny.state_dict(), path)
    loaded = load(model_file(), weights=path)
    path.write_bytes(bytes(path.stat().st_size))
    assert torch.equal(loaded.module(images), tiny(images))
