"""A search's progress in the Ray dashboard. That has a bar only for a data set, so a small one keeps pace with it."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import ray
import ray.data

from tss_ray.cluster.blocks import dataset_of
from tss_ray.cluster.stream import OutputReader, hide_first_actor_error, on_driver_node

STEPS = 50
_WIND_DOWN_SECONDS = 60


@contextmanager
def progress_bar(name: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that sets the share that is done. A bar that is left short of its end shows as failed."""

    # Local classes travel by value, so their processes import nothing of ours.
    class Gate:
        """An actor that holds each step of the data set back until the search has come that far."""

        def __init__(self) -> None:
            self._steps = 0
            self._over = False
            self._moved = asyncio.Condition()

        async def open_up_to(self, steps: int, over: bool) -> None:
            async with self._moved:
                self._steps = max(steps, self._steps)
                self._over = over or self._over
                self._moved.notify_all()

        async def passes(self, step: int) -> bool:
            async with self._moved:
                await self._moved.wait_for(lambda: self._over or step < self._steps)
            return step < self._steps

    gate = ray.remote(**on_driver_node())(Gate).remote()
    shown = 0

    class Search:
        def __call__(self, block: Any) -> Any:
            if not ray.get(gate.passes.remote(block["step"][0].as_py())):
                raise RuntimeError("the search was stopped")
            return block

    def show(share: float) -> None:
        nonlocal shown
        steps = int(share * STEPS)
        if steps > shown:
            shown = steps
            gate.open_up_to.remote(shown, False)

    pool = ray.data.ActorPoolStrategy(
        size=1,
        max_tasks_in_flight_per_actor=STEPS,
        max_concurrent_calls_per_actor=STEPS,
        enable_true_multi_threading=True,
    )
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    steps = dataset_of([pa.table({"step": [step]}) for step in range(STEPS)])
    steps = steps.map_batches(Search, batch_format="pyarrow", compute=pool, num_cpus=0, label_selector=here)
    steps.set_name(name)
    hide_first_actor_error()
    reader = OutputReader(steps, lambda block: None)
    try:
        yield show
    finally:
        with suppress(ray.exceptions.RayError):
            gate.open_up_to.remote(shown, True)
            reader.wait(_WIND_DOWN_SECONDS)
            ray.kill(gate)
