"""The traceable view, beside the reference and the classifier that is certified."""

import numpy as np
import pytest
import torch

from support.camera import camera, harsh_frames
from tss_kernels import reference
from tss_kernels.ops.gaussian_view import relative_error
from tss_ray.commands.export.draws import GivenDraws
from tss_ray.smoothers.camera_export import traceable_view

NOISE = {"rotation": 10, "scaling": 0.05, "shift": 0.01, "contrast": 0.1, "brightness": 0.1}
SHAPE = (2, 50, 67)


@pytest.mark.parametrize("view, blur", [([9, 16], 0.62), (14, 0.3), ([1, 3], 2)])
def test_the_view_is_within_the_proofs_bound_at_the_largest_scale_and_any_angle(view, blur):
    field = camera({"rotation": 5}, view, view_blur=blur, **NOISE).field(SHAPE)
    random = np.random.default_rng(0)
    frames = np.stack([*harsh_frames(SHAPE).values(), 10 ** random.uniform(-15, 15, SHAPE)], dtype=np.float32)
    angles = np.deg2rad([0, 100, -20, 44, -135, 45])
    cosines, sines = field.largest_scale * np.cos(angles), field.largest_scale * np.sin(angles)
    down, right = random.uniform(-200, 200, (2, 6))  # far into the mirror images
    matrices = np.array([[cosines, sines, down], [-sines, cosines, right]]).transpose(2, 0, 1)
    deviations = np.full(6, blur * field.largest_scale)

    found = traceable_view(*map(torch.from_numpy, (frames, matrices, deviations)), field).numpy()
    expected = reference.gaussian_view(frames.astype(float), np.arange(6), matrices, deviations, field.view)
    assert found.shape == expected.shape
    assert np.all(abs(found - expected) <= relative_error(deviations[0]) * expected)


@pytest.mark.parametrize("spread", [1, 8])  # at 8 the view leaves the frame, and its scale is clamped
def test_the_same_draws_give_the_same_inputs(spread):
    smoother = camera({"rotation": 5}, [9, 16], **NOISE)
    frame = harsh_frames(SHAPE)["white noise"][None]
    normals = spread * torch.randn(10_000, generator=torch.Generator().manual_seed(0))
    exported = smoother.for_export(SHAPE).add_noise(frame, 20, GivenDraws(normals))
    assert torch.allclose(exported, smoother.add_noise(frame, 20, GivenDraws(normals)), rtol=2e-6, atol=2e-6)
