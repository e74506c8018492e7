import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_caches(tmp_path_factory):
    """Use a separate persid cache and numba cache for each worker.

    Two processes that compile librosa's kernels into one numba cache can corrupt it, which
    crashes any process that loads it.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PERSID_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("NUMBA_CACHE_DIR", str(tmp_path_factory.mktemp("numba")))
        yield


@pytest.fixture(scope="session")
def corpora():
    """The directory of real corpora. The reference values are in `reference/` beside it."""
    directory = os.environ.get("PERSID_CORPORA")
    if not directory:
        pytest.skip("PERSID_CORPORA does not name a directory of real corpora")
    assert Path(directory).is_dir(), f"PERSID_CORPORA is not a directory: {directory}"
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def weights():
    """The directory of pretrained weights."""
    directory = os.environ.get("PERSID_WEIGHTS")
    if not directory:
        pytest.skip("PERSID_WEIGHTS does not name a directory of pretrained weights")
    assert len(list(Path(directory).glob("*.onnx"))) >= 2, (
        f"{directory} lacks the pretrained weights"
    )
    return Path(directory).resolve()
