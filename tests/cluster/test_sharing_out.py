"""How work is shared out, without starting Ray."""

import os
from dataclasses import replace

import pytest

from support.jobs import write_job
from tss_ray.certification.task import Certification
from tss_ray.cluster.capacity import actor_shares, expected
from tss_ray.cluster.engine import _cpus, block_size
from tss_ray.cluster.ledger import BLOCKS_AN_ACTOR, BYSTANDER, Ledger
from tss_ray.jobs.job_file import read_job
from tss_ray.runs.plan import prepare


@pytest.mark.parametrize(
    ("device", "workers", "now", "limits", "shares"),
    [
        ("auto", None, {"CPU": 16, "GPU": 4}, {}, (4, 1)),
        ("auto", 8, {"CPU": 16, "GPU": 4}, {}, (8, 0.5)),
        ("auto", 3, {"CPU": 16, "GPU": 1}, {}, (3, 0.3333)),
        ("auto", None, {"CPU": 16}, {}, (16, 0)),
        ("auto", 64, {"CPU": 16}, {}, (16, 0)),
        ("auto", None, {}, {"CPU": 32, "GPU": 8}, (8, 1)),
        ("auto", 8, {"CPU": 4, "GPU": 1}, {"CPU": 32, "GPU": 8}, (8, 1)),
        ("auto", None, {}, {"CPU": 2**63, "GPU": 2**63}, (1, 1)),
        ("cpu", None, {}, {"CPU": 32, "GPU": 8}, (32, 0)),
        ("cuda", 4, {"CPU": 16}, {}, (4, 1)),
    ],
)
def test_one_actor_a_gpu_or_a_core_of_what_the_cluster_may_grow_to(tmp_path, device, workers, now, limits, shares):
    job = read_job(write_job(tmp_path, images=2, device=device, workers=workers))
    assert actor_shares(job, expected(job, now, limits), images=100) == shares


@pytest.mark.parametrize("size", [1, 5])
def test_one_actor_does_all_the_rest_while_another_holds_a_hard_image_and_its_tickets(size):
    ledger = Ledger(b"", dict.fromkeys(range(40)), size)
    assert ledger.draw(0, "a").image == 0
    for ticket in range(BLOCKS_AN_ACTOR * size, 40):
        turn = ledger.draw(block := ticket - ticket % size, "b")
        while turn:
            turn = ledger.finish(block, "b", {"index": turn.image})
    assert [row["index"] for row in ledger.drain()[0]] == list(range(1, 40))


def run_block(ledger, block, node):
    ledger.begin(block)
    return ledger.draw(block, node)


def test_a_block_that_runs_again_takes_up_the_images_of_all_its_lanes():
    ledger = Ledger(b"", dict.fromkeys(range(4)), 4, crowded=True)
    held = {ledger.draw(0, "node").image for _ in range(3)}
    ledger.begin(0)
    assert {ledger.draw(0, "node").image for _ in range(3)} == held


def test_a_block_that_runs_again_takes_up_its_image_and_a_late_row_is_not_stored_twice():
    ledger = Ledger(b"", {4: 1, 5: 0}, 1)
    assert ledger.draw(0, "lost") == (4, 1, [])
    assert run_block(ledger, 0, "new") == (4, 1, ["lost"])
    assert ledger.finish(0, "lost", {"index": 4}) is None and ledger.finish(0, "new", {"index": 4}) is None
    assert ledger.drain()[0] == [{"index": 4}] and ledger.draw(1, "new") == (5, 0, [])


def test_in_a_crowded_worker_only_a_death_while_alone_is_the_images_own():
    ledger = Ledger(b"", {4: 1, 5: 0}, 1, crowded=True)
    for block in (0, 1, 0, 1):
        run_block(ledger, block, "node")
    ledger.alone(4)
    assert (
        run_block(ledger, 0, "node").deaths == [BYSTANDER, "node"]
        and run_block(ledger, 1, "node").deaths == [BYSTANDER] * 2
    )
    assert run_block(ledger, 0, "node").deaths == [BYSTANDER, "node", BYSTANDER]


def test_a_gpu_takes_several_small_images_at_once(tmp_path):
    assignment = prepare(read_job(write_job(tmp_path, images=2)), Certification()).assignment
    sizes = [replace(assignment, shape=shape) for shape in ((3, 32, 32), (3, 224, 224))]
    assert [each.lanes(on_gpu) for on_gpu in (True, False) for each in sizes] == [8, 1, 1, 1]


def test_a_private_ray_gets_only_the_cores_that_taskset_leaves(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    for allowed, workers, cpus in ((16, None, None), (3, None, 3), (3, 2, 3), (3, 5, 5)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, count=allowed: range(count), raising=False)
        assert _cpus(read_job(write_job(tmp_path, images=2, workers=workers))) == cpus


def test_blocks_divide_the_usual_sets():
    assert [block_size(50_000, workers) for workers in (1, 8, 64)] == [400, 50, 16] and block_size(13, 2) == 1
