"""`threats:` through every command but `tss tune`, and an attack on what has no certificate."""

import json

import numpy as np
import pytest
import torch

import tss_ray as tss
from support.jobs import write_job
from tss_ray.cli.arguments import JobArguments
from tss_ray.cli.attack import attack_and_report
from tss_ray.cli.certify import certify_and_report
from tss_ray.cli.report import write_report
from tss_ray.commands.certify.task import Certification
from tss_ray.commands.certify.worker import CertifyingWorker
from tss_ray.commands.train.augmentation import Augmentation
from tss_ray.commands.tune.trial import certify_against_all
from tss_ray.config.job_file import read_job
from tss_ray.config.train_section import TrainSpec
from tss_ray.runs.execution.description import describe
from tss_ray.runs.execution.engine import Observer
from tss_ray.runs.execution.plan import prepare
from tss_ray.sampling.loop import run_alone

THREATS = {
    "tilt": {"rotation": 5},
    "dusk": {"exposure": [0.4, 1], "bits": 8},
    "fog": {"haze": 0.6},
    "shake": {"motion_blur": {"length": 2, "angle": 10}},
}


def list_job(folder, threats=THREATS, **settings):
    return write_job(folder, 4, **{"threat": None, "threats": threats, "noise": {"pixel": 0.3}} | settings)


@pytest.mark.slow
def test_a_list_is_certified_attacked_reported_and_deployed(tmp_path, capsys):
    """Dusk flips the light images and fog the dark ones, so each threat leaves some and no image keeps all."""
    job = list_job(tmp_path, radius="haze", attack={"starts": 8, "steps": 2, "methods": "pgd"})
    assert certify_and_report(JobArguments(job, [])) == 0
    printed = capsys.readouterr().out
    assert "2 certified, 2 refuted: haze from 0 to 0.6" in printed and "A mixture of changes" in printed
    run = tss.load(tmp_path / "out")
    assert {name: each["certified"] for name, each in run.summary["threats"].items()} == {
        "tilt": 4,
        "dusk": 2,
        "fog": 2,
        "shake": 4,
    }
    assert (run.summary["certified"], run.summary["state"]) == (0, "finished")
    assert run.table["threat"].to_pylist() == ["fog", "fog", "dusk", "dusk"]
    assert run.threats["tilt"].manifest["job"]["threat"]["geometry"] == "affine"
    assert 0.25 < run.threats["fog"].table["radius"][0].as_py() < 0.39

    light, deployed = torch.full((1, 10, 10), 0.8), run.classifier(seed=0)
    witness = json.loads(run.threats["dusk"].table["witness"][3].as_py())
    assert deployed.predict(torch.stack([light, tss.transform(light, **witness)])) == [1, 0]

    assert attack_and_report(JobArguments(job, [])) == 0
    compared = [each.summary["certification"] for each in tss.load(tmp_path / "out" / "attack").threats.values()]
    assert [(each["certified_broken"], each["refuted_broken"]) for each in compared] == [(0, 0), (0, 2), (0, 2), (0, 0)]
    page = write_report([str(run.out)]).read_text(encoding="utf-8")
    expected = (
        "Each threat&#39;s extremes",
        "A mixture of changes",
        "motion blur (length, angle) = (2, ",
        "None was broken",
    )
    assert [each for each in expected if each not in page] == []


