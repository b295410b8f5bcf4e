"""Modules and images that are handed over as objects."""

import cmath
import importlib
import math
import os
import subprocess
import sys
import threading
from enum import IntEnum
from functools import cache, cached_property, partial
from types import FunctionType

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

import tss_ray as tss
from support.jobs import results
from tss_ray.config.in_memory import InputCopies
from tss_ray.config.job_file import read_job
from tss_ray.models.pickling import pickle_digest
from tss_ray.runs.execution.engine import Observer

IMAGES, LABELS = torch.tensor([0.2, 0.8, 0.4, 0.6]).view(4, 1, 1, 1).expand(4, 1, 6, 7), torch.tensor([0, 1, 0, 1])
LEVELS = (IMAGES[:, 0] * 255).round().byte().numpy()


class Shade(nn.Module):
    def __init__(self, border=0.5):
        super().__init__()
        self.border = border

    def forward(self, images):
        lead = images.mean(dim=(1, 2, 3)) - self.border
        return torch.stack([-lead, lead], dim=1)


@pytest.fixture
def job(tmp_path):
    usual = {"model": Shade(), "data": (IMAGES, LABELS), "threat": {"brightness": 0.2}, "noise": {"brightness": 0.1}}
    usual |= {"engine": "local", "workers": 1, "device": "cpu", "batch_size": 256, "channels_last": False}
    return usual | {"out": tmp_path / "out"}


@pytest.fixture
def run(job):
    return lambda **keys: tss.run(**job | keys)


def rows_with_pixels(source):
    return [row for row, image in enumerate(pq.read_table(source)["image"].to_pylist()) if image["bytes"]]


@pytest.mark.parametrize(
    "data",
    [
        TensorDataset(IMAGES, LABELS),
        (LEVELS[..., None], [0, 1, 0, 1]),
        [{"image": Image.fromarray(each), "label": np.int64(n % 2)} for n, each in enumerate(LEVELS)],
    ],
)
@pytest.mark.slow
def test_the_usual_forms_of_data(run, data):
    table = run(data=data).table
    assert table["verdict"].to_pylist() == ["certified"] * 2 + ["refuted"] * 2
    assert table["label"].to_pylist() == [0, 1, 0, 1]


@pytest.mark.slow
def test_the_same_objects_resume_and_others_are_refused(run):
    first = run(data={"source": (IMAGES, LABELS), "limit": 2})
    whole = run(model=Shade().train())
    assert whole.table[:2] == first.table and whole.summary["unfinished"] == 0
    assert whole.classifier().predict(IMAGES[:2]) == [0, 1]
    with pytest.raises(tss.InputError, match="model"):
        run(model=Shade(0.5001))
    with pytest.raises(tss.InputError, match="data changed"):
        run(data=(IMAGES + 0.001, LABELS))
    assert results(run()) == results(whole)


def test_only_the_selected_images_are_stored(run):
    first = run(data={"source": (IMAGES, LABELS), "offset": 1, "every": 2, "limit": 1})
    stored = first.manifest["job"]
    assert rows_with_pixels(stored["data"]["source"]) == [1]
    with pytest.raises(tss.InputError, match="holds only the 1 images that were selected"):
        tss.run(stored, ["data.limit=2"])
    more = run(data={"source": (IMAGES, LABELS), "offset": 1, "every": 2})
    assert more.table[:1] == first.table
    assert more.table.select(["index", "name"]).to_pydict() == {"index": [1, 3], "name": ["memory/1", "memory/3"]}


def test_labels_outside_the_selection_are_still_checked(run):
    with pytest.raises(tss.InputError, match="count from 1"):
        run(data={"source": TensorDataset(IMAGES, LABELS + 1), "limit": 1})


@pytest.mark.parametrize(
    ("command", "sections", "rows"),
    [
        ("attack", {}, [0]),
        ("train", {}, [0, 1, 2, 3]),
        ("train", {"train": {"data": "mnist-5k"}}, [0]),
        ("tune", {}, [0, 1, 2, 3]),
        ("tune", {"tune": {"data": "mnist-5k"}}, [0]),
    ],
)
def test_all_images_are_stored_for_a_command_that_trains_or_validates_on_them(job, command, sections, rows):
    read = read_job(job | sections, ["data.limit=1"], copies=InputCopies(command))
    assert rows_with_pixels(read.data.source) == rows


def test_training_on_other_images_needs_only_the_selected_ones(job):
    train = {"architecture": "mnist_43", "data": (torch.rand(8, 1, 28, 28), LABELS.repeat(2)), "epochs": 1}
    job["model"] = str(job["out"] / "model.safetensors")
    assert tss.train(job | {"data": {"source": (torch.rand(4, 1, 28, 28), LABELS), "limit": 1}}, train=train).exists()


