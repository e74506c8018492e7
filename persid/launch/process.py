"""Interpreter settings for a process that persid owns, unlike a notebook's."""

import atexit
import ctypes
import gc
import os
import sys

_STDERR_DESCRIPTOR = 2
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # These are glibc's parameter numbers for mallopt.
_MAX_RETAINED_BYTES, _MAX_HEAP_BLOCK_BYTES = 256 << 20, 32 << 20


def configure_memory_management() -> None:
    """Make the allocator reuse freed tensors, and make the garbage collector run less often.

    By default glibc returns the activations of a training step to the kernel, and the page faults
    of the next step take a third of its time. Importing torch creates many long-lived objects, and
    scanning them repeatedly is a large fraction of a short run.
    """
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _MAX_HEAP_BLOCK_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, _MAX_RETAINED_BYTES)
    gc.set_threshold(100_000, 50, 100)
    atexit.unregister(_freeze_objects)  # A worker process may run several jobs.
    atexit.register(_freeze_objects)


def _freeze_objects() -> None:
    """Exclude all objects from the final collections, which take over a second with torch loaded.

    nanobind extensions would report their frozen objects as leaks after the interpreter ends. So
    native code loses the standard error stream from here on, while `sys.stderr` keeps it.
    """
    gc.freeze()
    sys.stderr.flush()
    sys.stderr = os.fdopen(os.dup(_STDERR_DESCRIPTOR), "w", buffering=1, errors="backslashreplace")
    os.dup2(os.open(os.devnull, os.O_WRONLY), _STDERR_DESCRIPTOR)
