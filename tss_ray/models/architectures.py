"""The networks of Li et al. (CCS 2021) and Cohen et al. (ICML 2019), with the layer names of their checkpoints."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from tss_ray.errors import InputError
from tss_ray.spec import suggest
from tss_ray.stable_names import stable_name


def _mnist_43(channels: int, classes: int) -> nn.Module:
    """Four convolutions and three linear layers, for 28 × 28 images."""
    layers: list[nn.Module] = []
    for inputs, width in ((channels, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, width, kernel_size=3, padding=1), nn.ReLU()]
        layers += [nn.Conv2d(width, width, kernel_size=4, stride=2, padding=1), nn.ReLU()]
    layers.append(nn.Flatten())
    for features in (64 * 7 * 7, 512):
        layers += [nn.Linear(features, 512), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(512, classes))


def _small_cnn(channels: int, classes: int) -> nn.Module:
    """A tenth of the work of mnist_43, for 28 × 28 images."""
    layers: list[nn.Module] = []
    for inputs, width in ((channels, 16), (16, 32)):
        layers += [nn.Conv2d(inputs, width, kernel_size=5, stride=2, padding=2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, classes))


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


@stable_name
class _ResidualBlock(nn.Module):
    """The same as torchvision's BasicBlock. Using that would cost every worker the seconds of importing torchvision."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs  # the image is halved where the width doubles
        self.conv1 = _convolution(inputs, outputs, 3, stride)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = _convolution(outputs, outputs, 3)
        self.bn2 = nn.BatchNorm2d(outputs)
        shortcut = [_convolution(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        residual = self.bn2(self.conv2(self.bn1(self.conv1(features)).relu()))
        return (residual + self.downsample(features)).relu()


def _cifar_resnet(depth: int, channels: int, classes: int) -> nn.Module:
    """He et al.'s ResNet for 32 × 32 images: three stages of (depth − 2) / 6 blocks."""
    layers = OrderedDict(conv1=_convolution(channels, 16, 3), bn1=nn.BatchNorm2d(16), relu=nn.ReLU())
    for stage, (inputs, width) in enumerate(((16, 16), (16, 32), (32, 64)), start=1):
        blocks = [_ResidualBlock(inputs, width)]
        blocks += [_ResidualBlock(width, width) for _ in range((depth - 2) // 6 - 1)]
        layers[f"layer{stage}"] = nn.Sequential(*blocks)
    layers.update(avgpool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(64, classes))
    return nn.Sequential(layers)


def _resnet50(channels: int, classes: int) -> nn.Module:
    from torchvision.models import resnet50

    network = resnet50(num_classes=classes)
    if channels != 3:
        network.conv1 = _convolution(channels, 64, 7, stride=2)
    return network


ARCHITECTURES: dict[str, Callable[[int, int], nn.Module]] = {
    "mnist_43": _mnist_43,
    "cifar_resnet20": partial(_cifar_resnet, 20),
    "cifar_resnet110": partial(_cifar_resnet, 110),
    "resnet50": _resnet50,
    "small_cnn": _small_cnn,
}


def build_architecture(name: str, channels: int, classes: int) -> nn.Module:
    """A freshly initialised network, without normalisation."""
    if name not in ARCHITECTURES:
        raise InputError(f"unknown architecture {name!r}; {suggest(name, ARCHITECTURES)}")
    return ARCHITECTURES[name](channels, classes)
