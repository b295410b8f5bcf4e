"""The path, its cells and the paper's bound, against distances measured with the float64 reference warp."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tss_ray as tss
from support.toys import blob, speckle
from tss_kernels import geometry, reference
from tss_ray.certificates.bounds import interpolation
from tss_ray.certificates.pooled.cells import Cells
from tss_ray.smoothers import parse_smoother
from tss_ray.transformations.registry import BUILT_IN

CHECKERS = torch.tensor(np.indices((1, 7, 10)).sum(axis=0) % 2).float()
IMAGES = {"speckle": speckle(3, 8, 11), "checkers": CHECKERS, "blob": blob(13, 9)}
THREATS = [("rotation", (-35, 20)), ("rotation", (88, 93)), ("scaling", (0.6, 1.0)), ("scaling", (1.0, 1.7))]
everywhere = pytest.mark.parametrize(
    ("name", "key", "span"), [(name, *threat) for name in IMAGES for threat in THREATS]
)


def poses(image, key, values):
    return BUILT_IN[key].poses(np.asarray(values, dtype=float), *image.shape[1:])


def warps(image, key, values):
    return reference.warp(image.double().numpy(), poses(image, key, values), key == "rotation").reshape(len(values), -1)


def awkward_values(image, key, span, count):
    """Random values, the ends, and every jump with its two neighbouring floats."""
    jumps = (
        np.concatenate([geometry.scaling_jumps(side) for side in image.shape[1:]]) if key == "scaling" else np.zeros(0)
    )
    values = [
        np.random.default_rng(0).uniform(*span, count),
        span,
        jumps,
        np.nextafter(jumps, 0),
        np.nextafter(jumps, 2),
    ]
    values = np.concatenate(values)
    return values[(values >= span[0]) & (values <= span[1])]


@everywhere
def test_every_attack_is_as_near_to_the_centres_of_its_piece_as_the_ceilings_assume(name, key, span):
    image, sigma = IMAGES[name], 0.5
    cells = Cells.of(image, parse_smoother({key: span}, {"pixel": sigma}))
    (path,) = cells.axes[key]
    assert path.width <= 1 / 16
    piece = np.repeat(np.arange(len(cells.piece_sizes)), cells.piece_sizes)
    voted = tss.transform(image.expand(len(piece), -1, -1, -1), **{key: path.centres}).flatten(1).numpy()
    values = awkward_values(image, key, span, 60)
    for value, attacked in zip(values, warps(image, key, values), strict=True):
        same_rows_visible = (poses(image, key, path.centres)[:, 2:] == poses(image, key, [value])[:, 2:]).all(axis=1)
        own = np.where(same_rows_visible, np.abs(np.clip(value, path.lows, path.highs) - value), 9).argmin()
        assert path.lows[own] - 1e-12 <= value <= path.highs[own] + 1e-12
        rows = np.flatnonzero(piece == piece[own])
        allowed = (np.abs(rows - own) * path.width + path.slack) * sigma
        assert np.all(np.linalg.norm(voted[rows] - attacked, axis=1) <= allowed)


@everywhere
@pytest.mark.slow
def test_the_path_length_is_just_above_the_true_length(name, key, span):
    image = IMAGES[name]
    pieces = BUILT_IN[key].pieces(span, *image.shape[1:])
    frames = [warps(image, key, np.linspace(*piece, 600)) for piece in pieces]
    true = sum(np.linalg.norm(np.diff(each, axis=0), axis=1).sum() for each in frames)
    assert 1 <= tss.path_length(image, {key: span}) / true <= 1.06


@given(
    shape=st.tuples(st.integers(1, 2), st.integers(2, 9), st.integers(2, 9)),
    key=st.sampled_from(["rotation", "scaling"]),
    start=st.floats(0.3, 2),
    seed=st.integers(0, 99),
)
def test_no_step_is_longer_than_its_bound(shape, key, start, seed):
    image = speckle(*shape, seed=seed).round()
    span = (100 * start, 100 * start + 8) if key == "rotation" else (start, start * 1.15)
    for arc in BUILT_IN[key].arcs(image, span):
        marks = np.linspace(0, arc.length, 120)
        moves = np.linalg.norm(np.diff(warps(image, key, arc.values_at(marks)), axis=0), axis=1)
        assert np.all(moves <= np.diff(marks) + 1e-12)


def test_pieces_hold_every_float_and_an_end_on_a_jump_covers_both_sides():
    pieces = BUILT_IN["scaling"].pieces((0.8, 1.0), 11, 11)
    assert all(np.nextafter(one[1], 2) == other[0] for one, other in itertools.pairwise(pieces))
    assert [(round(low, 9), round(high, 9)) for low, high in pieces] == [(0.8, 0.8), (0.8, 1), (1, 1)]
    assert BUILT_IN["scaling"].pieces((0.85, 1 - 1e-10), 11, 11)[-1][0] == 1


@everywhere
@pytest.mark.parametrize(("anchors", "steps"), [(2, 2), (4, 300), (60, 3), (60, 300)])
@pytest.mark.slow
def test_the_interpolation_bound_is_above_brute_force(name, key, span, anchors, steps):
    image = IMAGES[name]
    fixed = warps(image, key, interpolation.anchor_values(BUILT_IN[key], span, *image.shape[1:], anchors))
    attacked = warps(image, key, awkward_values(image, key, span, 300))
    furthest = np.linalg.norm(attacked[:, None] - fixed, axis=2).min(axis=1).max()
    bound = tss.interpolation_bound(image, {key: span}, anchors=anchors, steps=steps)
    assert furthest <= bound
    if (anchors, steps, span) == (60, 300, (-35, 20)):
        assert bound < 3 * furthest


def test_bounds_are_cached_by_image_and_grid_and_a_damaged_entry_is_not_believed(tmp_path, monkeypatch):
    monkeypatch.setenv("TSS_CACHE", str(tmp_path))
    computed, compute = [], interpolation.bound
    monkeypatch.setattr(interpolation, "bound", lambda *given: computed.append(1) or compute(*given))

    def bound(image=CHECKERS, degrees=10, anchors=5, steps=9):
        return tss.interpolation_bound(image, {"rotation": degrees}, anchors, steps)

    first = bound()
    assert bound() == first and len(computed) == 1
    (entry,) = tmp_path.glob("bounds/*/*")
    entry.write_text(f"0.0 {entry.read_text().split()[1]}")
    assert bound() == first and len(computed) == 2
    assert len({first, bound(image=CHECKERS / 2), bound(degrees=11), bound(anchors=6), bound(steps=10)}) == 5
