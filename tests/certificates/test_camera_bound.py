"""The distance that the camera certificate's pixel noise must cover, against true distances."""

import itertools
import math

import numpy as np
import pytest
import torch
from scipy import ndimage

import tss_ray as tss
from support.camera import FixedDraws, camera, harsh_frames, vote_input
from tss_kernels import affine
from tss_ray.certificates.camera.aliasing import AliasBound, _far_sums, tabulated_aliases, theta
from tss_ray.certificates.camera.distance import DistanceBound, _cut_off_weight, distance_bound
from tss_ray.certificates.camera.spectrum import Spectrum
from tss_ray.certificates.witness_search import grid
from tss_ray.sampling.votes import pick, size_of
from tss_ray.transformations.camera import warp_matrices

CPU = torch.device("cpu")
EVERYTHING = {
    "rotation": [-10, 25],
    "scaling": [0.9, 1.15],
    "shift": {"down": [0.0, 0.06], "right": [-0.04, 0.02]},
    "brightness": [-0.1, 0.3],
    "contrast": [0.8, 1.3],
}
EVERY_NOISE = {"rotation": 4, "scaling": 0.03, "shift": 0.01, "brightness": 0.05, "contrast": 0.05}


def bound_for(smoother, frame):
    return distance_bound(smoother.threat, smoother.field(frame.shape), CPU)(frame)


def rotation(degrees):
    return affine.matrices({"rotation": np.array([float(degrees)])})[0, :, :2]


def matched(attack, drawn, anchor):
    """The draws that give a vote at the anchor the total pose that these draws give the attack."""

    def total(point):
        zoom = math.log(point.get("scaling", 1)) + drawn.get("scaling", 0)
        return point.get("rotation", 0) + drawn.get("rotation", 0), zoom

    angle, log_zoom = total(attack)
    log_gain = math.log(attack.get("contrast", 1)) + drawn.get("contrast", 0)
    moved = np.subtract(attack.get("shift", (0, 0)), anchor.get("shift", (0, 0)))
    return {
        "rotation": angle - anchor.get("rotation", 0),
        "scaling": log_zoom - math.log(anchor.get("scaling", 1)),
        "shift": drawn.get("shift", 0) + math.exp(log_zoom) * rotation(-angle) @ moved,
        "contrast": log_gain - math.log(anchor.get("contrast", 1)),
        "brightness": drawn.get("brightness", 0)
        + math.exp(log_gain) * (attack.get("brightness", 0) - anchor.get("brightness", 0)),
    }


def stays_inside(field, drawn):
    """Whether every pixel that the view weighs lies in the frame, by the definition."""
    scale = field.scale * math.exp(-drawn.get("scaling", 0))
    shift = -np.multiply(drawn.get("shift", (0, 0)), min(field.frame) / field.scale)
    corners = np.array(list(itertools.product((-0.5, 0.5), repeat=2))) * (np.array(field.view) - 1)
    reach = np.abs(scale * (corners + shift) @ rotation(drawn.get("rotation", 0)).T).max(axis=0)
    return bool(np.all(reach + 5.5 * field.blur * scale <= np.array(field.frame) / 2))


def draws_at_the_edge(smoother, field):
    """Good draws: the largest zoom and gain, and the widest and the most turned views that stay inside."""
    noise = smoother.noise
    largest = {"scaling": math.log(field.largest_zoom), "contrast": math.log(field.largest_gain), "brightness": 0.1}
    yield {key: value for key, value in largest.items() if key in noise.keys}
    for direction in ({"scaling": -1}, {"rotation": -1, "shift": np.array([1, -1]), "contrast": 0.3}):
        steps = {key: sign * noise.scale(key) for key, sign in direction.items() if key in noise.keys}
        candidates = [{key: size * step for key, step in steps.items()} for size in np.linspace(6, 0, 61)]
        yield next(drawn for drawn in candidates if stays_inside(field, drawn))


def largest_true_distance(smoother, frame):
    threat = smoother.threat
    corners = grid(threat, levels=2)
    attacks = [threat.witness(pick(corners, index)) for index in range(size_of(corners))]
    distances = []
    for drawn in draws_at_the_edge(smoother, smoother.field(frame.shape)):
        for attack, anchor in zip(attacks, reversed(attacks), strict=True):
            attacked = tss.transform(frame, **attack)
            deployed = smoother.add_noise(attacked[None], 1, FixedDraws(smoother, drawn))[0]
            vote = vote_input(smoother, frame, anchor, matched(attack, drawn, anchor))
            distances.append(float((deployed.double() - vote.double()).norm()))
    return max(distances)


