"""Thread pools for decoders and networks, which release the global interpreter lock."""

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import Any

_MAX_THREAD_COUNT = 8  # Each thread may hold a large decoded image.


class _SingleThreadedBlas:
    """A reentrant context manager that limits BLAS to one thread while any pool is running.

    When a pool occupies every core, a multithreaded matrix product spins until its other threads
    are scheduled.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pool_count = 0
        self._controller: Any = None

    def __enter__(self) -> None:
        from threadpoolctl import ThreadpoolController

        with self._lock:
            self._controller = self._controller or ThreadpoolController().select(user_api="blas")
            if not self._pool_count:
                self._limiter = self._controller.limit(limits=1)
            self._pool_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._pool_count -= 1
            if not self._pool_count:
                self._limiter.restore_original_limits()


single_threaded_blas = _SingleThreadedBlas()


def thread_map[T, R](
    function: Callable[[T], R], items: Sequence[T], max_workers: int | None = None
) -> list[R]:
    """Apply `function` to `items` in a thread pool, and return the results in order.

    `max_workers` defaults to `get_thread_count()`.
    """
    if len(items) <= 1 or (worker_count := max_workers or get_thread_count()) <= 1:
        return [function(item) for item in items]
    with single_threaded_blas, ThreadPoolExecutor(worker_count) as pool:
        return list(pool.map(function, items))


def thread_imap[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `thread_map`, but lazy: at most two of `items` per thread are prefetched."""
    if (worker_count := get_thread_count()) <= 1:
        yield from map(function, items)
        return
    with single_threaded_blas, ThreadPoolExecutor(worker_count) as pool:
        yield from pool.map(function, items, buffersize=2 * worker_count)


def prefetch[T](items: Iterator[T], buffer_size: int = 1) -> Iterator[T]:
    """Yield `items`, producing the next `buffer_size` in a background thread. None ends them."""
    if _get_thread_limit() == 1:
        yield from items
        return
    with ThreadPoolExecutor(1) as pool:
        item = next(items, None)  # The calling thread produces it, so Ctrl-C can interrupt that.
        later_items = pool.map(next, repeat(items), repeat(None), buffersize=buffer_size)
        while item is not None:
            yield item
            item = next(later_items)


def get_thread_count() -> int:
    """Return the default pool size, given CPU affinity, cgroup quotas and OMP_NUM_THREADS."""
    limit = _get_thread_limit()
    return 1 if limit == 1 else min(limit, count_cpus())


@functools.cache
def count_cpus() -> int:
    """Return the number of CPUs that the affinity mask and the cgroup quota allow."""
    import joblib  # The import takes 0.1 s, which a command on a single file avoids.

    return int(joblib.cpu_count())


def _get_thread_limit() -> int:
    """Return the limit from OMP_NUM_THREADS, with which a parallel sweep divides the cores."""
    limit_text = os.environ.get("OMP_NUM_THREADS", "")
    return (
        min(max(int(limit_text), 1), _MAX_THREAD_COUNT)
        if limit_text.isdecimal()
        else _MAX_THREAD_COUNT
    )
