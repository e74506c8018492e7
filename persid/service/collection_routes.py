"""The routes for the page's views of a collection, with their schemas."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field, StrictBool

from persid.report.html import replace_unprintable
from persid.service.collection import Collection, CollectionState
from persid.service.gallery_routes import describe_edit
from persid.service.media_previews import PREVIEW_RESPONSES, ThumbnailCache, create_photo_preview
from persid.service.schemas import EditResult, Name, Schema
from persid.service.shared_model import SharedModel

_GROUP_PREVIEW_SIZE = 10
_MAX_SUGGESTIONS_PER_PERSON = 60
_MAX_LISTED_ERRORS = 100

Offset = Annotated[int, Query(ge=0, le=10**9)]
Limit = Annotated[int, Query(ge=1, le=1000)]
FaceIds = Annotated[list[str], Field(min_length=1, max_length=1000)]


class CollectionStatus(Schema):
    """The progress of indexing, and the amount of work that is left for the user."""

    name: str
    state: Literal["indexing", "ready", "failed"]
    step: str
    completed: int
    total: int | None
    error: str | None
    face_count: int
    group_count: int
    suggestion_count: int
    skipped_count: int
    skipped_files: list[str]


class CollectionFace(Schema):
    """A face in the collection."""

    id: str
    file: str
    """The path relative to the collection."""
    is_video: bool
    is_enrolled: bool


class Group(Schema):
    """Unnamed faces that appear to be one person."""

    id: str
    size: int
    faces: list[CollectionFace]
    """The most and the least typical faces."""


class Suggestion(Schema):
    """Faces that the model identifies as `name`, and that the user has not reviewed."""

    name: str
    faces: list[CollectionFace]


class Page[Item](Schema):
    """A slice of a list of `total` items."""

    total: int
    items: list[Item]


class NameGroupRequest(Schema):
    """Assigns `name` to every face of a group."""

    name: Name
    force: StrictBool = False
    """Enroll faces that the model identifies as another person."""


class ConfirmFacesRequest(NameGroupRequest):
    """Assigns `name` to `faces`."""

    faces: FaceIds


class UngroupRequest(Schema):
    """Removes `faces` from their groups, or with `undo` restores them."""

    faces: FaceIds
    undo: StrictBool = False


class RejectRequest(UngroupRequest):
    """Records that `faces` are not `name`, or with `undo` withdraws that."""

    name: Name


def create_collection_router(shared_model: SharedModel, collection: Collection) -> APIRouter:
    """Return the routes of `collection`."""
    router = APIRouter(prefix="/v1/collection", tags=["collection"])
    indexer, thumbnails = collection.indexer, ThumbnailCache(shared_model.get_current_model)

    def describe_faces(state: CollectionState, face_ids: Sequence[str]) -> list[CollectionFace]:
        return [
            CollectionFace(
                id=face_id,
                file=replace_unprintable(
                    Path(row.file or "").relative_to(indexer.directory).as_posix()
                ),
                is_video=row.time is not None,
                is_enrolled=face_id in state.enrolled_samples,
            )
            for face_id, row in zip(face_ids, map(state.get_row, face_ids), strict=True)
        ]

    @router.get("")
    def get_status() -> CollectionStatus:
        """Report the progress of indexing."""
        # This is read first, so that "ready" implies a current state.
        is_running = indexer.is_running
        state, progress = collection.get_state(), indexer.progress
        return CollectionStatus(
            name=replace_unprintable(indexer.directory.name),
            state="indexing" if is_running else "failed" if indexer.error_message else "ready",
            step=progress.step,
            completed=progress.completed,
            total=progress.total,
            error=indexer.error_message and replace_unprintable(indexer.error_message),
            face_count=len(state.faces.rows),
            group_count=len(state.unnamed_groups),
            suggestion_count=sum(map(len, state.suggested_faces.values())),
            skipped_count=len(state.faces.errors),
            skipped_files=list(map(replace_unprintable, state.faces.errors[:_MAX_LISTED_ERRORS])),
        )

    @router.post("/update")
    def update_index() -> CollectionStatus:
        """Start indexing the files that are new or have changed."""
        indexer.start()
        return get_status()

    @router.get("/groups")
    def list_groups(offset: Offset = 0, limit: Limit = 50) -> Page[Group]:
        """List the unnamed groups, the largest first."""
        state, groups, half_size = collection.get_state(), [], _GROUP_PREVIEW_SIZE // 2
        for group_id, face_ids in islice(state.unnamed_groups.items(), offset, offset + limit):
            faces = describe_faces(state, face_ids[:half_size] + face_ids[half_size:][-half_size:])
            groups.append(Group(id=group_id, size=len(face_ids), faces=faces))
        return Page(total=len(state.unnamed_groups), items=groups)

    @router.get("/groups/{group_id}/faces")
    def list_group_faces(
        group_id: str, offset: Offset = 0, limit: Limit = 50
    ) -> Page[CollectionFace]:
        """List the faces of an unnamed group, the most typical first."""
        state = collection.get_state()
        face_ids = state.get_group(group_id)
        return Page(total=len(face_ids), items=describe_faces(state, face_ids[offset:][:limit]))

    @router.post("/groups/{group_id}/name")
    def name_group(group_id: str, request: NameGroupRequest) -> EditResult:
        """Name an unnamed group, and enroll some of its faces."""
        face_ids = collection.get_state().get_group(group_id)
        notes = collection.confirm_faces(request.name, face_ids, request.force)
        return describe_edit(shared_model, request.name, notes)

    @router.post("/ungroup", status_code=204)
    def ungroup_faces(request: UngroupRequest) -> None:
        """Remove faces from their groups."""
        collection.ungroup_faces(request.faces, request.undo)

    @router.get("/suggestions")
    def list_suggestions(offset: Offset = 0, limit: Limit = 50) -> Page[Suggestion]:
        """List the best suggestions for each person."""
        state = collection.get_state()
        suggestions = [
            Suggestion(
                name=name, faces=describe_faces(state, face_ids[:_MAX_SUGGESTIONS_PER_PERSON])
            )
            for name, face_ids in islice(state.suggested_faces.items(), offset, offset + limit)
        ]
        return Page(total=len(state.suggested_faces), items=suggestions)

    @router.post("/confirm")
    def confirm_faces(request: ConfirmFacesRequest) -> EditResult:
        """Name faces, and enroll some of them."""
        notes = collection.confirm_faces(request.name, request.faces, request.force)
        return describe_edit(shared_model, request.name, notes)

    @router.post("/reject", status_code=204)
    def reject_faces(request: RejectRequest) -> None:
        """Record that faces are not a person. An enrolled face's sample is removed."""
        collection.reject_faces(request.name, request.faces, request.undo)

    @router.get("/photos")
    def list_photos(name: Name, offset: Offset = 0, limit: Limit = 50) -> Page[CollectionFace]:
        """List the faces that have the name `name`."""
        state = collection.get_state()
        face_ids = state.named_faces.get(state.resolve_name(name), [])
        return Page(total=len(face_ids), items=describe_faces(state, face_ids[offset:][:limit]))

    @router.get("/faces/{face_id}/thumbnail", response_class=Response, responses=PREVIEW_RESPONSES)
    def get_thumbnail(face_id: str) -> Response:
        """Return the crop of a face."""
        state = collection.get_state()
        row = state.get_row(face_id)
        file_rows = list(map(state.get_row, state.faces.list_file_faces(row.digest)))
        return thumbnails.create_response(row, file_rows)

    @router.get("/faces/{face_id}/photo", response_class=Response, responses=PREVIEW_RESPONSES)
    def get_photo(face_id: str) -> Response:
        """Return the whole photo that holds a face."""
        return create_photo_preview(collection.get_state().get_row(face_id))

    return router
