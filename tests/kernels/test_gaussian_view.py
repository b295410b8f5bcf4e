import numpy as np
import pytest
import torch
from scipy import ndimage

from tss_kernels import gaussian_view, reference
from tss_kernels.ops.gaussian_view import CUT_OFF, relative_error


def frames_of(shape):
    return torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))


def views_of(deviations, scale=3.3, shift=10.0):
    """The sources, matrices and deviations of views at random angles, with a little shear."""
    random = np.random.default_rng(0)
    count = len(deviations)
    angles = random.uniform(-np.pi, np.pi, count)
    rotations = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).transpose(2, 0, 1)
    linear = scale * (rotations + random.normal(0, 0.05, (count, 2, 2)))
    matrices = np.concatenate([linear, random.uniform(-shift, shift, (count, 2, 1))], axis=2)
    return np.arange(count) % 2, matrices, np.array(deviations, float)


def assert_within_the_bound(found, frames, sources, matrices, deviations, size):
    exact = frames.double().numpy()
    expected = reference.gaussian_view(exact, sources, matrices, deviations, size)
    magnitudes = reference.gaussian_view(abs(exact), sources, matrices, deviations, size)
    bounds = np.array([relative_error(deviation) for deviation in deviations])
    assert found.dtype == torch.float32
    assert found.shape == expected.shape
    assert np.all(abs(found.numpy() - expected) <= bounds[:, None, None, None] * magnitudes)


def test_the_reference_is_scipys_gaussian_filter_at_whole_pixels():
    frames = frames_of((2, 7, 12)).double().numpy()
    quarter_turn = np.array([[[0.0, 1, 0], [-1, 0, 0]]])
    found = reference.gaussian_view(frames, np.array([1]), quarter_turn, np.array([3.0]), (12, 7))
    blurred = ndimage.gaussian_filter(frames[1], 3.0, mode="mirror", radius=int(CUT_OFF * 3), axes=(1, 2))
    assert np.allclose(found[0], np.rot90(blurred, axes=(1, 2)), rtol=1e-7, atol=0)  # SciPy renormalises


@pytest.mark.parametrize("shape", [(1, 2, 2), (3, 90, 70), (2, 5, 131), (4, 33, 9), (7, 20, 20)])
def test_numba_is_within_the_bound(shape):
    frames = frames_of(shape)
    views = views_of([0.1, 0.45, 1.2, 2, 2.7, 3.6])
    assert_within_the_bound(gaussian_view(frames, *views, (19, 35)), frames, *views, (19, 35))