@pytest.mark.slow
def test_a_list_may_grow_but_keeps_its_classifier_and_its_threats(tmp_path):
    job = list_job(tmp_path, {"fog": THREATS["fog"]})
    tss.run(job)
    before = (tmp_path / "out" / "run.json").read_bytes()
    refused = {
        "noise.pixel=0.2": "noise.pixel was 0.3",
        "threats.fog.haze=0.1": "fog holds .*haze was",
        "alpha=1e-12": "alpha was",
        "data.limit=2": "no longer includes",
        "model.classes=['1', '0']": "classes changed|model changed",
    }
    for change, message in refused.items():
        with pytest.raises(tss.InputError, match=message):
            tss.run(job, ["threats.dusk.exposure=0.1", change])
    with pytest.raises(tss.InputError, match="tss certify with threats"):
        tss.run(job, ["threats=null", "threat.haze=0.6"])
    assert (tmp_path / "out" / "run.json").read_bytes() == before

    class Stopping(Observer):
        def note(self, text):
            if text.startswith("Threat 2"):
                assert tss.load(tmp_path / "out").manifest["state"] == "running"
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        tss.run(job, ["threats.dusk.exposure=0.1"], observer=Stopping())
    stopped = tss.load(tmp_path / "out")
    assert (stopped.summary["certified"], stopped.summary["unfinished"], list(stopped.threats)) == (0, 4, ["fog"])
    assert stopped.manifest["state"] == "stopped"
    assert "Not begun: dusk" in write_report([str(stopped.out)]).read_text(encoding="utf-8")
    assert tss.run(job, ["threats.dusk.exposure=0.1"]).summary["certified"] == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threats": {"a": {"rotation": 5, "geometry": "paper"}, "b": {"haze": 0.1}}}, "a and b would not share"),
        (
            {"threats": {"a": {"blur": 1}, "b": {"blur": 1, "translation": 2}}, "noise": {"blur": 1, "translation": 1}},
            "b and a would not share .* around the border",
        ),
        ({"threats": {"a": {"haze": 0.1}, "b": {"translation": 2}}}, "threats.b: noise.translation is missing"),
        ({"threats": {"a": {"hase": 0.1}}}, "threats.a: .*did you mean haze"),
        ({"threats": {"../a": {"haze": 0.1}}}, "must be up to 60 letters"),
        ({"threats": {"a": {"haze": 0.1}, "A": {"haze": 0.2}}}, "used twice"),
        ({"threats": [{"haze": 0.1}]}, "needs 1 to 64 named"),
        ({"threat": {"haze": 0.1}}, "in place of threat"),
        ({"noise": {"rotation": 8, "pixel": 0.1}}, "each needs rotation, and dusk has none"),
        ({"radius": "hue"}, "not a key of any"),
    ],
)
def test_a_mistake_in_a_list_is_named(tmp_path, settings, message):
    with pytest.raises(tss.InputError, match=message):
        read_job(list_job(tmp_path, **settings))


def test_rotations_alone_stay_the_papers(tmp_path):
    job = read_job(list_job(tmp_path, {"near": {"rotation": 5}, "far": {"rotation": 30}}))
    assert all(each.threat.masks for each in job.members().values())


def test_training_draws_one_threat_for_each_image(tmp_path):
    job = read_job(list_job(tmp_path, {"dark": {"exposure": [0.2, 0.3]}, "fog": {"haze": [0.7, 0.8]}}))
    settings = TrainSpec.parse({"noise": {"pixel": 0.0001}})
    shades = Augmentation(job, settings)(torch.full((200, 1, 4, 4), 0.5), np.random.SeedSequence(0)).mean(dim=(1, 2, 3))
    dark, foggy = (shades - 0.125).abs() < 0.026, (shades - 0.875).abs() < 0.026
    assert (dark | foggy).all() and 70 < dark.sum() < 130


def test_a_wider_training_threat_keeps_the_jobs_geometry(tmp_path):
    settings = TrainSpec.parse({"threat": {"rotation": 1}, "noise": {"pixel": 0.0001}})
    seen = Augmentation(read_job(list_job(tmp_path)), settings)(torch.ones(4, 1, 9, 9), np.random.SeedSequence(0))
    assert seen.min() > 0.8


def test_a_trial_counts_an_image_that_is_certified_against_each(tmp_path):
    plan = prepare(read_job(list_job(tmp_path, {"tilt": THREATS["tilt"], "fog": THREATS["fog"]})), Certification())
    worker = CertifyingWorker(plan.worker_config, "cpu")
    members = list(map(worker.for_threat, worker.job.members().values()))
    rows = [run_alone(worker.classifier, certify_against_all(members, index, plan.labels[index])) for index in (0, 3)]
    assert [row["verdict"] for row in rows] == ["refuted", "certified"]


