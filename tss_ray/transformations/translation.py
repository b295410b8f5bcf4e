"""Translation by whole pixels (down, right), with the border wrapped around, reflected or black."""

from dataclasses import dataclass

import torch

from tss_kernels import to_device
from tss_ray.transformations.base import Borders, Transformation
from tss_ray.transformations.domains import Disk, Range

PADDINGS = {"wrap": "wrap around", "reflect": "mirror the border", "black": "leave a black border"}


@dataclass
class Translation(Transformation):
    padding: str = "wrap"

    key, domain, unit = "translation", Disk(1000), "px"
    label, noun = "translation (pixels)", "shift (dy, dx)"
    composes = True

    def apply(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        shifts = to_device(values.long(), images.device)
        moved = images.expand(len(shifts), -1, -1, -1)
        for axis, shape in ((2, (-1, 1, images.shape[2], 1)), (3, (-1, 1, 1, images.shape[3]))):
            size = images.shape[axis]
            wanted = (torch.arange(size, device=images.device) - shifts[:, axis - 2, None]).view(shape)
            if self.padding == "reflect":
                source = size - 1 - (wanted % max(2 * size - 2, 1) - size + 1).abs()
            else:
                source = wanted % size
            moved = moved.gather(axis, source.expand_as(moved))
            if self.padding == "black":
                moved = moved * (source == wanted)
        return moved

    def within(self, borders: Borders) -> "Translation":
        return Translation(borders.padding)

    def reach(self, allowed: float, low: float, high: float) -> Range:
        return low, high

    def in_words(self, allowed: float) -> str:
        if allowed < 1:
            return f"no shift (translation {allowed:g} is under a pixel)"
        return f"translation up to {allowed:g} px ({self.padding} padding)"

    def limits(self, allowed: float) -> str:
        if allowed < 1:
            return "No shift is covered by the verdicts, since shifts are whole pixels."
        border = PADDINGS[self.padding]
        return f"Shifts are whole pixels, and {border}. Other paddings and parts of a pixel are not covered."

    def warning(self, allowed: float) -> str:
        idle = f"threat.translation is {allowed:g}, but shifts are whole pixels, so no shift is covered."
        return idle if allowed < 1 else ""
