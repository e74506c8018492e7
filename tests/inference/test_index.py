import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from threading import Event
from unittest import mock

import numpy as np
import pytest
from inference.mosaics import MosaicEncoder, create_model, create_photo, write_photo, write_voice

from persid.formats.embeddings import read_embeddings
from persid.inference import cluster, index, inputs

UPDATE_ARGUMENTS = ("embed", "photos", "-o", "index.npz", "--update")
VERSION_2_ARRAYS = {
    "folder",
    *(f"face_{name}" for name in ("encoder", "embeddings", "samples", "files")),
    *(f"face_{name}" for name in ("boxes", "tilts", "times", "clear")),
}


def assert_index_equals_full_pass():
    def summarize_rows(embeddings):
        rows = sorted(embeddings, key=lambda row: row.modality)
        return [(row.sample, row.file, row.box, row.digest, row.vector.tobytes()) for row in rows]

    expected = summarize_rows(create_model().embed("photos"))
    assert summarize_rows(read_embeddings(Path("index.npz"))) == expected


def read_groups(run_command):
    rows = json.loads(run_command("cluster", "index.npz", "--format", "json").out)
    return {(row["sample"], row["box"][0]): row["group"] for row in rows if row["group"]}


def test_update_embeds_only_new_and_changed_files(run_command, collection, encoded_faces):
    write_photo(collection / "landscape.png")
    write_voice(collection / "a/1.wav", 1)
    run_command("embed", "photos", "-o", "index.npz")
    write_photo(collection / "new.png", 5)
    write_photo(collection / "a/1.png", 6)
    (collection / "a/3.png").unlink()
    (collection / "b").rename(collection / "c")
    (collection / "a/2.png").touch()
    encoded_faces.clear()
    output = run_command(*UPDATE_ARGUMENTS)
    assert sorted(sample.name for sample in encoded_faces) == ["a/1", "new"]
    assert "2 files embedded, 3 unchanged, 3 moved or copied, 1 dropped" in output.err
    assert_index_equals_full_pass()


def test_update_leaves_a_current_index_unwritten(run_command, collection):
    run_command(*UPDATE_ARGUMENTS)
    inode = Path("index.npz").stat().st_ino
    assert "0 files embedded, 6 unchanged" in run_command(*UPDATE_ARGUMENTS).err
    assert Path("index.npz").stat().st_ino == inode


def test_update_detects_a_change_that_keeps_size_and_modification_time(run_command, collection):
    for person in (5, 6):
        create_photo(person).save(collection / "photo.bmp")
        os.utime(collection / "photo.bmp", ns=(0, 0))
        run_command(*UPDATE_ARGUMENTS)
    assert_index_equals_full_pass()


def test_update_keeps_existing_files_of_other_inputs_and_modalities(run_command, collection):
    write_voice(collection / "a/9.wav", 1)
    run_command("embed", "photos/a", "-o", "index.npz", "--update")
    run_command("embed", "photos/b", "-o", "index.npz", "--update", "--only", "face")
    rows = read_embeddings(Path("index.npz"))
    assert len(rows) == 10 and len({row.sample for row in rows}) == 7


def test_update_works_from_another_directory(run_command, collection, monkeypatch, encoded_faces):
    run_command(*UPDATE_ARGUMENTS)
    encoded_faces.clear()
    monkeypatch.chdir(collection / "a")
    rows = create_model().embed("..", output="../../index.npz", update=True)
    assert len(rows) == 9 and not encoded_faces


def test_update_retries_an_unreadable_file(run_command, collection):
    (collection / "corrupt.jpg").write_bytes(b"\xff\xd8\xff invalid")
    for _ in range(2):
        assert "corrupt.jpg" in run_command(*UPDATE_ARGUMENTS, expected_status=2).err
    assert_index_equals_full_pass()


