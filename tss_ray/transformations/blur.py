"""Gaussian blur by a squared radius α: each frequency ω is multiplied by exp(−αω²/2).

That is exactly additive in α, which a sampled kernel is not. The result may overshoot slightly and is not clipped.
"""

import math
from dataclasses import dataclass

import torch

from tss_ray.transformations.base import Borders, Transformation, per_image
from tss_ray.transformations.domains import Amount, Range

_OVERSHOOT = 0.14  # the kernel's negative lobes weigh about 0.135 at most


@dataclass
class Blur(Transformation):
    periodic: bool = False

    key, domain, label = "blur", Amount(), "blur (squared kernel radius)"
    composes = True

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        height, width = images.shape[-2:]
        if not self.periodic:  # the Fourier basis of the mirrored image is the DCT-I basis of the image
            images = torch.cat([images, images[..., 1:-1, :].flip(-2)], dim=-2)
            images = torch.cat([images, images[..., 1:-1].flip(-1)], dim=-1)
        rows, columns = images.shape[-2:]
        down = torch.fft.fftfreq(rows, dtype=images.dtype, device=images.device)[:, None]
        across = torch.fft.rfftfreq(columns, dtype=images.dtype, device=images.device)
        rate = -2 * math.pi**2 * per_image(values.clamp(max=1e30), images)
        gain = _decay(rate * down**2) * _decay(rate * across**2)
        return torch.fft.irfft2(torch.fft.rfft2(images) * gain, s=(rows, columns))[..., :height, :width]

    def within(self, borders: Borders) -> "Blur":
        return Blur(borders.periodic)

    def reach(self, allowed: Range, low: float, high: float) -> Range:
        return low - _OVERSHOOT * (high - low), high + _OVERSHOOT * (high - low)

    def in_words(self, allowed: Range) -> str:
        return super().in_words(allowed) + (" (wrapping around the border too)" if self.periodic else "")

    def limits(self, allowed: Range) -> str:
        border = "wraps around" if self.periodic else "is mirrored"
        return f"Blur is an ideal Gaussian filter, and the border {border}. Other kernels are not covered."


def _decay(exponents: torch.Tensor) -> torch.Tensor:
    return exponents.clamp(min=-30).exp()  # smaller gains change no pixel, and their subnormal products are slow
