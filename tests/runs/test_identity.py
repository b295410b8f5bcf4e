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


@pytest.mark.slow
def test_a_changed_setting_is_refused_wherever_changed_weights_are(job, tmp_path):
    run, plan = tss.run(job, ["data.limit=2"]), prepare(read_job(job), Certification())
    (tmp_path / "bias.txt").write_text("0.05")
    for attempt, message in [
        (lambda: tss.run(job), "computes something else"),
        (lambda: tss.attack(job), "cannot be compared: the model computes something else"),
        (run.classifier, "changed since this run"),
        (lambda: plan.worker_config.classifier("cpu"), "changed during the run"),
    ]:
        with pytest.raises(tss.InputError, match=message):
            attempt()
    (tmp_path / "bias.txt").write_text("0")
    assert tss.run(job).summary["certified"] == 4


def test_a_setting_that_shows_only_under_noise_is_refused_by_a_finished_run(tmp_path):
    (tmp_path / "most.txt").write_text("9")
    most = f"float(open({str(tmp_path / 'most.txt')!r}).read())"
    job = write_job(tmp_path, 2, f"shade = shade + images.amax(dim=(1, 2, 3)).gt({most}) * 5")
    sketch = tss.run(job).manifest["behaviour"]["sketch"]
    (tmp_path / "most.txt").write_text("1")
    assert prepare(read_job(job), Certification()).worker_config.behaviour.sketch == sketch
    with pytest.raises(tss.InputError, match="computes something else"):
        tss.run(job)


def test_after_an_upgrade_the_logits_are_checked_and_the_trace_is_recorded_again(job, tmp_path):
    manifest = tss.run(job, ["data.limit=2"]).manifest
    trace = manifest["behaviour"]["trace"]
    earlier = {"output": trace["output"] | {"operators": "others"}, "libraries": trace["libraries"] | {"torch": "2.0"}}
    manifest["behaviour"]["trace"] = trace | earlier
    (tmp_path / "out" / "run.json").write_text(json.dumps(manifest))
    (tmp_path / "bias.txt").write_text("0.05")
    with pytest.raises(tss.InputError, match="computes something else"):
        tss.run(job)
    (tmp_path / "bias.txt").write_text("0")
    assert tss.load(tmp_path / "out").classifier().predict(torch.zeros(1, 1, 10, 10)) == [0]
    resumed = tss.run(job)
    assert resumed.summary["certified"] == 4 and resumed.manifest["behaviour"]["trace"] == trace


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