def test_the_attack_is_scipys_spline_with_the_shift_in_the_scene():
    frame = harsh_frames((2, 20, 26))["white noise"].double()
    attack = {"rotation": 20, "scaling": 0.8, "shift": (0.1, -0.05), "brightness": 0.1, "contrast": 1.2}
    linear = rotation(20) / 0.8
    centre = np.array([9.5, 12.5])
    offset = centre - linear @ centre - 20 * np.array([0.1, -0.05])
    planes = [ndimage.affine_transform(plane, linear, offset, order=5, mode="mirror") for plane in frame.numpy()]
    assert np.allclose(tss.transform(frame, geometry="camera", **attack), 1.2 * (np.stack(planes) + 0.1), atol=1e-9)


def test_poses_move_the_picture_the_same_way_as_in_the_affine_geometry():
    frame = torch.zeros(1, 21, 21)
    frame[0, 6, 10] = 1
    for affine_attack, camera_attack in [
        ({"rotation": 90}, {"rotation": 90}),
        ({"scaling": 2}, {"scaling": 2}),
        ({"shift": (2, -3)}, {"shift": (2 / 21, -3 / 21)}),
    ]:
        expected = tss.transform(frame, geometry="affine", **affine_attack).argmax()
        assert tss.transform(frame, geometry="camera", **camera_attack).argmax() == expected


@pytest.mark.parametrize("shape, view", [((1, 48, 48), 10), ((2, 45, 70), [8, 14])])
def test_poses_add_at_every_corner_of_a_lopsided_threat(shape, view):
    """The frame is smooth, so the bound is small, and a wrong sign, order, centre or unit would pass it by far."""
    frame = torch.from_numpy(
        ndimage.gaussian_filter(np.random.default_rng(1).normal(size=shape), (0, 2, 2), mode="mirror")
    )
    frame = (0.5 + frame).float()
    smoother = camera(EVERYTHING, view, view_blur=0.8, **EVERY_NOISE)
    assert largest_true_distance(smoother, frame) <= bound_for(smoother, frame) < 1e-3


@pytest.mark.parametrize(
    "threat, noise",
    [
        ({"rotation": [5, 40]}, {"rotation": 3}),
        ({"scaling": [1, 1.5]}, {"scaling": 0.08}),
        ({"scaling": [0.6, 1]}, {"scaling": 0.03}),
        ({"rotation": [30, 30], "shift": 0.05, "contrast": [1, 3]}, {"shift": 0.01, "contrast": 0.1}),
    ],
)
def test_the_bound_holds_on_small_frames_that_alias_most(threat, noise):
    smoother = camera(threat, view=24, view_blur=0.62, **noise)
    shares = {}
    for name, frame in harsh_frames((1, 64, 72)).items():
        shares[name] = largest_true_distance(smoother, frame) / bound_for(smoother, frame)
    assert max(shares.values()) <= 1, shares
    assert max(shares.values()) > 0.1, "the bound is too loose here for this test to catch a mistake in it"


def stripes_that_alias_to_gray(channels=1):
    """At a zoom of 0.4 their period is one pixel, so an alias and its conjugate add in phase. One channel has them."""
    frame = torch.full((channels, 121, 121), 0.5)
    frame[-1] += torch.cos(0.8 * math.pi * torch.arange(121)) / 2
    return frame


def patch_of_stripes():
    """It lies inside the narrowest view of a good draw, and its mirror images lie beyond the attack's reach."""
    offsets = torch.arange(241) - 120
    window = torch.exp(-((offsets / 25) ** 2))
    return 0.5 + (window[:, None] * window * torch.cos(2 * math.pi * 0.64 * offsets))[None] / 2


@pytest.mark.parametrize(
    "frame, threat, noise",
    [
        (stripes_that_alias_to_gray(channels=2), {"scaling": [0.4, 0.4]}, {"view": 55}),
        (stripes_that_alias_to_gray(), {"scaling": [0.4, 0.4], "contrast": [2, 2]}, {"view": 55, "contrast": 0.3}),
        (patch_of_stripes(), {"scaling": [0.7, 0.7]}, {"view": 61, "scaling": 0.2}),
    ],
    ids=["channels and reach", "both gains", "the drawn zoom"],
)
def test_the_bound_holds_on_frames_that_nearly_reach_it(frame, threat, noise):
    """Most frames stay far under the bound, and would hide the loss of a factor of 2."""
    smoother = camera(threat, **noise)
    assert 0.4 < largest_true_distance(smoother, frame) / bound_for(smoother, frame) <= 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_the_bound_covers_the_attack_on_a_frame_of_any_precision(dtype):
    smoother = camera({"rotation": 10, "brightness": 0.1}, view_blur=1, rotation=3, brightness=0.1)
    frame = torch.full((1, 64, 64), 0.5)
    attack = {"rotation": 5, "brightness": 0.0604}
    attacked = tss.transform(frame.to(dtype), geometry="camera", **attack)
    deployed = smoother.add_noise(attacked[None], 1, FixedDraws(smoother, {}))[0]
    assert (deployed - vote_input(smoother, frame, attack, {})).norm() <= bound_for(smoother, frame)


