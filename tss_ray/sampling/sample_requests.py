"""What an image asks of the model, and how the requests of many become the model's inputs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch

from tss_kernels import to_device
from tss_ray.models.precision import float32_arithmetic
from tss_ray.sampling.streams import JointStream, NoiseStream
from tss_ray.smoothers import Smoother, VoteSites
from tss_ray.stats.lattice import Counts, Floats
from tss_ray.transformations.base import Points


class Block(NamedTuple):
    """Votes whose noise is drawn at once. Blocks depend on the image alone, so no batch size can change a vote."""

    points: Points
    repeats: Counts
    size: int
    checked: bool = False  # its first and last input go through the model again, in another batch
    anchors: torch.Tensor | None = None  # by point


class SampleRequest(NamedTuple):
    image: torch.Tensor
    blocks: Sequence[Block]
    smoother: Smoother | None = None  # None for the image as it is
    stream: NoiseStream | None = None  # None for no noise
    label: int | None = None  # whose cross-entropy is wanted too
    plain: bool = False  # for the model without its denoiser
    leaders: bool = False  # whether each vote's leading logits are wanted too


class Answers(NamedTuple):
    classes: Counts  # by vote
    losses: Floats | None
    leaders: Floats | None = None  # [votes, 3]: the largest logit, the second largest, and the largest in magnitude


def block_size(image: torch.Tensor, device: torch.device) -> int:
    """A power of two, so that blocks fill whole batches. On a CPU, one stays in the cache."""
    return 2 ** max((20 if device.type == "cpu" else 24) - (image.numel() - 1).bit_length(), 4)


class Load(NamedTuple):
    """Blocks of different ballots that one launch of each kernel can make."""

    numbers: list[int]  # of the ballots
    requests: list[SampleRequest]
    blocks: list[Block]

    def inputs(self, device: torch.device) -> torch.Tensor:
        """Never at a lower precision, whatever the model's: the proofs are about these very pixels and this noise."""
        with float32_arithmetic(device), torch.autocast(device.type, enabled=False):
            return self._inputs(device)

    def _inputs(self, device: torch.device) -> torch.Tensor:
        first, blocks, sizes = self.requests[0], self.blocks, [block.size for block in self.blocks]
        images = to_device(torch.stack([request.image for request in self.requests]), device)
        if first.smoother is None:
            return images
        points = {key: _joined([block.points[key] for block in blocks]) for key in blocks[0].points}
        sources = np.arange(len(blocks)).repeat([len(block.repeats) for block in blocks])
        anchors = None if blocks[0].anchors is None else _joined([block.anchors for block in blocks])
        sites = VoteSites(images, sources, points, _joined([block.repeats for block in blocks]), anchors)
        if streams := [request.stream for request in self.requests if request.stream]:
            return first.smoother.vote_inputs(sites, JointStream(streams, sizes))
        return sites.attacked(first.smoother.threat).expand(sum(sizes), -1, -1, -1)


def loads(requests: Sequence[SampleRequest], device: torch.device) -> Iterator[Load]:
    """Of images of one shape. A load has one block of a ballot at most, so each stream keeps its order."""
    room = block_size(requests[0].image, device)
    for place in count():
        alike = defaultdict[Any, list[int]](list)
        for number, request in enumerate(requests):
            if place < len(request.blocks):
                block = request.blocks[place]
                forms = [(key, values.shape[1:]) for key, values in block.points.items()]
                alike[id(request.smoother), request.stream is None, block.anchors is None, *forms].append(number)
        if not alike:
            return
        for numbers in alike.values():
            load, votes = Load([], [], []), 0
            for number in numbers:
                block = requests[number].blocks[place]
                if votes and votes + block.size > room:
                    yield load
                    load, votes = Load([], [], []), 0
                load.numbers.append(number)
                load.requests.append(requests[number])
                load.blocks.append(block)
                votes += block.size
            yield load


def _joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else (torch.cat if torch.is_tensor(parts[0]) else np.concatenate)(parts)
