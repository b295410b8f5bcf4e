"""Users' models and whole jobs on a CUDA device, with `engine: local`."""

import os

import pytest
import torch
from torch import nn

import tss_ray as tss
from support.jobs import results, run_tss, write_job
from support.toys import Rule, blob, speckle
from tss_ray.models.classifier import Classifier

pytestmark = pytest.mark.gpu
ROTATION = {"threat": {"rotation": 10}, "noise": {"pixel": 0.1}}
AWKWARD = """
import torch
from torch import nn
from torch.nn.utils import prune

{top}

class Shade(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = nn.Linear(1, 2, bias=False)
        self.last.weight.data = torch.tensor([[-1.0], [1.0]])
        self.middle = 0.5
        {setup}

    def forward(self, images):
        return self.last(images[:, :, 3:7, 3:7].mean(dim=(1, 2, 3))[:, None] - {middle})

def build():
    return Shade()
"""
USUAL = {"top": "", "setup": "", "middle": "self.middle"}


def verdicts(run):
    return run.table["verdict"].to_pylist()


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize(
    "change",
    [
        {"setup": "nn.utils.weight_norm(self.last)"},
        {"setup": "prune.identity(self.last, 'weight')"},
        {"setup": "self.middle = torch.tensor([0.5])"},
        {"setup": "self.middle = [torch.tensor([0.5])]", "middle": "self.middle[0]"},
        {"setup": "self.middle = torch.tensor([0.5]).cuda()"},
        {"top": "MIDDLE = torch.tensor([0.5]).cuda()", "middle": "MIDDLE"},
    ],
    ids=["weight norm", "pruned", "attribute", "list", "attribute on cuda", "global on cuda"],
)
def test_models_with_tensors_in_odd_places_are_certified_and_trained(tmp_path, change):
    job = write_job(tmp_path, 4, device="cuda", batch_size=64, channels_last=True)
    (tmp_path / "net.py").write_text(AWKWARD.format(**USUAL | change))
    assert verdicts(tss.run(job)) == ["certified"] * 4
    trained = tss.train(job, ["train.epochs=1", f"train.data={tmp_path}/images", "train.allow_overlap=true"])
    assert verdicts(tss.run(job, [f"model.weights={trained}", f"out={tmp_path}/again"])) == ["certified"] * 4


def test_a_model_that_runs_only_on_cuda_and_draws_there_is_refused(tmp_path):
    job = write_job(tmp_path, 2, "shade = shade + (torch.rand(len(shade), device='cuda') < 1e-6)", device="cuda")
    with pytest.raises(tss.InputError, match="depends on chance"):
        tss.run(job)


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
def test_rows_do_not_depend_on_the_workers_and_survive_an_attack(tmp_path, precision):
    job = write_job(tmp_path, device="cuda", precision=precision, attack={"starts": 5, "steps": 2})
    (tmp_path / "net.py").write_text(AWKWARD.format(**USUAL))
    threat = ["threat.brightness=[-0.1,0.45]", "threat.l2=0.05", "noise.brightness=0.1"]
    alone = tss.run(job, [*threat, "images_at_once=1"])
    assert verdicts(alone) == ["refuted"] * 4 + ["certified"] * 4
    assert results(tss.run(job, [*threat, "workers=2", "images_at_once=3", f"out={tmp_path}/many"])) == results(alone)
    assert verdicts(tss.attack(job, threat)) == ["broken"] * 4 + ["held"] * 4


def test_a_cuda_fault_stops_the_run_without_error_rows_and_it_resumes(tmp_path):
    fault = """
        if "FAULT" in os.environ and images.is_cuda and len(images) > 16 and 0.7 < shade.mean() < 0.9:
            shade[torch.tensor([10**6], device="cuda")]
    """
    job = write_job(tmp_path, extra=fault, device="cuda", images_at_once=1, batch_size=64, channels_last=True)
    status, output = run_tss("certify", job, env=os.environ | {"FAULT": "1"})
    assert status == 1 and "cuda:0 has failed" in output and "Traceback" not in output, output
    assert verdicts(tss.load(tmp_path / "out")) == ["certified"] * 4
    assert verdicts(tss.run(job)) == ["certified"] * 8


def test_without_a_c_compiler_the_cpu_warps_and_says_so(tmp_path):
    broken = os.environ | {"CC": "false", "TRITON_CACHE_DIR": str(tmp_path / "triton")}
    status, output = run_tss("certify", write_job(tmp_path, 2, device="cuda"), env=broken)
    assert status == 0 and "Triton cannot run on cuda:0" in output, output
    assert verdicts(tss.load(tmp_path / "out")) == ["certified"] * 2


def test_running_out_of_memory_halves_the_batch():
    room = torch.cuda.get_device_properties(0).total_memory

    def greedy(images):
        torch.empty(2 * room if len(images) > 40 else 1, dtype=torch.uint8, device="cuda")
        return images.mean(dim=(1, 2, 3))

    classifier, inputs = Classifier(Rule(greedy), "cuda"), speckle(300, 1, 4, 4).cuda()
    assert torch.allclose(classifier.logits(inputs)[:, 0], inputs.mean(dim=(1, 2, 3)))
    assert 16 <= classifier.batch_size <= 40


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("classes", [2, 1000])
def test_one_bad_logit_in_a_late_batch_is_an_error(value, classes):
    class Late(nn.Module):
        calls = 0

        def forward(self, images):
            self.calls += 1
            logits = images.new_zeros(len(images), classes)
            logits[:, 0], logits[0, -1] = 1, value if self.calls == 5 else 0
            return logits

    with pytest.raises(tss.InputError, match="NaN or infinite"):
        tss.certify(Late(), blob(), 0, **ROTATION, device="cuda")


def test_a_compiled_model_answers_as_the_plain_one():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(800, 3))
    classifier = Classifier(network, "cuda", 256)
    classifier.compile((3, 12, 12))
    with classifier.evaluating():
        for count in (3, 20, 700):
            inputs = speckle(count, 3, 12, 12).cuda()
            assert torch.allclose(classifier.logits(inputs), classifier.module(inputs), atol=2e-3)
