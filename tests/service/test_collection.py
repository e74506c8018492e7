"""Labeling a collection through its routes."""

import io
from contextlib import contextmanager

import pytest
from inference.mosaics import write_photo
from PIL import Image
from service.service_helpers import wait_until

import persid
from persid.service.collection import MAX_ENROLLED_PER_EDIT


class CollectionClient:
    def __init__(self, client):
        self.client = client

    def get(self, path="", **query):
        return self.client.get(f"/v1/collection{path}", params=query).raise_for_status().json()

    def post(self, path, **body):
        self.client.post(f"/v1/collection{path}", json=body).raise_for_status()

    def wait_for_index(self):
        wait_until(lambda: self.get()["state"] != "indexing")

    def list_groups(self):
        return self.get("/groups")["items"]

    def list_suggestions(self):
        return {
            suggestion["name"]: suggestion["faces"]
            for suggestion in self.get("/suggestions")["items"]
        }

    def list_photos(self, name):
        return self.get("/photos", name=name)["items"]


@pytest.fixture
def open_collection(create_client, collection_directory):
    """Return a context manager that starts the service, as often as a test needs."""

    @contextmanager
    def start_service():
        with create_client(collection_directory=collection_directory) as client:
            collection = CollectionClient(client)
            collection.wait_for_index()
            yield collection

    return start_service


def get_files(faces):
    return sorted(face["file"] for face in faces)


def test_collection_separates_suggestions_from_unnamed_groups(open_collection):
    with open_collection() as collection:
        assert [group["size"] for group in collection.list_groups()] == [5, 3]
        assert get_files(collection.list_suggestions()["Ann"]) == ["1-0.png", "1-1.png", "1-2.png"]


def test_naming_a_group_enrolls_it_and_changes_no_original(
    open_collection, collection_directory, model_directory
):
    originals = {path: path.read_bytes() for path in collection_directory.iterdir()}
    with open_collection() as collection:
        group = collection.list_groups()[0]
        removed_face, *remaining_faces = group["faces"]
        collection.post("/ungroup", faces=[removed_face["id"]])
        collection.post(f"/groups/{group['id']}/name", name="Bob")
    assert len(persid.load(model_directory).samples("Bob")) == 4
    with open_collection() as collection:
        assert get_files(collection.list_photos("Bob")) == get_files(remaining_faces)
    assert {path: path.read_bytes() for path in collection_directory.iterdir()} == originals


def test_large_group_is_fully_named_and_partially_enrolled(
    open_collection, collection_directory, model_directory
):
    for variant in range(30):
        write_photo(collection_directory / f"4-{variant}.png", 4, variant=variant)
    with open_collection() as collection:
        collection.post(f"/groups/{collection.list_groups()[0]['id']}/name", name="Dee")
        assert len(collection.list_photos("Dee")) == 30
        assert len(persid.load(model_directory).samples("Dee")) == MAX_ENROLLED_PER_EDIT
        persid.load(model_directory).remove("Dee").save()
        assert collection.list_groups()[0]["size"] == 30


def test_group_photo_enrolls_the_face_of_the_named_group(
    open_collection, collection_directory, model_directory
):
    for variant in range(6):
        write_photo(collection_directory / f"party-{variant}.png", 10 + variant, 5, variant=variant)
    with open_collection() as collection:
        collection.post(f"/groups/{collection.list_groups()[0]['id']}/name", name="Eve")
    assert [sample.box[0] < 100 for sample in persid.load(model_directory).samples("Eve")] == [
        True
    ] * 6


def test_rejection_survives_a_restart_and_a_rename_by_another_writer(
    open_collection, model_directory
):
    with open_collection() as collection:
        rejected_face, *other_faces = collection.list_suggestions()["Ann"]
        collection.post("/reject", name="Ann", faces=[rejected_face["id"]])
    persid.load(model_directory).rename("Ann", "Anna").save()
    with open_collection() as collection:
        assert collection.list_suggestions() == {"Anna": other_faces}
        assert collection.list_groups()[-1]["faces"] == [rejected_face]
        collection.post("/reject", name="Anna", faces=[rejected_face["id"]], undo=True)
        assert len(collection.list_suggestions()["Anna"]) == 3


def test_rejecting_an_enrolled_face_removes_its_sample(open_collection, model_directory):
    with open_collection() as collection:
        face_ids = [collection.list_suggestions()["Ann"][0]["id"]]
        collection.post("/confirm", name="Ann", faces=face_ids)
        assert len(persid.load(model_directory).samples("Ann")) == 2
        collection.post("/reject", name="Ann", faces=face_ids)
        assert len(persid.load(model_directory).samples("Ann")) == 1
        assert collection.list_photos("Ann") == []
        assert len(collection.list_suggestions()["Ann"]) == 2


def test_update_finds_new_photos_and_keeps_decisions_on_moved_ones(
    open_collection, collection_directory
):
    with open_collection() as collection:
        face = collection.list_groups()[0]["faces"][0]
        collection.post("/ungroup", faces=[face["id"]])
        (collection_directory / face["file"]).rename(collection_directory / "moved.png")
        write_photo(collection_directory / "new.png", 1, variant=7)
        (collection_directory / "truncated.png").write_bytes(b"\x89PNG\r\n\x1a\n")
        collection.post("/update")
        collection.wait_for_index()
        assert "new.png" in get_files(collection.list_suggestions()["Ann"])
        assert get_files(collection.list_groups()[-1]["faces"]) == ["moved.png"]
        assert collection.get()["skipped_count"] == 1


def test_changed_file_is_neither_shown_nor_enrolled(
    open_collection, collection_directory, model_directory
):
    with open_collection() as collection:
        group = collection.list_groups()[0]
        face = group["faces"][0]
        urls = [f"/v1/collection/faces/{face['id']}/{route}" for route in ("thumbnail", "photo")]
        sizes = [Image.open(io.BytesIO(collection.client.get(url).content)).size for url in urls]
        assert sizes == [(160, 160), (480, 240)]
        write_photo(collection_directory / face["file"], 9)
        for url in urls:
            assert collection.client.get(url).headers["content-type"] == "image/svg+xml"
        collection.post(f"/groups/{group['id']}/name", name="Bob")
    assert len(persid.load(model_directory).samples("Bob")) == 4


def test_index_rows_outside_the_collection_are_not_served(
    open_collection, model_directory, tmp_path
):
    outside_path = write_photo(tmp_path / "private" / "secret.png", 8)
    persid.load(model_directory).embed(outside_path, output=tmp_path / "index.npz", update=True)
    with open_collection() as collection:
        assert collection.get()["face_count"] == 11


def test_corrupt_review_log_is_reported_and_kept(create_client, collection_directory, tmp_path):
    (tmp_path / "index.review.json").write_text('{"people": 1}')
    with pytest.raises(persid.PersidError, match=r"index\.review\.json is corrupt"):
        create_client(collection_directory=collection_directory)
