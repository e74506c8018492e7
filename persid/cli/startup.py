"""Garbage collector tuning for the objects that a command loads once."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suspend_garbage_collection(owns_process: bool) -> Iterator[None]:
    """Disable collection inside the block, then exclude its objects from later collections.

    Importing torch creates millions of objects that live until exit. Scanning them, during the
    import and again at exit, takes longer than a prediction. The collector is changed only if
    `owns_process` is true, which means that persid owns the process.
    """
    if owns_process:
        gc.disable()
    try:
        yield
    finally:
        if owns_process:
            gc.freeze()
            gc.enable()
