import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from file_writers import write_video
from inference.mosaics import create_model, create_photo, list_files, write_photo, write_voice

import persid
from persid import PersidError
from persid.data.face_hints import read_face_hint

EXPECTED_GROUPS = [1, 1, 2, None, 2, 1, None, 2, 1]


def parse_groups(captured_output):
    return [row["group"] for row in json.loads(captured_output.out)]


def test_cluster_gives_each_face_a_row_and_leaves_singletons_ungrouped(run_command, collection):
    output = run_command("cluster", "photos", "--format", "json")
    assert parse_groups(output) == EXPECTED_GROUPS
    row = json.loads(output.out)[2]
    assert (row["sample"], row["files"], row["person"]) == ("a/2", ["photos/a/2.png"], None)
    assert row["box"] == [40, 72, 96, 96]
    assert "9 faces: 2 groups, and 2 ungrouped" in output.err


def test_cluster_reports_empty_and_corrupt_files_and_continues(run_command, collection):
    write_photo(collection / "landscape.png")
    write_voice(collection / "silence.wav", None)
    output = run_command("cluster", "photos", "--format", "json")
    assert "no face found" in output.err and "no speech found" in output.err
    (collection / "a/corrupt.jpg").write_bytes(b"\xff\xd8\xff invalid")
    output = run_command("cluster", "photos", "--format", "json", expected_status=2)
    assert parse_groups(output) == EXPECTED_GROUPS
    assert "error: photos/a/corrupt.jpg" in output.err


def test_cluster_separates_faces_from_voices(run_command, collection):
    for name, person, seconds in (("x", 1, 1), ("y", 2, 1), ("z", 1, 2)):
        write_voice(collection / f"{name}.wav", person, seconds)
    command = "cluster", "photos", "--format", "json"
    assert parse_groups(run_command(*command)) == [*EXPECTED_GROUPS, 3, None, 3]
    assert parse_groups(run_command(*command, "--only", "voice")) == [1, None, 1]


def test_cluster_neither_groups_nor_identifies_low_quality_faces():
    blurred_photos = [create_photo(7, variant=variant, blur_radius=6) for variant in range(3)]
    model = create_model().enroll("Ann", create_photo(7, variant=9, blur_radius=2))
    results = [
        (member.group, member.person, member.embedding.clear)
        for member in model.cluster(blurred_photos)
    ]
    assert results == [(None, None, False)] * 3


def test_cluster_gives_each_face_track_a_row(tmp_path):
    photos = [create_photo(2)] * 8 + [create_photo()] * 16 + [create_photo(1)] * 24
    write_video(tmp_path / "video.mp4", list(map(np.asarray, photos)), frame_rate=8)
    clustering = create_model().cluster(tmp_path / "video.mp4", create_photo(1, variant=4))
    assert [member.group for member in clustering] == [1, None, 1]
    assert clustering[0].embedding.time == pytest.approx(3, abs=0.5) and clustering[0].box is None


def test_cluster_merges_embedding_files_without_their_sources(run_command, collection):
    run_command("embed", "photos/a", "-o", "a.npz")
    run_command("embed", "photos/b", "-o", "b.csv")
    output = run_command("cluster", "a.npz", "photos/b", "--format", "json")
    assert parse_groups(output) == EXPECTED_GROUPS
    shutil.rmtree(collection)
    output = run_command("cluster", "a.npz", "b.csv", "a.npz", "--format", "json")
    assert parse_groups(output) == EXPECTED_GROUPS
    assert len({row["sample"] for row in json.loads(output.out)}) == 6  # Both have `1` and `2`.


def test_cluster_rejects_foreign_embedding_files(run_command, collection):
    create_model(encoder_version=1).embed(collection).save("other.npz")
    assert "another face encoder" in run_command("cluster", "other.npz", expected_status=2).err
    np.savez("foreign.npz", x=np.zeros(3))
    Path("truncated.npz").write_bytes(Path("other.npz").read_bytes()[:900])
    Path("list.csv").write_text("path,person\n")
    for name in ("foreign.npz", "truncated.npz", "list.csv"):
        assert "not a file from" in run_command("cluster", name, expected_status=2).err


