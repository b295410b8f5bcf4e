"""The steered classifier's linear maps, and the bound on the orbit, against dense matrices and float64 differences."""

import numpy as np
import pytest
import torch

import tss_ray as tss
from support.toys import Recorder, blob, speckle
from tss_kernels.geometry import triangle_filter
from tss_ray.certificates.steered.anchors import Anchors
from tss_ray.certificates.steered.cells import SteeredCells
from tss_ray.sampling.streams import NoiseStream
from tss_ray.smoothers import VoteSites, parse_smoother
from tss_ray.smoothers.ring_basis import SHARP_WEIGHT
from tss_ray.smoothers.rings import Rings, usual_band

CPU = torch.device("cpu")
SHAPES = [(1, 12, 12), (3, 9, 14), (2, 17, 8), (1, 13, 13)]
IMAGES = {
    "texture": speckle(3, 14, 17),
    "checkers": torch.tensor(np.indices((1, 15, 15)).sum(axis=0) % 2).float(),
    "pixel": torch.zeros(16 * 16).index_fill(0, torch.tensor([4 * 16 + 11]), 1).view(1, 16, 16),
    "white": torch.ones(1, 12, 12),
    "blob": blob(20, 13),
}


def stream():
    return NoiseStream(np.random.SeedSequence(0), CPU)


def orbit_at(rings, image, degrees):
    attacked = tss.transform(image.expand(len(degrees), -1, -1, -1), rotation=degrees)
    return rings.turn(rings.analyse(attacked), -torch.from_numpy(np.deg2rad(degrees)))


@pytest.mark.parametrize("band", [0.45, 1])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_norm_is_just_above_a_dense_svds_and_synthesis_is_the_transpose(shape, band):
    rings = Rings(shape, band, CPU)
    pixels = torch.eye(int(np.prod(shape))).view(-1, *shape)
    dense = rings.analyse(pixels).flatten(1)
    assert 1 <= rings.norm / torch.linalg.matrix_norm(dense, 2) < 1.1
    values = torch.randn(5, *rings.white.shape[1:], generator=torch.Generator().manual_seed(0)).double()
    back = rings.weight_colours(rings.weight_colours(rings.synthesise(values)))
    assert torch.allclose(back.flatten(1), values.flatten(1) @ dense.T, atol=2e-5)


@pytest.mark.parametrize("band", [0.6, 0.3, 0.19])
@pytest.mark.parametrize("sides", [(22, 22), (23, 27), (28, 21)])
def test_no_change_moves_the_rings_more_than_its_blur_allows(sides, band):
    rings, size = Rings((1, *sides), band, CPU), sides[0] * sides[1]
    dense = rings.analyse(torch.eye(size).view(-1, 1, *sides)).flatten(1).numpy()
    blur = np.kron(*(triangle_filter(side, rings._blur_stride) for side in sides))
    worst = np.linalg.eigvalsh(dense.T @ np.linalg.solve(blur.T @ blur + SHARP_WEIGHT**2 * np.eye(size), dense))[-1]
    assert blur.min() >= 0 and 1 <= rings._norm_under_blur / np.sqrt(worst) < 1.1


def test_gradients_pass_through_both_directions():
    rings, image = Rings((3, 9, 12), 1, CPU), speckle(3, 9, 12)[None].requires_grad_()
    direction, weights = torch.randn(2, *image.shape, generator=torch.Generator().manual_seed(0))
    (rings.synthesise(rings.analyse(image)) * weights).sum().backward()
    expected = (rings.synthesise(rings.analyse(direction)) * weights).sum()
    assert (image.grad * direction).sum() == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_turning_is_an_orthogonal_group_that_leaves_white_alone(shape):
    rings, (first, second) = Rings(shape, 1, CPU), torch.tensor([[0.3, -2.0, 9.0], [1.1, 0.4, -3.0]]).double()
    values = torch.randn(3, *rings.white.shape[1:], generator=torch.Generator().manual_seed(0)).double()
    once = rings.turn(values, first)
    assert torch.allclose(once.flatten(1).norm(dim=1), values.flatten(1).norm(dim=1), rtol=1e-13, atol=0)
    assert torch.allclose(rings.turn(once, second), rings.turn(values, first + second), rtol=0, atol=1e-12)
    assert torch.allclose(rings.turn(rings.white, first), rings.white.expand_as(values), rtol=0, atol=1e-13)


def test_turning_follows_the_image():
    rings, image = Rings((1, 24, 24), 0.45, CPU), blob(24, 24)
    orbit = orbit_at(rings, image, np.array([10.0, 37, -80, 171]))
    assert (orbit - orbit[0]).flatten(1).norm(dim=1).max() < 0.02 * orbit[0].norm()


