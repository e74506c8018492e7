"""The faces of a photo collection, indexed and clustered in a background thread."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from persid.core.context import Logger
from persid.core.errors import PersidError
from persid.core.hashing import compute_fingerprint
from persid.formats.embeddings import Embedding, Embeddings, EmbeddingTable, create_tables
from persid.inference.cluster_results import Clustering
from persid.service.middleware import log_exception
from persid.service.shared_model import SharedModel, copy_with_logger

_FACE_ID_LENGTH = 16


@dataclass(frozen=True, eq=False)
class IndexedFaces:
    """The result of one indexing pass. A face's ID depends only on its file's content."""

    rows: dict[str, Embedding] = field(default_factory=dict)
    table: EmbeddingTable | None = None  # `rows` in order, as arrays.
    clusters: Sequence[list[str]] = ()  # Face IDs, the most typical first.
    ids_by_digest: dict[str, list[str]] = field(default_factory=dict)
    errors: Sequence[str] = ()

    @classmethod
    def from_clustering(cls, clustering: Clustering, errors: Sequence[str]) -> IndexedFaces:
        """Assign IDs to the faces of `clustering`, keeping one of each set of identical files."""
        rows: dict[str, Embedding] = {}
        clusters, ids_by_digest = [], defaultdict(list)
        for members in (
            *clustering.groups.values(),
            *([member] for member in clustering.singletons),
        ):
            face_ids = []
            for row in (member.embedding for member in members):
                if (face_id := _compute_face_id(row)) not in rows:
                    rows[face_id] = row
                    face_ids.append(face_id)
                    ids_by_digest[_shorten_digest(row.digest)].append(face_id)
            clusters.append(face_ids)
        table = create_tables(list(rows.values()))[0] if rows else None
        return cls(rows, table, clusters, dict(ids_by_digest), errors)

    def list_file_faces(self, digest: str | None) -> list[str]:
        """Return the IDs of the faces in the file whose SHA-256 starts with `digest`."""
        return self.ids_by_digest.get(_shorten_digest(digest), [])


class _StoppedError(Exception):
    """Unwinds the indexing thread, which saves its progress before it exits."""


@dataclass
class _ProgressLogger(Logger):
    step: str = "Listing the files"
    completed: int = 0
    total: int | None = None
    is_stopped: bool = False

    def track_progress[T](
        self, items: Iterable[T], description: str, total: int | None
    ) -> Iterator[T]:
        self.step, self.completed, self.total = description, 0, total
        for item in items:
            if self.is_stopped:
                raise _StoppedError
            yield item
            self.completed += 1


class CollectionIndexer:
    """Updates the index of `directory`. `faces` holds the previous result until a pass ends."""

    def __init__(self, shared_model: SharedModel, directory: Path, index_path: Path) -> None:
        """Prepare to index `directory` into `index_path`, without starting."""
        self.directory = directory
        self.faces = IndexedFaces()
        self.progress = _ProgressLogger()
        self.error_message: str | None = None
        self._shared_model = shared_model
        self._index_path = index_path
        self._thread = threading.Thread()
        self._lock = threading.Lock()

    @property
    def is_running(self) -> bool:
        """Whether an indexing pass is in progress."""
        return self._thread.is_alive()

    def start(self) -> None:
        """Start an indexing pass, unless one is in progress."""
        with self._lock:
            if not self.is_running:
                self.progress, self.error_message = _ProgressLogger(), None
                self._thread = threading.Thread(target=self._update_index, name="persid-indexer")
                self._thread.start()

    def stop(self) -> None:
        """Interrupt the current pass, and wait until it has saved its progress."""
        self.progress.is_stopped = True
        if self.is_running:
            self._thread.join()

    def _update_index(self) -> None:
        try:
            model = copy_with_logger(self._shared_model.get_current_model(), self.progress)
            index = model.embed(self.directory, only="face", output=self._index_path, update=True)
            # An index that the user supplies may also cover voices and other directories.
            rows = tuple(
                row
                for row in index
                if row.modality == "face" and Path(row.file or "").is_relative_to(self.directory)
            )
            clustering = model.cluster(Embeddings(rows), only="face") if rows else Clustering(())
            self.faces = IndexedFaces.from_clustering(clustering, index.errors)
        except _StoppedError:
            pass
        except PersidError as error:
            self.error_message = str(error)
        except Exception as error:
            log_exception(error)
            self.error_message = "internal error; see the server's log"


def _compute_face_id(row: Embedding) -> str:
    """Hash the file digest and position of `row`, rounded as the index file may round it."""
    position = [round(coordinate) for coordinate in row.box[:4]] if row.box else None
    # Two tracks of a video may start together, and neither has a box.
    track = None if row.time is None else (round(row.time, 2), row.vector.tobytes())
    return compute_fingerprint(row.digest, position, track)[:_FACE_ID_LENGTH]


def _shorten_digest(digest: str | None) -> str:
    """Return the prefix of a file's `digest` that the gallery records."""
    return (digest or "")[:16]
