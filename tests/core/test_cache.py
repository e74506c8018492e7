import os
import pickle

import numpy as np
import pytest

from persid.core.cache import Cache
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.filesystem import replace_atomically, write_text


def create_counting_function(calls, size=10):
    def compute_arrays():
        calls.append(1)
        return {"x": np.arange(size, dtype=np.float32)}

    return compute_arrays


def test_cache_shares_disk_entries_by_key(tmp_path):
    calls = []
    for key in ("a", "a", "b"):
        assert Cache(tmp_path).get_or_compute(key, create_counting_function(calls))["x"][3] == 3
    assert len(calls) == 2


@pytest.mark.parametrize(
    "corrupt_content",
    [lambda content: content[:20], lambda content: content[:-1] + b"\x01", lambda content: b""],
)
def test_cache_recomputes_corrupt_entry(tmp_path, corrupt_content):
    calls = []
    Cache(tmp_path).get_or_compute("a", create_counting_function(calls))
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(corrupt_content(entry.read_bytes()))
    assert (
        Cache(tmp_path).get_or_compute("a", create_counting_function(calls))["x"][9] == 9
        and len(calls) == 2
    )


@pytest.mark.skipif(os.name != "posix", reason="permissions are POSIX's")
def test_written_files_are_private(tmp_path):
    Cache(tmp_path / "new").get_or_compute("a", create_counting_function([]))
    write_text(tmp_path / "results" / "scores.csv", "Ann")
    assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.rglob("*"))


def test_cache_respects_limits_and_keeps_user_files(tmp_path):
    user_files = {"notes.txt", "diary.entry", ".thesis.partial", "network.onnx"}
    for name in (*user_files, f".{'0' * 32}.partial"):
        (tmp_path / name).write_text("mine" * 9000)
    cache, calls = Cache(tmp_path, max_disk_bytes=20_000, max_memory_bytes=12_000), []
    for key in range(30):
        cache.get_or_compute(key, create_counting_function(calls, 1000))
        assert 0 < cache.compute_disk_usage() <= 20_000
    cache.get_or_compute(0, create_counting_function(calls, 1000))
    assert len(calls) == 31
    cache.clear()
    assert {path.name for path in tmp_path.iterdir()} == user_files


def test_cache_tolerates_unwritable_directory(tmp_path):
    (tmp_path / "file").touch()
    assert (
        len(
            Cache(tmp_path / "file" / "cache").get_or_compute("a", create_counting_function([]))[
                "x"
            ]
        )
        == 10
    )


def test_failed_atomic_write_keeps_only_previous_file(tmp_path):
    write_text(tmp_path / "a", "earlier")
    with (
        pytest.raises(PersidError, match="No space"),
        replace_atomically(tmp_path / "a") as temporary_path,
    ):
        temporary_path.write_text("half")
        raise OSError(28, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_context_is_picklable_with_independent_children(tmp_path):
    context = RunContext(seed=0, cache=Cache(tmp_path), checkpoint_directory=tmp_path)
    first_child = context.create_child("a")
    unpickled_context = pickle.loads(pickle.dumps(context))
    assert (
        unpickled_context.create_child("b").seed
        != first_child.seed
        == unpickled_context.create_child("a").seed
    )
    assert (
        first_child.checkpoint_directory,
        first_child.log_prefix,
        unpickled_context.cache.directory,
    ) == (
        tmp_path / "a",
        "a/",
        tmp_path,
    )


def test_get_or_compute_batch_computes_only_cache_misses(tmp_path):
    Cache(tmp_path).get_or_compute("b", lambda: {"value": np.array([-1])})
    requests = []

    def compute_entries(indices):
        requests.append(indices)
        return ({"value": np.array([index])} for index in indices)

    for _ in range(2):
        entries = Cache(tmp_path).get_or_compute_batch("abc", compute_entries)
        assert [entry["value"].item() for entry in entries] == [0, -1, 2]
    assert requests == [[0, 2]]
