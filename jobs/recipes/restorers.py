"""Fixed image-to-image steps that undo part of a threat before a stock ImageNet network sees a square photo."""

import math

import torch
from torch import nn

_MEAN, _DEVIATION = 0.45, 0.24  # of a typical photo
_SLOPE = 2.6  # a sharp photo's power falls with this power of the frequency
_ROUNDING = 1 / 255**2 / 12  # the power of an 8-bit image's rounding
_LOW_RINGS = slice(2, 4)  # blur hardly touches them, so they give the photo's own power


class Levelled(nn.Module):
    """Gives each image a typical mean and deviation, which undoes a change of brightness or contrast over all of it."""

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        # In float32 the compiled sums differ a little, and rounding to 8 bits afterwards would magnify that.
        standard = nn.functional.layer_norm(pixels.double(), pixels.shape[1:], eps=1e-8)
        return (_MEAN + _DEVIATION * standard).to(pixels.dtype)


class Deblurred(nn.Module):
    """Wiener's filter, for the Gaussian blur that best explains the spectrum.

    It rounds to 8 bits first: finer digits would undo more, but a real photo does not have them.
    """

    def __init__(self, wrapped: bool) -> None:
        super().__init__()
        self.wrapped = wrapped

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        basis, inverse, frequencies = self._waves(torch.arange(pixels.shape[-1], device=pixels.device))
        radii = frequencies[:, None].hypot(frequencies)
        waves = basis @ (torch.round(255 * pixels.float().contiguous()) / 255) @ basis.T
        power, blur = _fit(waves.square().mean(1) + _ROUNDING, radii)
        sharp, kept = power * (radii + 1e-4) ** -_SLOPE, torch.exp((-blur * radii**2 / 2).clamp(min=-30))
        gain = kept * sharp / (kept**2 * sharp + _ROUNDING)
        return (inverse @ (waves * gain[:, None]) @ inverse.T).to(pixels.dtype)

    def _waves(self, steps: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The basis whose waves the blur only damps, Hartley's or DCT-I's; its inverse; and its frequencies."""
        if self.wrapped:
            frequencies = 2 * math.pi * torch.fft.fftfreq(len(steps), device=steps.device)
            basis = nn.functional.normalize(torch.cos(frequencies[:, None] * steps - math.pi / 4))
            return basis, basis.T, frequencies
        frequencies = math.pi * steps / (len(steps) - 1)
        weights = torch.where(steps % (len(steps) - 1) == 0, math.sqrt(0.5), 1)  # mirroring does not repeat the edge
        basis = nn.functional.normalize(torch.cos(frequencies[:, None] * steps) * weights)
        return basis * weights, (basis / weights).T, frequencies


def _fit(powers: torch.Tensor, radii: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each image's power and blur, by least squares on the mean logarithm in each ring of its spectrum."""
    count, width = len(radii) // 2, 2 * math.pi / len(radii)
    rings, middles = (radii / width).round().long().flatten(), width * torch.arange(count, device=radii.device)
    sums = powers.new_zeros(len(powers), 2 * count).index_add_(1, rings, powers.log().flatten(1))
    levels = sums[:, :count] / rings.bincount()[:count]
    power = (levels + _SLOPE * middles.log())[:, _LOW_RINGS].mean(1).exp().view(-1, 1, 1)
    blurs = nn.functional.pad(torch.logspace(-0.5, 1.8, 40, device=powers.device), (1, 0))
    used, low = middles[_LOW_RINGS.start :], middles[_LOW_RINGS].mean()
    expected = power * used**-_SLOPE * torch.exp((-blurs[:, None] * (used**2 - low**2)).clamp(min=-30)) + _ROUNDING
    misfit = (expected.log() - levels[:, None, _LOW_RINGS.start :]).square().sum(2)
    return power, blurs[misfit.argmin(1)].view(-1, 1, 1)


def levelled() -> nn.Module:
    return Levelled()


def deblurred() -> nn.Module:
    return Deblurred(wrapped=False)


def levelled_and_deblurred() -> nn.Module:
    """For a threat with translation, whose blur wraps around. Blur lowers the deviation, so it levels twice."""
    return nn.Sequential(Levelled(), Deblurred(wrapped=True), Levelled())
