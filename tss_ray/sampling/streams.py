"""Each image's random numbers. They depend on a seed, its pixels and the device, and on no other image.

On CUDA, torch lays a large draw out by the card's number of multiprocessors, so each model of card has its own noise.
"""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from numba import njit

from tss_ray.threats.noise import Draws

_MIN_NUMBA_VALUES = 1024  # handing a generator to Numba costs as much as drawing so many in NumPy


def search_seed(seed: int) -> int:
    """The seed of votes that only inform a choice, which must be independent of those that certify from `seed`."""
    return seed + 1 + int.from_bytes(hashlib.sha256(f"tune {seed}".encode()).digest()[:16])


def seed_for_model(seed: int, model_identity: str) -> int:
    """The seed of a job's noise. Writing this noise into a model's weights or code would change it.

    Code that works out its own identity, or reads the noise where a trace is blind, is stopped only by a secret `seed`.
    """
    return int.from_bytes(hashlib.sha256(f"noise {seed} {model_identity}".encode()).digest()[:16])


class _NumPyDraws(Draws):
    """A source whose numbers come from NumPy's generators, all but the pixel noise."""

    @abstractmethod
    def _on_host(self, draw: Callable[..., np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        """An array of this shape from `draw`, which is a method of `np.random.Generator`."""

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.from_numpy(self._on_host(np.random.Generator.standard_normal, shape))

    def uniform(self, *shape: int) -> torch.Tensor:
        return torch.from_numpy(self._on_host(np.random.Generator.random, shape))


class NoiseStream(_NumPyDraws):
    """One image's random numbers.

    Pixel noise on CUDA comes from torch's Philox. All else comes from NumPy, since torch's CPU generator keeps only
    32 bits of a seed.
    """

    def __init__(self, seeds: np.random.SeedSequence, device: torch.device) -> None:
        self.device = device
        self._host = np.random.default_rng(seeds)
        self._cuda = None
        if device.type == "cuda":
            self._cuda = torch.Generator(device).manual_seed(int(seeds.generate_state(1, np.uint64)[0]))

    @classmethod
    def for_image(cls, image: torch.Tensor, seed: int | None, device: torch.device, purpose: str = "certify") -> Self:
        """The stream of these pixels. A seed of None takes fresh entropy. Different purposes' are independent."""
        digest = hashlib.sha256(f"{purpose} {list(image.shape)}".encode())
        on_host = image if image.is_cpu else image.cpu()
        digest.update(on_host.detach().numpy().astype(np.float32, copy=False).tobytes())
        words: Any = np.frombuffer(digest.digest(), dtype="<u4")
        return cls(np.random.SeedSequence(seed, spawn_key=[words]), device)

    def pixels(self, *shape: int) -> torch.Tensor:
        return JointStream([self], shape[:1]).pixels(*shape)

    def mark(self) -> Callable[[], None]:
        """A function that takes the stream back to where it is now."""
        host_state = self._host.bit_generator.state
        cuda_state = self._cuda.get_state() if self._cuda else None

        def rewind() -> None:
            self._host.bit_generator.state = host_state
            if self._cuda and cuda_state is not None:
                self._cuda.set_state(cuda_state)

        return rewind

    def _on_host(self, draw: Callable[..., np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        return draw(self._host, shape)


class JointStream(_NumPyDraws):
    """Several images' streams as one.

    The first `counts[0]` rows of each draw are the first stream's, and so on: just what each would draw alone.
    """

    def __init__(self, streams: Sequence[NoiseStream], counts: Sequence[int]) -> None:
        self._streams = streams
        self._counts = list(counts)

    def pixels(self, *shape: int) -> torch.Tensor:
        device = self._streams[0].device
        drawn = torch.empty(shape, dtype=torch.float32, device=device if device.type == "cuda" else "cpu")
        for stream, part in zip(self._streams, drawn.split(self._counts), strict=True):
            if stream._cuda:
                part.normal_(generator=stream._cuda)
                continue
            values = part.numpy().reshape(-1)
            if values.size < _MIN_NUMBA_VALUES:
                values[:] = stream._host.standard_normal(values.size)
            else:
                _fill_normal(stream._host, values)
        return drawn.to(device)

    def _on_host(self, draw: Callable[..., np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        parts = zip(self._streams, self._counts, strict=True)
        return np.concatenate([draw(stream._host, (count, *shape[1:])) for stream, count in parts])


@njit(cache=True, nogil=True)
def _fill_normal(random: np.random.Generator, out: np.ndarray) -> None:
    """Fill with NumPy's float64 draws, rounded. Compiled, they take a quarter of the time of its float32 ones."""
    for index in range(len(out)):
        out[index] = random.standard_normal()
