import csv
import json
import shutil
from pathlib import Path

import pytest
from inference.mosaics import create_model, create_photo, create_voice, write_photo, write_voice

from persid import PersidError

PERSON_2_FACES = {("photos/a/2.png", 40), ("photos/b/1.png", 192), ("photos/b/2.png", 192)}


@pytest.mark.parametrize("query", [["--like", "example.png"], ["--person", "Bob"]])
@pytest.mark.parametrize("inputs", [["photos"], ["index.npz"], ["index.csv", "index.npz"]])
def test_search_lists_each_face_once_best_first(
    run_command, collection, enrolled_model, query, inputs
):
    write_photo(Path("example.png"), 2, 1, variant=9)
    for name in ("index.npz", "index.csv"):
        run_command("embed", "photos", "-o", name)
    if inputs != ["photos"]:
        shutil.rmtree(collection)
    rows = json.loads(run_command("search", *inputs, *query, "--format", "json").out)
    assert {(row["files"][0], row["box"][0]) for row in rows} == PERSON_2_FACES and len(rows) == 3
    scores = [row["score"] for row in rows]
    assert scores == sorted(scores, reverse=True)


def test_search_csv_has_the_file_path(run_command, collection):
    lines = run_command("search", "photos", "--like", "photos/a/3.png", "--format", "csv").out
    [row] = csv.DictReader(lines.splitlines())
    assert (row["file"], float(row["score"])) == ("photos/a/3.png", pytest.approx(1))


def test_search_follows_the_stranger_rate(collection, enrolled_model):
    index = enrolled_model.embed(collection)
    for query in ({"like": create_photo(2, variant=9)}, {"person": "Bob"}):
        assert len(enrolled_model.search(index, **query)) == 3
        assert not enrolled_model.search(index, stranger_rate=1e-300, **query)
    assert len(enrolled_model.search(index, like=create_photo(2), stranger_rate=0.9999)) == 9


def test_search_by_voice_reads_only_recordings(collection, encoded_faces):
    for name, person in (("x", 1), ("y", 2)):
        write_voice(collection / f"{name}.wav", person)
    results = create_model().search(collection, like=create_voice(2, seconds=2))
    assert [match.sample for match in results] == ["y"] and not encoded_faces


def test_search_skips_low_quality_faces():
    results = create_model().search(
        create_photo(1, blur_radius=6), like=create_photo(1), stranger_rate=0.5
    )
    assert not results and "quality is too low" in results.notes[-1]


def test_search_counts_a_face_of_overlapping_indexes_once():
    model = create_model()
    index = model.embed(create_photo(1), create_photo(1, blur_radius=6))
    other_index = model.embed(create_photo(1, variant=9))
    results = model.search(index, index, other_index, like=create_photo(1))
    assert len(results) == results.searched_count == 2
    assert results.notes[-1].endswith("too low to identify: 1")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({}, "one of like .* and person .* got neither"),
        ({"like": create_photo(1), "person": "Ann"}, "got both"),
        ({"person": "Anne"}, "did you mean"),
        ({"like": create_photo()}, "no face found"),
        ({"like": create_photo(1, blur_radius=6)}, "quality is too low"),
        ({"like": create_photo(1), "stranger_rate": 5}, "stranger_rate must be in the range"),
    ],
)
def test_search_rejects_an_invalid_query(collection, enrolled_model, query, message):
    with pytest.raises(PersidError, match=f"(?i){message}"):
        enrolled_model.search(collection, **query)


def test_search_notes_examples_of_different_people(collection):
    for people, note_count in (((1, 1), 0), ((1, 2), 1)):
        examples = [create_photo(person, variant=variant) for variant, person in enumerate(people)]
        notes = create_model().search(collection, like=examples).notes
        assert sum("do not all match" in note for note in notes) == note_count
