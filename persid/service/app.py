"""Assembly of the ASGI application."""

import ipaddress
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import platformdirs
from fastapi import APIRouter, FastAPI, Response
from starlette.middleware import Middleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from persid.core.errors import PersidError
from persid.core.hashing import compute_fingerprint
from persid.inference.model import Model
from persid.service import schemas
from persid.service.collection import Collection
from persid.service.collection_routes import create_collection_router
from persid.service.gallery_routes import create_gallery_router
from persid.service.middleware import (
    AccessControlMiddleware,
    LoadLimitMiddleware,
    ResponseMiddleware,
)
from persid.service.page import render_page
from persid.service.recognition_routes import create_recognition_router
from persid.service.responses import add_exception_handlers
from persid.service.shared_model import SharedModel

_ERROR_DESCRIPTIONS = {
    400: "A file or a value is unusable.",
    401: "The token is missing or wrong.",
    403: "The Host or Origin header is not allowed.",
    404: "The person, sample, group or face does not exist.",
    409: "The edit conflicts with an enrolled person.",
    413: "The request is too large.",
    422: "The request does not match its schema.",
    429: "Too many requests are pending.",
    503: "The model's directory cannot be read or written.",
}


@dataclass(frozen=True)
class ServiceSettings:
    """The options of `persid serve`, which `cli/commands/serve.py` describes."""

    token: str = field(repr=False)
    host: str = "127.0.0.1"
    allowed_hosts: Sequence[str] = ()
    max_upload_bytes: int = 500_000_000
    collection_directory: Path | None = None
    index_path: Path | None = None
    asr: str | None = None

    @property
    def is_loopback(self) -> bool:
        """Whether `host` accepts connections only from this machine."""
        with suppress(ValueError):
            return ipaddress.ip_address(self.host).is_loopback
        return self.host == "localhost"


def create_app(model: Model, settings: ServiceSettings) -> FastAPI:
    """Return the application that serves the saved `model`."""
    shared_model = SharedModel(model)
    collection = _open_collection(shared_model, settings)

    @asynccontextmanager
    async def run_indexer(app: FastAPI) -> AsyncIterator[None]:
        if collection:
            collection.indexer.start()
        try:
            yield
        finally:
            if collection:
                collection.indexer.stop()

    allowed_hosts = {host.lower() for host in (settings.host, *settings.allowed_hosts)}
    app = FastAPI(
        title="persid",
        summary="Identifies people by face and voice.",
        version=version("persid"),
        docs_url=None,  # FastAPI's documentation pages load scripts from a CDN.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        generate_unique_id_function=lambda route: route.name,
        lifespan=run_indexer,
        middleware=[
            Middleware(ResponseMiddleware),
            Middleware(
                AccessControlMiddleware, settings.token, allowed_hosts, not settings.is_loopback
            ),
            Middleware(LoadLimitMiddleware, settings.max_upload_bytes),
            # A chunked body declares no length, so its size is checked as it is read.
            Middleware(RequestBodyLimitMiddleware, settings.max_upload_bytes),
        ],
    )
    add_exception_handlers(app)

    @app.get("/health", openapi_extra={"security": []})
    async def get_health() -> schemas.Health:
        """Report that the service is running. This route needs no token."""
        return schemas.Health(status="ok")

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return render_page(has_collection=collection is not None)

    routers: list[APIRouter] = [
        create_recognition_router(shared_model, settings.asr),
        create_gallery_router(shared_model),
    ]
    if collection:
        routers.append(create_collection_router(shared_model, collection))
    error_responses: dict[int | str, dict[str, Any]] = {
        status_code: {"description": description, "model": schemas.Error}
        for status_code, description in _ERROR_DESCRIPTIONS.items()
    }
    for router in routers:
        app.include_router(router, responses=error_responses)

    # The middleware checks the token before a body is read, so FastAPI does not know of it.
    document = app.openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
    return app


def _open_collection(shared_model: SharedModel, settings: ServiceSettings) -> Collection | None:
    if settings.collection_directory is None:
        if settings.index_path:
            raise PersidError("--index requires --collection")
        return None
    directory, model = (
        settings.collection_directory.expanduser().resolve(),
        shared_model.get_current_model(),
    )
    if not directory.is_dir():
        raise PersidError(f"--collection must be a directory, got {settings.collection_directory}")
    if "face" not in model.inputs or not model.calibrated:
        raise PersidError(
            "--collection requires a calibrated face model, such as one from `persid new`"
        )
    # The index is not in the cache directory, because the review log beside it must persist.
    name = compute_fingerprint(str(directory), str(Path(model.directory or "").resolve()))[:16]
    default_path = platformdirs.user_data_path("persid") / "collections" / f"{name}.npz"
    return Collection(shared_model, directory, settings.index_path or default_path)