def test_the_finite_scene_holds_all_that_a_vote_reads_for_a_good_draw():
    smoother = camera({"rotation": [0, 30], "scaling": [0.5, 1], "shift": 0.25}, rotation=1, scaling=0.01, shift=0.01)
    field = smoother.field((100, 160))
    matrices = warp_matrices(grid(smoother.threat, levels=7), side=100)
    corners = np.array([[-49.5, -49.5, 49.5, 49.5], [-79.5, 79.5, -79.5, 79.5], [1, 1, 1, 1]])
    cut_off = 5.5 * field.blur * field.largest_scale / 0.5
    assert np.all(
        np.abs(matrices @ corners).max(axis=(0, 2)) + cut_off <= DistanceBound(smoother.threat, field, CPU)._reach()
    )


@pytest.mark.parametrize("deviation", [0.1, 0.4, 2, 30])
def test_the_weight_beyond_the_cut_off_is_under_its_bound(deviation):
    places = (np.arange(-400, 401) + np.linspace(0, 1, 41)[:, None]) / deviation
    weights = np.exp(-(places**2) / 2) / (deviation * math.sqrt(2 * math.pi))
    whole = weights.sum(axis=1)
    inside = np.where(np.abs(places) < 5.5, weights, 0).sum(axis=1)
    assert 0 < (np.outer(whole, whole) - np.outer(inside, inside)).max() <= _cut_off_weight(deviation)


def test_the_bound_is_infinite_where_the_far_aliases_have_none():
    spectrum = Spectrum.of(torch.ones(1, 8, 8), (4, 4))
    assert AliasBound((0, 0), (0.25, 0.25), least_scale=0.1, blur=0.3, device=CPU)(spectrum) == math.inf


def test_the_bound_covers_an_offset_under_weights_that_do_not_add_up_to_one():
    smoother = camera({"brightness": [0, 5]}, view=20, view_blur=0.4, brightness=1)
    black = torch.zeros(1, 32, 32)
    assert 0.1 < largest_true_distance(smoother, black) <= bound_for(smoother, black)


def test_the_bound_covers_rounding_and_the_cut_off_where_nothing_aliases():
    smoother = camera({"rotation": 30, "brightness": 0.5}, view=12, view_blur=1, rotation=3, brightness=0.1)
    white = torch.ones(3, 80, 80)
    assert 0 < largest_true_distance(smoother, white) <= bound_for(smoother, white) < 1e-3


def true_alias_norm(frequency, alias, angle, zoom, scale, blur, side):
    """Of one alias of the frame cos(frequency · x), over a view that lies inside it. Each sign of it adds a wave."""
    copies = 2 * np.pi * np.array(list(itertools.product(range(-14, 15), repeat=2)))
    moved_down_by = 2 * np.pi * zoom * rotation(angle) @ alias
    points = scale * (np.mgrid[:side, :side].reshape(2, -1).T - (side - 1) / 2)
    values = 0
    for sign in (1, -1):
        frequencies = sign * np.array(frequency) + copies
        weights = (np.sinc(frequencies / (2 * np.pi)) ** 6).prod(axis=1)
        remainders = frequencies - moved_down_by
        amplitudes = weights / weights.sum() / 2 * np.exp(-((blur * scale) ** 2) * (remainders**2).sum(axis=1) / 2)
        kept = amplitudes > 1e-12 * amplitudes.max()
        values = values + np.exp(1j * points @ remainders[kept].T) @ amplitudes[kept]
    return float(np.linalg.norm(values))


@pytest.mark.parametrize("cycles", [(0, 58), (37, -50), (61, 23)])
@pytest.mark.parametrize("angle", [0, 20])
def test_each_alias_is_under_its_own_bound_at_the_ends_of_a_wide_cell(cycles, angle):
    side, blur, zooms = 129, 0.6, (0.72, 0.8)
    frequency = np.array(cycles) * 2 * np.pi / (side - 1)  # so that mirroring continues the stripes
    rows, columns = np.mgrid[:side, :side] - (side - 1) / 2
    frame = torch.from_numpy(np.cos(frequency[0] * rows + frequency[1] * columns))[None]
    spectrum = Spectrum.of(frame, (90, 90))
    least_scale = 2.0
    bound = AliasBound((angle, angle), zooms, least_scale, blur, CPU)
    bounds = bound.tabulated_norms(spectrum).amax(dim=0).numpy()

    shares = []
    for alias, alias_bound in list(zip(tabulated_aliases(), bounds, strict=True))[:12]:
        for zoom in zooms:
            scale = least_scale * zooms[1] / zoom
            shares.append(true_alias_norm(frequency, alias, angle, zoom, scale, blur, side=80) / alias_bound)
    assert 0.25 < max(shares) <= 1, max(shares)


