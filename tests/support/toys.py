"""Classifiers whose behaviour is known in closed form. Class 0 is the one to certify."""

import torch
from torch import nn


class Rule(nn.Module):
    """Class 0 where `margin(images)` is positive, otherwise class 1."""

    def __init__(self, margin):
        super().__init__()
        self.margin = margin

    def forward(self, images):
        margin = self.margin(images)
        return torch.stack([margin, torch.zeros_like(margin)], dim=1)


class Recorder(Rule):
    """Always right, and keeps what it is fed."""

    def __init__(self):
        super().__init__(lambda images: torch.ones(len(images), device=images.device))
        self.batches = []

    def forward(self, images):
        self.batches.append(images.clone())
        return super().forward(images)

    @property
    def inputs(self):
        return torch.cat(self.batches)


def always_right():
    return Rule(lambda images: torch.ones(len(images), device=images.device))


def half_space(kept, lost):
    """Class 0 on `kept`'s side of the plane through `lost`. Under pixel noise the smoothed boundary is that plane."""
    normal = (kept - lost) / (kept - lost).norm()
    return Rule(lambda images: ((images - lost.to(images.device)) * normal.to(images.device)).sum(dim=(1, 2, 3)))


def blob(height=12, width=12, channels=1):
    """A smooth bump, off centre, that is black at the border."""
    rows, columns = torch.meshgrid(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width), indexing="ij")
    bump = (1 - ((rows + 0.25) ** 2 + (columns - 0.2) ** 2) / 0.25).clamp(min=0)
    return bump * torch.linspace(1, 0.5, channels).view(-1, 1, 1)


def speckle(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))
