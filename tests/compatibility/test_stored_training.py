"""Models and unfinished training that an earlier release stored. test_stored_runs.py certifies with those models."""

import pytest
import torch
from safetensors.torch import load_file

import tss_ray as tss
from support.format_1 import FOLDER


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("trained", "trained.safetensors"),
        ("fine-tuned", "fine-tuned.safetensors"),
        ("carries-code", "carries-code.safetensors"),
        ("denoised", "denoiser.safetensors"),
    ],
)
def test_a_trained_model_is_recognised_and_not_trained_again(home, name, file):
    before = (home / file).read_bytes()
    assert tss.train(f"{name}.yaml") == home / file
    assert (home / file).read_bytes() == before


def test_a_stopped_training_resumes_to_the_same_weights(home):
    weights = load_file(tss.train("training.yaml"))
    torch.testing.assert_close(weights, load_file(FOLDER / "expected" / "training.safetensors"))
