"""Reading by index from a file that can only be read forwards, without starting again for each image."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_MAX_CURSORS = 16


@dataclass
class _Cursor(Generic[T]):
    part: int
    batches: Iterator[Sequence[T]]
    batch: Sequence[T] = ()
    start: int = 0  # the row of the batch's first item


class ForwardReader(Generic[T]):
    """Gives any row of a part, such as a row group, through cursors that each move forwards and hold one batch.

    Threads ask slightly out of order, so a request that is behind every cursor gets a new one.
    Cursors are left out of pickles.
    """

    def __init__(self, open_part: Callable[[int], Iterator[Sequence[T]]]) -> None:
        self._open_part = open_part
        self._cursors: list[_Cursor[T]] = []  # the least recently used first
        self._lock = threading.Lock()

    def get(self, part: int, row: int) -> T:
        with self._lock:
            latest = self._cursors[-1] if self._cursors else None
            if latest and latest.part == part and 0 <= row - latest.start < len(latest.batch):
                return latest.batch[row - latest.start]
            usable = [cursor for cursor in self._cursors if cursor.part == part and cursor.start <= row]
            cursor = max(usable, key=lambda cursor: cursor.start) if usable else _Cursor(part, self._open_part(part))
            # The cursor rejoins the list only after a good read, so one that failed is never used again.
            kept = [other for other in self._cursors if other is not cursor and abs(other.part - part) <= 1]
            self._cursors = kept[1 - _MAX_CURSORS :]
            while row >= cursor.start + len(cursor.batch):
                cursor.start += len(cursor.batch)
                cursor.batch = next(cursor.batches, ())
                if len(cursor.batch) == 0:
                    raise EOFError("the file ends before this image")
            self._cursors.append(cursor)
            return cursor.batch[row - cursor.start]

    def __reduce__(self) -> tuple[Any, ...]:
        return ForwardReader, (self._open_part,)
