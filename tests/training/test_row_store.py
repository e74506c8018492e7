"""Tests of the table that moves from memory to disk."""

import pickle
import stat
import tracemalloc

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from persid.training import row_store
from persid.training.row_store import RowStore


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.integers(0, 300), st.data())
def test_read_slices_returns_rows_from_memory_or_disk(batch_sizes, max_bytes, data):
    table = torch.arange(6 * sum(batch_sizes)).half().view(-1, 2, 3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_store, "MAX_MEMORY_BYTES", max_bytes)
        store = RowStore()
        for rows in table.split(batch_sizes):
            store.extend(rows)
    length = data.draw(st.integers(1, len(table)))
    starts = data.draw(st.lists(st.integers(0, len(table) - length), min_size=1))
    expected = torch.stack([table[start : start + length] for start in starts])
    assert (store.path is not None) == (table.nbytes > max_bytes)
    unpickled_store = pickle.loads(pickle.dumps(store))
    assert torch.equal(unpickled_store.read_slices(torch.tensor(starts), length), expected)
    store.close()
    assert not (store.path and store.path.exists())


def test_large_store_is_a_private_file_with_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(row_store, "MAX_MEMORY_BYTES", 100_000)
    store = RowStore(tmp_path)
    tracemalloc.start()
    for _ in range(100):
        store.extend(torch.ones(10, 1000))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 400_000 and store.path.stat().st_size == 4_000_000
    assert stat.S_IMODE(store.path.stat().st_mode) == 0o600
    del store
    assert not list(tmp_path.iterdir())
