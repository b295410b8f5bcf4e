"""A classifier of 10 × 10 images: 0 for dark and 1 for light, with more weight on the right."""

import torch
from torch import nn


def weights():
    """Whole numbers and one division, so that every CPU gives the same bits."""
    across = torch.arange(-9, 10, 2).expand(10, 10)
    centre = nn.functional.pad(torch.ones(6, 6), (2, 2, 2, 2))
    return (centre * (3 + 2 * across) / torch.tensor(108.0)).flatten()


class Shade(nn.Module):
    def __init__(self, threshold=0.5):
        super().__init__()
        self.threshold = threshold
        self.register_buffer("weights", weights())

    def forward(self, images):
        margin = images.flatten(1) @ self.weights - self.threshold
        return torch.stack([-margin, margin], dim=1)


def build(threshold=0.5):
    return Shade(threshold)


def layers(threshold=0.5):
    """The same classifier, of torch's own layers."""
    linear = nn.Linear(100, 2)
    bias = torch.tensor([threshold, -threshold])
    linear.load_state_dict({"weight": torch.stack([-weights(), weights()]), "bias": bias})
    return nn.Sequential(nn.Flatten(), linear)
