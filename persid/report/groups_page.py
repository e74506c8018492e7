"""The HTML page of a clustering's groups."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import batched, groupby
from pathlib import Path
from typing import NamedTuple

from persid.core.cache import Cache
from persid.core.context import Logger
from persid.core.errors import PersidError
from persid.core.parallel import thread_map
from persid.core.sample import AudioSource, Modality
from persid.formats.embeddings import Embedding
from persid.inference.cluster_results import Clustering, ClusterMember
from persid.inference.stored_embeddings import check_file_unchanged, load_face_thumbnails
from persid.media.audio import index_audio_file
from persid.report.html import render_template, write_page
from persid.report.previews import encode_face_uri, encode_voice_uri

MAX_SHOWN_MEMBERS = {Modality.FACE: 20_000, Modality.VOICE: 2_000}
"""The limits that keep a page under about 60 MB for each modality."""

# Further previews are loaded lazily.
_MAX_EAGER_PREVIEWS = {Modality.FACE: 2_000, Modality.VOICE: 200}
_MIN_SHOWN_PER_GROUP = 4
_MAX_MESSAGE_COUNT = 30
_FILE_BATCH_SIZE = 32
_JPEG_QUALITY = 70


class _Section(NamedTuple):
    group: int | None  # None for the singletons
    modality: Modality
    size: int
    shown_members: Sequence[ClusterMember]


def write_groups(clustering: Clustering, path: str | Path) -> None:
    """Write a self-contained HTML page that shows each group's faces and recordings.

    Args:
        clustering: The result of `persid.cluster`.
        path: The output file, which only its owner can read.

    Raises:
        PersidError: If `path` cannot be written.
    """
    write_page(Path(path).expanduser(), render_groups_page(clustering, Logger()))


def render_groups_page(clustering: Clustering, logger: Logger) -> str:
    """Return the HTML of the page of `clustering`."""
    sections = [
        section for modality in Modality for section in _create_sections(clustering, modality)
    ]
    displayed_embeddings = {
        member.embedding for section in sections for member in section.shown_members
    }
    rows = [member.embedding for member in clustering if member.embedding in displayed_embeddings]
    rows_by_file = (list(group) for _, group in groupby(rows, lambda row: (row.file, row.modality)))
    batches = list(batched(rows_by_file, _FILE_BATCH_SIZE, strict=False))
    previews: dict[Embedding, str] = {}
    for batch in logger.track_progress(batches, "Rendering the page", len(batches)):
        for file_previews in thread_map(_encode_previews, batch):
            previews |= file_previews
    messages = [*clustering.errors, *clustering.notes]
    return render_template(
        "groups.html",
        title="Groups",
        synthetic=False,
        summary_phrases=[clustering.format_summary()],
        sections=[section for section in sections if section.shown_members],
        hidden_member_count=len(clustering) - len(rows),
        previews=previews,
        lazy_modalities={
            modality
            for modality, limit in _MAX_EAGER_PREVIEWS.items()
            if sum(row.modality is modality for row in rows) > limit
        },
        messages=messages[:_MAX_MESSAGE_COUNT],
        hidden_message_count=max(0, len(messages) - _MAX_MESSAGE_COUNT),
    )


def _create_sections(clustering: Clustering, modality: Modality) -> Iterator[_Section]:
    """Yield the sections of `modality`.

    Beyond the limit, every group gets the same quota, for its highest and lowest scores.
    """
    groups = [
        members
        for members in clustering.groups.values()
        if members[0].embedding.modality is modality
    ]
    singletons = [
        member for member in clustering.singletons if member.embedding.modality is modality
    ]
    singletons.sort(key=lambda member: (member.person is None, not member.embedding.clear))
    remaining_capacity = max_members_per_group = MAX_SHOWN_MEMBERS[modality]
    while (
        max_members_per_group > _MIN_SHOWN_PER_GROUP
        and sum(min(len(members), max_members_per_group) for members in groups) > remaining_capacity
    ):
        max_members_per_group = max_members_per_group * 4 // 5
    for members in groups:
        displayed_members = members
        if len(members) > max_members_per_group:
            displayed_members = [
                *members[: max_members_per_group // 2],
                *members[max_members_per_group // 2 - max_members_per_group :],
            ]
        yield _Section(
            members[0].group, modality, len(members), displayed_members[:remaining_capacity]
        )
        remaining_capacity -= len(displayed_members[:remaining_capacity])
    yield _Section(None, modality, len(singletons), singletons[:remaining_capacity])


def _encode_previews(rows: Sequence[Embedding]) -> dict[Embedding, str]:
    """Return a data URI for each of one file's `rows`, or none if it is missing or has changed."""
    with suppress(PersidError, OSError):
        if rows[0].modality is Modality.VOICE:
            cache = Cache()
            return {row: encode_voice_uri(_load_voice(row, cache), cache) for row in rows}
        faces = zip(rows, load_face_thumbnails(rows), strict=True)
        return {row: encode_face_uri(face, _JPEG_QUALITY) for row, face in faces}
    return {}


def _load_voice(row: Embedding, cache: Cache) -> AudioSource:
    if isinstance(row.source, AudioSource):
        return row.source
    return index_audio_file(check_file_unchanged(row), cache)
