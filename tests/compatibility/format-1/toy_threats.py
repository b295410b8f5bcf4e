"""Two plug-ins: one with a speed bound, and one with noise of its own."""

import torch

import tss_ray as tss


class Dim(tss.Transformation):
    key, domain = "dim", tss.Amount(most=1)

    def apply(self, images, values):
        return images * (1 - values.view(-1, 1, 1, 1))

    def speed(self, image, low, high):
        return image.norm()


class Sidelight(tss.Transformation):
    key, composes = "sidelight", True

    def apply(self, images, values):
        return images + values.view(-1, 1, 1, 1) * torch.linspace(-1, 1, images.shape[-1]).to(images)
