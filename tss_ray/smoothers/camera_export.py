"""`tss_kernels.gaussian_view` in operators that torch.export traces and ONNX runs.

A view is cut into square tiles. Each tile reads one square patch of the frame, which is wide enough for any angle, and
a point weighs the patch's lines beyond its cut-off by 0. So the sum down the columns is a matrix product, and no
tensor is more than a few times the frame, where a list of every tap would be over thirty times.

Only the rows' weights and that product are in float32, and the result is rounded once. That leaves 4 of the roundings
that `gaussian_view.relative_error` allows for, which covers ONNX's float32 constants. So the proof holds for this form.
"""

import math

import torch

from tss_kernels.ops.gaussian_view import CUT_OFF
from tss_ray.smoothers.field_of_view import FieldOfView


def traceable_view(
    frames: torch.Tensor, matrices: torch.Tensor, deviations: torch.Tensor, field: FieldOfView
) -> torch.Tensor:
    """[N, C, h, w]: views of one frame, or of a frame each. Each matrix only turns, shifts and scales.

    No scale may be over `field.largest_scale`, and no deviation over `field.blur` times that.
    """
    count = len(matrices)
    height, width = field.frame
    tile = math.ceil(2 * CUT_OFF * field.blur)  # a smaller one reads more pixels twice, and a larger one more zeros
    patch = math.ceil((math.sqrt(2) * (tile - 1) + 2 * CUT_OFF * field.blur) * field.largest_scale) + 1
    down = _offsets(field.view[0], tile)
    across = _offsets(field.view[1], tile)

    entries = matrices.reshape(count, 2, 3, 1, 1, 1, 1)
    points = entries[:, :, 0] * down[:, None, :, None] + entries[:, :, 1] * across[:, None] + entries[:, :, 2]
    y, x = points.reshape(count, 2, -1, tile * tile).unbind(1)
    rows, row_weights = _lines_and_weights(y, deviations, height, patch)
    row_weights = row_weights.float()
    columns, column_weights = _lines_and_weights(x, deviations, width, patch)
    pixels = (rows[..., None] * width + columns[:, :, None]).view(len(frames), -1)

    planes = []
    for plane in frames.flatten(2).unbind(1):
        patches = plane.gather(1, pixels).view(count, -1, patch, patch)
        planes.append(((row_weights @ patches).double() * column_weights).sum(dim=3))
    tiles = torch.stack(planes, dim=1) / (2 * math.pi * deviations.square()).view(count, 1, 1, 1)
    tiles = tiles.float().view(count, -1, len(down), len(across), tile, tile)
    views = tiles.transpose(3, 4).reshape(count, -1, down.numel(), across.numel())
    return views[:, :, : field.view[0], : field.view[1]]


def _offsets(side: int, tile: int) -> torch.Tensor:
    """[tiles, tile]: from the view's centre to each of its lines, and to the spare lines that fill the last tile."""
    return torch.arange(math.ceil(side / tile) * tile).double().view(-1, tile) - (side - 1) / 2


def _lines_and_weights(
    offsets: torch.Tensor, deviations: torch.Tensor, side: int, patch: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """For points [N, tiles, points] at these offsets from the centre of one of the frame's axes.

    Returns the frame's lines [N, tiles, patch], and their weights [N, tiles, points, patch] as shares of the peak.
    """
    deviations = deviations.view(-1, 1, 1)
    points = offsets + (side - 1) / 2
    first = (points.amin(dim=2, keepdim=True) - CUT_OFF * deviations).floor() + 1
    lines = first + torch.arange(patch).double()
    distances = (lines / deviations)[:, :, None] - (points / deviations)[..., None]
    exponents = distances * distances * -0.5
    weights = torch.where(exponents >= -(CUT_OFF**2) / 2, exponents.exp(), 0.0)
    period = 2 * (side - 1)
    phases = lines.long() % period
    return torch.minimum(phases, period - phases), weights
