"""JSON responses, and the mapping from exceptions to status codes."""

import json
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse

from persid.core.errors import PersidError
from persid.inference.errors import ConflictError, NotFoundError
from persid.report.html import truncate_middle

_MAX_VALIDATION_MESSAGES = 5


class AsciiJSONResponse(JSONResponse):
    """A JSON response that escapes non-ASCII text, because a file name may not be valid UTF-8."""

    def render(self, content: Any) -> bytes:
        """Return `content` as strict JSON."""
        return json.dumps(content, allow_nan=False, separators=(",", ":")).encode()


def create_error_response(
    status_code: int, message: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    """Return a response whose body is an `Error` with `message`."""
    return AsciiJSONResponse({"detail": message}, status_code, headers)


def add_exception_handlers(app: FastAPI) -> None:
    """Make `app` answer persid's errors and validation errors with an `Error` body."""

    @app.exception_handler(PersidError)
    async def handle_persid_error(request: Request, error: PersidError) -> JSONResponse:
        if isinstance(error, ConflictError):
            content = {"detail": str(error), "other_person": error.other_person}
            return AsciiJSONResponse(content, 409)
        return create_error_response(404 if isinstance(error, NotFoundError) else 400, str(error))

    @app.exception_handler(405)
    async def handle_wrong_method(request: Request, error: Exception) -> JSONResponse:
        # Starlette's `Allow` header has only the methods of the first route with this path.
        methods = ", ".join(
            app.openapi()["paths"].get(request.scope["route"].path, ["get"])
        ).upper()
        return create_error_response(405, f"this path accepts only {methods}", {"Allow": methods})

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_request(
        request: Request, error: RequestValidationError
    ) -> JSONResponse:
        # FastAPI's own body would echo each invalid input, which may be a whole file.
        messages = []
        for validation_error in error.errors()[:_MAX_VALIDATION_MESSAGES]:
            field_name = ".".join(map(str, validation_error["loc"][1:] or validation_error["loc"]))
            messages.append(f"{truncate_middle(field_name, 60)}: {validation_error['msg']}")
        return create_error_response(422, "; ".join(messages))
