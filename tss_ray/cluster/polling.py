"""How often the driver looks for news. On a machine of few cores, each look takes time from the actors."""

from typing import Self

from ray.data._internal.execution import streaming_executor_state as executor

from tss_ray.runs.engine import TICK
from tss_ray.runs.rows import Row

_LONGEST = 0.6  # seconds; a finished row must still reach the disk within two
_MEMORY = 0.9


class Polling:
    """Slow images need few looks. An actor holds one block in reserve, so two looks a block keep it busy."""

    def __init__(self, block_size: int) -> None:
        self._block_size, self._seconds_an_image = block_size, 0.0
        self._usual = executor.WAIT_FOR_TASK_COMPLETION_TIMEOUT_S

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        executor.WAIT_FOR_TASK_COMPLETION_TIMEOUT_S = self._usual

    @property
    def tick(self) -> float:
        return max(executor.WAIT_FOR_TASK_COMPLETION_TIMEOUT_S, TICK)

    def follow(self, rows: list[Row]) -> None:
        for row in rows:
            seconds = min(row.get("seconds") or 0.0, 4 * _LONGEST)  # one hard image says little about the next
            self._seconds_an_image += (1 - _MEMORY) * (seconds - self._seconds_an_image)
        pause = self._seconds_an_image * self._block_size / 2
        executor.WAIT_FOR_TASK_COMPLETION_TIMEOUT_S = min(max(pause, self._usual), _LONGEST)
