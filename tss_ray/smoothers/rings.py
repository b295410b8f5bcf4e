"""The steered classifier's view of an image: a low band of harmonics about its centre (docs/steered-certificate.md).

A ring here is one Bessel function of the radius. Its values are the cosine and sine of one harmonic in the angle, so a
rotation of the image turns each such pair in its own plane. Both directions are one kernel and three matrix products.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from scipy import fft, special

from tss_kernels import derivative_ranges, fold_quadrants, unfold_quadrants
from tss_kernels.geometry import Floats, Steps, disk, rotation_poses, triangle_filter
from tss_ray.errors import InputError

MAX_WAVES = 72  # band × the shorter side; the matrices grow with its fourth power
_SMALL_BAND, _PHOTO_BAND, _PHOTO_SIDE, _BAND_POWER = 0.45, 0.19, 224, 0.42
_LAST_FREQUENCY = 1.4  # times the cut-off; the gain there is 0.15
_TAPER_WAVES = 1.5  # half-waves at the cut-off
_TAPER_SHARE = 1 / 8  # of the radius, at least
_TAPER_SPREAD = 1.0  # how far the taper widens the band, in π over its width
_COLOUR_WEIGHT = 3.0  # of the differences between three channels, which are small in most images
_PIXELS_AT_ONCE = (2**18, 2**26)  # on a CPU, so that they stay in its cache, and on a GPU
_TABLE_STEP = 0.02  # of a Bessel function's argument
_TENT_WAVES, _SHARP_WEIGHT = 0.57, 0.15  # of the blur that bounds P: its stride times the band, and what it misses
_NORM_MARGIN = 1 + 1e-8  # far above the error of a symmetric eigenvalue, and of the cosine transform's orthogonality
_BLOCKS = [0, 1, 3, 2]  # from parities in (y, x) to (cosine or sine, the harmonic's parity), and back


def usual_band(side: int) -> float:
    """Past a photo's size it keeps the same waves across the image."""
    power = _BAND_POWER if side < _PHOTO_SIDE else 1
    return min(float(f"{_PHOTO_BAND * (_PHOTO_SIDE / side) ** power:.2g}"), _SMALL_BAND)


