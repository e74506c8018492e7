"""Fixtures that serve a small model with synthetic encoders."""

import pytest
from fastapi.testclient import TestClient
from inference.mosaics import create_model, write_photo
from report.conftest import browser  # noqa: F401

import persid
from persid.service.app import ServiceSettings, create_app

TOKEN = "secret-token"


@pytest.fixture
def model_directory(tmp_path):
    """A model in which Ann is the synthetic person 1."""
    return (
        create_model()
        .enroll("Ann", write_photo(tmp_path / "ann.png", 1, variant=20))
        .save(tmp_path / "model")
    )


@pytest.fixture
def collection_directory(tmp_path):
    """Three photos of Ann, and five and three of the unnamed persons 2 and 3."""
    for person, photo_count in ((1, 3), (2, 5), (3, 3)):
        for variant in range(photo_count):
            write_photo(tmp_path / "photos" / f"{person}-{variant}.png", person, variant=variant)
    return tmp_path / "photos"


@pytest.fixture
def create_client(model_directory, tmp_path):
    """Return a function that creates a client of a new application with the given settings."""

    def create_authorized_client(**options):
        if "collection_directory" in options:
            options.setdefault("index_path", tmp_path / "index.npz")
        app = create_app(persid.load(model_directory), ServiceSettings(TOKEN, **options))
        return TestClient(app, "http://localhost", headers={"Authorization": f"Bearer {TOKEN}"})

    return create_authorized_client


@pytest.fixture
def client(create_client):
    with create_client() as client:
        yield client
