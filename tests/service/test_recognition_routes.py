"""The routes that mirror predict, verify, compare, embed, caption and transcribe."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from inference.mosaics import create_voice, write_photo
from pydantic import TypeAdapter
from service.service_helpers import create_photo_upload

import persid
from persid.cli.main import main
from persid.service import schemas


@pytest.fixture
def media_paths(tmp_path):
    """A photo and a recording that share a stem, and a photo of two other people."""
    soundfile.write(tmp_path / "a.wav", create_voice(2, 4), 16000)
    return [
        write_photo(tmp_path / "a.png", 1),
        tmp_path / "a.wav",
        write_photo(tmp_path / "b.png", 2, 3),
    ]


def create_uploads(paths):
    return [("files", (path.name, path.read_bytes())) for path in paths]


@pytest.mark.parametrize(
    ("command", "arguments", "fields", "file_slice", "schema"),
    [
        ("predict", [], {}, slice(3), list[schemas.Prediction]),
        (
            "predict",
            ["--only", "face", "--closed-set"],
            {"only": "face", "closed_set": True},
            slice(0, 3, 2),
            list[schemas.Prediction],
        ),
        (
            "predict",
            ["--stranger-rate", "0.2"],
            {"stranger_rate": 0.2},
            slice(1),
            list[schemas.Prediction],
        ),
        ("verify", ["Ann"], {"name": "Ann"}, slice(3), list[schemas.Claim]),
        ("compare", [], {}, slice(0, 3, 2), schemas.Comparison),
    ],
)
def test_response_equals_the_json_of_the_command(
    client,
    model_directory,
    media_paths,
    capsys,
    monkeypatch,
    command,
    arguments,
    fields,
    file_slice,
    schema,
):
    paths = media_paths[file_slice]
    monkeypatch.chdir(paths[0].parent)
    model_arguments = ["--model", "model"] if command == "compare" else ["model"]
    main(
        [command, *model_arguments, *arguments, *(path.name for path in paths), "--format", "json"]
    )
    expected = json.loads(capsys.readouterr().out)
    for entry in expected if isinstance(expected, list) else ():
        if "files" in entry:
            entry["files"] = []  # An upload has no path on the server.
    response_body = client.post(f"/v1/{command}", files=create_uploads(paths), data=fields).json()
    assert response_body == expected
    TypeAdapter(schema).validate_python(response_body)


def test_embed_returns_the_vectors_of_the_python_api(client, model_directory, media_paths):
    response_body = client.post("/v1/embed", files=create_uploads(media_paths)).json()
    rows = TypeAdapter(list[schemas.Embedding]).validate_python(response_body)
    expected_rows = persid.load(model_directory).embed(*media_paths)
    assert len(rows) == 4
    for row, expected in zip(rows, expected_rows, strict=True):
        assert (row.sample, row.modality) == (expected.sample, expected.modality)
        np.testing.assert_array_equal(row.vector, expected.vector)


def test_caption_equals_the_python_result_and_labels_subtitles(
    client, model_directory, media_paths
):
    recording = media_paths[1]
    model = persid.load(persid.load(model_directory).enroll("Bob", recording).save())
    subtitles = ("subtitles", ("a.srt", b"1\n00:00:00,000 --> 00:00:02,000\nHello.\n"))
    for extra_files in ([], [subtitles]):
        response_body = client.post(
            "/v1/caption", files=[*create_uploads([recording]), *extra_files]
        ).json()
        assert response_body == [model.caption(recording).as_dict()]
        assert schemas.Captions(**response_body[0]).segments[0].person == "Bob"


def test_transcribe_returns_the_words_of_a_real_recording(client, corpora):
    recording = min((corpora / "libri17").glob("*/*.opus"))
    fields = {"asr": "openai/whisper-tiny", "language": "en"}
    (entry,) = client.post("/v1/transcribe", files=create_uploads([recording]), data=fields).json()
    transcript = schemas.Transcript(**entry)
    assert sum(len(segment.words) for segment in transcript.segments) > 10


def test_transcribe_takes_no_model_path_from_a_client(client, media_paths, tmp_path):
    fields = {"asr": str(tmp_path)}
    response = client.post("/v1/transcribe", files=create_uploads(media_paths[1:2]), data=fields)
    assert response.status_code == 422


def test_predict_keeps_uploads_with_equal_names_apart(client):
    response = client.post("/v1/predict", files=[create_photo_upload(1), create_photo_upload(2)])
    assert [entry["person"] for entry in response.json()] == ["Ann", None]


def test_predict_reports_an_unreadable_file_beside_readable_ones(client):
    files = [create_photo_upload(1), ("files", ("corrupt.jpg", b"not an image"))]
    readable_entry, unreadable_entry = client.post("/v1/predict", files=files).json()
    assert readable_entry["person"] == "Ann"
    assert "corrupt.jpg" in unreadable_entry["errors"][0]


@pytest.mark.parametrize("route", ["predict", "verify", "compare", "embed", "caption", "people"])
@pytest.mark.parametrize("name", ["corrupt.jpg", "index.npz", "manifest.csv"])
def test_unreadable_upload_gets_status_400_with_its_name(client, route, name):
    files = [("files", (name, b"person,image\nAnn,ann.png\n"))] * (2 if route == "compare" else 1)
    fields = {"name": "Ann"} if route in ("verify", "people") else {}
    response = client.post(f"/v1/{route}", files=files, data=fields)
    assert response.status_code == 400
    assert name in response.json()["detail"]
    assert "/proc" not in response.text and "<upload>" not in response.text


@pytest.mark.parametrize(
    "name", ["../ann.png", "{path}", "..", "~", "", "a\tb" * 200, "C:\\x\\y.png"]
)
def test_file_name_is_only_a_label(client, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path / "model")
    upload = create_photo_upload(2, name=name.format(path=tmp_path / "ann.png") or ".")
    (prediction,) = client.post("/v1/predict", files=[upload]).json()
    assert (prediction["best"], prediction["person"]) == ("Ann", None)


@pytest.mark.parametrize(
    ("fields", "status_code", "expected_text"),
    [
        ({"name": "Missing"}, 404, "Missing"),
        ({}, 422, "name"),
        ({"name": "Ann", "claim_rate": 5}, 422, "claim_rate"),
        ({"name": "Ann", "claim_rate": 5e-324}, 422, "claim_rate"),
        ({"name": "Ann", "together": "maybe"}, 422, "together"),
        ({"name": "Ann", "copy_to": "copies"}, 422, "copy_to"),
        ({"name": "A" * 100_000}, 422, "name"),
    ],
)
def test_invalid_field_gets_a_short_message(client, fields, status_code, expected_text):
    response = client.post("/v1/verify", files=[create_photo_upload(1)], data=fields)
    assert response.status_code == status_code
    assert expected_text in response.json()["detail"]
    assert len(response.text) < 300


def test_path_in_place_of_a_file_is_refused(client, tmp_path):
    assert client.post("/v1/predict", data={"files": str(tmp_path / "ann.png")}).status_code == 422


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="requires /proc")
def test_uploads_release_their_file_descriptors(client):
    def count_descriptors():
        for content in (create_photo_upload(1)[1][1], b"corrupt" * 400_000):
            for route in ("predict", "compare"):
                client.post(f"/v1/{route}", files=[("files", (name, content)) for name in "ab"])
        return len(list(Path("/proc/self/fd").iterdir()))

    assert count_descriptors() == count_descriptors()
