"""The curve c(α) = T_(−α) P φ(x, α), as knots and a bound on how far it strays between them."""

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from tss_kernels import to_device
from tss_kernels.geometry import Floats
from tss_ray.errors import InputError
from tss_ray.smoothers.rings import Rings

MAX_VALUES = 2**27  # of all knots together: 1 GiB
_MOST_SPLITS = (16, 8)  # at first, and then of the steps that stand out, such as those that end at 0°
_GROWTH = 1.5  # the power of a step's length by which its bound grows, as ever more pixels cross a kink
_VALUES_AT_ONCE = (2**19, 2**25)  # on a CPU and on a GPU
_MARGIN = 1 + 1e-8  # above float64's error in a sum of 10⁸ squares
_CANCELLING = 1e-10  # of the squares from which a distance is subtracted; above the error of 10⁵ products
_RING_ROUNDING = 1e-9  # of the knots' norm; far above float64's error in P and T


class Orbit:
    def __init__(self, image: torch.Tensor, rings: Rings, edges: Floats, tolerance: float, allowance: float) -> None:
        """`edges` are the cells', in degrees. A cell is cut into steps until they stray about `tolerance`."""
        mixed = rings.mixed(image[None])
        degrees, strays = edges, rings.strays(mixed, edges[:-1], edges[1:])
        self.firsts = np.arange(len(edges))  # each cell's first knot, and then the last knot
        for most in _MOST_SPLITS:
            splits = np.round((strays / tolerance) ** (1 / _GROWTH)).clip(1, most).astype(np.int64)
            places = np.append(0, np.cumsum(splits))
            if places[-1] * rings.white.numel() > MAX_VALUES:
                raise InputError("the steered certificate would need over 1 GiB; lower noise.band or raise noise.pixel")
            self.firsts, degrees = places[self.firsts], np.interp(np.arange(places[-1] + 1), places, degrees)
            strays, cut = strays.repeat(splits), (splits > 1).repeat(splits)
            if cut.any():
                strays[cut] = rings.strays(mixed, degrees[:-1][cut], degrees[1:][cut])
            tolerance = max(tolerance, float(np.median(strays)))
        self._shape = rings.white.shape[1:]
        self._knots, bends, self._chords = _knots(mixed, rings, degrees)
        self._middle = self._knots.mean(dim=0)
        self._knots -= self._middle  # so that distances do not cancel
        self._squares = torch.linalg.vector_norm(self._knots, dim=1) ** 2
        rounding = rings.norm * allowance + _RING_ROUNDING * float(self._middle.norm() + self._squares.max().sqrt())
        self.strays = (strays + bends) * _MARGIN + rounding
        if not np.isfinite(self.strays).all():
            raise FloatingPointError("the orbit's bound is not a number")

    def means(self, starts: np.ndarray, stops: np.ndarray) -> torch.Tensor:
        """Of the knots in each run of cells."""
        firsts, counts = self.firsts[starts], self.firsts[stops] + 1 - self.firsts[starts]
        offsets = counts.cumsum() - counts
        members = np.arange(counts.sum()) + (firsts - offsets).repeat(counts)
        means = embedding_bag(
            to_device(members, self._knots.device), self._knots, to_device(offsets, self._knots.device)
        )
        return (means + self._middle).view(-1, *self._shape)

    def distances(self, values: torch.Tensor) -> Floats:
        """[values, cells]: no point of the orbit within the cell is further from those ring values."""
        offsets = values.flatten(1) - self._middle
        squares = offsets.square().sum(dim=1, keepdim=True) + self._squares
        apart = (squares * (1 + _CANCELLING) - 2 * offsets @ self._knots.T).sqrt().cpu().numpy()
        return np.maximum.reduceat(np.maximum(apart[:, :-1], apart[:, 1:]) + self.strays, self.firsts[:-1], axis=1)

    @property
    def spreads(self) -> Floats:
        """For forecasts: about how far each cell reaches from its own mean."""
        return np.add.reduceat(self._chords, self.firsts[:-1]) / 2 + np.maximum.reduceat(self.strays, self.firsts[:-1])


def _knots(mixed: torch.Tensor, rings: Rings, degrees: Floats) -> tuple[torch.Tensor, Floats, Floats]:
    """c at each angle; how far T bends each chord of Pφ, by Δ²/8 times its second derivative; and c's own chords."""
    knots, radians = mixed.new_empty(len(degrees), rings.white.numel()), to_device(np.deg2rad(degrees), mixed.device)
    orders = rings.harmonics.double()[:, None].expand(rings.white.shape[1:]).flatten()
    at_once, norms = max(_VALUES_AT_ONCE[mixed.is_cuda] // rings.white.numel(), 1), []
    for start in range(0, len(degrees) - 1, at_once):
        part = slice(start, start + at_once + 1)
        values = rings.analyse_turned(mixed, degrees[part])
        knots[part], values = rings.turn(values, -radians[part]).flatten(1), values.flatten(1)
        curving = torch.linalg.vector_norm(values * orders**2, dim=1)
        moves = [
            torch.linalg.vector_norm(each, dim=1) for each in (values.diff(dim=0) * orders, knots[part].diff(dim=0))
        ]
        norms.append(torch.stack([torch.maximum(curving[:-1], curving[1:]), *moves]))
    (curving, turning, chords), lengths = torch.cat(norms, dim=1).cpu().numpy(), np.diff(np.deg2rad(degrees))
    return knots, lengths**2 / 8 * curving + lengths / 4 * turning, chords