class Rings:
    """P, T and S. Ring values are [N, C, rings, 2], in float64."""

    def __init__(self, shape: tuple[int, ...], band: float, device: torch.device) -> None:
        channels, height, width = shape
        if band * min(height, width) > MAX_WAVES:
            most = math.floor(MAX_WAVES / min(height, width) * 1000) / 1000
            raise InputError(
                f"noise.band can be at most {most:g} for images of {height} × {width}, not {band:g}; "
                "a job that leaves it out takes it from its first image, so set it or resize"
            )
        self._sides, (cosines, harmonics, blocks) = (height, width), _analysis(height, width, band)
        weight = _COLOUR_WEIGHT if channels == 3 else 1.0
        colours = weight * np.eye(channels) + (1 - weight) / channels
        self.norm = weight * _largest_singular_value(each @ each.T for each in blocks)
        self._stride = max(round(_TENT_WAVES / band), 1)
        self._blurred_norm = _largest_singular_value(_grams_under_blur(cosines, blocks, self._stride))
        with torch.inference_mode(False):  # a cached inference tensor could not be used in training later
            self.harmonics = torch.from_numpy(harmonics).to(device)
            self._orders = torch.arange(int(harmonics.max()) + 1, dtype=torch.float64, device=device)
            forwards = colours, *map(_half, cosines), blocks
            self._colours, *self._stages = (torch.from_numpy(each).to(device) for each in forwards)
            backwards = torch.from_numpy(np.linalg.inv(colours)), *self._stages
            self._backwards = [each.float().to(device) for each in backwards]
            self.white = self.analyse(torch.ones(1, *shape, device=device))

    def mixed(self, images: torch.Tensor) -> torch.Tensor:
        return _mix(self._colours, images.double())

    def analyse(self, images: torch.Tensor) -> torch.Tensor:
        return self._values(self._waves(self._folded(self.mixed(images))))

    def analyse_turned(self, mixed: torch.Tensor, degrees: Floats) -> torch.Tensor:
        """Pφ at each angle, of one image whose colours are mixed."""
        poses, at_once = rotation_poses(degrees), max(_PIXELS_AT_ONCE[mixed.is_cuda] // mixed.numel(), 1)
        parts = [poses[start : start + at_once] for start in range(0, len(poses), at_once)]
        return self._values(torch.cat([self._waves(fold_quadrants(mixed, part)) for part in parts], dim=1))

    def _waves(self, parts: torch.Tensor) -> torch.Tensor:
        """[blocks, planes, waves]"""
        down, across, _ = self._stages
        waves = (down[:, None] @ parts.flatten(3)).view(2, 2, -1, parts.shape[4]) @ across.mT
        return waves.view(4, down.shape[1], parts.shape[3], -1).transpose(1, 2)[_BLOCKS].flatten(2)

    def _values(self, waves: torch.Tensor) -> torch.Tensor:
        values = (waves @ self._stages[2].mT).view(2, 2, waves.shape[1], -1)
        return values.permute(2, 1, 3, 0).reshape(-1, len(self._colours), 2 * values.shape[3], 2)

    def strays(self, mixed: torch.Tensor, starts: Floats, ends: Floats) -> Floats:
        """How far Pφ strays from its chord in each step. A pixel whose slope varies by w strays Δ·w/4 at most."""
        steps = Steps(True, np.deg2rad(starts), np.deg2rad(ends), np.zeros((len(starts), 2)))
        sharp, blurred = derivative_ranges(mixed[0], steps, self._stride)
        return self._blurred_norm * steps.half_lengths / 2 * np.hypot(blurred, _SHARP_WEIGHT * sharp)

    def turn(self, values: torch.Tensor, radians: torch.Tensor) -> torch.Tensor:
        """Counter-clockwise: one angle for each of the values, or each angle for the one."""
        phases = radians[:, None] * self._orders
        factors = torch.complex(phases.cos(), phases.sin()).index_select(1, self.harmonics)
        return torch.view_as_real(torch.view_as_complex(values.contiguous()) * factors[:, None])

    def synthesise(self, values: torch.Tensor) -> torch.Tensor:
        """The transpose of `analyse`, but with the colours unmixed; in float32."""
        (colours, down, across, blocks), (count, channels) = self._backwards, values.shape[:2]
        unmixed = _mix(colours, values.float()).view(count * channels, 2, -1, 2).permute(3, 1, 0, 2)
        waves = (unmixed.reshape(4, count * channels, -1) @ blocks).view(4, count * channels, down.shape[1], -1)
        lines = waves.transpose(1, 2)[_BLOCKS].reshape(2, 2, -1, across.shape[1]) @ across
        parts = (down.mT[:, None] @ lines.view(2, 2, down.shape[1], -1)).unflatten(3, (count * channels, -1))
        return self._unfolded(parts).view(count, channels, *self._sides)

    def _folded(self, images: torch.Tensor) -> torch.Tensor:
        return _Fold.apply(images)

    def _unfolded(self, parts: torch.Tensor) -> torch.Tensor:
        return _Unfold.apply(parts, *self._sides)


class TraceableRings(Rings):
    """The same maps as an export runs them, with matrix products in place of kernels and complex numbers."""

    def __init__(self, rings: Rings) -> None:
        vars(self).update(vars(rings))
        self._disk = torch.from_numpy(disk(*self._sides)).float()
        self._rows, self._columns = map(_mirrors, self._sides)

    def turn(self, values: torch.Tensor, radians: torch.Tensor) -> torch.Tensor:
        turns = radians[:, None, None] * self.harmonics.double() / (2 * math.pi)
        phases = (turns - turns.round()).float() * (2 * math.pi)  # not every runtime has a float64 cosine
        cosines, sines, (real, imaginary) = phases.cos().double(), phases.sin().double(), values.unbind(-1)
        return torch.stack([real * cosines - imaginary * sines, real * sines + imaginary * cosines], dim=-1)

    def _folded(self, images: torch.Tensor) -> torch.Tensor:
        parts = self._rows.double() @ (images.flatten(0, 1) * self._disk) @ self._columns.double().T
        return parts.view(len(parts), 2, len(self._rows) // 2, 2, -1).permute(1, 3, 2, 0, 4).contiguous()

    def _unfolded(self, parts: torch.Tensor) -> torch.Tensor:
        planes = parts.permute(3, 0, 2, 1, 4).reshape(-1, len(self._rows), len(self._columns))
        return self._rows.T @ planes @ self._columns * self._disk


def _mirrors(side: int) -> torch.Tensor:
    """The second half of a line plus its mirror image, and then minus it."""
    ahead = torch.eye(side)[side // 2 :]
    return torch.cat([ahead + ahead.flip(1), ahead - ahead.flip(1)])


class _Fold(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: torch.Tensor) -> torch.Tensor:
        context.shape = images.shape
        return fold_quadrants(images, rotation_poses(np.zeros(len(images))))

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return unfold_quadrants(gradient, *context.shape[2:]).view(context.shape)


class _Unfold(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, parts: torch.Tensor, height: int, width: int) -> torch.Tensor:
        return unfold_quadrants(parts, height, width)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return fold_quadrants(gradient[None].double(), rotation_poses(0)).to(gradient.dtype), None, None


@lru_cache(maxsize=4)
def rings_for(shape: tuple[int, ...], band: float, device: torch.device) -> Rings:
    return Rings(shape, band, device)


def _mix(colours: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return (colours @ values.flatten(2)).view(values.shape) if len(colours) == 3 else values


def _half(cosines: Floats) -> Floats:
    """[parity, waves, ⌈side/2⌉]: the transform of a folded line, in which a middle pixel counts twice."""
    side = cosines.shape[1]
    return (cosines[:, side // 2 :] / (1 + (np.arange(side // 2, side) * 2 == side - 1))).reshape(
        2, -1, (side + 1) // 2
    )


def _largest_singular_value(grams: Iterable[Floats]) -> float:
    return math.sqrt(max(np.linalg.eigvalsh(each)[-1] for each in grams)) * _NORM_MARGIN


def _grams_under_blur(cosines: list[Floats], blocks: Floats, stride: int) -> Iterator[Floats]:
    """The blocks of P (AᵀA + w²I)⁻¹ Pᵀ, for the blur A and the sharp weight w. A mixes no parities."""
    for block, parities in zip(blocks, _BLOCKS, strict=True):
        gains, bases = [], []
        for waves, parity in zip(cosines, divmod(parities, 2), strict=True):
            blur = triangle_filter(waves.shape[1], stride)
            _, values, vectors = np.linalg.svd((blur + (-1) ** parity * blur[:, ::-1]) / 2, full_matrices=False)
            rank = (len(blur) + 1) // 2
            gains.append(values[:rank] ** 2)
            bases.append(vectors[:rank] @ np.split(waves, 2)[parity].T)
        seen = np.outer(*gains)
        rows = bases[0] @ block.reshape(len(block), bases[0].shape[1], -1) @ bases[1].T
        rows = (rows * np.sqrt(seen / (seen + _SHARP_WEIGHT**2))).reshape(len(block), -1)
        yield (block @ block.T - rows @ rows.T) / _SHARP_WEIGHT**2


def _analysis(height: int, width: int, band: float) -> tuple[list[Floats], np.ndarray, Floats]:
    """A cosine transform for each axis, each ring's harmonic, and [4, rings / 2, waves] from the one to the other."""
    radius, cut = (min(height, width) - 1) / 2, band * math.pi
    top, taper = min(_LAST_FREQUENCY * cut, math.pi), max(_TAPER_SHARE * radius, _TAPER_WAVES / band)
    cosines = [_cosines(side, radius, top + _TAPER_SPREAD * math.pi / taper) for side in (height, width)]
    # Each function is even or odd along both axes, so a quadrant says it all.
    up, right = (np.arange(side // 2, side) - (side - 1) / 2 for side in (height, width))
    radii, angles = np.hypot(up[:, None], right), np.arctan2(-up[:, None], right)
    window = np.sin(np.pi / 2 * np.clip((radius - radii) / taper, 0, 1)) ** 2
    window = window * np.outer(1 + (up > 0), 1 + (right > 0))
    down, across = (each[:, each.shape[1] // 2 :].reshape(2, len(each) // 2, -1) for each in cosines)
    rows: list[list[Floats]] = [[], [], [], []]
    orders: list[list[int]] = [[], []]
    for order, profiles in _profiles(radii, radius, cut, top):
        orders[order % 2] += [order] * len(profiles)
        for sine, wave in enumerate((np.cos(order * angles), np.sin(order * angles))):
            waves = down[sine] @ (profiles * window * wave) @ across[order % 2 ^ sine].T
            rows[2 * sine + order % 2] += list(waves.reshape(len(profiles), -1))
    if not orders[1]:
        raise InputError(f"noise.band {band:g} keeps nothing of an image of {height} × {width}; raise it, or resize")
    # The shorter half is filled up with rings that are always 0.
    size = max(map(len, orders))
    blocks = np.stack([np.pad(each, ((0, size - len(each)), (0, 0))) for each in rows])
    harmonics = np.concatenate([np.pad(each, (0, size - len(each))) for each in orders])
    # The pixel grid gives a white image some harmonics. Without them, brightness moves nothing that turns.
    white = (cosines[0] @ disk(height, width) @ cosines[1].T)[: down.shape[1], : across.shape[1]].ravel()
    blocks[0] -= np.outer(blocks[0] @ white * (harmonics[:size] > 0), white / (white @ white))
    return cosines, harmonics, blocks


def _cosines(side: int, radius: float, top: float) -> Floats:
    """Orthonormal rows, or zero ones, over the pixels that the disk spans: the even functions, then the odd."""
    spanned = np.abs(np.arange(side) - (side - 1) / 2) <= radius
    size = int(spanned.sum())
    half = math.ceil(min(top / math.pi, 1) * size / 2)
    rows = np.zeros((2 * half, side))
    rows[:size, spanned] = fft.dct(np.eye(size), axis=0, norm="ortho")[: 2 * half]
    return np.concatenate([rows[::2], rows[1::2]])


def _profiles(radii: Floats, radius: float, cut: float, top: float) -> Iterator[tuple[int, Floats]]:
    """For each harmonic, the disk's normalised Bessel modes up to the top frequency, each times its gain."""
    arguments = np.arange(0, top * radius + 1, _TABLE_STEP)
    for order in range(math.ceil(top * radius)):
        zeros = special.jn_zeros(order, math.ceil((top * radius - order) / math.pi) + 1)
        if len(zeros := zeros[zeros <= top * radius]):
            scales = math.sqrt((1 + (order > 0)) / math.pi) / (radius * np.abs(special.jv(order + 1, zeros)))
            gains = np.exp(-((zeros / radius / cut) ** 4) / 2)
            modes = np.interp(zeros[:, None, None] / radius * radii, arguments, special.jv(order, arguments))
            yield order, modes * (scales * gains)[:, None, None]
