"""The steered classifier's view of an image: a low band of harmonics about its centre (docs/steered-certificate.md).

A ring here is one Bessel function of the radius. Its values are the cosine and sine of one harmonic in the angle, so a
rotation of the image turns each such pair in its own plane. Both directions are one kernel and three matrix products.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from tss_kernels import derivative_ranges, fold_quadrants, unfold_quadrants
from tss_kernels.geometry import Floats, Steps, disk, rotation_poses
from tss_ray.errors import InputError
from tss_ray.smoothers.ring_basis import BLOCK_ORDER, SHARP_WEIGHT, ring_basis

MAX_WAVES = 72  # band × the shorter side; the matrices grow with its fourth power

# The default band.
_MAX_USUAL_BAND = 0.45
_PHOTO_SIDE = 224
_PHOTO_BAND = 0.19
_BAND_POWER = 0.42  # of the side, by which the band grows on smaller images

_COLOUR_WEIGHT = 3.0  # of the differences between three channels, which are small in most images
_BLUR_STRIDE_TIMES_BAND = 0.57  # of the triangle filter in `chord_errors`
_CPU_PIXELS_AT_ONCE = 2**18  # so that they stay in its cache
_GPU_PIXELS_AT_ONCE = 2**26


def usual_band(side: int) -> float:
    """The default band for images with this shorter side. Past a photo's size, it keeps the same number of waves."""
    power = _BAND_POWER if side < _PHOTO_SIDE else 1
    band = _PHOTO_BAND * (_PHOTO_SIDE / side) ** power
    return min(float(f"{band:.2g}"), _MAX_USUAL_BAND)


class _Matrices(NamedTuple):
    """The factors of P, in the order in which they apply (see `ring_basis`)."""

    colours: torch.Tensor
    vertical: torch.Tensor
    horizontal: torch.Tensor
    blocks: torch.Tensor


