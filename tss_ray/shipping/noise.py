"""`Smoothing.add_noise` in operations that every runtime has: no kernels, FFTs, complex numbers or NumPy draws."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from tss_kernels.geometry import disk
from tss_ray.threats.rings import Rings
from tss_ray.threats.smoothing import Smoothing
from tss_ray.threats.stream import Draws
from tss_ray.transformations.base import Transformation, per_image
from tss_ray.transformations.blur import Blur, wave_basis
from tss_ray.transformations.registry import BUILT_IN, stages

Apply = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


class GivenDraws(Draws):
    """Every law, from one vector of standard normal numbers, which each format makes in its own way."""

    def __init__(self, normals: torch.Tensor | None) -> None:
        """None only counts what is used."""
        self._normals, self.used = normals, 0

    def pixels(self, *shape: int) -> torch.Tensor:
        start, self.used = self.used, self.used + math.prod(shape)
        return torch.zeros(shape) if self._normals is None else self._normals[start : self.used].view(shape)

    def normal(self, *shape: int) -> torch.Tensor:
        return self.pixels(*shape).double()

    def uniform(self, *shape: int) -> torch.Tensor:
        return ((1 + torch.erf(self.pixels(*shape) / math.sqrt(2))) / 2).clamp(0.0, 1 - 2**-24).double()

    def _on_host(self, draw: Callable[..., np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        raise TypeError("a graph cannot hold NumPy's draws")


class GraphNoise:
    """Whatever is cached or computed in NumPy is made here, before any tracing."""

    def __init__(self, smoothing: Smoothing, shape: tuple[int, int, int]) -> None:
        self._noise, white = smoothing.noise, torch.ones(1, *shape)
        self._mask = smoothing.masked(white[:, :1]) if smoothing.threat.masks else None
        self._steered, self._stages = None, dict[str, Apply]()
        if self._noise.steering:
            self._steered = _Steered(smoothing.threat, self._noise, _PlainRings(smoothing.rings(white)))
        else:
            for (key,), each in stages(self._noise.transformations, smoothing.threat.borders):
                self._stages[key] = _traceable(each, shape)

    def __call__(self, image: torch.Tensor, count: int, draws: Draws) -> torch.Tensor:
        if self._steered:
            return self._steered.add_noise(image, count, draws)
        drawn = self._noise.draw(draws, count)
        for key, apply in self._stages.items():
            image = apply(image, self._noise.transformations[key].domain.value(drawn[key]))
        if self._noise.pixel:
            image = image + self._noise.pixel * draws.pixels(count, *image.shape[1:])
        return image if self._mask is None else image * self._mask


def _traceable(transformation: Transformation, shape: tuple[int, int, int]) -> Apply:
    if isinstance(transformation, Blur) and transformation.key in BUILT_IN:
        return _MatrixBlur(shape[1:], transformation.periodic)
    return transformation.apply if transformation.key in BUILT_IN else partial(_apply_plugin, transformation)


def _apply_plugin(plugin: Transformation, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """As `guarded_apply`, whose test for finite pixels is a branch. A round makes that test in its own way."""
    return plugin.apply(images.expand(len(values), -1, -1, -1).double().clone(), values.clone()).float()


class _MatrixBlur:
    """Along each axis: to the waves that `Blur` damps, and back."""

    def __init__(self, sides: tuple[int, ...], periodic: bool) -> None:
        self._axes = [[torch.tensor(each).float() for each in wave_basis(side, periodic)] for side in sides]

    def __call__(self, images: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        (up, down, down_rates), (back, across, across_rates) = self._axes
        amounts = per_image(values.clamp(max=1e30), images)
        gains = (-amounts * (down_rates[:, None] + across_rates)).clamp(min=-30).exp()
        return up @ (down @ images @ across.T * gains) @ back.T


class _PlainRings(Rings):
    """The same matrices, with products in place of the kernels."""

    def __init__(self, rings: Rings) -> None:
        vars(self).update(vars(rings))
        self._disk = torch.from_numpy(disk(*self._sides)).float()
        self._rows, self._columns = map(_mirrors, self._sides)

    def turn(self, values: torch.Tensor, radians: torch.Tensor) -> torch.Tensor:
        turns = radians[:, None, None] * self.harmonics.double() / (2 * math.pi)
        phases = (turns - turns.round()).float() * (2 * math.pi)  # not every runtime has a float64 cosine
        cosines, sines, (real, imaginary) = phases.cos().double(), phases.sin().double(), values.unbind(-1)
        return torch.stack([real * cosines - imaginary * sines, real * sines + imaginary * cosines], dim=-1)

    def _folded(self, images: torch.Tensor) -> torch.Tensor:
        parts = self._rows.double() @ (images.flatten(0, 1) * self._disk) @ self._columns.double().T
        return parts.view(len(parts), 2, len(self._rows) // 2, 2, -1).permute(1, 3, 2, 0, 4).contiguous()

    def _unfolded(self, parts: torch.Tensor) -> torch.Tensor:
        planes = parts.permute(3, 0, 2, 1, 4).reshape(-1, len(self._rows), len(self._columns))
        return self._rows.T @ planes @ self._columns * self._disk


@dataclass(frozen=True)
class _Steered(Smoothing):
    plain_rings: Rings

    def rings(self, images: torch.Tensor) -> Rings:
        return self.plain_rings


def _mirrors(side: int) -> torch.Tensor:
    """The second half of a line plus its mirror image, and then minus it."""
    ahead = torch.eye(side)[side // 2 :]
    return torch.cat([ahead + ahead.flip(1), ahead - ahead.flip(1)])
