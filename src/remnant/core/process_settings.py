"""Process-wide speed settings. They are for our own processes: a library must not change its host's."""

import ctypes
import gc
import os
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def tune() -> None:
    # Importing torch makes a million objects that live to the end. The collector would go through them many times.
    gc.set_threshold(200_000, 20, 20)
    # Large tensors then get large pages, where the system has them: far fewer faults, and faster reading.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    if sys.platform == "linux" and (option := getattr(ctypes.CDLL(None), "mallopt", None)):
        # glibc hands large blocks back as soon as they are freed, and each layer then waits for fresh pages.
        option(_MMAP_THRESHOLD, 32 << 20)
        option(_TRIM_THRESHOLD, 128 << 20)


def leave() -> None:
    """Skips the garbage collection at exit, which would only walk through torch's objects once more."""
    gc.freeze()
