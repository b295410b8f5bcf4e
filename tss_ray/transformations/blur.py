"""Gaussian blur by a squared radius α: each frequency ω is multiplied by exp(−αω²/2).

That is exactly additive in α, which a sampled kernel is not. The result may overshoot slightly and is not clipped.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from tss_kernels import to_device
from tss_ray.stats.lattice import Floats
from tss_ray.transformations.base import Borders, per_image
from tss_ray.transformations.chainable import Chainable, Cover, largest_norm
from tss_ray.transformations.domains import Amount, Range
from tss_ray.transformations.path import DistanceBound, bound_from_speeds

_OVERSHOOT = 0.14  # the kernel's negative lobes weigh about 0.135 at most
_KNOT_OFFSET = 0.2  # below this blur the image moves at about its first speed
_MAX_MATRIX_SIDE = 512  # beyond this side, matrices cost more than they save
_FIRST_NORM_KNOT = 0.002  # the blurs at which a matrix's norm is computed start here,
_NORM_KNOT_RATIO = 1.1  # and grow by this factor


@dataclass
class Blur(Chainable):
    periodic: bool = False  # the border wraps around; otherwise it is mirrored

    key = "blur"
    domain = Amount()
    label = "blur (squared kernel radius)"
    composes = True
    steps = 48
    rounding = 256  # a float32 FFT errs by a few roundings in each of its passes

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        height, width = images.shape[-2:]
        values = values.clamp(max=1e30)
        if not self.periodic and max(height, width) <= _MAX_MATRIX_SIDE:
            return _blur_by_matrices(images.double(), values).to(images.dtype)
        images = images if self.periodic else _mirrored(images)
        vertical, horizontal = _frequencies(images)
        rate = -2 * math.pi**2 * per_image(values, images)
        response = _decay(rate * vertical**2) * _decay(rate * horizontal**2)
        return torch.fft.irfft2(torch.fft.rfft2(images) * response, s=images.shape[-2:])[..., :height, :width]

    def lipschitz_constant(self, allowed: Range, shape: tuple[int, ...]) -> float:
        return _line_lipschitz_constant(shape[1]) * _line_lipschitz_constant(shape[2])

    def measure(self, cover: Cover, allowed: Range) -> DistanceBound:
        """A step's speed is the derivative at its start, plus all that this can change in the mirrored image."""
        height, width = cover.images.shape[-2:]
        mirrored = _mirrored(cover.images)
        vertical, horizontal = _frequencies(mirrored)
        rates = 2 * math.pi**2 * (vertical**2 + horizontal**2)
        spectra = torch.fft.rfft2(mirrored)
        powers = 2 * spectra.abs().square().sum(dim=1) / mirrored[0, 0].numel()  # half of the spectrum is stored

        knots = self.knots(allowed)
        speeds = []
        for low, high in pairwise(knots.tolist()):
            # How fast each frequency's factor falls, at the step's two ends.
            first_slopes = rates * (-low * rates).exp()
            last_slopes = rates * (-high * rates).exp()
            derivatives = torch.fft.irfft2(spectra * first_slopes, s=mirrored.shape[-2:])[..., :height, :width]
            change = float((powers * (first_slopes - last_slopes) ** 2).sum(dim=(1, 2)).max().sqrt())
            speeds.append(largest_norm(derivatives) + change + 2 * float(first_slopes.max()) * cover.radius)
        return bound_from_speeds(knots, np.array(speeds))

    def knots(self, allowed: Range) -> Floats:
        """The knots are closest where the image moves fastest."""
        knots = np.geomspace(allowed[0] + _KNOT_OFFSET, allowed[1] + _KNOT_OFFSET, self.steps + 1) - _KNOT_OFFSET
        return np.concatenate([allowed[:1], knots[1:-1].clip(*allowed), allowed[1:]])

    def within(self, borders: Borders) -> "Blur":
        return Blur(borders.periodic)

    def reach(self, allowed: Range, low: float, high: float) -> Range:
        return low - _OVERSHOOT * (high - low), high + _OVERSHOOT * (high - low)

    def in_words(self, allowed: Range) -> str:
        return super().in_words(allowed) + (" (wrapping around the border too)" if self.periodic else "")

    def limits(self, allowed: Range) -> str:
        border = "wraps around" if self.periodic else "is mirrored"
        return f"Blur is an ideal Gaussian filter, and the border {border}. Other kernels are not covered."


