"""Gaussian blur by a squared radius α: each frequency ω is multiplied by exp(−αω²/2).

That is exactly additive in α, which a sampled kernel is not. The result may overshoot slightly and is not clipped.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch

from tss_kernels import to_device
from tss_ray.stats.lattice import Floats
from tss_ray.transformations.base import Borders, per_image
from tss_ray.transformations.domains import Amount, Range
from tss_ray.transformations.link import Link, Net
from tss_ray.transformations.path import Patch, patch_along

_OVERSHOOT = 0.14  # the kernel's negative lobes weigh about 0.135 at most
_BEND = 0.2  # below this blur the image moves at about its first speed
_LONGEST_DENSE = 512  # beyond this side, matrices cost more than they save
_GAIN_KNOTS, _GAIN_RATIO = 0.002, 1.1


@dataclass
class Blur(Link):
    periodic: bool = False

    key, domain, label = "blur", Amount(), "blur (squared kernel radius)"
    composes = True
    steps, rounding = 48, 256  # a float32 FFT errs by a few roundings in each of its passes

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        (height, width), values = images.shape[-2:], values.clamp(max=1e30)
        if not self.periodic and max(height, width) <= _LONGEST_DENSE:
            return _by_products(images.double(), values).to(images.dtype)
        images = images if self.periodic else _mirrored(images)
        (down, across), size = _frequencies(images), images.shape[-2:]
        rate = -2 * math.pi**2 * per_image(values, images)
        gain = _decay(rate * down**2) * _decay(rate * across**2)
        return torch.fft.irfft2(torch.fft.rfft2(images) * gain, s=size)[..., :height, :width]

    def gain(self, allowed: Range, shape: tuple[int, ...]) -> float:
        return _line_gain(shape[1]) * _line_gain(shape[2])

    def measure(self, net: Net, allowed: Range) -> Patch:
        """The derivative at each step's start, plus all that it can change within the step in the mirrored image."""
        knots, (height, width) = self.knots(allowed), net.images.shape[-2:]
        mirrored = _mirrored(net.images)
        (down, across), spectra, speeds = _frequencies(mirrored), torch.fft.rfft2(mirrored), []
        rates = 2 * math.pi**2 * (down**2 + across**2)
        powers = 2 * spectra.abs().square().sum(dim=1) / mirrored[0, 0].numel()  # half of the spectrum is stored
        for low, high in zip(knots[:-1].tolist(), knots[1:].tolist(), strict=True):
            first, last = rates * (-low * rates).exp(), rates * (-high * rates).exp()
            start = torch.fft.irfft2(spectra * first, s=mirrored.shape[-2:])[..., :height, :width]
            change = float((powers * (first - last) ** 2).sum(dim=(1, 2)).max().sqrt())
            speeds.append(net.largest_norm(start) + change + 2 * float(first.max()) * net.radius)
        return patch_along(knots, np.array(speeds))

    def knots(self, allowed: Range) -> Floats:
        """Closest where the image moves fastest."""
        knots = np.geomspace(allowed[0] + _BEND, allowed[1] + _BEND, self.steps + 1) - _BEND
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


class MatrixBlur:
    """`Blur` as an export runs it, in float32 and without an FFT: along each axis, to the waves it damps, and back."""

    def __init__(self, sides: tuple[int, ...], periodic: bool) -> None:
        self._axes = [[torch.tensor(each).float() for each in wave_basis(side, periodic)] for side in sides]

    def __call__(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        (up, down, down_rates), (back, across, across_rates) = self._axes
        amounts = per_image(values.clamp(max=1e30), images)
        gains = _decay(-amounts * (down_rates[:, None] + across_rates))
        return up @ (down @ images @ across.T * gains) @ back.T


def _by_products(images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """With mirrored borders. The mirrored side is often twice a prime (446, for 224), at which an FFT is slow."""
    (up, down, down_rates), (back, across, across_rates) = (
        [to_device(each, images.device) for each in wave_basis(side)] for side in images.shape[-2:]
    )
    amounts = per_image(values, images)
    gain = _decay(-amounts * down_rates[:, None]) * _decay(-amounts * across_rates)
    return up @ (down @ images @ across.T * gain) @ back.T


def _mirrored(images: torch.Tensor) -> torch.Tensor:
    """Its Fourier basis is the image's DCT-I basis. Its norm is at most twice the image's."""
    images = torch.cat([images, images[..., 1:-1, :].flip(-2)], dim=-2)
    return torch.cat([images, images[..., 1:-1].flip(-1)], dim=-1)


def _frequencies(images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    down = torch.fft.fftfreq(images.shape[-2], dtype=images.dtype, device=images.device)[:, None]
    return down, torch.fft.rfftfreq(images.shape[-1], dtype=images.dtype, device=images.device)


@lru_cache(maxsize=4)
def wave_basis(side: int, periodic: bool = False) -> tuple[Floats, Floats, Floats]:
    """Hartley's basis if periodic, else DCT-I's; its inverse; and the rate at which blur damps each wave."""
    frequencies = 2 * np.pi * np.fft.fftfreq(side) if periodic else np.linspace(0, np.pi, side)
    phases = np.outer(np.arange(side), frequencies)
    waves = np.cos(phases) + periodic * np.sin(phases)
    return waves, np.linalg.inv(waves), frequencies**2 / 2


@lru_cache(maxsize=16)
def _line_gain(side: int) -> float:
    """The largest norm of any blur along one axis: the norms at some knots, plus the most change to the next."""
    if side < 3:
        return 1.0
    if side > _LONGEST_DENSE:
        return math.sqrt(2)  # the mirroring's own; damping and cropping add nothing
    waves, inverse, rates = wave_basis(side)
    knots = _GAIN_KNOTS * _GAIN_RATIO ** np.arange(math.log(10 / rates[1] / _GAIN_KNOTS, _GAIN_RATIO))
    gains = np.exp(-np.outer([0, *knots], rates))
    norms = [np.linalg.norm(waves * each @ inverse, 2) for each in gains]
    return float(np.max(norms - math.sqrt(2) * np.diff(gains, axis=0, append=[rates == 0]).min(axis=1)))


def _decay(exponents: torch.Tensor) -> torch.Tensor:
    return exponents.clamp(min=-30).exp()  # smaller gains change no pixel, and their subnormal products are slow
