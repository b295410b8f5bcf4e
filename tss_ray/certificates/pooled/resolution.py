"""How finely to cut a threat into cells. Any choice is sound: finer cells save votes, and cost time and memory."""

import math
from dataclasses import dataclass
from functools import cached_property

from tss_ray.errors import InputError
from tss_ray.threats.noise import Noise

MAX_CELLS = 10_000_000

# In cells per σ.
_FINE = 32  # along a lone long axis
_COARSE = 11  # along each of several
_COARSEST = 5  # past `_USUAL_CELLS`, where cells cost more than votes

_SHORT = 1 / _COARSE  # in σ; a longer axis is long
_USUAL_CELLS = 1_000_000
_MIN_CELLS = 64  # along a lone axis with noise of its own, which may be wider than the threat
_VOTE_BOX_SIDE = 6  # in σ; the time that a vote takes grows with the cells in such a box,
_MAX_VOTE_BOX_CELLS = 16_384  # which are kept under this


class TooManyCells(InputError):
    """The threat is too wide for its noise."""


@dataclass(frozen=True)
class Resolution:
    """The cells per σ along a threat's axes, whose lengths are in σ of their noise."""

    path_lengths: list[float]  # of the axes under pixel noise
    own_noise_lengths: list[float]  # of those with noise of their own

    @cached_property
    def along_long_axes(self) -> float:
        long_axes = self._long_axes
        if len(long_axes) < 2:
            has_long_path = max(self.path_lengths, default=0) > _SHORT
            if has_long_path or not long_axes:
                return _FINE
            return max(_FINE, _MIN_CELLS / long_axes[0])
        vote_box_volume = math.prod(min(length, _VOTE_BOX_SIDE) for length in long_axes)
        for_cheap_votes = (_MAX_VOTE_BOX_CELLS / vote_box_volume) ** (1 / len(long_axes))
        for_few_cells = (_USUAL_CELLS / math.prod(long_axes)) ** (1 / len(long_axes))
        return min(_COARSE, for_cheap_votes, max(for_few_cells, _COARSEST))

    def along_path(self, length: float) -> float:
        """A short path is left whole, unless no axis is longer."""
        return self.along_long_axes if length > _SHORT or not self._long_axes else _COARSE

    def along_own_noise(self, length: float) -> float:
        """A short axis is left whole."""
        return self.along_long_axes if length > _SHORT else _COARSE

    @property
    def _long_axes(self) -> list[float]:
        return [length for length in self.path_lengths + self.own_noise_lengths if length > _SHORT]


def check_count(cells: float, noise: Noise) -> None:
    """TooManyCells if this number of cells is over the limit."""
    if not cells <= MAX_CELLS:
        raisable = " or ".join(f"noise.{key}" for key in noise.keys)
        raise TooManyCells(
            f"the threat at this noise needs at least {cells:,.0f} cells, over the limit of {MAX_CELLS:,}; "
            f"raise {raisable} or narrow the threat"
        )