def test_an_attack_takes_any_threat_and_needs_no_noise(tmp_path):
    threat = {"translation": 1, "shear": 5, "shift": 1, "exposure": [0.4, 1], "defocus": 1, "clip": True}
    job = write_job(tmp_path, 4, threat=threat, noise=None, attack={"starts": 20, "steps": 2})
    with pytest.raises(tss.InputError, match="no certificate covers"):
        tss.run(job)
    run = tss.attack(job)
    assert run.table["plain_verdict"].to_pylist() == ["held", "held", "broken", "broken"]
    witness = json.loads(run.table["witness"][3].as_py())
    assert tss.transform(torch.full((1, 10, 10), 0.8), **witness)[0, 3:7, 3:7].mean() < 0.52
    assert "shift (down, right)" in write_report([str(tmp_path / "out")]).read_text(encoding="utf-8")


def test_the_pilot_names_the_noise_and_the_ranges_that_would_do(tmp_path):
    threat = {"exposure": 0.5, "gamma": 0.5, "haze": 0.5, "contrast": 0.5}
    with pytest.raises(
        tss.InputError, match=r"over the limit .*\(\d+ times as much would do\).*\(gamma from .* would do\)"
    ):
        tss.run(write_job(tmp_path, 4, threat=threat, noise={"pixel": 0.02}))


def test_a_limit_names_the_threats_that_it_is_about():
    threats = {"a": {"hue": 0.1, "l2": 0.5, "bits": 8}, "b": {"haze": 0.1, "bits": 16}}
    job = {"threats": threats, "noise": {"pixel": 0.1}, "method": "auto"}
    limits = describe({"job": job, "fingerprint": {}})["limits"]
    assert "(a) The changes apply in the order hue, l2, bits; another order is not covered." in limits
    assert "(b) Clipping the changed image to [0, 1] and rounding it to 8 bits are not covered." in limits


@pytest.mark.slow
def test_a_list_under_other_names_cannot_bring_another_classifier(tmp_path):
    job = list_job(tmp_path, {"fog": {"haze": 0.1}})
    tss.run(job)
    tss.run(job, ["threats={mist: {haze: 0.05}}"])
    before = (tmp_path / "out" / "run.json").read_bytes()
    write_job(tmp_path / "other", 6, "shade = 1 - shade")
    refused = {
        f"model={tmp_path}/other/net.py:build": "model changed",
        "noise.pixel=0.2": "noise.pixel was 0.3",
        f"data={tmp_path}/other/images": "data changed",
        "threats={tilt: {rotation: 5}}": "another classifier .* inscribed disk",
    }
    for change, message in refused.items():
        with pytest.raises(tss.InputError, match=f"fog holds .*{message}"):
            tss.run(job, ["threats={dusk: {exposure: 0.1}}", change])
    assert (tmp_path / "out" / "run.json").read_bytes() == before
    assert sorted(each.name for each in (tmp_path / "out" / "threats").iterdir()) == ["fog", "mist"]


@pytest.mark.parametrize(
    ("threat", "settings"),
    [
        ({"l2": 50, "haze": 0.1}, {"noise": "auto", "max_samples": 2000}),
        ({"exposure": 0.5, "gamma": 0.5, "haze": 0.5, "contrast": 0.5}, {"noise": {"pixel": 0.02}}),
    ],
)
def test_the_member_that_is_out_of_reach_is_named(tmp_path, threat, settings):
    with pytest.raises(tss.InputError, match=r"threats\.storm.* split it into threats") as caught:
        tss.run(list_job(tmp_path, {"mist": {"haze": 0.01}, "storm": threat}, **settings))
    assert "mist" not in str(caught.value) and "as a list" not in str(caught.value)
