"""The actors' line to the driver. It imports nothing heavy, so it starts at once.

Ray Data returns and retries whole blocks. With the ledger a row is stored as soon as it is finished, a retried block
skips what is done, and an image that keeps killing its actor is found out.
"""

from collections import Counter
from typing import Any


class Ledger:
    def __init__(self, assignment: bytes) -> None:
        self._assignment = assignment
        self._attempts: Counter[int] = Counter()
        self._finished: set[int] = set()
        self._rows: list[dict[str, Any]] = []
        self._failure: str | None = None
        self._stopping = False

    def assignment(self) -> bytes:
        return self._assignment

    def claim(self, index: int) -> int:
        """Which attempt at this image the caller is about to make, or 0 if it should make none."""
        if self._stopping or index in self._finished:
            return 0
        self._attempts[index] += 1
        return self._attempts[index]

    def finish(self, row: dict[str, Any], next_index: int | None = None) -> int:
        """Take a row, and claim the next image in the same round trip."""
        if row["index"] not in self._finished:
            self._finished.add(row["index"])
            self._rows.append(row)
        return 0 if next_index is None else self.claim(next_index)

    def drain(self) -> tuple[list[dict[str, Any]], str | None]:
        """The rows since the last call, and why a worker could not start, if one could not."""
        rows, self._rows = self._rows, []
        return rows, self._failure

    def fail(self, message: str) -> None:
        self._failure, self._stopping = message, True

    def stop(self) -> None:
        self._stopping = True

    def stopping(self) -> bool:
        return self._stopping
