"""The random numbers inside an ONNX export, in the real runtime."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper
from scipy import stats

from tss_ray.commands.export.onnx_noise import key_graph, normals_graph, reference_normals

PHOTO = 3 * 224 * 224


def session(graph):
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    return onnxruntime.InferenceSession(model.SerializeToString())


def normals(runtime, key, round):
    return runtime.run(None, {"key": np.array(key), "step": np.array(round)})[0]


def test_the_stream_is_splitmix64():
    first_output = 6457827717110365317  # of the published generator, for the seed 1234567
    high, low = divmod(first_output, 2**32)
    radius, angle = np.sqrt(-2 * np.log((high + 0.5) / 2**32)), 2 * np.pi * low / 2**32
    expected = [radius * np.cos(angle), radius * np.sin(angle)]
    assert normals(session(normals_graph(2)), 1234567, 0) == pytest.approx(expected, abs=1e-5)


def test_the_numbers_are_independent_standard_normals():
    runtime = session(normals_graph(PHOTO + 1))
    first, next_round, next_key = (normals(runtime, *each) for each in ((7, 0), (7, 1), (8, 0)))
    assert stats.kstest(np.concatenate([first, next_round, next_key]), "norm").statistic < 0.003
    partners = np.roll(first, -(PHOTO // 2 + 1))  # a pair's two numbers share their radius
    samples = np.stack([first, np.roll(first, 1), partners, next_round, next_key])
    for power in (1, 2):
        assert np.abs(np.corrcoef(samples**power) - np.eye(5)).max() < 0.015


@pytest.mark.parametrize("round", [2**31 // PHOTO, 2**33 // PHOTO, 10**9])
def test_late_votes_on_a_photo_go_on_along_the_long_cycle(round):
    drawn = normals(session(normals_graph(PHOTO)), -5, round)
    np.testing.assert_allclose(drawn, reference_normals(-5, round, PHOTO), atol=1e-3)


def test_keys_differ_in_every_bit_between_calls_and_between_neighbouring_seeds():
    keys = []
    for seed in range(1, 11):
        onnxruntime.set_seed(seed)
        runtime = session(key_graph())
        keys += [int(runtime.run(None, {})[0]) for _ in range(100)]
    ones = np.unpackbits(np.array(keys).view(np.uint8)).reshape(-1, 64).mean(axis=0)
    assert len(set(keys)) == 1000 and np.abs(ones - 0.5).max() < 0.07
