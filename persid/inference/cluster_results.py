"""The result of `cluster`, and copying its groups into directories."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from persid.core.context import Logger
from persid.core.errors import UnreadableFileError
from persid.core.hashing import compute_file_digest
from persid.core.sample import Box, Modality
from persid.data.face_hints import write_face_hints
from persid.formats.embeddings import Embedding
from persid.inference.embedding import Embedder
from persid.inference.file_export import FileExporter
from persid.inference.stored_embeddings import find_stale_files


@dataclass(frozen=True, slots=True)
class EmbeddingResult:
    """The base of the results that each describe one face or one recording.

    Attributes:
        embedding: Its embedding, with its quality and its time in a video.
    """

    embedding: Embedding

    @property
    def sample(self) -> str:
        """The sample's name."""
        return self.embedding.sample

    @property
    def files(self) -> tuple[str, ...]:
        """The source file, or an empty tuple for an in-memory input."""
        return (self.embedding.file,) if self.embedding.file else ()

    @property
    def box(self) -> tuple[float, float, float, float] | None:
        """The face's left, top, width and height in pixels, if it is part of a photo."""
        return self.embedding.box[:4] if self.embedding.box else None


@dataclass(frozen=True, slots=True)
class ClusterMember(EmbeddingResult):
    """One face or one recording in a clustering.

    Attributes:
        group: The group's number, from 1, or None for a person who appears once.
        person: The group's identity, if the model identifies it.
        score: The mean cosine with the rest of the group.
    """

    group: int | None = None
    person: str | None = None
    score: float | None = None

    def as_dict(self) -> dict[str, Any]:
        """Return the object that `--format json` prints."""
        keys, row = ("sample", "files", "box", "group", "person", "score"), self.embedding
        values = {key: getattr(self, key) for key in keys}
        return values | {"modality": str(row.modality), "clear": row.clear, "time": row.time}


@dataclass(frozen=True)
class Clustering(Sequence[ClusterMember]):
    """A sequence of cluster members in input order, with each photo's dominant face first.

    Attributes:
        members: The faces and recordings.
        errors: A message for each file that could not be read or copied.
        notes: Messages about readable files, such as those without a usable face or speech.
    """

    members: tuple[ClusterMember, ...] = field(repr=False)
    errors: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    _embedder: Embedder | None = field(default=None, repr=False, compare=False)

    def __len__(self) -> int:
        return len(self.members)

    def __getitem__(self, index: Any) -> Any:
        return self.members[index]

    @property
    def groups(self) -> dict[int, list[ClusterMember]]:
        """The members of each group by its number, in descending order of score."""
        groups: dict[int, list[ClusterMember]] = {}
        for member in sorted(self, key=lambda member: (member.group or 0, -(member.score or 0))):
            if member.group is not None:
                groups.setdefault(member.group, []).append(member)
        return groups

    @property
    def singletons(self) -> list[ClusterMember]:
        """The members that are in no group."""
        return [member for member in self.members if member.group is None]

    def format_summary(self) -> str:
        """Return a message with the numbers of faces, voices, groups and singletons."""
        modality_counts = Counter(member.embedding.modality for member in self.members)
        totals_text = " and ".join(
            _format_count(modality_counts[name], name) for name in Modality if modality_counts[name]
        )
        groups = _format_count(len({member.group for member in self.members} - {None}), "group")
        totals_text = totals_text or "No faces or voices"
        return f"{totals_text}: {groups}, and {len(self.singletons):,} ungrouped"

    def copy_to(
        self,
        output_directory: str | Path,
        on_error: Callable[[UnreadableFileError], object] | None = None,
        *,
        link: bool = False,
    ) -> list[Path]:
        """Copy the files into a subdirectory for each group or identified person.

        Each subdirectory records which face of a group photo belongs to it.

        Args:
            output_directory: The parent of the subdirectories.
            on_error: Receives the error of each file that is unreadable or has changed since it
                was embedded. The file is skipped.
            link: Whether to create symbolic links instead of copies.

        Returns:
            The paths of the copies.

        Raises:
            PersidError: If a copy cannot be written, or a file is skipped and `on_error` is None.
        """
        exporter = FileExporter(output_directory, link=link, on_error=on_error)
        identified_singletons = ([member] for member in self.singletons if member.person)
        groups = [*self.groups.values(), *identified_singletons]
        rows = [member.embedding for members in groups for member in members]
        stale_errors = find_stale_files(rows, self._embedder) if self._embedder else []
        for error in stale_errors:
            exporter.report_error(error)
        stale_files = {error.name for error in stale_errors}

        boxes: dict[tuple[str, str], list[Box]] = defaultdict(list)
        for members in groups:
            rows = [member.embedding for member in members]
            files = [row.file for row in rows if row.file]
            name = members[0].person or exporter.find_free_name(f"group-{members[0].group}", files)
            for row in rows:
                if row.file and row.file not in stale_files:
                    boxes[row.file, name] += [row.box] if row.box else []

        face_counts = Counter(member.embedding.file for member in self.members if member.box)
        logger = self._embedder.context.log if self._embedder else Logger()
        copies, hints = [], defaultdict[Path, dict[str, list[Box]]](dict)
        for file, name in logger.track_progress(boxes, "Copying", len(boxes)):
            if copy_path := exporter.export(file, name):
                copies.append(copy_path)
                if face_counts[file] > 1:
                    hints[copy_path.parent][compute_file_digest(copy_path)] = boxes[file, name]
        for directory, boxes_by_digest in hints.items():
            write_face_hints(directory, boxes_by_digest)
        return copies


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
