"""The routes that mirror the commands which read a model: predict, verify, compare and the rest."""

from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Form, Response, UploadFile

from persid.core.errors import PersidError
from persid.core.parallel import count_cpus, single_threaded_blas
from persid.formats.embeddings import Embedding
from persid.inference.model import Model
from persid.inference.results import Claim, Prediction
from persid.media.sources import spool_to_file
from persid.report.html import replace_unprintable, truncate_middle
from persid.service import schemas
from persid.service.responses import AsciiJSONResponse
from persid.service.shared_model import SharedModel

MULTIPART = Form(media_type="multipart/form-data")

_MAX_FILE_NAME_LENGTH = 120


def spool_uploads(uploads: Sequence[UploadFile]) -> list[Path]:
    """Copy `uploads` to unnamed temporary files, which pair by stem as files in a directory do.

    A client's file name is only a label, and is never used to open a file.
    """
    paths, names = [], set()
    for upload_number, upload in enumerate(uploads, 1):
        name = PureWindowsPath(replace_unprintable(upload.filename or "")).name.lstrip(".~")
        name = truncate_middle(name, _MAX_FILE_NAME_LENGTH) or "upload"
        while name in names:
            name = f"{upload_number}-{name}"
        names.add(name)
        paths.append(spool_to_file(upload.file, name, group="upload"))
    return paths


def create_recognition_router(shared_model: SharedModel, asr: str | None) -> APIRouter:
    """Return the routes. `asr` is the default speech recognition model, or None for persid's."""
    router = APIRouter(prefix="/v1", tags=["recognition"])
    # With at least two workers, one long recording does not block every other request.
    limiter = anyio.CapacityLimiter(max(2, count_cpus()))

    async def run_task(
        form: schemas.UploadForm, task: Callable[[Model, list[Path]], Any]
    ) -> Response:
        def compute_response() -> Response:
            with single_threaded_blas:  # Concurrent requests already occupy the cores.
                result = task(shared_model.get_current_model(), spool_uploads(form.files))
                return AsciiJSONResponse(result)

        return await anyio.to_thread.run_sync(compute_response, limiter=limiter)

    @router.post("/predict", response_model=list[schemas.Prediction])
    async def predict(form: Annotated[schemas.PredictForm, MULTIPART]) -> Response:
        """Identify the person in each sample."""

        def identify_files(model: Model, paths: list[Path]) -> Any:
            return _serialize_results(
                model.predict(
                    *paths,
                    together=form.together,
                    only=form.only,
                    closed_set=form.closed_set,
                    detect=form.detect,
                    stranger_rate=form.stranger_rate,
                )
            )

        return await run_task(form, identify_files)

    @router.post("/verify", response_model=list[schemas.Claim])
    async def verify(form: Annotated[schemas.VerifyForm, MULTIPART]) -> Response:
        """Accept or reject the claim that each sample is `name`."""

        def verify_files(model: Model, paths: list[Path]) -> Any:
            verification = model.verify(
                form.name,
                *paths,
                together=form.together,
                only=form.only,
                closed_set=form.closed_set,
                detect=form.detect,
                claim_rate=form.claim_rate,
            )
            return _serialize_results(verification.claims)

        return await run_task(form, verify_files)

    @router.post("/compare", response_model=schemas.Comparison)
    async def compare(form: Annotated[schemas.CompareForm, MULTIPART]) -> Response:
        """Decide whether two files are of the same person."""

        def compare_files(model: Model, paths: list[Path]) -> Any:
            return model.compare(
                *paths, only=form.only, claim_rate=form.claim_rate, detect=form.detect
            ).as_dict()

        return await run_task(form, compare_files)

    @router.post("/embed", response_model=list[schemas.Embedding])
    async def embed(form: Annotated[schemas.EmbedForm, MULTIPART]) -> Response:
        """Compute an embedding of every face and recording."""

        def embed_files(model: Model, paths: list[Path]) -> Any:
            embeddings = model.embed(*paths, only=form.only, detect=form.detect)
            if embeddings.errors:  # The rows have no field in which to report them.
                raise PersidError("; ".join(embeddings.errors))
            return list(map(_serialize_embedding, embeddings))

        return await run_task(form, embed_files)

    @router.post("/caption", response_model=list[schemas.Captions])
    async def caption(form: Annotated[schemas.CaptionForm, MULTIPART]) -> Response:
        """Identify who speaks when in each recording."""

        def caption_files(model: Model, paths: list[Path]) -> Any:
            if form.subtitles and len(paths) > 1:
                raise PersidError(f"subtitles requires exactly one recording, got {len(paths)}")
            subtitles = spool_uploads([form.subtitles])[0] if form.subtitles else None
            return [
                model.caption(
                    path,
                    subtitles,
                    speakers=form.speakers,
                    closed_set=form.closed_set,
                    stranger_rate=form.stranger_rate,
                ).as_dict()
                for path in paths
            ]

        return await run_task(form, caption_files)

    @router.post("/transcribe", response_model=list[schemas.Transcript])
    async def transcribe(form: Annotated[schemas.TranscribeForm, MULTIPART]) -> Response:
        """Transcribe each recording, and attribute its words to speakers."""

        def transcribe_files(model: Model, paths: list[Path]) -> Any:
            return [
                model.transcribe(
                    path,
                    asr=form.asr or asr,
                    language=form.language,
                    speakers=form.speakers,
                    closed_set=form.closed_set,
                    stranger_rate=form.stranger_rate,
                ).as_dict()
                for path in paths
            ]

        return await run_task(form, transcribe_files)

    return router


def _serialize_results(results: Sequence[Prediction | Claim]) -> list[dict[str, Any]]:
    """Return `results` as JSON values, or raise if unreadable files left nothing to score."""
    if all(result.errors and result.score is None for result in results):
        raise PersidError("; ".join(error for result in results for error in result.errors))
    return [result.as_dict() for result in results]


def _serialize_embedding(row: Embedding) -> dict[str, Any]:
    names = ("sample", "modality", "encoder", "time", "seconds", "clear")
    values = {name: getattr(row, name) for name in names}
    return values | {"box": row.box and row.box[:4], "vector": row.vector.tolist()}
