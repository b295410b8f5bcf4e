"""float32 is not TF32. Without a GPU, what can be seen is the flags that torch's kernels read."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import tss_ray as tss
from support.jobs import write_job
from support.pretend_cuda import GPU
from support.toys import Rule, blob, speckle
from tss_ray.models.classifier import Classifier, at_precision
from tss_ray.models.denoiser import Denoised
from tss_ray.models.precision import float32_arithmetic
from tss_ray.smoothers.rings import Rings

pytestmark = pytest.mark.filterwarnings("ignore:Triton cannot run")

BACKENDS = torch.backends
OPERATIONS = [BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn]
OPERATIONS += [BACKENDS.mkldnn.matmul, BACKENDS.mkldnn.conv, BACKENDS.mkldnn.rnn]
EXACT = (*["ieee"] * 6, False, False, "highest")
TF32 = (*["tf32"] * 3, *["ieee"] * 3, True, True, "high")
USERS_SETTINGS = {
    "none": lambda: None,
    "old": lambda: torch.set_float32_matmul_precision("medium"),
    "old, for cuDNN": lambda: setattr(BACKENDS.cudnn, "allow_tf32", False),
    "new": lambda: setattr(BACKENDS, "fp32_precision", "tf32"),
    "new, for one operation": lambda: setattr(BACKENDS.cudnn.conv, "fp32_precision", "ieee"),
}


def flags():
    found = [each.fp32_precision for each in OPERATIONS]
    old = (
        lambda: BACKENDS.cuda.matmul.allow_tf32,
        lambda: BACKENDS.cudnn.allow_tf32,
        torch.get_float32_matmul_precision,
    )
    for read in old:
        try:
            found.append(read())
        except RuntimeError:
            found.append("at odds with the new flags")
    return tuple(found)


class Watcher(Rule):
    def __init__(self):
        super().__init__(lambda images: 1 + 0 * images.mean(dim=(1, 2, 3)))
        self.register_buffer("home", torch.zeros(1))
        self.seen = set()

    def forward(self, images):
        self.seen.add(flags())
        return super().forward(images)


@pytest.fixture(autouse=True)
def usual_flags_afterwards():
    yield
    BACKENDS.fp32_precision = "none"
    torch.set_float32_matmul_precision("highest")
    BACKENDS.cudnn.allow_tf32 = True
    BACKENDS.cuda.matmul.fp32_precision = BACKENDS.mkldnn.matmul.fp32_precision = "none"


@pytest.mark.parametrize("setting", USERS_SETTINGS)
@pytest.mark.parametrize(("precision", "expected"), [("float32", EXACT), ("tf32", TF32)])
def test_a_forward_pass_has_its_own_arithmetic_and_the_users_comes_back(cuda, setting, precision, expected):
    USERS_SETTINGS[setting]()
    before, model = flags(), Watcher().cuda()
    classifier = Classifier(at_precision(Denoised(nn.Identity(), model), precision), "cuda")
    for each in (classifier, classifier.plain):
        each.logits(speckle(2, 1, 4, 4).cuda())
    with pytest.raises(tss.InputError, match="the model failed"):
        Classifier(at_precision(nn.Linear(9, 2), precision), "cuda").logits(speckle(2, 1, 4, 4).cuda())
    assert model.seen == {expected} and flags() == before


def test_an_operation_still_follows_the_users_general_flag_afterwards():
    BACKENDS.fp32_precision = "tf32"
    with float32_arithmetic(GPU):
        pass
    BACKENDS.fp32_precision = "ieee"
    assert BACKENDS.cuda.matmul.fp32_precision == BACKENDS.mkldnn.conv.fp32_precision == "ieee"


def test_the_noise_is_exact_under_tf32_and_autocast(cuda, monkeypatch):
    def synthesise(rings, values):
        seen.add((flags(), torch.is_autocast_enabled("cuda")))
        return usual(rings, values)

    seen, usual, model = set(), Rings.synthesise, at_precision(Watcher().cuda(), "tf32")
    monkeypatch.setattr(Rings, "synthesise", synthesise)
    torch.set_float32_matmul_precision("medium")
    smoothed = tss.SmoothedClassifier(model, {"rotation": 5}, {"rotation": 8, "pixel": 0.1}, samples=20)
    with torch.autocast("cuda"):
        assert smoothed.predict(blob()[None]) == [0]
    assert seen == {(EXACT, False)} and model.seen == {TF32}


def test_threads_that_want_different_arithmetic_each_get_theirs():
    def work(tf32):
        seen = set()
        start.wait()
        for _ in range(50):
            with float32_arithmetic(GPU, tf32):
                with float32_arithmetic(GPU, not tf32):
                    assert flags() == (EXACT if tf32 else TF32)
                threading.Event().wait(1e-4)  # lets the others run
                seen.add(flags())
        return seen

    before, start = flags(), threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, [False, True] * 2)) == [{EXACT}, {TF32}] * 2
    assert flags() == before


def test_a_model_is_compiled_and_run_exactly_on_a_cpu_that_may_use_bfloat16(monkeypatch):
    torch.set_float32_matmul_precision("medium")
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    Classifier(model := Watcher(), "cpu").compile((1, 4, 4))
    assert model.seen == {EXACT}


def test_tf32_reaches_a_jobs_workers_and_its_deployed_classifier(cuda, tmp_path):
    check = "if images.is_cuda: assert torch.backends.cuda.matmul.allow_tf32"
    settings = {"device": "cuda", "workers": 2, "batch_size": 64, "channels_last": True}
    run = tss.run(write_job(tmp_path, 2, check, precision="tf32", **settings))
    assert run.summary["certified"] == 2 and Classifier(run.classifier().model, "cuda").tf32


def test_a_tf32_module_stays_one_when_copied(cuda):
    module = at_precision(nn.Linear(2, 2), "tf32")
    assert Classifier(copy.deepcopy(module), "cuda").tf32 and not Classifier(module, "cpu").tf32
    assert not Classifier(at_precision(module, "float32"), "cuda").tf32


def test_a_tf32_module_can_be_exported():
    module, values = at_precision(nn.Linear(2, 2), "tf32"), speckle(3, 2)
    assert torch.equal(torch.export.export(module, (values,)).module()(values), module(values))