def test_an_alias_that_falls_on_one_pixel_of_a_sharp_view_is_under_its_bound():
    """A dot's alias is narrower than the view's pixels, so its samples can hold far more than its integral does."""
    zoom, scale, blur = 0.3, 10, 0.3
    dot = torch.zeros(1, 121, 121)
    dot[0, 60, 60] = 1
    bounds = AliasBound((0, 0), (zoom, zoom), scale, blur, CPU).tabulated_norms(Spectrum.of(dot, (20, 20)))[0]

    frequencies, step = np.linspace(-30, 30, 6001, retstep=True)
    spline = (
        np.sinc(frequencies / (2 * np.pi)) ** 6 * 120 / (66 + 52 * np.cos(frequencies) + 2 * np.cos(2 * frequencies))
    )
    remainders = frequencies - 2 * np.pi * zoom * tabulated_aliases()[:12, :, None]
    at_the_dot = (np.exp(-((blur * scale * remainders) ** 2) / 2) @ spline * step / (2 * np.pi)).prod(axis=1)
    assert 0.7 < max(at_the_dot / bounds[:12].numpy()) <= 1


@pytest.mark.parametrize("decay, zoom", [(0.3, 1.0), (3.0, 0.7), (1.0, 0.3)])
def test_the_far_aliases_add_up_to_less_than_their_bound_at_any_angle(decay, zoom):
    """Each alias's own bound, by the formula in `_far_sums`, is added over the true lattice."""
    aliases = np.array([n for n in itertools.product(range(-90, 91), repeat=2) if max(map(abs, n)) > 6])
    copies = math.sqrt(theta(4 * math.pi**2 * decay))
    for angle in (0, 8.1, 45):
        smaller, larger = np.sort(np.abs(2 * np.pi * zoom * aliases @ rotation(angle).T), axis=1).T
        factors = np.minimum(copies * (8 / (3 * smaller + 1e-9)) ** 6 + np.exp(-decay * smaller**2 / 32), 1)
        sums = factors @ (copies * (4 / (3 * larger)) ** 6), factors @ np.exp(-decay * larger**2 / 32)
        assert np.all(np.array(sums) <= _far_sums(decay, zoom))


@pytest.mark.parametrize("rate", [0.01, 0.5, 2.5, 30])
def test_theta_bounds_the_sum_at_any_offset(rate):
    sums = np.exp(-rate * (np.arange(-200, 201) + np.linspace(0, 1, 11)[:, None]) ** 2).sum(axis=1)
    assert sums.max() <= theta(rate) * (1 + 1e-15) <= 1.2 * sums.max()


@pytest.mark.parametrize(
    "frame, view, noise",
    [
        ((896, 896), 224, {"rotation": 5}),
        ((200, 300), [40, 70], {"rotation": 10, "scaling": 0.05, "shift": 0.02}),
        ((300, 128), [30, 30], {"scaling": 0.1, "shift": 0.03, "contrast": 0.2}),
    ],
)
def test_bad_draws_are_no_more_common_than_their_bound(frame, view, noise):
    field = camera({"rotation": 0}, view, **noise).field(frame)
    random = np.random.default_rng(0)
    count = 1_000_000
    angles, log_zooms, log_gains = (
        random.normal(0, noise.get(key, 0), count) for key in ("rotation", "scaling", "contrast")
    )
    shifts = random.normal(0, noise.get("shift", 0) * min(frame) / field.scale, (count, 2))
    scales = field.scale * np.exp(-log_zooms)
    rotations = affine.matrices({"rotation": angles})[:, :, :2]
    good = (np.exp(log_zooms) <= field.largest_zoom) & (np.exp(log_gains) <= field.largest_gain)
    for signs in itertools.product((-0.5, 0.5), repeat=2):
        corners = np.einsum("nij,nj->ni", rotations, signs * (np.array(field.view) - 1) + shifts)
        good &= (scales[:, None] * (np.abs(corners) + 5.5 * field.blur) <= np.array(frame) / 2).all(axis=1)
    assert scales[good].max() <= field.largest_scale
    assert 0.75 * field.bad_chance < 1 - good.mean() <= field.bad_chance <= 0.02
