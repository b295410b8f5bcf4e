"""The class that Ray Data starts. It prepares the process before torch is imported."""

from collections.abc import Iterator
from typing import Any

from tss_ray.system.process import tune_process


class ProcessImages:
    def __init__(self, *arguments: Any) -> None:
        tune_process()
        from tss_ray.cluster.actor import Actor

        self._actor = Actor(*arguments)

    def __call__(self, block: Any) -> Iterator[Any]:
        yield from self._actor.outputs(block)
