import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy import ndimage

from tss_kernels import affine, reference, spline_coefficients, spline_warp

SHAPES = [(1, 2, 2), (2, 2, 3), (1, 3, 31), (3, 9, 14), (5, 17, 8), (1, 45, 70)]
IDENTITY = np.eye(2, 3)[None]


def random_images(*shape):
    return np.random.default_rng(shape).random(shape)


def some_matrices():
    """The identity, two poses, a singular matrix, and two that reach many mirror images away."""
    values = {"rotation": [0, 31.0, -100], "scaling": [1, 0.8, 1.3], "down": [0, 1.3, -4], "right": [0, -0.6, 0.5]}
    poses = affine.matrices({name: np.array(each) for name, each in values.items()})
    others = [[[0, 0, 0.25], [1, 1, 0]], [[7.3, -11.1, 0], [2.9, 5.7, 0]], [[1, 0.1, -1000.3], [0, 1, 777.7]]]
    return np.concatenate([poses, others])


def scipy_warp(image, matrix):
    centre = (np.array(image.shape[1:]) - 1) / 2
    offset = centre + matrix[:, 2] - matrix[:, :2] @ centre
    return [ndimage.affine_transform(plane, matrix[:, :2], offset, order=5, mode="mirror") for plane in image]


@pytest.mark.parametrize("shape", [*SHAPES, (1, 2, 300), (1, 300, 2)])
def test_coefficients_match_scipy(shape):
    checkerboard = (-1.0) ** np.indices(shape).sum(axis=0)  # has the largest coefficients of all images
    planes = np.concatenate([random_images(*shape), checkerboard])
    expected = [ndimage.spline_filter(plane, order=5, mode="mirror") for plane in planes]
    assert abs(spline_coefficients(torch.from_numpy(planes)).numpy() - expected).max() < 1e-12
    assert abs(reference.spline_coefficients(planes) - expected).max() < 1e-12


@pytest.mark.parametrize("shape", [(5, 6), (2, 3, 5, 6), (0, 5, 6)])
def test_coefficients_are_float64_in_the_images_shape(shape):
    images = torch.from_numpy(random_images(*shape)).float().mT
    found = spline_coefficients(images)
    assert found.dtype == torch.float64
    assert found.shape == images.shape
    assert np.allclose(found, reference.spline_coefficients(images.double().numpy()), rtol=0, atol=1e-12)


@pytest.mark.parametrize("shape", SHAPES)
def test_the_warp_matches_scipy(shape):
    image = random_images(*shape)
    matrices = some_matrices()
    expected = [scipy_warp(image, matrix) for matrix in matrices]
    assert abs(spline_warp(torch.from_numpy(image)[None], matrices).numpy() - expected).max() < 1e-11
    assert abs(reference.spline_warp(image, matrices) - expected).max() < 1e-11


def test_float32_images_are_rounded_once():
    image = torch.from_numpy(random_images(1, 3, 9, 14)).float()
    warped = spline_warp(image, some_matrices())
    assert warped.dtype == torch.float32
    assert torch.equal(warped, spline_warp(image.double(), some_matrices()).float())


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Triton cannot run")
def test_results_stay_on_the_images_device(cuda):
    images = torch.from_numpy(random_images(1, 2, 9, 14))
    coefficients = spline_coefficients(images.cuda())
    warped = spline_warp(images.cuda(), some_matrices())
    assert coefficients.is_cuda and warped.is_cuda
    assert torch.allclose(coefficients.cpu(), spline_coefficients(images), rtol=0, atol=1e-12)
    assert torch.allclose(warped.cpu(), spline_warp(images, some_matrices()), rtol=0, atol=1e-11)


def test_each_output_depends_on_its_own_arguments_alone():
    matrices = some_matrices()
    images = torch.from_numpy(random_images(len(matrices), 3, 37, 21)).to(memory_format=torch.channels_last)
    warped = spline_warp(images, matrices)
    for n in range(len(matrices)):
        assert torch.equal(warped[n], spline_warp(images[n, None], matrices[n, None])[0])
        assert torch.equal(warped[n], spline_warp(images[n, None], matrices)[n])
        assert torch.equal(warped[n, 2:], spline_warp(images[n, None, 2:], matrices[n, None])[0])


def test_the_largest_matrices_read_the_points_that_exact_arithmetic_gives():
    image = random_images(1, 1, 6, 8)
    matrix = np.array([[1.7e308, -1.1e308, 1e15 + 0.375], [0.3, 3e200, -1.7e308]])
    exact = np.array([[Fraction(entry) for entry in row] for row in matrix])
    centre = np.array([Fraction(5, 2), Fraction(7, 2)])
    periods = 4 * centre
    points = [(exact @ [*(pixel - centre), 1] + centre) % periods for pixel in np.ndindex(6, 8)]
    expected = ndimage.map_coordinates(image[0, 0], np.array(points, float).T, order=5, mode="mirror")
    assert abs(spline_warp(torch.from_numpy(image), matrix[None]).numpy().ravel() - expected).max() < 1e-12


def test_the_warp_needs_little_more_memory_than_its_output_and_one_images_coefficients():
    images = torch.zeros(2, 3, 300, 400)
    spline_warp(images[:1], IDENTITY)  # compiles
    tracemalloc.start()
    warped = spline_warp(images, some_matrices()[:2])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert warped.nbytes < peak < 1.1 * (warped.nbytes + images[0].double().nbytes)


@pytest.mark.parametrize(
    ("images", "matrices", "message"),
    [
        (torch.ones(1, 1, 4, 4), IDENTITY * np.nan, "finite poses"),
        (torch.ones(1, 1, 4, 4), IDENTITY + np.inf, "finite poses"),
        (torch.tensor([[[[0, 1], [torch.nan, 0]]]]), IDENTITY, "finite pixels"),
        (torch.tensor([[[[0, 1], [-torch.inf, 0]]]]), IDENTITY, "finite pixels"),
        (torch.ones(1, 1, 1, 4), IDENTITY, "2 × 2"),
        (torch.ones(1, 4, 4), IDENTITY, "N, C, H, W"),
        (torch.ones(1, 1, 4, 4), np.eye(2)[None], "N, 2, 3"),
        (torch.ones(2, 1, 4, 4), IDENTITY, "one for each matrix"),
        (torch.ones(1, 1, 4, 4).half(), IDENTITY, "float32 or float64"),
    ],
)
def test_the_warp_refuses_bad_arguments(images, matrices, message):
    with pytest.raises(ValueError, match=message):
        spline_warp(images, matrices)


@pytest.mark.parametrize(
    ("images", "message"),
    [(torch.ones(4), "H, W"), (torch.ones(4, 1), "2 × 2"), (torch.ones(4, 4).byte(), "float32 or float64")],
)
def test_the_coefficients_refuse_bad_images(images, message):
    with pytest.raises(ValueError, match=message):
        spline_coefficients(images)
