import pytest
import torch

from persid.features.extraction import parallel_map


@pytest.fixture(autouse=True)
def use_two_threads():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(thread_count)


def test_parallel_map_preserves_order_and_disables_intra_op_threads():
    results = parallel_map(lambda index: (index, torch.get_num_threads()), range(9))
    assert results == [(index, 1) for index in range(9)]
    assert torch.get_num_threads() == 2


def test_parallel_map_propagates_error_and_restores_thread_count():
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda divisor: 1 / divisor, [1, 0])
    assert torch.get_num_threads() == 2
