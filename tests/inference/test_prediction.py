import json
import shutil
from pathlib import Path

import pytest
from inference.mosaics import create_photo, create_voice, list_files, write_photo, write_voice
from PIL import Image

from persid import PersidError


def summarize_predictions(predictions):
    return [
        (
            *(
                prediction.sample,
                prediction.files,
                prediction.person,
                prediction.people,
                prediction.conflict,
            ),
            [(face.box, face.person) for face in prediction.faces],
            {name: member.person for name, member in prediction.members.items()},
            prediction.notes,
        )
        for prediction in predictions
    ]


def test_predict_gives_the_same_decisions_from_an_index(collection, enrolled_model):
    enrolled_model.enroll("Ann", create_voice(1, 6)).enroll("Bob", create_voice(2, 6))
    write_photo(collection / "landscape.png")
    for name, person in (("a/1", 1), ("b/2", 1), ("memo", 2)):
        write_voice(collection / f"{name}.wav", person, seconds=3)
    expected = summarize_predictions(enrolled_model.predict(collection))
    enrolled_model.embed(collection, output="index.npz")
    shutil.rmtree(collection)
    predictions = enrolled_model.predict("index.npz")
    assert summarize_predictions(predictions) == expected
    assert [prediction.sample for prediction in predictions if prediction.conflict] == ["b/2"]


def test_predict_leaves_a_low_quality_face_of_an_index_unscored(enrolled_model):
    [prediction] = enrolled_model.predict(enrolled_model.embed(create_photo(1, blur_radius=6)))
    assert (prediction.best, prediction.person) == (None, None) and "quality" in prediction.notes[0]


def test_predict_exports_nothing_for_a_file_that_changed(run_command, collection, enrolled_model):
    run_command("embed", "photos", "-o", "index.npz")
    write_photo(collection / "a/1.png", 9)
    options = "--copy-to", "sorted", "--xmp", "--annotate", "drawn"
    output = run_command("predict", "index.npz", *options, expected_status=2)
    assert "photos/a/1.png: skipped, because it was changed" in output.err
    assert len(list_files(Path("sorted/Ann"))) == 3
    assert not Path("photos/a/1.png.xmp").exists() and not Path("drawn/a/1.jpg").exists()
    assert Path("photos/a/2.png.xmp").exists() and Path("drawn/a/2.jpg").exists()


@pytest.mark.parametrize(
    "options",
    [
        ["--copy-to", "photos/out"],
        ["--copy-to", "photos/out", "--link"],
        ["--annotate", "photos/a"],
    ],
)
def test_predict_does_not_read_its_own_outputs(run_command, collection, enrolled_model, options):
    listings = []
    for _ in range(2):
        rows = json.loads(run_command("predict", "photos", *options, "--format", "json").out)
        listings.append(list_files(collection))
        assert len(rows) == 6
    assert listings[0] == listings[1] and len(listings[0]) > 6


def test_annotate_draws_each_face_and_overwrites_no_other_file(collection, enrolled_model):
    Path("drawn/b").mkdir(parents=True)
    Path("drawn/b/2.jpg").write_text("a user's file")
    enrolled_model.predict(collection, annotate="drawn")
    assert Path("drawn/b/2.jpg").read_text() == "a user's file"
    image = Image.open("drawn/b/1.jpg")
    is_green = [
        green > red + 40 for red, green, _ in (image.getpixel((x + 1, 170)) for x in (192, 40, 344))
    ]
    assert is_green == [True, True, False]
    files, content = list_files(Path("drawn")), Path("drawn/b/1.jpg").read_bytes()
    enrolled_model.remove("Bob").predict(collection, annotate="drawn")
    assert list_files(Path("drawn")) == files and len(files) == 7
    assert Path("drawn/b/1.jpg").read_bytes() != content


def test_xmp_is_written_only_for_identified_people(run_command, collection, enrolled_model):
    photos = {path: path.read_bytes() for path in collection.rglob("*.png")}
    Path("photos/b/2.png.xmp").write_text("not XML")
    output = run_command("predict", "photos", "--xmp", expected_status=2)
    assert "2.png.xmp: not a valid XMP sidecar" in output.err
    assert Path("photos/b/2.png.xmp").read_text() == "not XML"
    assert not Path("photos/a/3.png.xmp").exists()
    assert Path("photos/b/1.png.xmp").read_text().count("<mwg-rs:Name>") == 2
    assert all(path.read_bytes() == content for path, content in photos.items())


@pytest.mark.parametrize("options", [{"link": True}, {"together": True, "xmp": True}])
def test_predict_rejects_incompatible_options(collection, enrolled_model, options):
    with pytest.raises(PersidError, match=r"requires|cannot be used"):
        enrolled_model.predict(collection, **options)


def test_xmp_deletes_a_name_that_the_corrected_model_no_longer_gives(collection, enrolled_model):
    photo, sidecar = collection / "b/1.png", collection / "b/1.png.xmp"
    enrolled_model.predict(photo, xmp=True)
    enrolled_model.remove("Ann").remove("Bob").enroll("Ann", create_photo(9))
    enrolled_model.predict(photo, xmp=True)
    assert "Ann" not in sidecar.read_text() and ">Bob<" in sidecar.read_text()
    enrolled_model.enroll("Cy", create_photo(1)).predict(photo, xmp=True)
    assert ">Cy<" in sidecar.read_text() and sidecar.read_text().count(">Face<") == 2


def test_predict_refuses_a_file_as_an_output_directory(run_command, collection, enrolled_model):
    Path("notes").write_text("text")
    output = run_command("predict", "photos", "--copy-to", "notes", expected_status=2)
    assert "notes: it is a file" in output.err
    with pytest.raises(PersidError, match="notes: it is a file"):
        enrolled_model.predict(collection, annotate="notes")


def test_verify_reports_that_an_index_is_not_media(collection, enrolled_model):
    enrolled_model.embed(collection, output="index.npz")
    [claim] = enrolled_model.verify("Ann", "index.npz").claims
    assert "a file from `persid embed`" in claim.errors[0]
