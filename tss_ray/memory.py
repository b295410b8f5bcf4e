"""glibc hands a batch's activations back to the system, and faults them in again for the next batch.

On a CPU that can cost a third of a forward pass.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # from malloc.h


def keep_freed_memory() -> None:
    """For processes that are ours alone: it holds for the whole process, and for good."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in ((_TRIM_THRESHOLD, 2**29), (_TOP_PAD, 2**26), (_MMAP_THRESHOLD, 2**25)):
            ctypes.CDLL(None).mallopt(setting, size)
