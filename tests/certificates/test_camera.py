"""The camera certificate, from its loss lower bounds to its verdicts."""

import math
import pickle

import numpy as np
import pytest
import torch
from scipy.special import ndtr
from torch import nn

import tss_ray as tss
from support.camera import FixedDraws, camera, harsh_frames, vote_input
from support.simulation import SimulatedVoter, settled
from support.toys import Recorder, always_right
from tss_ray.certificates.camera.method import Camera, _AnchoredTest
from tss_ray.certificates.certifier import Certifier
from tss_ray.certificates.counterexample import CounterexampleTest
from tss_ray.certificates.options import Options
from tss_ray.errors import InputError
from tss_ray.models.classifier import Classifier
from tss_ray.sampling.loop import run_alone
from tss_ray.sampling.sample_requests import Block, SampleRequest, block_groups
from tss_ray.sampling.streams import NoiseStream

GRAY = torch.full((1, 48, 48), 0.5)
NOISE = {"rotation": 3, "pixel": 0.02, "view": 12}


def ramp(shape=(1, 48, 48)):
    """It brightens to the right, so a view's slopes tell its angle and zoom, and its mean tells its shift."""
    return torch.linspace(0.1, 0.9, shape[2]).expand(shape).contiguous()


class Reads(nn.Module):
    """Class 0 where a measure of the input lies in a range."""

    def __init__(self, measure, low, high):
        super().__init__()
        self.measure, self.low, self.high = measure, low, high

    def forward(self, images):
        values = self.measure(images)
        inside = (values > self.low) & (values < self.high)
        return torch.stack([inside, ~inside], dim=1).float()


def slopes(images):
    down, right = (torch.arange(side) - (side - 1) / 2 for side in images.shape[2:])
    planes = images.mean(dim=1)
    return planes.mean(dim=2) @ down / (down @ down), planes.mean(dim=1) @ right / (right @ right)


def angle(images):
    down, right = slopes(images)
    return torch.atan2(-down, right).rad2deg()


def steepness(images):
    return torch.hypot(*slopes(images))


def mean(images):
    return images.mean(dim=(1, 2, 3))


def test_all_three_verdicts_and_a_witness_that_fools_the_deployed_classifier():
    model = Reads(angle, -40, 20)
    frame = ramp((4, 50, 64))
    noise = NOISE | {"view": [10, 14]}
    assert tss.certify(model, frame, 0, {"geometry": "camera", "rotation": [-30, 10]}, noise).verdict == "certified"
    short = tss.certify(model, frame, 0, {"geometry": "camera", "rotation": [-30, 10]}, noise, max_samples=60)
    assert short.verdict == "undecided"

    threat = {"geometry": "camera", "rotation": 30}
    refuted = tss.certify(model, frame, 0, threat, noise, radius="rotation", max_samples=20_000)
    assert refuted.verdict == "refuted"
    assert refuted.witness["geometry"] == "camera" and 20 < refuted.witness["rotation"] <= 30
    assert 17 < refuted.radius <= 20
    deployed = tss.SmoothedClassifier(model, threat, noise, seed=0)
    assert deployed.predict(torch.stack([frame, tss.transform(frame, **refuted.witness)])) == [0, 1]


@pytest.mark.parametrize(
    "key, allowed, scale, measure, mild, harsh",
    [
        ("rotation", [0, 12], 3, angle, 6, 11),
        ("scaling", [1, 1.3], 0.04, steepness, 1.15, 1.28),
        ("shift", {"right": [0, 0.08]}, 0.01, mean, (0, 0.04), (0, 0.075)),
        ("brightness", [0, 0.2], 0.03, mean, 0.1, 0.19),
        ("contrast", [1, 1.3], 0.04, mean, 1.15, 1.28),
    ],
)
def test_no_key_is_ignored(key, allowed, scale, measure, mild, harsh):
    """The model is wrong only from `harsh` on, which is near the far end of the range."""
    threat = {"geometry": "camera", key: allowed}
    noise = {key: scale, "pixel": 0.005, "view": 12}
    frame = ramp()
    smoother = camera(threat, **noise)

    def reading(value):
        return float(measure(smoother.without_noise(tss.transform(frame, geometry="camera", **{key: value})[None])))

    model = Reads(measure, *sorted([reading(harsh), reading(harsh) + 100 * (reading(mild) - reading(harsh))]))
    assert tss.certify(model, frame, 0, threat, noise).verdict != "certified"
    assert tss.certify(model, frame, 0, smoother.threat.times(0.5), noise).verdict == "certified"


