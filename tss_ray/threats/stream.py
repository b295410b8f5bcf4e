"""Random numbers that depend on a seed and an image's pixels, and on nothing else."""

import hashlib
from typing import Self

import numpy as np
import torch
from numba import njit


class NoiseStream:
    """Torch's Philox on CUDA. NumPy elsewhere, because torch's CPU generator keeps only 32 bits of a seed."""

    def __init__(self, seeds: np.random.SeedSequence, device: torch.device) -> None:
        self._device = device
        self._host = np.random.default_rng(seeds)
        self._cuda = None
        if device.type == "cuda":
            self._cuda = torch.Generator(device).manual_seed(int(seeds.generate_state(1, np.uint64)[0]))

    @classmethod
    def for_image(cls, image: torch.Tensor, seed: int | None, device: torch.device, purpose: str = "certify") -> Self:
        """A seed of None takes fresh entropy. Streams for different purposes are independent."""
        digest = hashlib.sha256(f"{purpose} {list(image.shape)}".encode())
        digest.update(image.detach().cpu().float().contiguous().numpy().tobytes())
        words = np.frombuffer(digest.digest(), dtype="<u4").tolist()
        return cls(np.random.SeedSequence(seed, spawn_key=words), device)

    def pixels(self, *shape: int) -> torch.Tensor:
        """Standard normal float32 numbers on the device."""
        if self._cuda is not None:
            return torch.randn(shape, generator=self._cuda, device=self._device, dtype=torch.float32)
        drawn = torch.empty(shape, dtype=torch.float32)
        _fill_normal(self._host, drawn.view(-1).numpy())
        return drawn.to(self._device)

    def normal(self, *shape: int) -> torch.Tensor:
        if self._cuda is not None:
            return torch.randn(shape, generator=self._cuda, device=self._device, dtype=torch.float64)
        return torch.from_numpy(self._host.standard_normal(shape))

    def uniform(self, *shape: int) -> torch.Tensor:
        if self._cuda is not None:
            return torch.rand(shape, generator=self._cuda, device=self._device, dtype=torch.float64)
        return torch.from_numpy(self._host.random(shape))

    def exponential(self, *shape: int) -> torch.Tensor:
        return -torch.log1p(-self.uniform(*shape))


@njit(cache=True, nogil=True)
def _fill_normal(random: np.random.Generator, out: np.ndarray) -> None:
    """NumPy's own float64 draws, rounded. Inlined like this, they take a quarter of the time of its float32 ones."""
    for index in range(len(out)):
        out[index] = random.standard_normal()
