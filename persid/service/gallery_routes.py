"""The routes that list and edit the people of the model.

Edits take names in the request body, because a name may contain `/`, and URLs end up in proxy logs.
"""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Response

from persid.core.names import normalize_name
from persid.inference.errors import NotFoundError
from persid.inference.galleries import EnrolledSample
from persid.service import schemas
from persid.service.media_previews import (
    PREVIEW_RESPONSES,
    create_placeholder,
    create_sample_preview,
)
from persid.service.recognition_routes import MULTIPART, spool_uploads
from persid.service.responses import AsciiJSONResponse
from persid.service.shared_model import (
    SharedModel,
    group_samples_by_person,
    index_samples_by_id,
    list_sorted_samples,
)


def create_gallery_router(shared_model: SharedModel) -> APIRouter:
    """Return the routes that edit `shared_model`. Each edit is saved before it is acknowledged."""
    router = APIRouter(prefix="/v1", tags=["gallery"])

    @router.get("/people")
    def list_people() -> list[schemas.Person]:
        """List the enrolled people."""
        samples_by_person = group_samples_by_person(shared_model.get_current_model())
        return [_describe_person(name, samples) for name, samples in samples_by_person.items()]

    @router.post("/people")
    def enroll(form: Annotated[schemas.EnrollForm, MULTIPART]) -> schemas.EditResult:
        """Add a person, or more samples of one. If any file is unreadable, nothing is enrolled."""
        paths, notes = spool_uploads(form.files), list[str]()
        with shared_model.edit(notes) as model:
            model.enroll(
                form.name,
                *paths,
                detect=form.detect,
                face=form.face,
                speaker=form.speaker,
                speakers=form.speakers,
                force=form.force,
                confirm=form.confirm,
                video_voice=form.video_voice,
            )
        return describe_edit(shared_model, form.name, notes)

    @router.post("/people/rename")
    def rename(request: schemas.RenameRequest) -> schemas.EditResult:
        """Rename a person."""
        with shared_model.edit(notes := list[str]()) as model:
            model.rename(request.name, request.new_name)
        return describe_edit(shared_model, request.new_name, notes)

    @router.post("/people/merge")
    def merge(request: schemas.MergeRequest) -> schemas.EditResult:
        """Merge two names of one person."""
        with shared_model.edit(notes := list[str]()) as model:
            model.merge(request.name, request.other)
        return describe_edit(shared_model, request.name, notes)

    @router.post("/people/remove")
    def remove(request: schemas.RemoveRequest) -> schemas.EditResult:
        """Remove a person, or some of their samples."""
        with shared_model.edit(notes := list[str]()) as model:
            model.remove(request.name, sample=request.samples)
        return describe_edit(shared_model, request.name, notes)

    @router.post("/people/confirm")
    def confirm_samples(request: schemas.ConfirmSamplesRequest) -> schemas.EditResult:
        """Declare that suspect samples are labeled correctly."""
        with shared_model.edit(notes := list[str]()) as model:
            model.confirm(request.name, sample=request.samples)
        return describe_edit(shared_model, request.name, notes)

    @router.get("/samples", response_model=list[schemas.Sample])
    def list_samples(name: schemas.Name | schemas.Omitted = None) -> Response:
        """List the samples of `name`, or of all people, with each person's suspect ones first."""
        samples_by_person = group_samples_by_person(shared_model.get_current_model())
        names = list(samples_by_person) if name is None else [normalize_name(name)]
        if not samples_by_person.keys() >= set(names):
            raise NotFoundError(f"{name!r} is not enrolled")
        return AsciiJSONResponse(
            [sample.as_dict() for person in names for sample in samples_by_person[person]]
        )

    @router.get(
        "/samples/{sample_id}/preview", response_class=Response, responses=PREVIEW_RESPONSES
    )
    def get_sample_preview(sample_id: str) -> Response:
        """Return the face crop or a speech clip of an enrolled sample."""
        if (sample := index_samples_by_id(shared_model.get_current_model()).get(sample_id)) is None:
            raise NotFoundError(f"no enrolled sample has the ID {sample_id!r:.60}")
        return create_sample_preview(sample)

    router.add_api_route("/placeholder", create_placeholder, include_in_schema=False)
    return router


def describe_edit(shared_model: SharedModel, name: str, notes: list[str]) -> schemas.EditResult:
    """Return the current state of the person `name`, with the `notes` of an edit."""
    name, model = normalize_name(name), shared_model.get_current_model()
    person = _describe_person(
        name, list_sorted_samples(model, name) if name in model.people else []
    )
    return schemas.EditResult(**person.model_dump(), notes=notes)


def _describe_person(name: str, samples: Sequence[EnrolledSample]) -> schemas.Person:
    portraits = (
        sample.id for sample in reversed(samples) if sample.modality == "face" and sample.file
    )
    return schemas.Person(
        name=name,
        sample_count=len(samples),
        suspect_count=sum(sample.suspect for sample in samples),
        portrait=next(portraits, None),
    )
