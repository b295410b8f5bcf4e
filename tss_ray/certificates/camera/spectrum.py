"""The power spectrum of a frame's spline coefficients, from which `aliasing` bounds every pose at once."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.fft import next_fast_len
from scipy.special import betainc

from tss_kernels import spline_coefficients, to_device
from tss_ray.errors import InputError
from tss_ray.stats.lattice import Floats

_HIGHEST_BIN = 128
FREQUENCIES = np.arange(-_HIGHEST_BIN, _HIGHEST_BIN + 1) * (math.pi / _HIGHEST_BIN)  # the bins' centres
HALF_BIN = math.pi / _HIGHEST_BIN / 2 * (1 + 1e-9)
PADDING = 56  # the least number of zeros after the coefficients, on each axis
FFT_ERROR = 1e-12  # in ℓ₂, relative; a float64 FFT of n values errs by under 10 · log₂ n · 2⁻⁵³ (Higham, 2002, §24.1)

_SPLINE_REACH = 3  # a quintic spline's value depends on the coefficients within this distance
_FADE = 32  # pixels; an abrupt end would add high frequencies, and so loosen the bound
_MAX_VALUES = 2**26  # of one channel's padded coefficients


@dataclass(frozen=True)
class Spectrum:
    """Of a finite array of coefficients C, whose spline equals the mirrored frame's wherever a view can look."""

    power: torch.Tensor  # [bins, bins], over all channels, on the frame's device; it adds up to ‖C‖²
    norm: float  # at least ‖C‖
    difference_norm: float  # at least that of C's sixth differences, along either axis
    peak: float  # the largest |coefficient|, which bounds the spline too

    @classmethod
    def of(cls, frame: torch.Tensor, reach: tuple[float, float]) -> Self:
        """The spline is exact up to `reach` pixels from the frame's centre on each axis, and fades out beyond."""
        device = frame.device
        (rows, row_fade), (columns, column_fade) = map(_extension, frame.shape[1:], reach)
        size = (next_fast_len(len(rows) + PADDING), next_fast_len(len(columns) + PADDING, real=True))
        if math.prod(size) > _MAX_VALUES:
            raise InputError(
                f"this threat shows {len(rows):,} × {len(columns):,} pixels of the mirrored frame, over the limit of "
                f"{_MAX_VALUES:,}; use a smaller frame, or zoom out less"
            )
        row_indexes, column_indexes, row_weights, column_weights = (
            to_device(values, device) for values in (rows, columns, row_fade[:, None], column_fade)
        )
        half_power = torch.zeros(size[0], size[1] // 2 + 1, dtype=torch.float64, device=device)
        peaks = []
        for channel in frame:  # one at a time, to save memory
            coefficients = spline_coefficients(channel)
            peaks.append(coefficients.abs().max())
            coefficients = coefficients.index_select(0, row_indexes).index_select(1, column_indexes)
            transform = torch.fft.rfft2(coefficients.mul_(row_weights).mul_(column_weights), s=size)
            half_power.addcmul_(transform.real, transform.real).addcmul_(transform.imag, transform.imag)
        power = _binned(half_power, size) / math.prod(size)

        gains = to_device(largest_sines() ** 12, device)  # of the sixth difference, squared
        energies = [power.sum(), power.sum(dim=0) @ gains, power.sum(dim=1) @ gains]
        energy, *difference_energies, peak = torch.stack([*energies, torch.stack(peaks).max()]).tolist()
        norm = math.sqrt(energy) * (1 + 1e-9)
        difference_norm = math.sqrt(max(difference_energies)) + 2**6 * FFT_ERROR * norm
        return cls(power, norm, difference_norm, peak)


def largest_sines() -> Floats:
    """For each bin, the largest |2 sin(ω / 2)| in it."""
    return 2 * np.sin(np.minimum(np.abs(FREQUENCIES) + HALF_BIN, math.pi) / 2)


def _extension(side: int, reach: float) -> tuple[np.ndarray, Floats]:
    """Along one axis of the extended array: each place's index in the frame, and its weight."""
    centre = (side - 1) / 2
    exact_reach = reach + _SPLINE_REACH
    places = np.arange(math.floor(centre - exact_reach) - _FADE, math.ceil(centre + exact_reach) + _FADE + 1)
    beyond = np.clip((np.abs(places - centre) - exact_reach) / _FADE, 0, 1)
    weights = 1 - betainc(6, 6, beyond)  # a smooth step, which is exactly 1 where `beyond` is 0
    period = 2 * (side - 1)
    return side - 1 - np.abs(places % period - (side - 1)), weights


def _binned(half_power: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
    """The whole spectrum by bins, from a real FFT's half. Matrix products add in a fixed order on every device."""
    row_members = _bin_members(np.fft.fftfreq(size[0]))
    column_members = _bin_members(np.fft.rfftfreq(size[1]))
    column_members[:, 0] /= 2  # these columns are their own mirror images
    if size[1] % 2 == 0:
        column_members[:, -1] /= 2
    device = half_power.device
    half = to_device(row_members, device) @ half_power @ to_device(column_members.T.copy(), device)
    return half + half.flip(0, 1)


def _bin_members(cycles_per_pixel: np.ndarray) -> Floats:
    """[bins, frequencies]: 1 where the bin holds the frequency."""
    bins = np.rint(2 * _HIGHEST_BIN * cycles_per_pixel) + _HIGHEST_BIN
    return (np.arange(len(FREQUENCIES))[:, None] == bins).astype(np.float64)
