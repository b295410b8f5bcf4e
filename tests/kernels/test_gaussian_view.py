import numpy as np
import pytest
import torch
from scipy import ndimage

from tss_kernels import gaussian_view, reference
from tss_kernels.ops.gaussian_view import CUT_OFF, LARGEST_COORDINATE, LARGEST_DEVIATION, relative_error
from tss_kernels.ops.gaussian_view.accuracy import most_taps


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


def harsh_frames(height, width):
    """Channels that cancel, that round the same way at every step, and that span many powers of ten."""
    random = np.random.default_rng(0)
    rows, columns = np.mgrid[:height, :width]
    planes = [
        (-1.0) ** (rows + columns),
        np.full((height, width), 1 - 2.0**-24),
        10 ** random.uniform(-15, 15, (height, width)) * random.choice([-1, 1], (height, width)),
        random.random((height, width)) < 0.003,
    ]
    return torch.tensor(np.array([planes, planes]), dtype=torch.float32)


@pytest.mark.parametrize(
    ("deviations", "size", "shift"),
    [
        ([0.1, 0.101, 2.5, 7], (9, 34), 10),
        ([0.1, 0.101, 2.5, 7], (9, 34), 0.99 * LARGEST_COORDINATE),
        ([40, LARGEST_DEVIATION], (1, 1), 10),
    ],
)
def test_numba_is_within_the_bound_on_harsh_frames(deviations, size, shift):
    frames = harsh_frames(61, 83)
    views = views_of(deviations, shift=shift)
    assert_within_the_bound(gaussian_view(frames, *views, size), frames, *views, size)


@pytest.mark.parametrize("scale", [0, 0.01, 500])
def test_the_views_pixels_may_lie_at_any_distance_from_each_other(scale):
    frames = frames_of((3, 40, 50))
    views = views_of([0.8, 2.2], scale)
    assert_within_the_bound(gaussian_view(frames, *views, (3, 40)), frames, *views, (3, 40))


# At 2.091 and 20.001 the tap before the last comes within a hair of the cut-off.
@pytest.mark.parametrize("deviation", [0.1, 0.62, 2, 2.091, 2.4999, 20.001])
def test_each_weight_is_as_accurate_as_the_bound_assumes(deviation):
    """One bright pixel leaves the two weights, their factor before rounding, and one product."""
    reach = CUT_OFF * deviation
    frame = torch.zeros(1, 1, 2 * most_taps(deviation) + 3, 2 * most_taps(deviation) + 3)
    frame[0, 0, most_taps(deviation) + 1, most_taps(deviation) + 1] = 1
    points = 20_000
    step = 2.1 * reach / points
    found = gaussian_view(frame, [0], [[[0, step, 0], [0, -step, 0]]], [deviation], (1, points)).numpy().ravel()
    distances = step * (np.arange(points) - (points - 1) / 2)
    expected = np.exp(-((distances / deviation) ** 2)) / (2 * np.pi * deviation**2) * (abs(distances) <= reach)
    assert np.all(abs(found - expected) <= 4 * 2.0**-24 * expected)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Triton cannot run")
def test_views_on_a_gpu_stay_there_and_are_within_the_bound(cuda):
    frames = harsh_frames(61, 83)
    views = views_of([0.1, 2.091, 2.5, 7])
    found = gaussian_view(frames.cuda(), *views, (9, 34))
    assert found.is_cuda
    assert_within_the_bound(found.cpu(), frames, *views, (9, 34))


def test_a_view_is_the_same_in_any_batch_and_from_any_layout():
    frames = frames_of((3, 30, 41))
    sources, matrices, deviations = views_of([1, 2, 1.5])
    together = gaussian_view(
        frames.contiguous(memory_format=torch.channels_last), sources, matrices, deviations, (5, 6)
    )
    assert torch.equal(together[1:2], gaussian_view(frames[1:], [0], matrices[1:2], deviations[1:2], (5, 6)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": torch.ones(1, 1, 4, 4).double()}, "float32 frames"),
        ({"images": torch.ones(1, 1, 1, 4)}, "2 × 2"),
        ({"sources": [1]}, "index of one of the 1 frames"),
        ({"sources": [0, 0]}, "for each view"),
        ({"matrices": np.full((1, 2, 3), np.nan)}, "finite"),
        ({"matrices": np.full((1, 2, 3), LARGEST_COORDINATE)}, "must stay within"),
        ({"deviations": [0.09]}, "each deviation"),
        ({"deviations": [np.nan]}, "each deviation"),
        ({"size": (0, 2)}, "positive"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    good = {"images": torch.ones(1, 1, 4, 4), "sources": [0], "matrices": np.ones((1, 2, 3)), "deviations": [1]}
    with pytest.raises(ValueError, match=message):
        gaussian_view(**good | {"size": (2, 2)} | change)