def test_update_resumes_from_the_last_checkpoint(run_command, collection, monkeypatch):
    monkeypatch.setattr(inputs, "_BATCH_SIZE", 1)
    monkeypatch.setattr(index, "_MIN_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(index, "_CHECKPOINT_COST_RATIO", 0)
    original_encode = MosaicEncoder.encode

    def encode_and_copy_index(encoder, samples, context):
        if samples[0].name == "b/2":  # This is the state that a kill would leave.
            shutil.copy("index.npz", "checkpoint.npz")
        return original_encode(encoder, samples, context)

    with monkeypatch.context() as patch:
        patch.setattr(MosaicEncoder, "encode", encode_and_copy_index)
        run_command(*UPDATE_ARGUMENTS)
    Path("checkpoint.npz").replace("index.npz")
    assert "lacks 2 samples" in run_command("cluster", "index.npz").err
    assert "2 files embedded, 4 unchanged" in run_command(*UPDATE_ARGUMENTS).err
    assert "lacks" not in run_command("cluster", "index.npz").err
    assert_index_equals_full_pass()


def test_update_saves_its_progress_on_keyboard_interrupt(run_command, collection, monkeypatch):
    monkeypatch.setattr(inputs, "_BATCH_SIZE", 3)
    original_encode = MosaicEncoder.encode

    def encode_until_interrupted(encoder, samples, context):
        if samples[0].name == "b/1":
            raise KeyboardInterrupt
        return original_encode(encoder, samples, context)

    with monkeypatch.context() as patch:
        patch.setattr(MosaicEncoder, "encode", encode_until_interrupted)
        run_command(*UPDATE_ARGUMENTS, expected_status=130)
    assert "3 files embedded, 3 unchanged" in run_command(*UPDATE_ARGUMENTS).err


def test_update_keeps_group_numbers(run_command, collection):
    run_command("embed", "photos", "-o", "index.npz")
    groups = read_groups(run_command)
    for person, photo_count in ((2, 4), (7, 9), (8, 12)):
        for variant in range(photo_count):
            write_photo(collection / f"0/{person}-{variant}.png", person, variant=30 + variant)
        run_command(*UPDATE_ARGUMENTS)
        new_groups = read_groups(run_command)
        assert new_groups.items() > groups.items()
        groups = new_groups
    assert (groups["0/2-0", 192], groups["0/7-0", 192], groups["0/8-0", 192]) == (2, 3, 4)
    for path in collection.glob("0/7-*"):
        path.unlink()
    run_command(*UPDATE_ARGUMENTS)
    assert set(read_groups(run_command).values()) == {1, 2, 4}


def test_update_upgrades_a_file_of_version_2(run_command, collection):
    create_model().embed("photos").save("full.npz")
    with np.load("full.npz") as arrays:
        np.savez("index.npz", **{name: arrays[name] for name in VERSION_2_ARRAYS})
    groups = read_groups(run_command)
    assert len(groups) == 7
    for variant in range(5):
        write_photo(collection / f"0/{variant}.png", 2, variant=30 + variant)
    run_command(*UPDATE_ARGUMENTS)
    assert read_groups(run_command).items() > groups.items()
    assert_index_equals_full_pass()


def test_update_embeds_again_with_other_detector_settings(run_command, collection):
    run_command(*UPDATE_ARGUMENTS)
    assert "6 files embedded" in run_command(*UPDATE_ARGUMENTS, "--no-detect").err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["unmounted", "-o", "index.npz"], "no such file or directory"),
        (["photos", "-o", "index.csv"], "requires an .npz file"),
        (["photos"], "requires an .npz file"),
        (["photos", "-o", "foreign.npz"], "not a file from `persid embed`"),
        (["photos", "-o", "other.npz"], "another face encoder"),
    ],
)
def test_update_refuses_invalid_arguments_and_changes_nothing(
    run_command, collection, arguments, message
):
    run_command(*UPDATE_ARGUMENTS)
    np.savez("foreign.npz", x=np.zeros(3))
    create_model(encoder_version=1).embed(collection).save("other.npz")
    contents = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert message in run_command("embed", *arguments, "--update", expected_status=2).err
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == contents


def test_file_of_version_2_tolerates_another_detector_version(
    run_command, collection, enrolled_model
):
    enrolled_model.embed("photos").save("full.npz")
    with np.load("full.npz") as file:
        arrays = {name: file[name] for name in VERSION_2_ARRAYS}
    arrays["face_boxes"] += 3
    arrays["face_embeddings"] += np.random.default_rng(0).normal(
        0, 0.03, arrays["face_embeddings"].shape
    )
    np.savez("index.npz", **arrays)
    run_command("predict", "index.npz", "--copy-to", "sorted")
    group_numbers = {
        (sample, group_number) for (sample, _), group_number in read_groups(run_command).items()
    }
    run_command(*UPDATE_ARGUMENTS)
    assert {
        (sample, group_number) for (sample, _), group_number in read_groups(run_command).items()
    } == group_numbers


def test_update_refuses_a_file_with_an_array_of_the_user(run_command, collection):
    run_command(*UPDATE_ARGUMENTS)
    with np.load("index.npz") as file:
        arrays = dict(file)
    np.savez("index.npz", labels=[1, 2], **arrays)
    write_photo(collection / "new.png", 5)
    assert "did not write (labels)" in run_command(*UPDATE_ARGUMENTS, expected_status=2).err
    with np.load("index.npz") as file:
        assert "labels" in file


def test_update_of_a_large_index_clusters_only_neighbors(run_command, collection, monkeypatch):
    for person, variant in product(range(10, 16), range(3)):
        write_photo(collection / f"{person}/{variant}.png", person, variant=variant)
    write_photo(collection / "singleton.png", 20)
    run_command(*UPDATE_ARGUMENTS)
    groups = read_groups(run_command)
    monkeypatch.setattr(cluster, "_MAX_NEIGHBOR_COUNT", 3)
    for person, photo_count in ((20, 1), (12, 1), (21, 3)):
        for variant in range(photo_count):
            write_photo(collection / f"0/{person}-{variant}.png", person, variant=30 + variant)
        with mock.patch.object(
            cluster, "cluster_identities", wraps=cluster.cluster_identities
        ) as spy:
            run_command(*UPDATE_ARGUMENTS)
        assert [len(call.args[0]) for call in spy.call_args_list] == [3 + 2 * photo_count]
        new_groups = read_groups(run_command)
        assert new_groups.items() > groups.items()
        groups = new_groups
    assert groups["0/21-0", 192] == groups["singleton", 192] + 1 == max(groups.values())


def test_update_waits_for_another_update_and_keeps_its_rows(collection, monkeypatch):
    monkeypatch.chdir(collection.parent)
    waiting_model, embed, is_waiting = (
        create_model(),
        index.Embedder.iterate_sample_embeddings,
        Event(),
    )
    options, futures = {"output": "index.npz", "update": True}, []

    def embed_while_another_update_starts(*arguments, **keywords):
        if not futures:
            futures.append(executor.submit(waiting_model.embed, "photos/b", **options))
            assert is_waiting.wait(timeout=30)
        return embed(*arguments, **keywords)

    monkeypatch.setattr(
        index.Embedder, "iterate_sample_embeddings", embed_while_another_update_starts
    )
    monkeypatch.setattr("warnings.warn", lambda *_, **__: is_waiting.set())
    with ThreadPoolExecutor(1) as executor:
        create_model().embed("photos/a", **options)
    assert len(futures[0].result()) == len(create_model().embed("photos"))