@pytest.mark.slow
def test_a_refused_job_leaves_no_copy(run, tmp_path):
    for keys in ({"data": (IMAGES * 255, LABELS)}, {"data": (IMAGES, LABELS + 5)}, {"model": Shade(math.nan)}):
        with pytest.raises(tss.InputError):
            run(**keys, out=tmp_path / "runs" / "refused")
        assert not list(tmp_path.iterdir())
    first = run()
    kept = set((tmp_path / "out" / "inputs").iterdir())
    with pytest.raises(tss.InputError, match="another job"):
        run(model=Shade(0.4))
    assert set((tmp_path / "out" / "inputs").iterdir()) == kept
    assert first.classifier().predict(IMAGES[:2]) == [0, 1]


def test_a_run_that_is_cut_short_keeps_its_copies(job):
    class Stopper(Observer):
        def progress(self, *_):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tss.run(job, observer=Stopper())
    assert tss.run(tss.load(job["out"]).manifest["job"]).summary["certified_accuracy"] == 0.5


def test_what_cannot_be_taken_is_named(run):
    model = Shade()
    model.lock = threading.Lock()
    for keys, message in [
        ({"model": model}, "cannot be sent to workers"),
        ({"data": (IMAGES, LABELS[:3])}, "4 images but 3 labels"),
        ({"data": (IMAGES * 255, LABELS)}, "255"),
    ]:
        with pytest.raises(tss.InputError, match=message):
            run(**keys)


def test_a_change_that_shows_only_under_noise_is_refused(run):
    run()
    clipping = Shade()
    clipping.register_forward_pre_hook(lambda _, given: given[0].clamp(0, 1))
    with pytest.raises(tss.InputError, match="model"):
        run(model=clipping)


def marked(value, mark, name="mark"):
    setattr(value, name, mark)
    return value


def made_by_torch(function):
    return FunctionType(function.__code__, {"__name__": "torch"}, argdefs=function.__defaults__)


@pytest.mark.parametrize(
    "held",
    [
        lambda n: {"clip": n},
        lambda n: {n, "a"},
        lambda n: np.full(2000, n),
        lambda n: [torch.tensor(n)],
        lambda n: partial(torch.clamp, max=n),
        lambda n: (torch.relu, torch.tanh)[n],
        lambda n: lambda images, most=n: images,
        lambda n: torch.no_grad()(lambda: str(n)),
        lambda n: type("Own", (), {"most": property(lambda _: n)})(),
        lambda n: Shade(n).forward,
        lambda n: cache(lambda: n),
        lambda n: marked(lambda: 0, n),
        lambda n: marked(torch.zeros(1), n),
        lambda n: (lambda first, second: first, lambda second, first: second)[n],
        lambda n: marked(IntEnum("Level", "LOW"), n).LOW,
        lambda n: torch.no_grad()(nn.Hardtanh(-1, n).forward),
        lambda n: torch.vmap(nn.functional.normalize, in_dims=n),
        lambda n: FunctionType(marked.__code__, {}, f"number{n}"),
        lambda n: type(f"Number{n}", (), {}),
        lambda n: marked(cache(lambda: 0), n),
        lambda n: marked(type("Own", (float,), {})(1), n),
        lambda n: marked(type("Own", (frozenset,), {})(), n),
        lambda n: (math.sqrt, cmath.sqrt)[n],
        lambda n: marked(nn.Identity(), {n: 0}, "_own_hooks"),
        lambda n: made_by_torch((lambda x: x, lambda x: -x)[n]),
        lambda n: made_by_torch(lambda x, most=n: x),
        lambda n: marked(torch.no_grad()(torch.relu), n),
    ],
)
def test_all_that_a_module_holds_is_its_identity(held):
    first, again, other = (pickle_digest(Shade(held(n))) for n in (0, 0, 1))
    assert first == again != other


SCRIPT = """
import torch
from tss_ray.models.pickling import pickle_digest

LEVELS = {"dark", "dim", "light"}

class Own(torch.nn.Linear):
    def forward(self, images):
        return super().forward(images) * len(LEVELS) * ("dim" in {"dark", "dim", "light"})

for _ in range(HOOKS):
    torch.nn.Identity().register_forward_hook(print)
torch.manual_seed(0)
module = torch.nn.utils.parametrizations.weight_norm(Own(2, 2))
module.register_forward_hook(lambda _, given, output: output.relu())
print(pickle_digest(module))
"""


