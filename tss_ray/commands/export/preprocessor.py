"""`Preprocessor` written without branches, so that one traced graph takes images of any size.

Sizes are tensors, choices are `torch.where`, and resizing is a matrix product.
"""

import torch
from torch import nn

from tss_ray.data.fitting import LUMA
from tss_ray.data.preprocessor import Preprocessor
from tss_ray.pixels import RANGE_SLACK

_LONGEST_SIDE = 2**15  # after the resize; "nearest" needs a fixed limit
# Pillow's fixed-point units for 8-bit images.
_RESIZE_UNITS = 2**22
_LUMA_UNITS = 2**16


class GraphPreprocessor(nn.Module):
    """Maps [B, C, H, W] to [B, *shape]. An image that `preprocessor` would refuse, or give another shape, becomes NaN.

    If the run's images had 8 bits, it rounds wherever Pillow rounded those. If that is not known, an image whose pixels
    would have to be mixed becomes NaN too. What is done to an image depends on its shape alone, never on its values.
    """

    def __init__(self, preprocessor: Preprocessor, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.preprocessor = preprocessor
        self.shape = shape

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        out_channels, out_height, out_width = self.shape
        # The sizes are computed from ranges, so that tracing sees tensors where it would otherwise fix numbers.
        channel_range, row_range, column_range = (
            torch.arange(size, dtype=torch.int64).double() for size in images.shape[1:]
        )
        channels = channel_range.max() + 1
        height = row_range.max() + 1
        width = column_range.max() + 1
        new_height, new_width = self._resized(height, width)
        not_resized = (new_height == height) & (new_width == width)
        unchanged = not_resized & (channels == out_channels) & (height == out_height) & (width == out_width)
        only_copied = not_resized & (channels <= out_channels)
        in_levels = ~only_copied & torch.tensor(self.preprocessor.eight_bit is True)  # whole numbers from 0 to 255

        pixels = images.double()
        pixels = torch.where(in_levels, (pixels * 255).round().clamp(0.0, 255.0), pixels)
        colours = self._colour_weights(channel_range, channels)
        pixels = _mix(colours, pixels.permute(0, 2, 3, 1), in_levels, _LUMA_UNITS)

        rows = self._resize_weights(row_range, height, new_height, out_height)
        columns = self._resize_weights(column_range, width, new_width, out_width)
        columns_first = _mix(rows, _mix(columns, pixels, in_levels), in_levels).permute(0, 3, 1, 2)
        rows_first = _mix(columns, _mix(rows, pixels.transpose(2, 3), in_levels), in_levels).permute(0, 3, 2, 1)
        pillow_takes_rows_first = height - new_height > (2 * (width - new_width)).clamp(min=0)
        pixels = torch.where(pillow_takes_rows_first, rows_first, columns_first)
        as_floats = torch.where(not_resized, pixels, pixels.clamp(0, 1))
        pixels = torch.where(in_levels, pixels / 255, as_floats).float()

        accepted = unchanged | _all_within(images, -RANGE_SLACK, 1 + RANGE_SLACK)
        accepted = accepted & _all_within(pixels, self.preprocessor.low, self.preprocessor.high)
        accepted = accepted & self._gets_the_shape(channels, new_height, new_width)
        if self.preprocessor.eight_bit is None:
            accepted = accepted & only_copied
        return torch.where(accepted, pixels, torch.nan).contiguous()

    def _resized(self, height: torch.Tensor, width: torch.Tensor) -> torch.Tensor:
        """Returns the two sides after the resize and before the crop, as `data.fitting` has them."""
        form = self.preprocessor.form
        sides = torch.stack([height, width])
        if isinstance(form.resize, tuple):
            resized = sides.new_tensor(form.resize)
        elif form.resize:
            resized = (form.resize * sides / sides.min()).floor()
        else:
            resized = sides
        if form.size is None:
            return resized
        crop = sides.new_tensor(form.size)
        covering = (crop[:, None] * sides / sides[:, None]).floor().amax(dim=0)  # the least that holds the crop
        resized = torch.where((resized - crop).min() >= 0, resized, covering) if form.resize else covering
        return torch.where((sides - crop).abs().max() == 0, sides, resized)

    def _gets_the_shape(self, channels: torch.Tensor, height: torch.Tensor, width: torch.Tensor) -> torch.Tensor:
        """Says whether an image that is resized to these sides ends up in `self.shape`."""
        form = self.preprocessor.form
        converts_colours = form.channels in (1, 3)
        fits = (channels == 1) | (channels == 3) if converts_colours else channels == self.shape[0]
        if form.size is None:
            fits = fits & (height == self.shape[1]) & (width == self.shape[2])
        return fits & (height <= _LONGEST_SIDE) & (width <= _LONGEST_SIDE)

    def _colour_weights(self, channel_range: torch.Tensor, channels: torch.Tensor) -> torch.Tensor:
        """Returns the matrix [channels wanted, channels given] that keeps, greys or repeats the channels."""
        wanted = self.shape[0]
        identity = (torch.arange(wanted).double()[:, None] == channel_range).double()
        first_three = (channel_range[:, None] == torch.arange(3).double()).double()
        luma = first_three @ channel_range.new_tensor(LUMA)[:, None]
        conversion = luma.T if wanted == 1 else torch.ones_like(identity)
        return torch.where(channels == wanted, identity, conversion)

    def _resize_weights(
        self, positions: torch.Tensor, side: torch.Tensor, new_side: torch.Tensor, crop: int
    ) -> torch.Tensor:
        """Returns the rows [crop, side] of Pillow's resizing matrix that the centre crop keeps."""
        interpolation = self.preprocessor.form.interpolation
        scale = side / new_side
        kept = torch.arange(crop).double() + ((new_side - crop) / 2).round()
        if interpolation == "nearest":
            # Pillow adds up its steps, and their rounding decides between two pixels that are equally near.
            centres = torch.cat([scale[None] / 2, scale.expand(_LONGEST_SIDE - 1)]).cumsum(0)
            nearest = centres.index_select(0, kept.clamp(0, _LONGEST_SIDE - 1).long()).floor()
            return (nearest[:, None] == positions).double()
        distances = (positions + 0.5 - (kept[:, None] + 0.5) * scale).abs() / scale.clamp(min=1)
        weights = _bicubic(distances) if interpolation == "bicubic" else (1 - distances).clamp(min=0)
        return weights / weights.sum(dim=1, keepdim=True)


def _bicubic(distances: torch.Tensor) -> torch.Tensor:
    near = (1.5 * distances - 2.5) * distances * distances + 1
    far = (((distances - 5) * distances + 8) * distances - 4) * -0.5
    return torch.where(distances < 1, near, far * (distances < 2))


def _mix(
    weights: torch.Tensor, pixels: torch.Tensor, in_levels: torch.Tensor, units: int = _RESIZE_UNITS
) -> torch.Tensor:
    """Applies `weights` along the pixels' last axis, and moves that axis to just after the batch.

    Where `in_levels` holds, the weights and the result are rounded as Pillow rounds them.
    """
    fixed_point = weights.sign() * (weights.abs() * units + 0.5).floor() / units
    mixed = pixels.flatten(1, 2) @ torch.where(in_levels, fixed_point.T, weights.T)
    mixed = mixed.reshape(*pixels.shape[:3], len(weights))
    rounded = (mixed + 0.5).floor().clamp(0.0, 255.0)
    return torch.where(in_levels, rounded, mixed).permute(0, 3, 1, 2)


def _all_within(images: torch.Tensor, low: float, high: float) -> torch.Tensor:
    """Says for each image, as [B, 1, 1, 1], whether all its pixels are in the range."""
    within = (images >= low) & (images <= high)
    return within.float().amin(dim=(1, 2, 3), keepdim=True) > 0
