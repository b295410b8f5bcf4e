"""`Preprocessor` without branches, so that one graph takes any size. Sizes are tensors, and resizing is a product."""

import torch
from torch import nn

from tss_ray.data.fitting import LUMA
from tss_ray.data.preprocessor import Preprocessor
from tss_ray.pixels import RANGE_SLACK

_LONGEST = 2**15  # a resized side, under "nearest"
_WEIGHT_UNITS, _LUMA_UNITS = 2**22, 2**16  # Pillow's fixed point, for 8-bit images


class GraphPreprocessor(nn.Module):
    """From [B, C, H, W] to [B, *shape]. An image that `preprocessor` would refuse, or give another shape, becomes NaN.

    If the run's images had 8 bits, it rounds wherever Pillow rounded those. If that is not known, an image whose pixels
    would have to be mixed becomes NaN too. What is done to an image depends on its shape alone, never on its values.
    """

    def __init__(self, preprocessor: Preprocessor, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.preprocessor, self.shape = preprocessor, shape

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        places = [torch.arange(side, dtype=torch.int64).double() for side in images.shape[1:]]
        channels, height, width = (each.max() + 1 for each in places)
        down, across = self._resized(height, width)
        kept = (down == height) & (across == width)
        ready = kept & (channels == self.shape[0]) & (height == self.shape[1]) & (width == self.shape[2])

        only_copied = kept & (channels <= self.shape[0])
        whole = ~only_copied & torch.tensor(self.preprocessor.eight_bit is True)
        pixels = images.double()
        pixels = torch.where(whole, (pixels * 255).round().clamp(0.0, 255.0), pixels)

        def product(weights: torch.Tensor, pixels: torch.Tensor, units: int = _WEIGHT_UNITS) -> torch.Tensor:
            """Along the last axis, which then comes first."""
            fixed = weights.sign() * (weights.abs() * units + 0.5).floor() / units
            mixed = pixels.flatten(1, 2) @ torch.where(whole, fixed.T, weights.T)
            mixed = mixed.reshape(*pixels.shape[:3], len(weights))
            return torch.where(whole, (mixed + 0.5).floor().clamp(0.0, 255.0), mixed).permute(0, 3, 1, 2)

        pixels = product(self._colours(places[0], channels), pixels.permute(0, 2, 3, 1), _LUMA_UNITS)
        rows = self._weights(places[1], height, down, self.shape[1])
        columns = self._weights(places[2], width, across, self.shape[2])
        across_first = product(rows, product(columns, pixels)).permute(0, 3, 1, 2)
        down_first = product(columns, product(rows, pixels.transpose(2, 3))).permute(0, 3, 2, 1)
        pixels = torch.where(height - down > (2 * (width - across)).clamp(min=0), down_first, across_first)  # as Pillow
        pixels = torch.where(whole, pixels / 255, torch.where(kept, pixels, pixels.clamp(0, 1))).float()

        allowed = (ready | _within(images, -RANGE_SLACK, 1 + RANGE_SLACK)) & _within(
            pixels, self.preprocessor.low, self.preprocessor.high
        )
        if self.preprocessor.eight_bit is None:
            allowed = allowed & only_copied
        return torch.where(allowed & self._fits(channels, down, across), pixels, torch.nan).contiguous()

    def _resized(self, height: torch.Tensor, width: torch.Tensor) -> torch.Tensor:
        """The two sides before the crop, as `fit` has them."""
        form, sides = self.preprocessor.form, torch.stack([height, width])
        if isinstance(form.resize, tuple):
            resized = sides.new_tensor(form.resize)
        else:
            resized = (form.resize * sides / sides.min()).floor() if form.resize else sides
        if form.size is None:
            return resized
        size = sides.new_tensor(form.size)
        covering = (size[:, None] * sides / sides[:, None]).floor().amax(dim=0)
        resized = torch.where((resized - size).min() >= 0, resized, covering) if form.resize else covering
        return torch.where((sides - size).abs().max() == 0, sides, resized)

    def _fits(self, channels: torch.Tensor, down: torch.Tensor, across: torch.Tensor) -> torch.Tensor:
        form, fits = self.preprocessor.form, channels == self.shape[0]
        if form.channels in (1, 3):
            fits = (channels == 1) | (channels == 3)
        if form.size is None:
            fits = fits & (down == self.shape[1]) & (across == self.shape[2])
        return fits & (down <= _LONGEST) & (across <= _LONGEST)

    def _colours(self, places: torch.Tensor, channels: torch.Tensor) -> torch.Tensor:
        """[channels wanted, channels given]"""
        same = (torch.arange(self.shape[0]).double()[:, None] == places).double()
        luma = (places[:, None] == torch.arange(3).double()).double() @ places.new_tensor(LUMA)[:, None]
        return torch.where(channels == self.shape[0], same, luma.T if self.shape[0] == 1 else torch.ones_like(same))

    def _weights(self, places: torch.Tensor, side: torch.Tensor, resized: torch.Tensor, crop: int) -> torch.Tensor:
        """[crop, side]: the rows of Pillow's resize that the centre crop keeps."""
        scale, rows = side / resized, torch.arange(crop).double() + ((resized - crop) / 2).round()
        if self.preprocessor.form.interpolation == "nearest":
            # Pillow adds up its steps, and their rounding decides between two pixels that are equally near.
            centres = torch.cat([scale[None] / 2, scale.expand(_LONGEST - 1)]).cumsum(0)
            return (centres.index_select(0, rows.clamp(0, _LONGEST - 1).long()).floor()[:, None] == places).double()
        gaps = (places + 0.5 - (rows[:, None] + 0.5) * scale).abs() / scale.clamp(min=1)
        weights = (1 - gaps).clamp(min=0)
        if self.preprocessor.form.interpolation == "bicubic":
            near, far = (1.5 * gaps - 2.5) * gaps * gaps + 1, (((gaps - 5) * gaps + 8) * gaps - 4) * -0.5
            weights = torch.where(gaps < 1, near, far * (gaps < 2))
        return weights / weights.sum(dim=1, keepdim=True)


def _within(images: torch.Tensor, low: float, high: float) -> torch.Tensor:
    return _throughout((images >= low) & (images <= high))


def _throughout(holds: torch.Tensor) -> torch.Tensor:
    """[B, 1, 1, 1]"""
    return holds.float().amin(dim=(1, 2, 3), keepdim=True) > 0
