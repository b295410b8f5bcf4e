"""Settings that hold for a whole process, and for good. They are for processes that are ours alone."""

import atexit
import ctypes
import gc
import json
import os
import platform
import tempfile

WORKER_ENVIRONMENT = "TSS_WORKER_ENVIRONMENT"

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from malloc.h
_OBJECTS_A_COLLECTION = 50_000


def tune_process() -> None:
    """Before torch is imported: a quarter of that time, and most of an exit's, is the garbage collector's."""
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)
    # glibc hands a batch's activations back to the system and faults them in again, which can cost a third of a pass.
    if platform.libc_ver()[0] == "glibc":
        for setting, size in ((_TRIM_THRESHOLD, 2**29), (_TOP_PAD, 2**26), (_MMAP_THRESHOLD, 2**25)):
            ctypes.CDLL(None).mallopt(setting, size)


def restore_environment() -> None:
    """A private Ray runs with a home of its own, and its workers need the user's.

    A runtime environment would do this too, but then Ray starts each of its own workers twice.
    """
    if wanted := os.environ.pop(WORKER_ENVIRONMENT, None):
        os.environ.update(json.loads(wanted))
        tempfile.tempdir = None
