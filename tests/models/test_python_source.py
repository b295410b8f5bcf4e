import copy
import importlib
import os
import random
import subprocess
import sys

import numpy as np
import pytest
import torch

from tss_ray.errors import InputError
from tss_ray.models import InputForm, probe_model

WITH_SIBLINGS = """
from __future__ import annotations
import dataclasses, random, numpy, torch
from parts.sizes import CLASSES

@dataclasses.dataclass
class Config:
    classes: int = CLASSES

def build():
    from head_layer import head
    network = torch.nn.Sequential(torch.nn.Flatten(), head(Config().classes))
    network.register_buffer("drawn", torch.tensor([random.random(), numpy.random.rand()]), persistent=False)
    return network
"""


@pytest.fixture
def project(model_file):
    def write(folder, classes):
        model_file(f"CLASSES = {classes}", f"{folder}/parts/sizes.py")
        model_file("import torch\nhead = lambda classes: torch.nn.Linear(192, classes)", f"{folder}/head_layer.py")
        return model_file(WITH_SIBLINGS, f"{folder}/models.py")

    return write


def test_same_names_in_other_folders_and_edits_are_seen(load, project, images):
    for folder, classes in (("a", 3), ("b", 4), ("a", 5)):
        assert load(project(folder, classes)).module(images).shape == (6, classes)


def test_relative_imports(load, model_file, images):
    source = model_file("import torch\nfrom .sizes import WIDTH\nbuild = lambda: torch.nn.Linear(8, WIDTH)")
    for width in (3, 4):
        model_file(f"WIDTH = {width}", "sizes.py")
        assert load(source).module(images).shape[-1] == width


def test_the_digest_covers_layers_chosen_outside_the_code(load, model_file, monkeypatch):
    source = model_file("import os, torch\nbuild = getattr(torch.nn, os.environ['LAYER'])")
    monkeypatch.setenv("LAYER", "ReLU")
    first = load(source).digest
    monkeypatch.setenv("LAYER", "Tanh")
    assert load(source).digest != first


def test_loading_leaves_no_trace(load, project, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    source = project("a", 3)

    def state():
        generators = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()
        return generators, list(sys.path), list(sys.meta_path), sorted(tmp_path.rglob("*")), sys.dont_write_bytecode

    before = state()
    load(source)
    assert state() == before
    assert not {"models", "parts", "parts.sizes", "head_layer"} & set(sys.modules)


def test_the_callers_own_import_is_neither_used_nor_lost(load, model_file, tmp_path, monkeypatch, images):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.syspath_prepend(tmp_path)
    source = model_file("import torch, width_setting\nbuild = lambda: torch.nn.Linear(8, width_setting.WIDTH)")
    model_file("WIDTH = 3", "width_setting.py")
    sibling = tmp_path / "width_setting.py"
    callers, written = importlib.import_module("width_setting"), sibling.stat().st_mtime
    model_file("WIDTH = 4", "width_setting.py")
    os.utime(sibling, (written, written))  # the cached bytecode now looks current
    assert load(source).module(images).shape[-1] == 4
    assert sys.modules.pop("width_setting") is callers


@pytest.mark.parametrize("name", ["torch.py", "random.py", "my model-2.py", "scipy.py"])
def test_any_file_name(load, model_file, name):
    source = model_file(
        "import scipy, torch\nbuild = lambda: torch.nn.Linear(8, 2 + int(scipy.__name__ != __name__))", name
    )
    assert load(source).module.network.out_features == 3


@pytest.mark.slow
def test_another_process_gets_the_same_digest_without_slow_imports(load, project):
    script = (
        "import sys; from tss_ray.models import *; "
        "print(load_model(ModelSpec.parse(sys.argv[1])).digest, 'timm' in sys.modules, 'torchvision' in sys.modules)"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script, project("a", 3)], capture_output=True, text=True, check=True
    )
    assert printed.stdout.split() == [load(project("b", 3)).digest, "False", "False"]


def test_the_digest_follows_code_tensors_and_normalisation(load, project, model_file, saved, tiny):
    source = project("a", 3)
    digests = [load(source).digest, load(source, mean=0.5).digest, load(source, std=0.5).digest]
    model_file("CLASSES = 3  # edited", "a/parts/sizes.py")
    digests += [
        load(source).digest,
        load(model_file()).digest,
        load(model_file(), weights=saved(tiny.state_dict())).digest,
    ]
    assert len(set(digests)) == len(digests)


def test_the_digest_covers_tensors_outside_the_state_dict(load, model_file, monkeypatch):
    source = model_file("""
        import os, torch
        def build():
            layer = torch.nn.Identity()
            layer.scale = torch.tensor(float(os.environ["SCALE"]))
            return layer
    """)
    monkeypatch.setenv("SCALE", "1")
    first = load(source).digest
    monkeypatch.setenv("SCALE", "2")
    assert load(source).digest != first


def test_noisy_pixels_are_normalised_unclipped(load, model_file):
    source = model_file("from torch.nn import Flatten as build")
    assert load(source).module(torch.full((1, 1, 1, 1), 1.3)).item() == pytest.approx(1.3)
    loaded = load(source, mean=[0.1, 0.3, 0.5], std=0.5, input_size=[1, 2])
    assert loaded.form == InputForm(3, (1, 2))
    assert loaded.module(torch.full((1, 3, 1, 1), 1.3))[0].tolist() == pytest.approx([2.4, 2.0, 1.6])
    with pytest.raises(InputError, match=r"model\.mean has 3 values for 1 channel"):
        load(source, mean=[0.1, 0.3, 0.5], channels=1)


def test_training_mode_half_precision_and_data_parallel_are_undone(load, model_file, images):
    source = model_file("""
        from torch import nn
        build = lambda: nn.DataParallel(nn.Sequential(nn.BatchNorm2d(3), nn.Dropout(), nn.Flatten())).half().train()
    """)
    loaded = load(source)
    assert probe_model(loaded, (8, 8), 3) == (3, 192)
    assert not any(isinstance(layer, torch.nn.DataParallel) for layer in loaded.module.modules())
    torch.testing.assert_close(copy.deepcopy(loaded.module)(images), images.flatten(1))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def build(:", r"SyntaxError.*models.py, line 1"),
        ("\nimport not_installed", r"not_installed.*models.py, line 2"),
        ("raise SystemExit(3)", "SystemExit"),
        ("def build():\n    return 1 / 0", r"calling build\(\).*ZeroDivisionError.*line 2"),
        ("def build(width): ...", "width"),
        ("def build(): ...", "returned NoneType"),
        ("def biuld(): ...", "did you mean biuld"),
        ("x = 1", "defines none"),
        ("", "is empty"),
        ("from torch import nn\nbuild = lambda: nn.LazyLinear(3)", "no values yet"),
    ],
)
@pytest.mark.slow
def test_broken_files(load, model_file, code, message):
    source, path = model_file(code), list(sys.path)
    with pytest.raises(InputError, match=message):
        load(source)
    assert sys.path == path and "models" not in sys.modules


def test_a_missing_file_or_function_name(load, model_file, tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        load(f"{tmp_path}/gone/models.py:build")
    with pytest.raises(InputError, match=r"as in models\.py:build"):
        load(model_file().removesuffix(":build"))
    with pytest.raises(InputError, match="timm:NAME"):
        load("resnet18")