def loses_half_at_a_corner(key):
    """A smoother, the corner, and the win rate of a vote for a classifier that wins exactly half there.

    The classifier reads the total shift or offset, of the draws on which the attack moves it most.
    """
    if key == "shift":
        smoother = camera({"scaling": [3, 3], "shift": {"right": [0, 0.02]}}, shift=0.02, view_blur=1.2)
        return smoother, lambda shift, **others: ndtr(3 * (0.02 - shift[:, 1]) / 0.02)
    if key == "brightness":
        smoother = camera({"contrast": [3, 3], "brightness": [0, 0.1]}, brightness=0.1)
        return smoother, lambda brightness, **others: ndtr(3 * (0.1 - brightness) / 0.1)
    smoother = camera({"rotation": [0, 9]}, rotation=3)
    return smoother, lambda rotation, **others: ndtr((9 - rotation) / 3)


@pytest.mark.parametrize("key", ["shift", "brightness", "rotation"])
def test_a_cell_where_the_label_wins_exactly_half_clears_less_often_than_alpha(key):
    smoother, win_rate = loses_half_at_a_corner(key)
    cells = Camera(torch.full((1, 96, 96), 0.5), smoother, Options()).cells
    everywhere = np.arange(cells.count)
    win_rates = win_rate(**cells.points(everywhere))
    bounds = cells.loss_lower_bounds.ravel()
    from_the_corner = bounds[len(bounds) // 2 :][: cells.count]
    assert np.all(from_the_corner <= 1 - win_rates[::-1][: len(from_the_corner)])

    random = np.random.default_rng(0)
    alpha, trials, cleared = 0.1, 100, 0
    for _ in range(trials):
        evidence = cells.evidence(alpha)
        for _ in range(5):
            wins = random.binomial(1, win_rates)
            evidence.add(everywhere, wins, 1 - wins)
        cleared += evidence.cleared[-1]
    assert cleared < alpha * trials


@pytest.mark.parametrize("key", ["shift", "brightness"])
def test_an_attack_moves_the_real_input_as_the_simulated_classifier_assumes(key):
    """At a zoom or a gain of 3, a third of a σ of attack does what a whole σ of the noise does."""
    smoother, _ = loses_half_at_a_corner(key)
    frame = ramp((1, 96, 96))
    fixed, value = ({"scaling": 3}, np.array([0, 0.02])) if key == "shift" else ({"contrast": 3}, 0.1)
    by_attack = tss.transform(frame, geometry="camera", **fixed, **{key: value / 3})
    by_noise = tss.transform(frame, geometry="camera", **fixed)
    assert torch.allclose(
        smoother.add_noise(by_attack[None], 1, FixedDraws(smoother, {})),
        smoother.add_noise(by_noise[None], 1, FixedDraws(smoother, {key: value})),
        atol=1e-5,
    )


def test_the_loss_lower_bound_pays_for_bad_draws_aliasing_and_the_good_draws_extremes():
    threat = {"scaling": [1, 1.2], "shift": {"down": 0.01}, "contrast": [1, 1.5], "brightness": 0.02}
    smoother = camera(threat, scaling=0.1, shift=0.02, contrast=0.2, brightness=0.1, pixel=0.5, view_blur=0.8)
    method = Camera(harsh_frames((1, 64, 64))["white noise"], smoother, Options())
    cells = method.cells
    half_widths = {key: float(np.max(axes[0].highs - axes[0].lows)) / 2 for key, axes in cells.axes.items()}
    gaps = [
        math.log(1.2) / len(cells.axes["scaling"][0].centres) / 2 / 0.1,
        math.log(1.5) / len(cells.axes["contrast"][0].centres) / 2 / 0.2,
        half_widths["shift"] * 1.2 * math.exp(2.75 * 0.1) / 0.02,
        half_widths["brightness"] * 1.5 * math.exp(2.75 * 0.2) / 0.1,
        cells.pixel_gap,
    ]
    assert 0 < method.distance / 0.5 <= cells.pixel_gap
    assert 0.01 < cells.bad_chance <= 0.02
    expected = ndtr(torch.special.ndtri(torch.tensor(0.5 - cells.bad_chance).double()).item() - math.hypot(*gaps))
    assert cells.own_loss_lower_bound == pytest.approx(expected, rel=1e-6)


def test_votes_on_attacked_frames_are_no_evidence():
    """Anchors lose just enough to be challenged and never cleared, and every challenge wins."""

    def win_rate(rotation, anchors=None):
        return np.full(len(rotation), 1.0 if anchors is None else 0.4)

    smoother = camera({"rotation": 1}, rotation=5)
    voter = SimulatedVoter(win_rate, budget=5000)
    counterexamples = CounterexampleTest(voter, smoother.threat, 0, 0.001)
    assert settled(Camera(GRAY, smoother, Options()).prove(voter, counterexamples, 0)).verdict == "undecided"


def test_no_number_of_wins_on_attacked_frames_clears_a_cell():
    smoother = camera({"rotation": 1}, rotation=5)
    cells = Camera(GRAY, smoother, Options()).cells
    test = _AnchoredTest(SimulatedVoter(None, budget=5000), cells, 0, 0.001, smoother.anchors_at)
    test.start(cells)
    test.count_at_centres(np.arange(cells.count), np.full(cells.count, 1000), np.zeros(cells.count, dtype=np.int64))
    assert test.reachable and not test.e_process.cleared.any()
    with pytest.raises(ValueError, match="no evidence"):
        test.start(cells)


def test_a_draw_that_zooms_in_too_far_for_the_kernel_is_answered():
    smoother = camera({"scaling": 0.1}, view=2, view_blur=0.3, scaling=0.3)
    frame = GRAY[:, :9, :9]
    drawn = {"scaling": 1.5}
    assert smoother.add_noise(frame[None], 1, FixedDraws(smoother, drawn)).isfinite().all()
    assert vote_input(smoother, frame, {"scaling": 1.1}, drawn).isfinite().all()


@pytest.mark.parametrize(
    "side, zooms, noise, message",
    [
        (24, [3.8, 4], {"view": 16, "view_blur": 0.3}, "blur of 0.0.*use a larger frame"),
        (800, [0.25, 0.3], {"view": 1}, "blur of .*use a smaller frame"),
    ],
)
def test_good_draws_beyond_the_kernels_limits_are_refused(side, zooms, noise, message):
    with pytest.raises(InputError, match=message):
        Camera(torch.zeros(1, side, side), camera({"scaling": zooms}, scaling=0.05, **noise), Options()).forecast()


def test_a_frame_that_aliases_too_much_is_not_certified_by_the_plan_of_a_smooth_one():
    smoother = camera({"rotation": 20}, view=24, rotation=4, pixel=0.01)
    classifier = Classifier(always_right(), "cpu")
    certifier = Certifier(classifier, smoother, Options())
    frames = [GRAY, harsh_frames((1, 48, 48))["checkerboard"], GRAY * 0.9]
    first, aliasing, last = (run_alone(classifier, certifier.certify(frame, 0)) for frame in frames)
    assert (first.verdict, aliasing.verdict, last.verdict) == ("certified", "undecided", "certified")
    assert "noise is too small" in aliasing.reason
    assert first.samples == last.samples < 150


def test_the_deployed_classifier_draws_the_noise_that_the_bounds_assume():
    frame = ramp()
    for key, scale, measure in [
        ("rotation", 3, angle),
        ("scaling", 0.05, lambda images: steepness(images).log()),
        ("contrast", 0.1, lambda images: mean(images).log()),
        ("brightness", 0.04, mean),
        ("shift", 0.01, lambda images: mean(images) / 0.8 * 47 / 48),
        ("pixel", 0.03, lambda images: images[:, 0, 3, 4]),
    ]:
        recorder = Recorder()
        noise = {"pixel": 0.0001, "view": 12} | {key: scale}
        tss.SmoothedClassifier(recorder, {"geometry": "camera", "rotation": 0}, noise, seed=0)(frame[None])
        assert float(measure(recorder.inputs).std()) == pytest.approx(scale, rel=0.08), key


def test_frames_that_share_a_batch_get_the_inputs_that_each_would_get_alone():
    smoother = camera({"rotation": 20, "brightness": 0.1}, rotation=3, brightness=0.1, shift=0.01)
    cpu = torch.device("cpu")

    def request(index, frame, anchored):
        points = {"rotation": np.array([5.0, -9.0]) * index, "brightness": np.array([0.1, -0.02]) / index}
        block = Block(
            points, np.array([index, 2]), index + 2, anchors=smoother.anchors_at(points) if anchored else None
        )
        return SampleRequest(frame, [block], smoother, NoiseStream.for_image(frame, 0, cpu))

    frames = {1: ramp(), 2: harsh_frames((1, 48, 48))["white noise"]}
    for anchored in (True, False):
        (together,) = block_groups([request(*each, anchored) for each in frames.items()], cpu)
        alone = [next(block_groups([request(*each, anchored)], cpu)).inputs(cpu) for each in frames.items()]
        assert torch.equal(together.inputs(cpu), torch.cat(alone))


def test_the_classifier_of_a_noise_never_changes():
    """Stored classifiers hold the noise and not the scale, so another way to choose it would change them."""
    five_axes = {"rotation": 5, "scaling": 0.05, "shift": 0.012, "contrast": 0.1}
    assert camera({"rotation": 1}, 224, rotation=5, view_blur=0.62).field((896, 896)).scale == 211 / 64
    assert camera({"rotation": 1}, 224, view_blur=0.62, **five_axes).field((896, 896)).scale == 194 / 64


def test_a_saved_classifier_keeps_its_view():
    threat = {"geometry": "camera", "shift": "2%"}
    deployed = tss.SmoothedClassifier(
        Reads(mean, 0, 0.5), threat, {"shift": "1%", "pixel": 0.02, "view": [8, 10]}, samples=64, seed=0
    )
    shares = deployed(ramp()[None])
    assert 0.2 < shares[0, 0] < 0.8
    assert torch.equal(pickle.loads(pickle.dumps(deployed))(ramp()[None]), shares)


@pytest.mark.parametrize(
    "threat, noise, message",
    [
        ({"shift": 2}, {"shift": 0.01}, "share of the frame's shorter side.*not pixels"),
        ({"shift": 0.5}, {"shift": 0.01}, "not pixels"),
        ({"shift": "0.1px"}, {"shift": 0.01}, "not pixels"),
        ({"shift": 0.02}, {"shift": 2}, "noise.shift.*not pixels"),
        ({"shift": 0.02}, {"shift": "0.05px"}, "noise.shift.*not pixels"),
        ({"rotation": 5, "scaling": 0.1}, {}, "noise.scaling is missing"),
        ({"rotation": 5, "shift": {"right": 0.01}}, {}, "noise.shift is missing"),
        ({"rotation": 5, "brightness": 0.1}, {}, "noise.brightness is missing"),
        ({"rotation": 5}, {"pixel": None}, "noise.pixel is missing"),
        ({"rotation": 5}, {"view": None}, "noise.view is missing"),
        ({"rotation": 5}, {"view": 48}, "48 × 48 is too small a frame"),
        ({"rotation": 5}, {"view": [1, 2, 3]}, "noise.view.*one side"),
        ({"rotation": 5}, {"view_blur": 0.01}, "noise.view_blur.*at least"),
        ({"rotation": 5}, {"blur": 1}, "noise.blur cannot be used"),
        ({"rotation": 5}, {"band": 0.5}, "noise.band needs threat.geometry: paper"),
        ({"brightness": 0.1}, {"brightness": {"distribution": "laplace", "scale": 1}}, "must be Gaussian"),
        ({"rotation": 5, "l2": 0.1}, {}, "threat.l2"),
        ({"rotation": 5, "bits": 8}, {}, "threat.bits"),
        ({"rotation": 5, "clip": True}, {}, "threat.clip"),
        ({"rotation": 5, "shear": 2}, {}, "no shear"),
        ({"rotation": 5, "padding": "black"}, {}, "padding"),
        ({"scaling": [0.1, 1]}, {"scaling": 0.1}, "threat.scaling.*within"),
    ],
)
def test_what_the_proof_does_not_cover_is_refused(threat, noise, message):
    with pytest.raises(InputError, match=message):
        tss.certify(always_right(), GRAY, 0, {"geometry": "camera"} | threat, NOISE | noise)


def test_the_camera_geometry_is_never_implied():
    with pytest.raises(InputError, match=r"noise\.view needs threat\.geometry: camera"):
        tss.certify(always_right(), GRAY, 0, {"rotation": 5}, NOISE)
    with pytest.raises(InputError, match="not in pixels"):
        tss.transform(GRAY, geometry="camera", shift=(3, 0))
    with pytest.raises(InputError, match="no path"):
        tss.path_length(GRAY, {"geometry": "camera", "rotation": 5})
    with pytest.raises(InputError, match="method: paper has no certificate"):
        tss.certify(always_right(), GRAY, 0, {"geometry": "camera", "rotation": 5}, NOISE, method="paper")
