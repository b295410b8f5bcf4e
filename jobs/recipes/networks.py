"""The networks of these recipes. They are shallow and use batch norm, which is what trains best on a small CPU."""

import math
from functools import partial

import torch
from torch import nn


def _block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, padding: str = "zeros") -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False, padding_mode=padding)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class _Residual(nn.Sequential):
    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features + super().forward(features)


class _Standardised(nn.Module):
    """Gives each image mean 0 and deviation 1, which undoes a change of brightness or contrast over all of it."""

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return nn.functional.layer_norm(pixels, pixels.shape[1:], eps=1e-8)


class _Centred(nn.Module):
    """Gives each image mean 0, which undoes a change of brightness. Black that a mask left stays black."""

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        seen, exact = pixels != 0, pixels.float()
        mean = exact.sum((1, 2, 3), keepdim=True) / seen.sum((1, 2, 3), keepdim=True).clamp(min=1)
        return ((exact - mean) * seen).to(pixels.dtype)


class _LowBand(nn.Module):
    """Keeps the lowest frequencies of a 32 × 32 image at 8 bits, and undoes a Gaussian blur on them.

    A blur subtracts a multiple of the squared frequency from the spectrum's logarithm. Taking out the least-squares
    slope along the squared frequency therefore leaves the same, whatever the blur.
    """

    def __init__(self, kept: int = 8, fitted: float = 6.5) -> None:
        super().__init__()
        steps = torch.arange(kept + 1.0)
        radii = steps[:, None].hypot(steps)
        used = (radii > 0) & (radii <= fitted)
        centred = (radii**2 - radii[used].square().mean()) * used
        cosines = torch.cos(math.pi / 31 * torch.outer(torch.arange(32), torch.arange(32)))  # DCT-I, as the blur's
        self.register_buffer("basis", cosines.inverse()[: len(steps)].clone())
        self.register_buffer("cosines", cosines[:, : len(steps)].clone())
        self.register_buffer("radii", radii * (radii <= kept))
        # A photo's amplitudes fall as 1 / radius.
        self.register_buffer("weights", radii.clamp(min=0.5) * (radii <= kept))
        self.register_buffer("slope", centred / centred.square().sum())

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        with torch.autocast(pixels.device.type, enabled=False):
            waves = self.basis @ (torch.round(255 * pixels.float()) / 255 - 0.5) @ self.basis.T * self.weights
            levels = (waves.square().mean(1, keepdim=True) + 1e-10).log() / 2
            slopes = (levels * self.slope).sum((2, 3), keepdim=True)
            return self.cosines @ (waves * torch.exp(-slopes * self.radii**2)) @ self.cosines.T


def digits(channels: int = 1, classes: int = 10) -> nn.Module:
    return nn.Sequential(
        _Standardised(),
        _block(channels, 32, kernel=6, stride=2),
        _block(32, 32),
        _block(32, 64, stride=2),
        _block(64, 64),
        _block(64, 128, stride=2),
        nn.Flatten(),
        nn.Linear(128 * 4 * 4, 128, bias=False),
        nn.BatchNorm1d(128),
        nn.ReLU(),
        nn.Linear(128, classes),
    )


def signs() -> nn.Module:
    """Small, since a pose takes some 100,000 votes."""
    return nn.Sequential(
        _Standardised(),
        _block(3, 32, kernel=6, stride=2),
        _block(32, 64, stride=2),
        _block(64, 128, stride=2),
        nn.Flatten(),
        nn.Linear(128 * 4 * 4, 256, bias=False),
        nn.BatchNorm1d(256),
        nn.ReLU(),
        nn.Linear(256, 43),
    )


def wrapped_digits() -> nn.Module:
    """Its borders wrap around and it pools over all places, so a shift by four pixels changes nothing."""
    block = partial(_block, padding="circular")
    return nn.Sequential(
        _Standardised(),
        block(1, 32, kernel=6, stride=2),
        block(32, 64, kernel=4, stride=2),
        block(64, 64),
        block(64, 128),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, 10),
    )


def photos() -> nn.Module:
    return nn.Sequential(
        _block(3, 40, kernel=4, stride=2),
        _block(40, 40),
        _block(40, 80, stride=2),
        _Residual(_block(80, 80), _block(80, 80)),
        _block(80, 160, stride=2),
        _Residual(_block(160, 160)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(160, 10),
    )


def centred_photos() -> nn.Module:
    return nn.Sequential(_Centred(), photos())


def standardised_photos() -> nn.Module:
    return nn.Sequential(_Standardised(), photos())


def _small_photos() -> nn.Module:
    return nn.Sequential(
        _block(3, 32, kernel=4, stride=2),
        _block(32, 64, stride=2),
        _Residual(_block(64, 64)),
        _block(64, 128, stride=2),
        _Residual(_block(128, 128)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, 10),
    )


def small_centred_photos() -> nn.Module:
    return nn.Sequential(_Centred(), _small_photos())


def low_band_photos() -> nn.Module:
    return nn.Sequential(_LowBand(), _Standardised(), _small_photos())