class WaveBasis(NamedTuple):
    """The basis in which a blur along one axis is diagonal, as arrays or as tensors."""

    waves: Any  # [pixels, waves]
    inverse: Any  # [waves, pixels]
    rates: Any  # a blur by α multiplies each wave by exp(−α × its rate)


@lru_cache(maxsize=4)
def wave_basis(side: int, periodic: bool = False) -> WaveBasis:
    """Hartley's basis for a periodic border, and that of the DCT-I for a mirrored one."""
    frequencies = 2 * np.pi * np.fft.fftfreq(side) if periodic else np.linspace(0, np.pi, side)
    phases = np.outer(np.arange(side), frequencies)
    waves = np.cos(phases) + np.sin(phases) if periodic else np.cos(phases)
    return WaveBasis(waves, np.linalg.inv(waves), frequencies**2 / 2)


class MatrixBlur:
    """`Blur` as an export runs it: by matrix products in float32, without an FFT."""

    def __init__(self, sides: tuple[int, ...], periodic: bool) -> None:
        self._vertical, self._horizontal = (
            WaveBasis._make(torch.tensor(array).float() for array in wave_basis(side, periodic)) for side in sides
        )

    def __call__(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        amounts = per_image(values.clamp(max=1e30), images)
        response = _decay(-amounts * (self._vertical.rates[:, None] + self._horizontal.rates))
        return _filtered(images, response, self._vertical, self._horizontal)


def _blur_by_matrices(images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Blur with mirrored borders. The mirrored side is often twice a prime (446, for 224), at which an FFT is slow."""
    vertical, horizontal = (
        WaveBasis._make(to_device(array, images.device) for array in wave_basis(side)) for side in images.shape[-2:]
    )
    amounts = per_image(values, images)
    response = _decay(-amounts * vertical.rates[:, None]) * _decay(-amounts * horizontal.rates)
    return _filtered(images, response, vertical, horizontal)


def _filtered(images: torch.Tensor, response: torch.Tensor, vertical: WaveBasis, horizontal: WaveBasis) -> torch.Tensor:
    """The images, with each wave multiplied by its entry of `response`."""
    spectra = vertical.inverse @ images @ horizontal.inverse.T
    return vertical.waves @ (spectra * response) @ horizontal.waves.T


def _mirrored(images: torch.Tensor) -> torch.Tensor:
    """The images beside their mirror images: the Fourier basis is then the DCT-I's, and the norm at most doubled."""
    images = torch.cat([images, images[..., 1:-1, :].flip(-2)], dim=-2)
    return torch.cat([images, images[..., 1:-1].flip(-1)], dim=-1)


def _frequencies(images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The vertical and the horizontal frequencies of `rfft2`, in cycles a pixel. They broadcast."""
    vertical = torch.fft.fftfreq(images.shape[-2], dtype=images.dtype, device=images.device)[:, None]
    horizontal = torch.fft.rfftfreq(images.shape[-1], dtype=images.dtype, device=images.device)
    return vertical, horizontal


@lru_cache(maxsize=16)
def _line_lipschitz_constant(side: int) -> float:
    """A bound on the norm of any blur along one axis: the norms at some knots, plus the most change to the next."""
    if side < 3:
        return 1.0
    if side > _MAX_MATRIX_SIDE:
        return math.sqrt(2)  # the mirroring's own; damping and cropping add nothing
    waves, inverse, rates = wave_basis(side)
    knot_count = math.log(10 / rates[1] / _FIRST_NORM_KNOT, _NORM_KNOT_RATIO)
    knots = _FIRST_NORM_KNOT * _NORM_KNOT_RATIO ** np.arange(knot_count)
    responses = np.exp(-np.outer([0, *knots], rates))
    norms = [np.linalg.norm(waves * response @ inverse, 2) for response in responses]
    endless_blur = rates == 0  # the response after the last knot, which keeps only the mean
    largest_falls = -np.diff(responses, axis=0, append=[endless_blur]).min(axis=1)
    return float(np.max(norms + math.sqrt(2) * largest_falls))


def _decay(exponents: torch.Tensor) -> torch.Tensor:
    """The exponential, kept from underflow: smaller factors change no pixel, and their subnormal products are slow."""
    return exponents.clamp(min=-30).exp()