def test_the_noise_is_white_where_distances_are_measured(monkeypatch):
    smoother, seen = parse_smoother({"rotation": 5}, {"rotation": 8, "pixel": 0.3}), []
    monkeypatch.setattr(Rings, "synthesise", lambda _, values: seen.append(values.flatten(1)))
    smoother.add_noise(torch.zeros(1, 3, 8, 8), 40_000, stream())
    assert torch.allclose(seen[0].T.cov() / 0.09, torch.eye(seen[0].shape[1]).double(), atol=0.035)


@pytest.mark.parametrize("degrees", [0.0, 23.7, -131.0])
def test_the_deployed_classifier_is_the_one_voted_on(degrees):
    """With the same draws, its input at an attack is a vote's at the anchor (α, c(α))."""
    threat, noise = {"rotation": 180, "brightness": 0.2}, {"rotation": 8, "brightness": 0.1, "pixel": 0.2}
    smoother, image, model = parse_smoother(threat, noise), IMAGES["texture"], Recorder()
    attacked = tss.transform(image, rotation=degrees, brightness=0.15)
    tss.SmoothedClassifier(model, threat, noise, samples=6, seed=4)(attacked[None])
    anchor = {"rotation": np.array([degrees]), "brightness": np.array([0.15])}
    values = orbit_at(smoother.rings(image), image, anchor["rotation"])
    same = NoiseStream.for_image(attacked, 4, CPU, "predict")
    voted = smoother.vote_inputs(VoteSites.on(image, anchor, np.array([6]), values), same)
    assert torch.allclose(model.batches[0], voted, atol=1e-5) and voted.std(dim=0).max() > 0.05


def test_the_angle_is_drawn_in_degrees():
    smoother = parse_smoother({"rotation": 5}, {"rotation": "8°", "pixel": 1e-4})
    seen = smoother.add_noise(blob(24, 24)[None], 3000, stream())[:, 0]
    offsets = torch.arange(24) - 11.5
    angles = torch.atan2((seen.sum(dim=2) * offsets).sum(dim=1), (seen.sum(dim=1) * offsets).sum(dim=1)).rad2deg()
    assert angles.std() == pytest.approx(8, rel=0.05)


@pytest.mark.parametrize("sigma", [0.02, 50])  # short steps, and the longest
@pytest.mark.parametrize("span", [(-3, 4), (87.3, 91), (20, 33)])
@pytest.mark.parametrize("name", IMAGES)
@pytest.mark.slow
def test_every_attack_is_as_near_to_each_anchor_as_its_bound_assumes(name, span, sigma):
    image, smoother = IMAGES[name], parse_smoother({"rotation": span}, {"rotation": 20, "pixel": sigma, "band": 0.8})
    cells, rings = SteeredCells.of(image, smoother), smoother.rings(image)
    (axis,), anchors = cells.axes["rotation"], Anchors(cells)
    degrees = np.concatenate([np.random.default_rng(0).uniform(*span, 400), span, axis.centres])
    own, orbit = np.searchsorted(axis.highs, degrees), orbit_at(rings, image, degrees).flatten(1)
    for level in range(len(anchors.window_radii)):
        values = anchors.values(anchors.near(np.arange(len(axis.centres)), level))
        true = (values.flatten(1)[:, None] - orbit).norm(dim=2).numpy()
        bound = cells.orbit.distances(values)[:, own]
        assert np.all(true <= bound)
    assert np.median(bound - true - cells.orbit.spreads[own]) < 0.01  # and is no looser than a cell is wide


@pytest.mark.parametrize("band", [1, 0.33])
def test_the_bound_covers_the_orbits_distance_from_each_chord(band):
    """Distances are taken at a step's ends, which would hide a missing term that is smaller than the step."""
    for image in IMAGES.values():
        smoother = parse_smoother({"rotation": [-2.1, 9]}, {"rotation": 50, "pixel": 50, "band": band})
        cells, rings = SteeredCells.of(image, smoother), smoother.rings(image)
        (axis,) = cells.axes["rotation"]
        starts, ends = (orbit_at(rings, image, each) for each in (axis.lows, axis.highs))
        for share in (0.2, 0.5, 0.7):
            inner = orbit_at(rings, image, axis.lows + share * (axis.highs - axis.lows))
            assert np.all((inner - starts.lerp(ends, share)).flatten(1).norm(dim=1).numpy() <= cells.orbit.chord_errors)


def test_the_usual_band_falls_with_the_size():
    assert [usual_band(side) for side in (8, 28, 32, 224, 448)] == [0.45, 0.45, 0.43, 0.19, 0.095]
