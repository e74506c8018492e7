import errno
import json
import multiprocessing
import os
import shutil
import signal
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from persid.core.errors import PersidError
from persid.core.registry import serializable
from persid.core.sample import Modality
from persid.store import manifest, model_directory
from persid.store.model_directory import load_recognizer, lock_model_directory, save_model

requires_posix = pytest.mark.skipif(
    os.name != "posix", reason="requires fork and POSIX permissions"
)


@serializable("test.wrapper")
@dataclass(frozen=True)
class Wrapper:
    value: object
    derived: int = field(init=False, default=7)


PLAIN_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda children: (
        st.lists(children)
        | st.lists(children).map(tuple)
        | st.dictionaries(st.sampled_from(["kind", "fields", "array", "é", ""]), children)
        | children.map(Wrapper)
    ),
    max_leaves=8,
)
MALFORMED_TREES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["test.wrapper", "x"]),
    lambda children: (
        st.lists(children)
        | st.dictionaries(st.sampled_from(["kind", "fields", "array", "tuple", "file"]), children)
    ),
    max_leaves=6,
)


def save_value(directory, value):
    save_model(Wrapper(value), directory, {"note": "kept"})
    return directory


def load_value(directory):
    return load_recognizer(directory)[0].value


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def edit_manifest(directory, edit):
    """Apply `edit` to the manifest, and give it a valid checksum."""
    content = manifest.read_manifest(directory)
    del content["checksum"]
    edit(content)
    (directory / "model.json").write_text(manifest.format_manifest(content)[0])


def run_in_child_process(function):
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    process.join()
    return process.exitcode


@given(PLAIN_VALUES)
def test_round_trip_keeps_plain_values_and_types(tmp_path_factory, value):
    assert repr(load_value(save_value(tmp_path_factory.mktemp("model"), value))) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        torch.arange(6.0).reshape(2, 3).T,
        torch.tensor([1.5, -2]).half(),
        torch.tensor([1.5, -2]).bfloat16(),
        torch.tensor(3),
        np.arange(6, dtype=np.float16)[::2],
        np.zeros((0, 3)),
        np.array([True, False]),
    ],
)
def test_round_trip_keeps_array_class_dtype_and_shape(tmp_path, array):
    loaded_array = load_value(save_value(tmp_path, array))
    assert (type(loaded_array), loaded_array.dtype, loaded_array.shape) == (
        type(array),
        array.dtype,
        array.shape,
    )
    assert (loaded_array == array).all()


def test_round_trip_keeps_modalities_and_metadata(tmp_path):
    wrapper, metadata = load_recognizer(save_value(tmp_path, frozenset({Modality.FACE})))
    assert next(iter(wrapper.value)) is Modality.FACE
    assert metadata == {"note": "kept"}


def test_save_stores_repeated_array_once(tmp_path):
    array = np.arange(10_000.0)
    save_value(tmp_path, (array, Wrapper(array.copy()), torch.from_numpy(array)))
    assert sum(map(len, read_files(tmp_path).values())) < 1.1 * array.nbytes


def test_save_names_unserializable_value_and_writes_nothing(tmp_path):
    with pytest.raises(PersidError, match=r"model.value\['x'\]: a Linear"):
        save_value(tmp_path / "model", {"x": torch.nn.Linear(1, 1)})
    assert not (tmp_path / "model").exists()


def test_load_finds_model_of_a_run_and_explains_other_directories(tmp_path):
    save_value(tmp_path / "sweep/0/model", 1)
    assert (
        load_value(tmp_path / "sweep/0") == load_value(tmp_path / "sweep/0/model/model.json") == 1
    )
    (tmp_path / "run").mkdir()
    (tmp_path / "run/run.json").touch()
    messages = {"sweep": "several runs", "run": "saved no model", "x": "no such", "": "neither"}
    for name, message in messages.items():
        with pytest.raises(PersidError, match=message):
            load_recognizer(tmp_path / name)


def test_save_refuses_directory_with_other_files(tmp_path):
    (tmp_path / "model.json").write_text('{"of": "another program"}')
    expected_files = read_files(tmp_path)
    with pytest.raises(PersidError, match="contains other files"):
        save_value(tmp_path, 1)
    assert read_files(tmp_path) == expected_files


def test_save_replaces_corrupt_model(tmp_path):
    (save_value(tmp_path, 1) / "model.json").write_text("{")
    assert load_value(save_value(tmp_path, 2)) == 2


@requires_posix
def test_save_creates_private_files(tmp_path):
    directory = save_value(tmp_path / "model", np.ones(3))
    paths = [directory, *directory.iterdir()]
    assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in paths)


def test_save_deletes_replaced_arrays(tmp_path):
    template = np.random.default_rng(0).random(8)
    assert template.tobytes() in b"".join(read_files(save_value(tmp_path, template)).values())
    assert template.tobytes() not in b"".join(read_files(save_value(tmp_path, np.ones(8))).values())


@given(st.data())
def test_load_refuses_any_corruption_that_changes_content(tmp_path_factory, data):
    directory = save_value(tmp_path_factory.mktemp("model"), ("name", 0.25, np.arange(20.0)))
    path = data.draw(st.sampled_from(sorted(directory.glob("[!.]*"))))
    content = path.read_bytes()
    offset = data.draw(st.integers(0, len(content) - 1))
    random_bytes = data.draw(st.binary(min_size=1, max_size=4))
    overwritten_content = content[:offset] + random_bytes + content[offset + len(random_bytes) :]
    corruptions = [
        content[:offset],
        overwritten_content,
        content + random_bytes,
        random_bytes,
        None,
    ]
    if (corrupted_content := data.draw(st.sampled_from(corruptions))) is None:
        path.unlink()
    else:
        path.write_bytes(corrupted_content)
    try:
        name, scalar, array = load_value(directory)
    except PersidError as error:
        assert str(directory) in str(error)
    else:
        assert (name, scalar, array.tolist()) == ("name", 0.25, list(range(20)))