def test_cluster_identifies_groups_from_embeddings_alone(collection):
    model = create_model().enroll("Bob", create_photo(2, variant=8))
    embeddings = model.enroll("Cy", create_photo(3, variant=8)).embed(collection)
    shutil.rmtree(collection)
    expected = [None, None, "Bob", "Cy", "Bob", None, None, "Bob", None]
    assert [member.person for member in model.cluster(embeddings)] == expected
    assert not any(member.person for member in model.cluster(embeddings, stranger_rate=1e-300))


@pytest.mark.parametrize("options", [[], ["--link"]])
def test_copy_to_inside_the_input_is_repeatable(run_command, collection, options):
    originals = {name: (collection / name).read_bytes() for name in list_files(collection)}
    command = "cluster", "photos", "--copy-to", "photos/sorted", "--format", "json", *options
    run_command(*command)
    copies = list_files(collection / "sorted")
    assert [name.split("/")[0] for name in copies] == ["group-1"] * 4 + ["group-2"] * 3
    assert {(collection / "sorted" / name).is_symlink() for name in copies} == {bool(options)}
    (collection / "sorted" / copies[0]).unlink()
    assert parse_groups(run_command(*command)) == EXPECTED_GROUPS
    assert len(list_files(collection / "sorted")) == len(copies)
    assert all((collection / name).read_bytes() == content for name, content in originals.items())


@pytest.mark.parametrize("directory", ["photos/a", "photos/b"])
def test_copy_to_keeps_the_originals_that_are_inside_it(run_command, collection, directory):
    for _ in range(2):
        output = run_command("cluster", "photos", "--copy-to", directory, "--format", "json")
        assert parse_groups(output) == EXPECTED_GROUPS


def test_copy_to_never_adds_another_collection_to_a_group_directory(run_command, collection):
    run_command("cluster", "photos", "--copy-to", "sorted")
    for variant in (0, 1):
        write_photo(Path(f"new/{variant}.png"), 9, variant=variant)
    for _ in range(2):
        run_command("cluster", "new", "--copy-to", "sorted")
        copies = list_files(Path("sorted"))
        assert copies[4:6] == ["group-1~2/0.png", "group-1~2/1.png"] and len(copies) == 9


@pytest.mark.parametrize("name", ["index.npz", "index.csv"])
def test_copy_to_skips_a_file_that_changed_after_embed(run_command, collection, name):
    run_command("embed", "photos", "-o", name)
    write_photo(collection / "a/1.png", 9)
    output = run_command("cluster", name, "--copy-to", "sorted", expected_status=2)
    assert "photos/a/1.png: skipped, because it was changed" in output.err
    copies = [path.read_bytes() for path in Path("sorted").rglob("*.png")]
    assert len(copies) == 6 and (collection / "a/1.png").read_bytes() not in copies
    with pytest.raises(PersidError, match="was changed"):
        create_model().cluster(name).copy_to("sorted")


def test_copy_to_records_the_face_of_each_group(collection, tmp_path):
    create_model().cluster(collection, copy_to=tmp_path / "sorted")
    directory = (tmp_path / "sorted/group-2").rename(tmp_path / "Bob")
    [copy_path] = (
        path
        for path in directory.iterdir()
        if path.read_bytes() == (collection / "a/2.png").read_bytes()
    )
    copy_path = copy_path.rename(directory / "renamed.png")
    assert [box[:4] for box in read_face_hint(copy_path)] == [(40, 72, 96, 96)]
    assert read_face_hint(write_photo(copy_path, 5, 6)) == ()


def test_cluster_then_new_identifies_real_photos(corpora, weights, tmp_path):
    people = sorted((corpora / "lfw" / "people").iterdir())[:3]
    enrolled_files, probe_files = (
        [file for person in people for file in sorted(person.iterdir())[index_slice]]
        for index_slice in (slice(4), slice(4, 6))
    )
    clustering = persid.cluster(enrolled_files, copy_to=tmp_path / "sorted")
    dominant_groups = {Path(member.files[0]): member.group for member in reversed(clustering)}
    for person in people:
        [group] = {group for file, group in dominant_groups.items() if file.parent == person}
        (tmp_path / "sorted" / f"group-{group}").rename(tmp_path / "sorted" / person.name)
    predictions = persid.new(tmp_path / "model", tmp_path / "sorted").predict(probe_files)
    assert [prediction.person for prediction in predictions] == [
        file.parent.name for file in probe_files
    ]
