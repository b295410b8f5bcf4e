"""One file adds a smoother and its certificate, and every command then takes them."""

import importlib
import json
import sys

import numpy as np
import pytest
import torch

import tss_ray as tss
from support.toys import Recorder, always_right, speckle
from tss_ray.certificates.registry import CERTIFICATES
from tss_ray.cli.report import write_report
from tss_ray.commands.certify.noise_candidates import candidate_noises
from tss_ray.config.job_file import read_job
from tss_ray.smoothers import SMOOTHERS
from tss_ray.threats.noise import NOISE_KEYS

NETWORK = """
import torch

def build():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 2))
"""
THREAT, NOISE = {"l2": 0.2}, {"coarse": 0.1}


@pytest.fixture(autouse=True)
def registered():
    """The registries are left as they were, since `noise: auto` in other tests tries every smoother."""
    before = [(registry, dict(registry)) for registry in (SMOOTHERS, CERTIFICATES, NOISE_KEYS)]
    importlib.import_module("support.coarse_smoother")
    yield
    del sys.modules["support.coarse_smoother"]
    for registry, entries in before:
        registry.clear()
        registry.update(entries)


def dark_and_light(count, seed):
    labels = np.arange(count) % 2
    images = np.where(labels, 225, 30)[:, None, None] + np.random.default_rng(seed).integers(-9, 10, (count, 4, 4))
    return images.astype(np.uint8), labels


@pytest.fixture
def job(tmp_path):
    (tmp_path / "net.py").write_text(NETWORK)
    (train_images, train_labels), (images, labels) = dark_and_light(64, seed=0), dark_and_light(4, seed=1)
    np.savez(tmp_path / "set.npz", x_train=train_images, y_train=train_labels, x_test=images, y_test=labels)
    return {
        "model": {"source": f"{tmp_path / 'net.py'}:build"},
        "data": str(tmp_path / "set.npz"),
        "threat": THREAT,
        "noise": NOISE,
        "engine": "local",
        "workers": 1,
        "device": "cpu",
        "out": str(tmp_path / "out"),
    }


@pytest.mark.slow
def test_it_goes_through_every_command(job, tmp_path):
    job["model"]["weights"] = str(tmp_path / "trained.safetensors")
    tss.train(
        job | {"train": {"output": job["model"]["weights"], "epochs": 12, "batch_size": 16, "learning_rate": 0.05}}
    )

    run = tss.run(job)
    assert run.summary["certified"] == 4
    assert "The classifier averages blocks of 2 × 2 pixels before each vote." in run.description["limits"]

    attacked = tss.attack(job | {"attack": {"methods": ["pgd"]}})
    assert attacked.summary["empirical_accuracy"] == 1 and not tss.load(job["out"]).broken_certificates

    study = tss.tune(job | {"tune": {"noise": {"coarse": [0.001, 0.1]}, "images": 6}})
    assert study.summary["winner"]["noise"] == NOISE

    run.export(tmp_path / "classifier.pt2", votes=32)
    metadata = {"tss": ""}
    exported = torch.export.load(tmp_path / "classifier.pt2", extra_files=metadata).module()
    images = torch.from_numpy(dark_and_light(4, seed=1)[0][:, None] / 255).float()
    assert exported(images).argmax(dim=1).tolist() == run.classifier().predict(images) == [0, 1, 0, 1]
    assert json.loads(metadata["tss"])["noise"] == NOISE

    page = write_report([job["out"]], tmp_path / "report.html").read_text()
    assert "averages blocks of 2 × 2 pixels" in page and "What the model sees" in page


def test_votes_are_its_own_samples():
    tss.certify(model := Recorder(), speckle(1, 4, 4), 0, THREAT, NOISE)
    assert torch.equal(model.inputs[..., ::2, ::2], model.inputs[..., 1::2, 1::2])
    assert model.inputs.std(dim=0).mean() == pytest.approx(0.1, rel=0.2)


def test_the_choice_of_a_noise_tries_it(job):
    assert [{"coarse": scale} for scale in (0.05, 0.1, 0.2)] in candidate_noises(read_job(job | {"noise": "auto"}))


def test_no_other_certificate_claims_it():
    with pytest.raises(tss.InputError, match="paper has no certificate for the coarse classifier"):
        tss.certify(always_right(), speckle(1, 4, 4), 0, THREAT, NOISE, method="paper")
    del CERTIFICATES["coarse ball"]
    with pytest.raises(tss.InputError, match="auto has no certificate for the coarse classifier"):
        tss.certify(always_right(), speckle(1, 4, 4), 0, THREAT, NOISE)


def test_a_noise_that_two_smoothers_claim_is_refused():
    with pytest.raises(tss.InputError, match="they choose steered and coarse"):
        tss.SmoothedClassifier(always_right(), {"rotation": 5}, NOISE | {"rotation": 5, "pixel": 0.1})
