"""Two transformations as a user would write them: one with a speed bound, and one with noise of its own."""

import torch

import tss_ray as tss


class Fade(tss.Transformation):
    key, domain = "fade", tss.Amount(most=1)

    def apply(self, images, values):
        return images + values.view(-1, 1, 1, 1) * (0.5 - images)

    def speed(self, image, low, high):
        return (0.5 - image).norm()


class Slope(tss.Transformation):
    """Light from one side."""

    key, composes = "slope", True

    def apply(self, images, values):
        return images + values.view(-1, 1, 1, 1) * torch.linspace(-1, 1, images.shape[-1]).to(images)