@pytest.mark.slow
def test_a_modules_digest_is_the_same_in_another_process_file_and_line(tmp_path):
    digests = set()
    for number in (1, 2):
        script = tmp_path / f"script{number}.py"
        script.write_text("\n" * number + SCRIPT.replace("HOOKS", str(number)))
        environment = os.environ | {"PYTHONHASHSEED": str(number)}
        digests.add(subprocess.run([sys.executable, script], env=environment, capture_output=True, check=True).stdout)
    assert len(digests) == 1


class Cached(Shade):
    @cached_property
    def offset(self):
        return torch.tensor(self.border - 0.5)

    def forward(self, images):
        return super().forward(images + self.offset)


@pytest.mark.slow
def test_a_module_with_a_cached_property_resumes_once_it_has_been_used(run):
    module = Cached()
    first = run(model=module, data={"source": (IMAGES, LABELS), "limit": 2})
    module(IMAGES)
    whole = run(model=module)
    assert whole.table[:2] == first.table and whole.classifier().predict(IMAGES[:2]) == [0, 1]
    module.offset = torch.tensor(0.001)
    with pytest.raises(tss.InputError, match="model"):
        run(model=module)


def test_a_module_with_a_parametrisation_is_certified_and_resumes(run):
    def model(border):
        linear = nn.Linear(42, 2)
        weight = torch.tensor([[-1.0], [1.0]]).expand(2, 42) / 42
        linear.load_state_dict({"weight": weight, "bias": torch.tensor([border, -border])})
        return nn.Sequential(nn.Flatten(), nn.utils.parametrizations.weight_norm(linear))

    first = run(model=model(0.5), data={"source": (IMAGES, LABELS), "limit": 2})
    whole = run(model=model(0.5))
    assert whole.table[:2] == first.table and whole.classifier().predict(IMAGES[:2]) == [0, 1]
    with pytest.raises(tss.InputError, match="model"):
        run(model=model(0.5001))


class Hidden(Shade):
    """Its `rare` value shows in no trace, being used only by NumPy, in a branch that no trial image takes."""

    def __init__(self, rare):
        super().__init__()
        self.rare = np.array([rare])

    def forward(self, images):
        if images.max() > 50:
            images = torch.from_numpy(images.numpy() * self.rare)
        return super().forward(images)


def test_a_change_that_no_trace_shows_is_refused_and_changes_the_seed(run, tmp_path):
    first = run(model=Hidden(1))
    with pytest.raises(tss.InputError, match="model"):
        run(model=Hidden(2))
    other = run(model=Hidden(2), out=tmp_path / "other")
    assert other.manifest["behaviour"] == first.manifest["behaviour"]
    assert other.manifest["noise_seed"] != first.manifest["noise_seed"]


def test_a_helper_is_stored_with_the_module_and_is_part_of_it(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def model(body):
        (tmp_path / "own_helper.py").write_text(
            f"def inner(x):\n return {body}\ndef prepare(_, x):\n return inner(x[0])"
        )
        monkeypatch.delitem(sys.modules, "own_helper", raising=False)
        importlib.invalidate_caches()
        module = Shade()
        module.register_forward_pre_hook(importlib.import_module("own_helper").prepare)
        return module

    first = run(model=model("x"))
    assert results(run(model=model("(x)"))) == results(first)
    with pytest.raises(tss.InputError, match="model"):
        run(model=model("x.clamp(0, 1)"))
    model("1 - x")
    assert first.classifier().predict(IMAGES[:2]) == [0, 1]


def test_a_module_in_memory_lends_no_trust_to_its_denoiser(run, tmp_path):
    torch.save(nn.Identity(), tmp_path / "denoiser.pt")
    with pytest.raises(tss.InputError, match=r"model\.denoiser\.trust"):
        run(model={"source": Shade(), "denoiser": str(tmp_path / "denoiser.pt")})


def test_a_constant_model_gains_nothing_without_labels(run, tmp_path):
    old, constant = run(data=IMAGES), run(data=IMAGES, model=Shade(9), out=tmp_path / "constant")
    found = tss.compare(old, constant)
    assert [[each["index"] for each in found[key]] for key in ("better", "worse")] == [[2], [1]]


@pytest.mark.slow
def test_a_run_exports_its_classifier_and_what_it_showed(run, tmp_path):
    run().export(tmp_path / "shade.pt2", votes=50)
    module = torch.export.load(tmp_path / "shade.pt2", extra_files=(metadata := {"tss": ""})).module()
    assert module(IMAGES[:2]).argmax(dim=1).tolist() == [0, 1]
    assert "certified 2 of 4 images" in metadata["tss"]
