"""A model whose code and tensors are the same, and whose answers are not."""

import json

import pytest
import torch
from torch import nn

import tss_ray as tss
from support.jobs import write_job
from tss_ray.commands.certify.task import Certification
from tss_ray.config.job_file import read_job
from tss_ray.models.behaviour import Behaviour
from tss_ray.runs.execution.plan import prepare


@pytest.fixture
def job(tmp_path):
    (tmp_path / "bias.txt").write_text("0")
    extra = f"shade = shade + float(open({str(tmp_path / 'bias.txt')!r}).read())"
    return write_job(tmp_path, 4, extra, batch_size=64, channels_last=True)


def test_a_changed_setting_is_refused_wherever_changed_weights_are(job, tmp_path):
    run, plan = tss.run(job, ["data.limit=2"]), prepare(read_job(job), Certification())
    (tmp_path / "bias.txt").write_text("0.05")
    for attempt, message in [
        (lambda: tss.run(job), "answers differently"),
        (lambda: tss.attack(job), "cannot be compared: the model answers differently"),
        (run.classifier, "changed since this run"),
        (lambda: plan.worker_config.classifier("cpu"), "changed during the run"),
    ]:
        with pytest.raises(tss.InputError, match=message):
            attempt()
    (tmp_path / "bias.txt").write_text("1e-6")  # as another machine's rounding
    assert tss.run(job).summary["certified"] == 4


def test_a_run_that_stored_no_behaviour_resumes_and_gains_one(job, tmp_path):
    manifest = tss.run(job, ["data.limit=2"]).manifest
    del manifest["behaviour"], manifest["sizes"]
    (tmp_path / "out" / "run.json").write_text(json.dumps(manifest))
    (tmp_path / "bias.txt").write_text("0.5")
    with pytest.raises(tss.InputError, match=r"no longer gives class 0 for 0/000\.png"):
        tss.run(job)
    (tmp_path / "bias.txt").write_text("0")
    run = tss.run(job)
    assert run.summary["certified"] == 4 and run.manifest["behaviour"] and run.manifest["sizes"] is None


@pytest.mark.filterwarnings("ignore")
def test_one_changed_int8_weight_is_another_model():
    def quantised(change):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Flatten(), nn.Linear(4096, 3))
        network[1].weight.data[0, 0] += change
        return torch.ao.quantization.quantize_dynamic(network)

    behaviour = Behaviour.of(quantised(0), (1, 64, 64))
    assert behaviour.fits(quantised(0)) and not behaviour.fits(quantised(5e-4))
