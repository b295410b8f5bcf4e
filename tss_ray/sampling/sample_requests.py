"""What an image asks of the model, and how the requests of many become the model's inputs."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tss_kernels import to_device
from tss_ray.models.precision import float32_arithmetic
from tss_ray.sampling.streams import JointStream, NoiseStream
from tss_ray.smoothers import Smoother, VoteSites
from tss_ray.stats.lattice import Counts, Floats
from tss_ray.transformations.base import Points

# The binary logarithms of a block's size.
_LOG_CPU_VALUES = 20  # so that it stays in the cache
_LOG_GPU_VALUES = 24
_LOG_MIN_VOTES = 4


class Block(NamedTuple):
    """Votes whose noise is drawn at once. Blocks depend on the image alone, so no batch size can change a vote."""

    points: Points
    repeats: Counts
    size: int  # the sum of the repeats
    checked: bool = False  # its first and last input go through the model again, in another batch
    anchors: torch.Tensor | None = None  # by point


class SampleRequest(NamedTuple):
    """Votes that one image waits for."""

    image: torch.Tensor
    blocks: Sequence[Block]
    smoother: Smoother
    stream: NoiseStream | None = None  # None for no noise
    label: int | None = None  # whose cross-entropy is wanted too
    plain: bool = False  # for the model without its denoiser
    wants_top_logits: bool = False

    @property
    def votes(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def input_values(self) -> int:
        """The size of one of the model's inputs."""
        return math.prod(self.smoother.input_shape(self.image.shape))


class Answers(NamedTuple):
    """The reply to a request, with an entry for each vote."""

    classes: Counts
    losses: Floats | None  # cross-entropies
    top_logits: Floats | None = None  # [votes, 3]: the largest, the second largest, and the largest in magnitude


def block_size(input_values: int, device: torch.device) -> int:
    """The most votes in a block. It is a power of two, so that blocks fill whole batches."""
    log_values = _LOG_CPU_VALUES if device.type == "cpu" else _LOG_GPU_VALUES
    log_input_values = (input_values - 1).bit_length()
    return 2 ** max(log_values - log_input_values, _LOG_MIN_VOTES)


class BlockGroup(NamedTuple):
    """Blocks of different requests, whose inputs one launch of each kernel can make."""

    request_indexes: list[int]
    requests: list[SampleRequest]
    blocks: list[Block]

    def inputs(self, device: torch.device) -> torch.Tensor:
        """The model's inputs, in float32 whatever its precision: the proofs are about these pixels and noise."""
        with float32_arithmetic(device), torch.autocast(device.type, enabled=False):
            return self._inputs(device)

    def _inputs(self, device: torch.device) -> torch.Tensor:
        images = to_device(torch.stack([request.image for request in self.requests]), device)
        smoother = self.requests[0].smoother
        blocks = self.blocks
        sources = np.arange(len(blocks)).repeat([len(block.repeats) for block in blocks])
        points = {key: _joined([block.points[key] for block in blocks]) for key in blocks[0].points}
        repeats = _joined([block.repeats for block in blocks])
        anchors = None if blocks[0].anchors is None else _joined([block.anchors for block in blocks])
        sites = VoteSites(images, sources, points, repeats, anchors)

        sizes = [block.size for block in blocks]
        streams = [request.stream for request in self.requests if request.stream]
        if streams:
            return smoother.vote_inputs(sites, JointStream(streams, sizes))
        return smoother.plain_inputs(sites)


def block_groups(requests: Sequence[SampleRequest], device: torch.device) -> Iterator[BlockGroup]:
    """All the blocks of some requests for images of one shape: their first blocks, then their second, and so on.

    A group has at most one block of a request, so each stream is drawn from in its own order.
    """
    max_votes = block_size(requests[0].input_values, device)
    for position in range(max(len(request.blocks) for request in requests)):
        indexes_by_kind: dict[Hashable, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            if position < len(request.blocks):
                indexes_by_kind[_kind(request, request.blocks[position])].append(index)
        for indexes in indexes_by_kind.values():
            group = BlockGroup([], [], [])
            votes = 0
            for index in indexes:
                block = requests[index].blocks[position]
                if votes and votes + block.size > max_votes:
                    yield group
                    group = BlockGroup([], [], [])
                    votes = 0
                group.request_indexes.append(index)
                group.requests.append(requests[index])
                group.blocks.append(block)
                votes += block.size
            yield group


def _kind(request: SampleRequest, block: Block) -> Hashable:
    """What blocks must have in common to share a group."""
    value_shapes = [(key, values.shape[1:]) for key, values in block.points.items()]
    return id(request.smoother), request.stream is None, block.anchors is None, *value_shapes


def _joined(parts: list[Any]) -> Any:
    """Arrays or tensors, concatenated. A lone one is not copied."""
    if len(parts) == 1:
        return parts[0]
    return torch.cat(parts) if torch.is_tensor(parts[0]) else np.concatenate(parts)