@given(st.sampled_from(["model", "arrays", "about"]), MALFORMED_TREES)
def test_load_of_malformed_manifest_raises_only_persid_error(tmp_path_factory, key, tree):
    directory = save_value(tmp_path_factory.mktemp("model"), 1)
    edit_manifest(directory, lambda content: content.update({key: tree}))
    try:
        assert isinstance(load_recognizer(directory)[1], dict)
    except PersidError as error:
        assert str(error)


def test_load_accepts_windows_line_endings(tmp_path):
    path = save_value(tmp_path, 1) / "model.json"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_value(tmp_path) == 1


def test_load_refuses_newer_format(tmp_path):
    path = save_value(tmp_path, 1) / "model.json"
    path.write_text(json.dumps({"persid_format": manifest.FORMAT_VERSION + 1}))
    with pytest.raises(PersidError, match=r"newer persid.*Upgrade"):
        load_recognizer(tmp_path)


def test_load_migrates_older_format(tmp_path, monkeypatch):
    save_value(tmp_path, 1)
    version = manifest.FORMAT_VERSION
    monkeypatch.setitem(
        manifest.MIGRATIONS, version, lambda old_manifest: {**old_manifest, "about": {"new": 1}}
    )
    monkeypatch.setattr(manifest, "FORMAT_VERSION", version + 1)
    assert load_recognizer(tmp_path)[1] == {"new": 1}


def test_load_neither_imports_nor_reads_what_the_manifest_names(tmp_path, monkeypatch):
    (tmp_path / "unrequested.py").write_text("class Custom: pass")
    monkeypatch.syspath_prepend(tmp_path)
    directory = save_value(tmp_path / "model", 1)
    edit_manifest(directory, lambda content: content["model"].update(kind="unrequested.Custom"))
    with pytest.raises(PersidError, match="--plugin"):
        load_recognizer(directory)
    assert "unrequested" not in sys.modules
    edit_manifest(directory, lambda content: content["arrays"].update(file="../unrequested.py"))
    with pytest.raises(PersidError, match="not an array file"):
        load_recognizer(directory)


@pytest.mark.parametrize("error_code", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("failing_prefix", ["arrays", "model.json"])
def test_failed_rename_leaves_directory_unchanged(
    tmp_path, monkeypatch, error_code, failing_prefix
):
    expected_files = read_files(save_value(tmp_path, np.ones(4)))
    original_replace = Path.replace

    def replace_or_fail(source, target):
        if target.name.startswith(failing_prefix):
            raise OSError(error_code, os.strerror(error_code))
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises(PersidError, match=os.strerror(error_code)):
        save_value(tmp_path, np.zeros(4))
    assert read_files(tmp_path) == expected_files


@requires_posix
def test_full_disk_during_array_write_leaves_directory_unchanged(tmp_path):
    expected_files = read_files(save_value(tmp_path, np.ones(4)))

    def save_beyond_size_limit():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        with pytest.raises(PersidError, match="cannot write"):
            save_value(tmp_path, np.arange(100_000))

    assert run_in_child_process(save_beyond_size_limit) == 0
    assert read_files(tmp_path) == expected_files


@requires_posix
@pytest.mark.parametrize(("fatal_sync_number", "expected_value"), [(1, 1), (2, 1), (3, 1), (4, 2)])
def test_kill_at_any_step_leaves_a_complete_model(tmp_path, fatal_sync_number, expected_value):
    save_value(tmp_path, np.full(4, 1))

    def save_until_killed():
        sync_numbers = iter(range(1, 9))
        os.fsync = lambda _: (
            next(sync_numbers) == fatal_sync_number and os.kill(os.getpid(), signal.SIGKILL)
        )
        save_value(tmp_path, np.full(4, 2))

    assert run_in_child_process(save_until_killed) == -signal.SIGKILL
    assert load_value(tmp_path)[0] == expected_value
    # The lock is free, and the next save deletes the stale files.
    assert len(read_files(save_value(tmp_path, np.full(4, 3)))) == 3


def test_load_during_concurrent_save_returns_the_new_model(tmp_path, monkeypatch):
    save_value(tmp_path, np.full(4, 1))
    original_read_arrays = model_directory._read_arrays

    def save_then_read_arrays(directory, entry):
        monkeypatch.undo()
        save_value(tmp_path, np.full(4, 2))
        return original_read_arrays(directory, entry)

    monkeypatch.setattr(model_directory, "_read_arrays", save_then_read_arrays)
    assert load_value(tmp_path)[0] == 2


def test_lock_serializes_concurrent_updates(tmp_path):
    save_value(tmp_path, np.zeros(1))

    def add_to_value(increment):
        with lock_model_directory(tmp_path):
            save_value(tmp_path, load_value(tmp_path) + increment)

    with ThreadPoolExecutor(3) as executor:
        list(executor.map(add_to_value, [1] * 9))
    assert load_value(tmp_path)[0] == 9


def test_load_writes_nothing(tmp_path):
    original_directory = save_value(tmp_path / "original", np.ones(2))
    directory = shutil.copytree(
        original_directory, tmp_path / "copy", ignore=shutil.ignore_patterns(".*")
    )
    expected_files = read_files(directory)
    load_recognizer(directory)
    assert read_files(directory) == expected_files
