"""Tests of the thread pools."""

import threading

import numpy as np
import pytest
from PIL import Image
from threadpoolctl import threadpool_info, threadpool_limits

from persid.core.parallel import count_cpus, get_thread_count, prefetch, thread_imap, thread_map
from persid.core.sample import ImageSource
from persid.media import image_decoder


@pytest.fixture(params=["1", "2"])
def thread_limit(request, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", request.param)


def test_prefetch_keeps_order_and_raises_after_earlier_items(thread_limit):
    def generate_items():
        yield from ([], 0, "third")
        raise OSError("corrupt")

    prefetched_values = prefetch(generate_items())
    assert [next(prefetched_values) for _ in range(3)] == [[], 0, "third"]
    with pytest.raises(OSError, match="corrupt"):
        next(prefetched_values)


def test_prefetch_consumes_at_most_one_extra_item(thread_limit):
    source_values = iter(range(10))
    prefetched_values = prefetch(source_values)
    assert next(prefetched_values) == 0
    prefetched_values.close()
    assert next(source_values) <= 2


def test_thread_imap_keeps_order_and_bounds_lookahead(thread_limit):
    source_values = iter(range(100))
    squares = thread_imap(lambda value: value**2, source_values)
    assert [next(squares) for _ in range(10)] == [value**2 for value in range(10)]
    squares.close()
    assert next(source_values) <= 10 + 2 * get_thread_count()


@pytest.mark.parametrize(
    ("cpu_quota", "limit", "expected"), [(3, "", 3), (3, "2", 2), (64, "", 8), (4, "0", 1)]
)
def test_get_thread_count_honors_cpu_quota_and_limit(monkeypatch, cpu_quota, limit, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    monkeypatch.setattr("joblib.cpu_count", lambda: cpu_quota)
    monkeypatch.setattr("persid.core.parallel.count_cpus", count_cpus.__wrapped__)
    assert get_thread_count() == expected


def test_thread_map_decodes_images_concurrently(monkeypatch, tmp_path):
    barrier, decode_image = threading.Barrier(2, timeout=30), image_decoder.decode_image

    def decode_after_barrier(path):
        barrier.wait()
        return decode_image(path)

    monkeypatch.setattr(image_decoder, "decode_image", decode_after_barrier)
    Image.fromarray(np.zeros((4, 6, 3), np.uint8)).save(path := tmp_path / "a.png")
    images = [image_decoder.LazyImage(ImageSource("", path)) for _ in range(2)]
    assert thread_map(lambda image: image.size, images, 2) == [(6, 4)] * 2


def test_thread_map_limits_blas_until_outermost_pool_ends():
    def get_blas_limits(*_):
        return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}

    def run_nested_pool(_):
        thread_map(get_blas_limits, range(2), 2)
        return get_blas_limits()

    with threadpool_limits(2, "blas"):
        initial_limits = get_blas_limits()
        assert all(limits <= {1} for limits in thread_map(run_nested_pool, range(2), 2))
        assert get_blas_limits() == initial_limits