class Rings:
    """The steered classifier's three linear maps, for one shape of image. Ring values are [N, C, rings, 2], in float64.

    `analyse` is the projection P, from images to ring values. `turn` is the rotation T of ring values. `synthesise`
    is S, from ring values back to images.

    Attributes:
        norm: A bound on ‖P‖.
        harmonics: For each ring, the multiple of the image's angle by which it turns.
        white: The ring values of an image that is 1 everywhere.
    """

    def __init__(self, shape: tuple[int, ...], band: float, device: torch.device) -> None:
        channels, height, width = shape
        _check_band(band, height, width)
        self._sides = (height, width)
        basis = ring_basis(height, width, band)
        colour_weight = _COLOUR_WEIGHT if channels == 3 else 1.0
        colours = colour_weight * np.eye(channels) + (1 - colour_weight) / channels  # it leaves gray as it is
        self.norm = colour_weight * basis.norm()
        self._blur_stride = max(round(_BLUR_STRIDE_TIMES_BAND / band), 1)
        self._norm_under_blur = basis.norm_under_blur(self._blur_stride)

        spatial = [*map(_for_folded_lines, basis.cosines), basis.blocks]
        with torch.inference_mode(False):  # a cached inference tensor could not be used in training later
            self.harmonics = torch.from_numpy(basis.harmonics).to(device)
            self._distinct_harmonics = torch.arange(int(basis.harmonics.max()) + 1, dtype=torch.float64, device=device)
            self._analysis = _Matrices._make(torch.from_numpy(matrix).to(device) for matrix in (colours, *spatial))
            self._synthesis = _Matrices._make(
                torch.from_numpy(matrix).float().to(device) for matrix in (np.linalg.inv(colours), *spatial)
            )
            self.white = self.analyse(torch.ones(1, *shape, device=device))

    def analyse(self, images: torch.Tensor) -> torch.Tensor:
        """P: the images' ring values."""
        return self._ring_values(self._waves(self._folded(self.weight_colours(images))))

    def turn(self, values: torch.Tensor, radians: torch.Tensor) -> torch.Tensor:
        """T: the values turned counter-clockwise, each by its own angle, or the only one by each angle."""
        phases = radians[:, None] * self._distinct_harmonics
        factors = torch.complex(phases.cos(), phases.sin()).index_select(1, self.harmonics)
        return torch.view_as_real(torch.view_as_complex(values.contiguous()) * factors[:, None])

    def synthesise(self, values: torch.Tensor) -> torch.Tensor:
        """S: images in float32. It is the transpose of `analyse`, but with the colours' weights undone."""
        colours, vertical, horizontal, blocks = self._synthesis
        count, channels = values.shape[:2]
        planes = count * channels
        by_block = _mix(colours, values.float()).view(planes, 2, -1, 2).permute(3, 1, 0, 2).reshape(4, planes, -1)
        waves = (by_block @ blocks).view(4, planes, vertical.shape[1], -1)
        lines = waves.transpose(1, 2)[BLOCK_ORDER].reshape(2, 2, -1, horizontal.shape[1]) @ horizontal
        quadrants = (vertical.mT[:, None] @ lines.view(2, 2, vertical.shape[1], -1)).unflatten(3, (planes, -1))
        return self._unfolded(quadrants).view(count, channels, *self._sides)

    def weight_colours(self, images: torch.Tensor) -> torch.Tensor:
        """The first step of P, in float64. It commutes with a rotation, so an orbit takes it only once."""
        return _mix(self._analysis.colours, images.double())

    def analyse_rotated(self, weighted_image: torch.Tensor, degrees: Floats) -> torch.Tensor:
        """Pφ: the ring values of one image, which has been through `weight_colours`, rotated by each angle."""
        poses = rotation_poses(degrees)
        max_pixels = _GPU_PIXELS_AT_ONCE if weighted_image.is_cuda else _CPU_PIXELS_AT_ONCE
        at_once = max(max_pixels // weighted_image.numel(), 1)
        parts = [poses[start : start + at_once] for start in range(0, len(poses), at_once)]
        waves = [self._waves(fold_quadrants(weighted_image, part)) for part in parts]
        return self._ring_values(torch.cat(waves, dim=1))

    def chord_errors(self, weighted_image: torch.Tensor, starts: Floats, ends: Floats) -> Floats:
        """For each step, between angles in degrees, a bound on the distance of Pφ from its chord.

        In a step of Δ radians, a pixel whose derivative varies by w is within Δ·w/4 of its chord. So the bound is
        λ·(Δ/4)·√(‖A w‖² + ω²‖w‖²) (docs/steered-certificate.md, "The distance over a cell").
        """
        steps = Steps(True, np.deg2rad(starts), np.deg2rad(ends), np.zeros((len(starts), 2)))
        sharp, blurred = derivative_ranges(weighted_image[0], steps, self._blur_stride)
        return self._norm_under_blur * steps.half_lengths / 2 * np.hypot(blurred, SHARP_WEIGHT * sharp)

    def _folded(self, images: torch.Tensor) -> torch.Tensor:
        """[y parity, x parity, rows, planes, columns]: one quadrant of each even or odd part of each masked channel."""
        return _Fold.apply(images)

    def _unfolded(self, quadrants: torch.Tensor) -> torch.Tensor:
        """The transpose of `_folded`."""
        return _Unfold.apply(quadrants, *self._sides)

    def _waves(self, quadrants: torch.Tensor) -> torch.Tensor:
        """[blocks, planes, waves]: the cosine transforms of folded images."""
        vertical, horizontal = self._analysis.vertical, self._analysis.horizontal
        planes, columns = quadrants.shape[3:]
        waves = (vertical[:, None] @ quadrants.flatten(3)).view(2, 2, -1, columns) @ horizontal.mT
        return waves.view(4, vertical.shape[1], planes, -1).transpose(1, 2)[BLOCK_ORDER].flatten(2)

    def _ring_values(self, waves: torch.Tensor) -> torch.Tensor:
        channels = len(self._analysis.colours)
        values = (waves @ self._analysis.blocks.mT).view(2, 2, waves.shape[1], -1)
        return values.permute(2, 1, 3, 0).reshape(-1, channels, 2 * values.shape[3], 2)


class TraceableRings(Rings):
    """The same maps as an export runs them, with matrix products in place of kernels and complex numbers."""

    def __init__(self, rings: Rings) -> None:
        vars(self).update(vars(rings))
        self._disk = torch.from_numpy(disk(*self._sides)).float()
        self._row_folds, self._column_folds = map(_fold_matrix, self._sides)

    def turn(self, values: torch.Tensor, radians: torch.Tensor) -> torch.Tensor:
        turns = radians[:, None, None] * self.harmonics.double() / (2 * math.pi)
        phases = (turns - turns.round()).float() * (2 * math.pi)  # not every runtime has a float64 cosine
        cosines, sines = phases.cos().double(), phases.sin().double()
        real, imaginary = values.unbind(-1)
        return torch.stack([real * cosines - imaginary * sines, real * sines + imaginary * cosines], dim=-1)

    def _folded(self, images: torch.Tensor) -> torch.Tensor:
        folded = self._row_folds.double() @ (images.flatten(0, 1) * self._disk) @ self._column_folds.double().T
        return folded.view(len(folded), 2, len(self._row_folds) // 2, 2, -1).permute(1, 3, 2, 0, 4).contiguous()

    def _unfolded(self, quadrants: torch.Tensor) -> torch.Tensor:
        planes = quadrants.permute(3, 0, 2, 1, 4).reshape(-1, len(self._row_folds), len(self._column_folds))
        return self._row_folds.T @ planes @ self._column_folds * self._disk


def _fold_matrix(side: int) -> torch.Tensor:
    """The matrix that gives the second half of a line plus its mirror image, and then minus it."""
    second_half = torch.eye(side)[side // 2 :]
    return torch.cat([second_half + second_half.flip(1), second_half - second_half.flip(1)])


class _Fold(torch.autograd.Function):
    """The kernel `fold_quadrants`, with a gradient."""

    @staticmethod
    def forward(context: Any, images: torch.Tensor) -> torch.Tensor:
        context.shape = images.shape
        return fold_quadrants(images, rotation_poses(np.zeros(len(images))))

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return unfold_quadrants(gradient, *context.shape[2:]).view(context.shape)


class _Unfold(torch.autograd.Function):
    """The kernel `unfold_quadrants`, with a gradient."""

    @staticmethod
    def forward(context: Any, quadrants: torch.Tensor, height: int, width: int) -> torch.Tensor:
        return unfold_quadrants(quadrants, height, width)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return fold_quadrants(gradient[None].double(), rotation_poses(0)).to(gradient.dtype), None, None


@lru_cache(maxsize=4)
def rings_for(shape: tuple[int, ...], band: float, device: torch.device) -> Rings:
    return Rings(shape, band, device)


def _check_band(band: float, height: int, width: int) -> None:
    if band * min(height, width) > MAX_WAVES:
        max_band = math.floor(MAX_WAVES / min(height, width) * 1000) / 1000
        raise InputError(
            f"noise.band can be at most {max_band:g} for images of {height} × {width}, not {band:g}; "
            "a job that leaves it out takes it from its first image, so set it or resize"
        )


def _mix(colours: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """A matrix applied across the channels. For any number of them but three, it is the identity."""
    return (colours @ values.flatten(2)).view(values.shape) if len(colours) == 3 else values


def _for_folded_lines(cosines: Floats) -> Floats:
    """[parity, waves, ⌈side/2⌉]: the same transform for a folded line, in which a middle pixel counts twice."""
    side = cosines.shape[1]
    is_middle = np.arange(side // 2, side) * 2 == side - 1
    second_half = cosines[:, side // 2 :] / np.where(is_middle, 2, 1)
    return second_half.reshape(2, -1, (side + 1) // 2)
