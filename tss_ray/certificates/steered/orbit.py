"""An image's orbit c(α) = T_(−α) P φ(x, α): the ring values of the rotated image, with the rotation undone.

It would be constant if interpolation were perfect. It is held as knots, and a bound on how far it lies from the chord
between each two (docs/steered-certificate.md, "The distance over a cell").
"""

from typing import NamedTuple

import numpy as np
import torch
from torch.linalg import vector_norm
from torch.nn.functional import embedding_bag

from tss_kernels import to_device
from tss_kernels.geometry import Floats
from tss_ray.errors import InputError
from tss_ray.smoothers.rings import Rings
from tss_ray.stats.lattice import Counts

MAX_VALUES = 2**27  # of all knots together: 1 GiB
_MAX_SPLITS = (16, 8)  # of a step in each pass; the second is for steps that stand out, such as those that end at 0°
_ERROR_POWER = 1.5  # a step's chord error grows with this power of its length, as ever more pixels cross a kink
_CPU_VALUES_AT_ONCE = 2**19
_GPU_VALUES_AT_ONCE = 2**25
_MARGIN = 1 + 1e-8  # above float64's error in a sum of 10⁸ squares
_CANCELLATION_MARGIN = 1e-10  # times the squares from which a distance is subtracted; above the error of 10⁵ products
_RING_ROUNDING = 1e-9  # times the knots' norm; far above float64's error in P and T


class Orbit:
    """The orbit over a row of cells, each of which is cut into steps between knots.

    Attributes:
        chord_errors: For each step, a bound on the orbit's distance from the chord, rounding included.
    """

    def __init__(self, image: torch.Tensor, rings: Rings, edges: Floats, tolerance: float, allowance: float) -> None:
        """`edges` are the cells', in degrees. The steps' chord errors aim at `tolerance`. `allowance` is in pixels."""
        weighted_image = rings.weight_colours(image[None])
        steps = _cut_into_steps(weighted_image, rings, edges, tolerance)
        self._first_knots = steps.first_knots
        self._value_shape = rings.white.shape[1:]

        self._knots, bending_errors, self._chord_lengths = _knots(weighted_image, rings, steps.degrees)
        self._mean = self._knots.mean(dim=0)
        self._knots -= self._mean  # so that distances do not cancel
        self._squared_norms = vector_norm(self._knots, dim=1) ** 2

        largest_norm = float(self._mean.norm() + self._squared_norms.max().sqrt())
        rounding = rings.norm * allowance + _RING_ROUNDING * largest_norm
        self.chord_errors = (steps.interpolation_errors + bending_errors) * _MARGIN + rounding
        if not np.isfinite(self.chord_errors).all():
            raise FloatingPointError("the orbit's bound is not a number")

    def means(self, starts: np.ndarray, stops: np.ndarray) -> torch.Tensor:
        """The mean of the knots in each run of cells, from a start to before its stop, as ring values."""
        first_knots = self._first_knots[starts]
        counts = self._first_knots[stops] + 1 - first_knots
        offsets = counts.cumsum() - counts
        members = np.arange(counts.sum()) + (first_knots - offsets).repeat(counts)
        device = self._knots.device
        means = embedding_bag(to_device(members, device), self._knots, to_device(offsets, device))
        return (means + self._mean).view(-1, *self._value_shape)

    def distances(self, values: torch.Tensor) -> Floats:
        """[values, cells]: a bound on the distance from those ring values to any point of the orbit in the cell.

        Distance is convex, so along a chord it is largest at one of the ends.
        """
        centred = values.flatten(1) - self._mean
        squares = centred.square().sum(dim=1, keepdim=True) + self._squared_norms
        to_knots = (squares * (1 + _CANCELLATION_MARGIN) - 2 * centred @ self._knots.T).sqrt().cpu().numpy()
        to_steps = np.maximum(to_knots[:, :-1], to_knots[:, 1:]) + self.chord_errors
        return np.maximum.reduceat(to_steps, self._first_knots[:-1], axis=1)

    @property
    def spreads(self) -> Floats:
        """For forecasts: about how far the orbit in each cell reaches from its own mean."""
        first_steps = self._first_knots[:-1]
        lengths = np.add.reduceat(self._chord_lengths, first_steps)
        return lengths / 2 + np.maximum.reduceat(self.chord_errors, first_steps)


class _Steps(NamedTuple):
    degrees: Floats  # of the knots
    first_knots: Counts  # the index of each cell's first knot, and then of the last knot
    interpolation_errors: Floats  # for each step, a bound on the distance of Pφ from its own chord


def _cut_into_steps(weighted_image: torch.Tensor, rings: Rings, edges: Floats, tolerance: float) -> _Steps:
    """Split each cell into equal steps, until their errors are about `tolerance`."""
    degrees = edges
    first_knots = np.arange(len(edges))
    errors = rings.chord_errors(weighted_image, edges[:-1], edges[1:])
    for max_splits in _MAX_SPLITS:
        splits = np.round((errors / tolerance) ** (1 / _ERROR_POWER)).clip(1, max_splits).astype(np.int64)
        new_indexes = np.append(0, np.cumsum(splits))  # of the knots so far
        if new_indexes[-1] * rings.white.numel() > MAX_VALUES:
            raise InputError("the steered certificate would need over 1 GiB; lower noise.band or raise noise.pixel")
        first_knots = new_indexes[first_knots]
        degrees = np.interp(np.arange(new_indexes[-1] + 1), new_indexes, degrees)
        errors = errors.repeat(splits)
        is_new = (splits > 1).repeat(splits)
        if is_new.any():
            errors[is_new] = rings.chord_errors(weighted_image, degrees[:-1][is_new], degrees[1:][is_new])
        tolerance = max(tolerance, float(np.median(errors)))
    return _Steps(degrees, first_knots, errors)


def _knots(weighted_image: torch.Tensor, rings: Rings, degrees: Floats) -> tuple[torch.Tensor, Floats, Floats]:
    """The orbit at each angle; how far T bends each chord L of Pφ; and the lengths of the orbit's own chords.

    The bend is at most Δ²/8 times the second derivative of T_(−α) L, whose norm is at most ‖M² L‖ + 2 ‖M L′‖. Here M
    multiplies each ring by its harmonic.
    """
    size = rings.white.numel()
    knots = weighted_image.new_empty(len(degrees), size)
    radians = to_device(np.deg2rad(degrees), weighted_image.device)
    harmonics = rings.harmonics.double()[:, None].expand(rings.white.shape[1:]).flatten()
    at_once = max((_GPU_VALUES_AT_ONCE if weighted_image.is_cuda else _CPU_VALUES_AT_ONCE) // size, 1)
    norms = []
    for start in range(0, len(degrees) - 1, at_once):
        part = slice(start, start + at_once + 1)
        values = rings.analyse_rotated(weighted_image, degrees[part])
        knots[part] = rings.turn(values, -radians[part]).flatten(1)
        values = values.flatten(1)
        at_knots = vector_norm(values * harmonics**2, dim=1)
        of_values = torch.maximum(at_knots[:-1], at_knots[1:])  # max ‖M² L‖
        of_changes = vector_norm(values.diff(dim=0) * harmonics, dim=1)  # Δ ‖M L′‖
        of_chords = vector_norm(knots[part].diff(dim=0), dim=1)
        norms.append(torch.stack([of_values, of_changes, of_chords]))
    value_terms, change_terms, chord_lengths = torch.cat(norms, dim=1).cpu().numpy()
    step_lengths = np.diff(np.deg2rad(degrees))
    return knots, step_lengths**2 / 8 * value_terms + step_lengths / 4 * change_terms, chord_lengths
