"""The queue of images, and the actors' line to the driver. It imports nothing heavy, so it starts at once.

Ray Data hands out blocks of tickets, each good for the next image in the queue. So a row is stored as soon as it is
finished, no image waits behind a hard one, and an image that keeps killing its actor is found out.
"""

from collections import defaultdict, deque
from typing import Any, NamedTuple

BLOCKS_AN_ACTOR = 2  # the one it works on and the next
BYSTANDER = ""  # in place of a node, for a death that another image in the same worker may have caused


class Turn(NamedTuple):
    image: int
    label: int | None
    deaths: list[str]  # the node of each worker that died on this image


class News(NamedTuple):
    rows: list[dict[str, Any]]  # these two since the last call
    notes: list[str]
    in_hand: list[int]
    failure: str | None  # why a worker could not start


class Ledger:
    def __init__(
        self, assignment: bytes, labels: dict[int, int | None], block_size: int, crowded: bool = False
    ) -> None:
        """`crowded` says that a worker holds several images at once."""
        self._assignment, self._labels, self._block_size = assignment, labels, block_size
        self._queue = deque(labels)
        self._held: dict[int, tuple[int, str]] = {}  # by image: the block that works on it, and where
        self._crowded = crowded
        self._alone: set[int] = set()  # images that have a crowded worker to themselves
        self._deaths: defaultdict[int, list[str]] = defaultdict(list)
        self._finished: set[int] = set()
        self._rows: list[dict[str, Any]] = []
        self._actors: list[Any] = []
        self._notes: list[str] = []
        self._failure: str | None = None
        self._stopping = False

    def enrol(self, actor: Any) -> bytes:
        """Returns the assignment."""
        self._actors.append(actor)
        return self._assignment

    def actors(self) -> list[Any]:
        return self._actors

    def begin(self, block: int) -> None:
        """A block that still holds images is being run again, so its worker died."""
        for image in [image for image, (holder, _) in self._held.items() if holder == block]:
            _, where = self._held.pop(image)
            self._deaths[image].append(where if image in self._alone or not self._crowded else BYSTANDER)
            self._alone.discard(image)
            self._queue.appendleft(image)

    def draw(self, block: int, node: str) -> Turn | None:
        """Spend a ticket."""
        while self._queue and not self._stopping:
            if (image := self._queue.popleft()) not in self._finished:
                self._held[image] = block, node
                return Turn(image, self._labels[image], self._deaths.get(image, []))
        return None

    def alone(self, image: int) -> None:
        self._alone.add(image)

    def finish(self, block: int, node: str, row: dict[str, Any]) -> Turn | None:
        """Take a row. Near the end, where busy actors may hold all the tickets left, the next image needs none."""
        if row["index"] not in self._finished:
            self._finished.add(row["index"])
            self._rows.append(row)
        if self._held.get(row["index"]) != (block, node):  # from a node that was given up for lost
            return None
        del self._held[row["index"]]
        others = set(self._held.values()) - {(block, node)}
        near_the_end = len(self._queue) < BLOCKS_AN_ACTOR * self._block_size * len(others)
        return self.draw(block, node) if near_the_end else None

    def drain(self) -> News:
        news = News(self._rows, self._notes, list(self._held), self._failure)
        self._rows, self._notes = [], []
        return news

    def note(self, text: str) -> None:
        self._notes.append(text)

    def fail(self, message: str) -> None:
        self._failure, self._stopping = message, True

    def stop(self) -> None:
        self._stopping = True

    def stopping(self) -> bool:
        return self._stopping
