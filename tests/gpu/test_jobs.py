"""Users' models and whole jobs on a CUDA device, with `engine: local`."""

import json
import os

import pytest
import torch
from PIL import Image
from torch import nn

import tss_ray as tss
from support.jobs import results, run_tss, write_job
from support.toys import Rule, blob, speckle
from tss_ray.bench import kernels
from tss_ray.cli.bench import Effort, bench
from tss_ray.cli.doctor import examine
from tss_ray.commands.certify import worker
from tss_ray.commands.certify.task import Certification
from tss_ray.config.job_file import read_job
from tss_ray.models.classifier import Classifier
from tss_ray.models.pace import Pace
from tss_ray.runs.execution.plan import prepare

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore:Triton cannot run")]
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
@pytest.mark.slow
def test_models_with_tensors_in_odd_places_are_certified_and_trained(cuda, tmp_path, change):
    job = write_job(tmp_path, 4, device="cuda", batch_size=64, channels_last=True)
    (tmp_path / "net.py").write_text(AWKWARD.format(**USUAL | change))
    assert verdicts(tss.run(job)) == ["certified"] * 4
    trained = tss.train(job, ["train.epochs=1", f"train.data={tmp_path}/images", "train.allow_overlap=true"])
    assert verdicts(tss.run(job, [f"model.weights={trained}", f"out={tmp_path}/again"])) == ["certified"] * 4


def test_a_model_that_runs_only_on_cuda_and_draws_there_is_refused(cuda, tmp_path):
    job = write_job(tmp_path, 2, "shade = shade + (torch.rand(len(shade), device='cuda') < 1e-6)", device="cuda")
    with pytest.raises(tss.InputError, match="depends on chance"):
        tss.run(job)


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
@pytest.mark.slow
def test_rows_do_not_depend_on_the_workers_and_survive_an_attack(cuda, tmp_path, precision):
    job = write_job(
        tmp_path,
        device="cuda",
        precision=precision,
        batch_size=64,
        channels_last=True,
        attack={"starts": 5, "steps": 2},
    )
    (tmp_path / "net.py").write_text(AWKWARD.format(**USUAL))
    threat = ["threat.brightness=[-0.1,0.45]", "threat.l2=0.05", "noise.brightness=0.1"]
    alone = tss.run(job, [*threat, "images_at_once=1"])
    assert verdicts(alone) == ["refuted"] * 4 + ["certified"] * 4
    assert results(tss.run(job, [*threat, "workers=2", "images_at_once=3", f"out={tmp_path}/many"])) == results(alone)
    assert verdicts(tss.attack(job, threat)) == ["broken"] * 4 + ["held"] * 4


@pytest.mark.slow
def test_a_steered_job_is_certified_attacked_and_benchmarked(cuda, tmp_path):
    threat, noise = {"rotation": 1, "brightness": 0.02, "l2": 0.02}, {"rotation": 8, "brightness": 0.05, "pixel": 0.1}
    settings = {"device": "cuda", "batch_size": 64, "channels_last": True, "attack": {"starts": 3, "steps": 2}}
    job = write_job(tmp_path, 2, "shade = 1.5 * shade", threat=threat, noise=noise, **settings)
    assert verdicts(tss.run(job)) == ["certified"] * 2 and verdicts(tss.attack(job)) == ["held"] * 2
    bench([str(job)], ["certificates"], Effort(1, 1, 1, compiled=False), "cuda", tmp_path / "bench.json")
    assert "votes when all win" in (tmp_path / "bench.json").read_text()


def test_the_device_is_strict(cuda):
    for mistake in (lambda x: x + torch.ones(2), lambda x: x.numpy(), lambda x: torch.ones(2)[x.long()]):
        with pytest.raises((RuntimeError, TypeError)):
            mistake(torch.ones(2, device="cuda").view(2) * 1)
    with pytest.raises(RuntimeError):
        torch.randn(2, device="cuda", generator=torch.Generator())


@pytest.mark.parametrize("steering", [{}, {"rotation": [8], "band": [0.9]}], ids=["pooled", "steered"])
@pytest.mark.slow
def test_the_search_its_training_and_the_deployed_classifier(cuda, tmp_path, steering):
    train = {"data": "images", "allow_overlap": True, "epochs": 1, "flip": True, "crop_padding": 1, "consistency": 1}
    tune = {"noise": {"pixel": [0.1, 0.2]} | steering, "data": "other/images", "train": True}
    job = write_job(tmp_path, 4, device="auto", batch_size=64, channels_last=True, train=train, tune=tune)
    (tmp_path / "net.py").write_text(AWKWARD.format(**USUAL))
    write_job(tmp_path / "other", 2)
    for path in (tmp_path / "other").rglob("*.png"):
        Image.open(path).rotate(90).save(path)
    study = tss.tune(job)
    winner = tss.load(study.out / study.manifest["winner"]["out"])
    assert verdicts(winner) == ["certified"] * 4 and winner.manifest["pilot"]["pace"]["device"] == "cuda"
    deployed, light = winner.classifier().cuda(), torch.full((1, 1, 10, 10), 0.8)
    assert deployed.predict(light) == deployed.predict(light.cuda()) == [1] and deployed(light).is_cuda


def test_the_doctor_and_the_benchmark(cuda, tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "SHAPES", [(1, 28, 28)])
    job = write_job(tmp_path, 2, threat={"rotation": 1}, batch_size=64, channels_last=True)
    bench([str(job)], ["kernels", "certificates"], Effort(1, 1, 1, compiled=False), "cuda", tmp_path / "bench.json")
    assert json.loads((tmp_path / "bench.json").read_text())["hardware"]["gpu"] and examine() == 0


def test_a_card_that_torch_cannot_use_leaves_auto_on_the_cpu_with_a_note(cuda, tmp_path, monkeypatch, caplog):
    def ones(*shape, device=None, **options):
        if device == "cuda":
            raise RuntimeError("no kernel image is available")
        return usual(*shape, device=device, **options)

    usual, job = torch.ones, write_job(tmp_path, 2, device="auto", batch_size=64, channels_last=True)
    monkeypatch.setattr(torch, "ones", ones)
    with caplog.at_level("INFO"):
        assert tss.run(job).manifest["pilot"]["pace"]["device"] == "cpu" and "Using the CPU" in caplog.text
    with pytest.raises(tss.InputError, match=r"device: cuda, but .* no kernel image"):
        tss.run(job, ["device=cuda", f"out={tmp_path}/again"])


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


def test_a_worker_measures_its_own_pace_when_the_pilot_had_no_gpu(cuda, tmp_path, monkeypatch):
    plan, measured = prepare(read_job(write_job(tmp_path, 2)), Certification()), []
    monkeypatch.setattr(worker, "find_pace", lambda classifier, *_: measured.append(classifier.device.type))
    for pilot, device in (("cpu", "cpu"), ("cuda", "cuda"), ("cpu", "cuda")):
        Certification().worker(plan.with_pace(Pace(pilot, 64, True)).worker_config, device)
    assert measured == ["cuda"]
