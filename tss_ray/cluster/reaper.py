"""Ending a private Ray whose driver was killed. Left alone, its actors and agents live on for minutes.

The reaper is this file run as a process of its own, which is why it imports nothing of ours.
"""

import contextlib
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import psutil

_LOOK_SECONDS = 1.0


@contextlib.contextmanager
def reaped(processes: list[psutil.Process], folder: Path) -> Iterator[None]:
    """These processes, all that they start and the folder go when the block ends or this process does."""
    command = [sys.executable, "-P", __file__, str(folder), *(str(process.pid) for process in processes)]
    quiet = subprocess.DEVNULL  # or whoever reads the driver's output would wait for the reaper's too
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as reaper:
        yield
        reaper.communicate(b"done")  # a forked child of ours could hold the pipe open


def _watch(folder: str, pids: list[int]) -> None:
    known: set[psutil.Process] = set()  # by id and start time, so an id that is used again is not mistaken
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            known.add(psutil.Process(pid))
    roots = list(known)
    waiting = threading.Thread(target=sys.stdin.buffer.read, args=(1,))  # it ends when the driver writes or dies
    waiting.start()
    while True:
        for root in roots:
            with contextlib.suppress(psutil.Error):
                known.update(root.children(recursive=True))
        if not waiting.is_alive():
            break
        waiting.join(_LOOK_SECONDS)
    for process in known:
        with contextlib.suppress(psutil.Error):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _watch(sys.argv[1], list(map(int, sys.argv[2:])))
