"""The saved model that all requests share, synchronized with its directory."""

import copy
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from fastapi import HTTPException

from persid.core.context import Logger
from persid.core.errors import PersidError
from persid.inference.errors import ConflictError, NotFoundError
from persid.inference.galleries import EnrolledSample, get_galleries
from persid.inference.model import Model
from persid.store.manifest import MANIFEST_FILE_NAME

_MAX_NOTES_IN_ERROR = 5


class _NoteCollector(Logger):
    def __init__(self, notes: list[str]) -> None:
        self._notes = notes

    def warn(self, message: str) -> None:
        self._notes.append(message)


class SharedModel:
    """Publishes only saved states of a model. A published `Model` object is never changed."""

    def __init__(self, model: Model) -> None:
        """Share `model`, which must have been loaded from a directory or saved to one."""
        if model.directory is None:
            raise PersidError("the model must be saved before it can be served")
        self._manifest_path = model.directory / MANIFEST_FILE_NAME
        self._manifest_version: tuple[int, ...] = ()
        self._model = copy_with_logger(model, Logger())
        self._lock = threading.RLock()

    def get_current_model(self) -> Model:
        """Return the model, reloading it first if another writer has saved it."""
        with _convert_storage_errors():
            stat = self._manifest_path.stat()
            if (version := (stat.st_ino, stat.st_mtime_ns, stat.st_size)) != self._manifest_version:
                with self._lock:
                    reloaded_model = copy.copy(self._model).reload()
                    if reloaded_model.recognizer is not self._model.recognizer:
                        self._model = reloaded_model
                    self._manifest_version = version
        return self._model

    @contextmanager
    def edit(self, notes: list[str] | None = None) -> Iterator[Model]:
        """Yield a copy of the model, and save and publish it if the block succeeds.

        The edit's warnings are appended to `notes`. They are also prepended to the message of an
        error, because they state why each sample was skipped.
        """
        notes = [] if notes is None else notes
        with self._lock:
            draft_model = copy_with_logger(self.get_current_model(), _NoteCollector(notes))
            try:
                yield draft_model
            except PersidError as error:
                reasons = [note.removesuffix(".") for note in notes[:_MAX_NOTES_IN_ERROR]]
                error.args = ("; ".join([*reasons, str(error)]),)
                raise
            with _convert_storage_errors():
                draft_model.save()
            self._model = copy_with_logger(draft_model, Logger())


def copy_with_logger(model: Model, logger: Logger) -> Model:
    """Return an independent copy of `model` that reports to `logger`."""
    model = copy.copy(model)
    model.log = logger
    return model


def list_sorted_samples(model: Model, name: str | None = None) -> list[EnrolledSample]:
    """Return the samples of `name` or of all people, the least consistent first.

    The list is empty for a model that keeps no samples.
    """
    samples = model.samples(name) if get_galleries(model.recognizer) else []
    return sorted(samples, key=lambda sample: (not sample.suspect, sample.similarity or 0))


@lru_cache(maxsize=1)
def group_samples_by_person(model: Model) -> dict[str, list[EnrolledSample]]:
    """Return `list_sorted_samples` of the published `model` for each enrolled person."""
    samples_by_person: dict[str, list[EnrolledSample]] = {person: [] for person in model.people}
    for sample in list_sorted_samples(model):
        if sample.person in samples_by_person:  # Background people are not listed.
            samples_by_person[sample.person].append(sample)
    return samples_by_person


@lru_cache(maxsize=1)
def index_samples_by_id(model: Model) -> dict[str, EnrolledSample]:
    """Return the samples of the published `model` by their IDs."""
    groups = group_samples_by_person(model).values()
    return {sample.id: sample for samples in groups for sample in samples}


@contextmanager
def _convert_storage_errors() -> Iterator[None]:
    """Report a failure to read or write the model as the server's error, not the client's."""
    try:
        yield
    except ConflictError, NotFoundError:  # Another writer's edit has made this one invalid.
        raise
    except (PersidError, OSError) as error:
        raise HTTPException(503, f"the model's directory is unavailable: {error}") from error
