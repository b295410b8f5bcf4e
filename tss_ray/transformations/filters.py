"""What defocus and motion blur share: a kernel that is tabulated, and linear in each parameter between the entries.

So each derivative is a difference of entries, and is at its largest on the edges of a table's cell.
"""

import itertools
import math
from abc import abstractmethod
from typing import Any

import numpy as np
import torch

from tss_kernels import to_device
from tss_ray.stats.lattice import Floats
from tss_ray.transformations.domains import Range
from tss_ray.transformations.link import Link, Net
from tss_ray.transformations.path import Patch, patch_over, widened

GRAIN = 16  # samples a pixel, along each axis, of a shape's cover
_VALUES_AT_ONCE = 2**23
_CANCELLING = 1e-10  # of the sum of the terms' sizes; above float64's error in 10⁵ products


class Filter(Link):
    spacings: tuple[float, ...]  # of the table, along each parameter

    @abstractmethod
    def entry(self, *places: int) -> Floats:
        """A square kernel with an odd side, no negative weight and the sum 1. A half turn leaves it as it is."""

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        kernels = to_device(self.kernels(values.cpu().numpy().reshape(len(values), -1)), images.device)
        padded, side = _mirrored(images.double(), kernels.shape[-1] // 2), kernels.shape[-1]
        size = padded.shape[-2:]
        blurred = torch.fft.irfft2(torch.fft.rfft2(padded) * torch.fft.rfft2(kernels, s=size)[:, None], s=size)
        return blurred[..., side - 1 :, side - 1 :].to(images.dtype)

    def kernels(self, values: Floats) -> Floats:
        """From [N, parameters] to [N, side, side]."""
        lows, shares = np.divmod(values / self.spacings, 1)
        corners = np.array(list(itertools.product((0, 1), repeat=len(self.spacings))))[:, None]
        places, owners = np.unique(
            (lows + corners * (shares > 0)).reshape(-1, lows.shape[1]), axis=0, return_inverse=True
        )
        entries = [self.entry(*map(int, each)) for each in places]
        side = max(map(len, entries))
        table = np.stack([np.pad(each, (side - len(each)) // 2) for each in entries])
        weights = np.where(corners, shares, 1 - shares).prod(axis=2)
        return np.einsum("cn,cnij->nij", weights, table[owners.reshape(weights.shape)])

    def measure(self, net: Net, allowed: Any) -> Patch:
        spans = list(allowed.values()) if isinstance(allowed, dict) else [allowed]
        knots = [_knots(span, spacing) for span, spacing in zip(spans, self.spacings, strict=True)]
        grid = np.stack(np.meshgrid(*knots, indexing="ij"), axis=-1)
        kernels = self.kernels(grid.reshape(-1, len(knots)))
        slopes = _slopes(kernels.reshape(*grid.shape[:-1], -1), knots)
        grams = np.max([_grams(slopes, _shift_gram(image, kernels.shape[-1])) for image in net.images], axis=0)
        # Each tap moves the mirrored image as a whole, so `gain` holds for a kernel of any signs, times its ℓ₁ norm.
        norms = np.abs(slopes).sum(axis=-1).max(axis=-1) * self.gain(allowed, net.images.shape[1:])
        return patch_over(knots, widened(grams, norms * net.radius))

    def reach(self, allowed: Any, low: float, high: float) -> Range:
        return low, high


def _knots(span: Range, spacing: float) -> Floats:
    inner = np.arange(math.ceil(span[0] / spacing), span[1] / spacing) * spacing
    return np.concatenate([span[:1], inner[(inner > span[0]) & (inner < span[1])], span[1:]])


def _slopes(kernels: Floats, knots: list[Floats]) -> Floats:
    """[*cells, axis, edge, taps]: the kernel's derivative along each axis, on the cell's edges that run so."""
    slopes = []
    for axis, own in enumerate(knots):
        lengths = np.diff(own).reshape(-1, *[1] * (len(knots) - axis))
        along = np.diff(kernels, axis=axis) / np.where(lengths > 0, lengths, np.inf)
        sides = [[slice(None)] if other == axis else [slice(-1), slice(1, None)] for other in range(len(knots))]
        slopes.append(np.stack([along[edge] for edge in itertools.product(*sides)], axis=-2))
    return np.stack(slopes, axis=-3)


def _grams(slopes: Floats, shifts: Floats) -> Floats:
    """[*cells, axis, axis]: the most that two derivatives' inner product can be in size."""
    rows, sizes = slopes.reshape(*slopes.shape[:-3], -1, slopes.shape[-1]), np.sqrt(shifts.diagonal())
    terms = np.abs(rows) @ sizes
    products = np.abs(np.tensordot(rows, shifts, 1) @ rows.mT) + _CANCELLING * terms[..., None] * terms[..., None, :]
    return products.reshape(*slopes.shape[:-1], *slopes.shape[-3:-1]).max(axis=(-3, -1))


def _shift_gram(image: torch.Tensor, side: int) -> Floats:
    """The inner products of what each tap changes. A derivative's taps add up to 0, so the image itself drops out."""
    height, width = image.shape[1:]
    changes = _mirrored(image, side // 2).unfold(1, height, 1).unfold(2, width, 1).permute(1, 2, 0, 3, 4)
    gram, rows = image.new_zeros(side**2, side**2), max(_VALUES_AT_ONCE // changes[..., 0, :].numel(), 1)
    for moved, still in zip(changes.split(rows, dim=3), image.split(rows, dim=1), strict=True):
        part = (moved - still).reshape(side**2, -1)
        gram += part @ part.T
    return gram.cpu().numpy()


def _mirrored(images: torch.Tensor, pad: int) -> torch.Tensor:
    """The edge pixel is repeated, and the mirroring goes on as far as needed."""
    for axis in (-2, -1):
        places = np.pad(np.arange(images.shape[axis]), pad, mode="symmetric")
        images = images.index_select(axis, to_device(places, images.device))
    return images
