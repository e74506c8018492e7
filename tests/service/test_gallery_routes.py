"""The routes that list and edit people, and their durability."""

import io
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest
import soundfile
from inference.mosaics import create_photo, create_voice, write_photo
from PIL import Image
from service.service_helpers import create_photo_upload, serve_in_process, wait_until

import persid
from persid.service import schemas
from persid.store import model_directory as store


def post_enrollment(client, name, person, variant=0, **fields):
    upload = create_photo_upload(person, variant=variant)
    return client.post("/v1/people", files=[upload], data={"name": name, **fields})


def list_names(client):
    return [person["name"] for person in client.get("/v1/people").json()]


def test_each_edit_is_saved_before_it_is_acknowledged(client, model_directory):
    def get_saved_people():
        return persid.load(model_directory).people

    assert post_enrollment(client, "a/../b", 2).json()["sample_count"] == 1
    assert get_saved_people() == ("a/../b", "Ann")
    client.post("/v1/people/rename", json={"name": "a/../b", "new_name": "Bob"})
    assert get_saved_people() == ("Ann", "Bob")
    post_enrollment(client, "Robert", 2, variant=1, force=True)
    merge_response = client.post("/v1/people/merge", json={"name": "Bob", "other": "Robert"}).json()
    assert (merge_response["sample_count"], get_saved_people()) == (2, ("Ann", "Bob"))
    sample = schemas.Sample(**client.get("/v1/samples", params={"name": "Bob"}).json()[0])
    assert sample.file is None
    client.post("/v1/people/remove", json={"name": "Bob", "samples": [sample.id]})
    assert len(persid.load(model_directory).samples("Bob")) == 1
    client.post("/v1/people/remove", json={"name": "Bob"})
    assert get_saved_people() == ("Ann",)


def test_conflicting_enrollment_gets_status_409_with_the_other_person(client):
    response = post_enrollment(client, "Bob", 1)
    assert (response.status_code, response.json()["other_person"]) == (409, "Ann")
    assert list_names(client) == ["Ann"]


def test_failed_enrollment_reports_skip_reason(client):
    response = client.post("/v1/people", files=[create_photo_upload()], data={"name": "Bob"})
    assert response.status_code == 400
    assert "photo.png" in response.json()["detail"]


def test_remove_with_an_empty_sample_list_removes_nothing(client):
    assert client.post("/v1/people/remove", json={"name": "Ann", "samples": []}).status_code == 422
    assert client.post("/v1/people/remove", json={"name": "Bob"}).status_code == 404
    assert list_names(client) == ["Ann"]


def test_suspect_sample_is_listed_first_until_it_is_confirmed(client):
    for variant in range(2):
        post_enrollment(client, "Ann", 1, variant)
    assert "suspect" in post_enrollment(client, "Ann", 5).json()["notes"][0]
    samples = client.get("/v1/samples").json()
    assert [sample["suspect"] for sample in samples] == [True, False, False, False]
    response = client.post(
        "/v1/people/confirm", json={"name": "Ann", "samples": [samples[0]["id"]]}
    )
    assert response.json()["suspect_count"] == 0


def test_edit_by_another_writer_is_reloaded_and_preserved(client, model_directory):
    assert list_names(client) == ["Ann"]
    persid.load(model_directory).enroll("Bob", create_photo(2)).save()
    (prediction,) = client.post("/v1/predict", files=[create_photo_upload(2, variant=1)]).json()
    assert prediction["person"] == "Bob"
    post_enrollment(client, "Cy", 3)
    assert persid.load(model_directory).people == ("Ann", "Bob", "Cy")


def test_edit_that_cannot_be_saved_is_not_served(client, monkeypatch):
    def fail_to_save(*arguments):
        raise persid.PersidError("no space left on device")

    monkeypatch.setattr(store, "save_model", fail_to_save)
    assert post_enrollment(client, "Bob", 2).status_code == 503
    assert list_names(client) == ["Ann"]


def test_deleted_model_gets_status_503(client, model_directory):
    shutil.rmtree(model_directory)
    assert client.get("/v1/people").status_code == 503


def test_sample_preview_shows_only_an_unchanged_file(client, tmp_path):
    (person,) = client.get("/v1/people").json()
    url = f"/v1/samples/{person['portrait']}/preview"
    assert Image.open(io.BytesIO(client.get(url).content)).format == "JPEG"
    write_photo(tmp_path / "ann.png", 4)
    assert client.get(url).headers["content-type"] == "image/svg+xml"
    assert client.get("/v1/samples/0/preview").status_code == 404


def test_voice_sample_preview_is_a_short_clip(client, model_directory, tmp_path):
    soundfile.write(tmp_path / "bob.wav", create_voice(2, 9), 16000)
    (sample,) = persid.load(
        persid.load(model_directory).enroll("Bob", tmp_path / "bob.wav").save()
    ).samples("Bob")
    clip = soundfile.info(io.BytesIO(client.get(f"/v1/samples/{sample.id}/preview").content))
    assert 1 < clip.duration < 5


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="requires SIGKILL")
def test_killed_server_loses_no_acknowledged_edit_and_leaves_no_upload(model_directory, tmp_path):
    acknowledged_names = []
    (temporary_directory := tmp_path / "temporary").mkdir()

    def enroll_person(person):
        with suppress(httpx2.TransportError):
            if post_enrollment(client, f"private-{person}", person).is_success:
                acknowledged_names.append(f"private-{person}")

    with (
        serve_in_process(model_directory, TMPDIR=str(temporary_directory)) as (process, client),
        ThreadPoolExecutor(8) as pool,
    ):
        token = client.headers["Authorization"].split()[1]
        client.get("/", params={"token": token})
        client.get("/v1/samples", params={"name": "private-name"})
        pool.map(enroll_person, range(2, 60))
        wait_until(lambda: len(acknowledged_names) >= 12)
        process.kill()
        log = process.stderr.read()
    assert set(acknowledged_names) <= set(persid.load(model_directory).people)
    assert list(temporary_directory.iterdir()) == []
    assert "POST /v1/people 200" in log
    assert "private" not in log and token not in log
