"""Settings that hold for a whole process, and for good. They are for processes that are ours alone."""

import atexit
import ctypes
import gc
import json
import os
import platform
import tempfile

WORKER_ENVIRONMENT = "TSS_WORKER_ENVIRONMENT"

# The numbers of mallopt's settings, from malloc.h.
_TRIM_THRESHOLD = -1
_TOP_PAD = -2
_MMAP_THRESHOLD = -3

_OBJECTS_A_COLLECTION = 50_000


def tune_process() -> None:
    """Make the garbage collector and malloc cheaper. Call this before torch is imported."""
    # A quarter of that import's time, and most of an exit's, is the garbage collector's.
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)
    # glibc hands a batch's activations back to the system and faults them in again, which can cost a third of a pass.
    if platform.libc_ver()[0] == "glibc":
        for setting, size in ((_TRIM_THRESHOLD, 2**29), (_TOP_PAD, 2**26), (_MMAP_THRESHOLD, 2**25)):
            ctypes.CDLL(None).mallopt(setting, size)


def restore_environment() -> None:
    """In a worker of a private Ray, which runs with a home of its own, go back to the user's home and TMPDIR.

    A runtime environment would do this too, but then Ray starts each of its own workers twice.
    """
    if wanted := os.environ.pop(WORKER_ENVIRONMENT, None):
        os.environ.update(json.loads(wanted))
        tempfile.tempdir = None
