"""The pilot's estimate: a hard image is stopped early, and the rest of its votes are extrapolated."""

import numpy as np
import pytest
import torch

from tss_ray.commands.certify.timing import _run_up_to, expected_votes
from tss_ray.sampling.loop import request_votes, seconds_spent
from tss_ray.sampling.sample_requests import Block, SampleRequest


@pytest.mark.parametrize(("least", "budget"), [(4000, 100_000), (100, 100_000), (500, 600)])
def test_the_expected_votes_are_those_of_evenly_spread_margins(least, budget):
    margins = np.linspace(0, 1, 100_001)[1:]
    assert expected_votes(least, budget) == pytest.approx(np.minimum(least / margins**2, budget).mean(), rel=1e-2)


def test_no_image_is_expected_to_pass_its_budget():
    assert expected_votes(900, 600) == 600


async def voting(rounds, heard):
    try:
        for size in rounds:
            await seconds_spent()
            try:
                heard.append(
                    await request_votes(SampleRequest(torch.zeros(1, 2, 2), [Block({}, np.array([size]), size)], None))
                )
            except ValueError:
                heard.append("failed")
    finally:
        heard.append("closed")


def outcome(work, replies):
    try:
        request = work.send(None)
        while True:
            reply = replies.pop(0) if request else (0.0, 0.0)
            request = (work.throw if isinstance(reply, Exception) else work.send)(reply)
    except StopIteration as end:
        return end.value


def test_an_image_is_stopped_before_the_round_that_would_pass_the_cap():
    heard = []
    assert outcome(_run_up_to(100, voting([30, 60, 20], heard)), ["a", "b", "c"]) == 90
    assert heard == ["a", "b", "closed"]


def test_an_image_within_the_cap_gets_its_answers_and_its_failures():
    heard = []
    assert outcome(_run_up_to(100, voting([40, 60], heard)), [ValueError(), "b"]) is None
    assert heard == ["failed", "b", "closed"]
