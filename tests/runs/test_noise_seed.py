"""A job's noise depends on its model, so that no model can be built to recognise it."""

import json

import numpy as np
import pytest
import torch

import tss_ray as tss
from support.jobs import results, write_job
from support.toys import Recorder, speckle

THREAT, NOISE = {"brightness": 0.1}, {"brightness": 0.3}
IMAGE = speckle(1, 10, 10)


class Recogniser(torch.nn.Module):
    """Class 0 on the inputs that it has seen, and class 1 on all others."""

    def __init__(self, seen):
        super().__init__()
        self.register_buffer("seen", seen[:, 0, 0, 0].clone())

    def forward(self, images):
        known = (images[:, 0, 0, 0, None] == self.seen).any(dim=1).float()
        return torch.stack([known, 1 - known], dim=1)


def test_a_model_that_knows_the_default_seeds_noise_is_refuted(tmp_path):
    tss.certify(recorder := Recorder(), IMAGE, 0, THREAT, NOISE, seed=0)
    cheat = Recogniser(recorder.inputs)
    assert tss.certify(cheat, IMAGE, 0, THREAT, NOISE, seed=0).verdict == "certified"

    np.savez(tmp_path / "set.npz", images=IMAGE[None].numpy(), labels=[0])
    job = {"model": cheat, "data": str(tmp_path / "set.npz"), "threat": THREAT, "noise": NOISE}
    run = tss.run(job | {"out": str(tmp_path / "out"), "engine": "local"})
    assert run.table["verdict"].to_pylist() == ["refuted"]


def test_a_model_that_reads_other_values_from_a_file_gets_other_noise(tmp_path):
    seen = f"torch.from_numpy(__import__('numpy').load({str(tmp_path / 'seen.npy')!r}))"
    recognising = f"shade = shade - torch.isin(images[:, 0, 0, 0], {seen}).float()"
    job = write_job(tmp_path, 2, recognising, threat=THREAT, noise=NOISE)
    seeds = []
    for number, value in enumerate([0.25, 0.25, np.nextafter(np.float32(0.25), np.float32(1))]):
        np.save(tmp_path / "seen.npy", np.array([value], dtype=np.float32))
        seeds.append(tss.run(job, [f"out={tmp_path}/out{number}"]).manifest["noise_seed"])
    assert seeds[0] == seeds[1] != seeds[2]


def test_the_stored_seed_repeats_a_row_and_is_kept_on_resuming(tmp_path):
    job = write_job(tmp_path, 4, threat=THREAT, noise=NOISE)
    whole = tss.run(job, ["out=" + str(tmp_path / "whole")])
    assert results(tss.run(job, ["data.limit=2"])) == results(whole)[:2]

    manifest = json.loads((tmp_path / "out/run.json").read_text())
    del manifest["noise_seed"], manifest["lead_required"]
    (tmp_path / "out/run.json").write_text(json.dumps(manifest))
    resumed = tss.run(job)
    assert (resumed.manifest["noise_seed"], resumed.manifest["lead_required"]) == ("0", False)
    assert results(resumed)[2:] != results(whole)[2:]


@pytest.mark.slow
def test_a_list_promises_a_lead_only_if_all_its_rows_were_asked_for_one(tmp_path):
    threats = {name: {"translation": size, "padding": "reflect"} for name, size in (("near", 1), ("far", 2))}
    job = write_job(tmp_path, 2, threat=None, threats=threats, noise={})
    assert tss.run(job).description["lead"]

    member = tmp_path / "out/threats/far/run.json"
    member.write_text(json.dumps(json.loads(member.read_text()) | {"lead_required": False}))
    assert not tss.run(job).description["lead"]
