"""A run directory: its lock, its status, and the ownership of its files.

run.json is written first and last. Until its status is "finished", `unfinished/` holds the results
of completed folds and the checkpoints. A finished run is never modified.

The directory may also hold a user's own files. A run therefore claims each name in run.json before
using it, can claim only unused names, and replaces or deletes only what it has claimed.
"""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from persid.core.errors import PersidError
from persid.core.filesystem import create_private_directory, read_json, write_json, write_text
from persid.experiment.provenance import describe_difference

LOCK_TIMEOUT_SECONDS = 2.0
"""Long enough for the workers of a killed sweep to detect that and exit."""

WORK_DIRECTORY_NAMES = ("unfinished", "tensorboard")
"""The directories that a run writes while it trains."""

LOG_DIRECTORY_NAME = "logs"
"""The directory of Lightning's loggers, callbacks and profilers."""

CHECKPOINT_DIRECTORY_NAME = "checkpoints"
"""The directory of a finished run's Lightning checkpoints."""

RESULT_PATTERNS = (
    *(
        f"{prefix}{stem}.csv"
        for prefix in ("", "val_")
        for stem in ("scores", "scores_of_*", "scores_by_*", "trial_scores", "trial_samples")
    ),
    *("metrics.json", "breakdowns.csv", "curves.json", "model", "report.html"),
)
"""Glob patterns for the names that any run writes when it finishes."""

# These files mark a sweep directory and a model directory.
_OTHER_DIRECTORY_MARKERS = ("sweep.json", "model.json")
_REQUIRED_METADATA_KEYS = {"label", "overrides", "settings", "status"}
_TRACEBACK_HEADER = "persid stopped on an unexpected error.\n\n"


class ForeignFileError(PersidError):
    """A name that a run needs is used by a file that the run did not write."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path.parent} contains other results or user files, such as {path.name}; "
            "choose a new directory"
        )


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`. The operating system releases the lock if its holder dies."""
    lock_path = directory / ".lock"
    with ExitStack() as stack:
        try:
            create_private_directory(directory)
            # Locking would truncate a non-empty file.
            if lock_path.exists() and lock_path.stat().st_size:
                raise ForeignFileError(lock_path)
            stack.enter_context(FileLock(lock_path, timeout=LOCK_TIMEOUT_SECONDS, mode=0o600))
        except Timeout as error:
            raise PersidError(f"another process is writing {directory}") from error
        except OSError as error:
            raise PersidError(f"cannot write {directory}: {error.strerror or error}") from error
        yield


@dataclass(frozen=True)
class RunDirectory:
    """The files of the run at `path`. `metadata` is always the content of its run.json."""

    path: Path

    @property
    def work_path(self) -> Path:
        """The directory of fold results and checkpoints, which is deleted when the run finishes."""
        return self.path / "unfinished"

    @property
    def error_log_path(self) -> Path:
        """The file for the traceback of an unexpected error."""
        return self.path / "error.log"

    def read_metadata(self) -> dict[str, Any]:
        """Return the content of run.json, or an empty dict if there is none."""
        return read_json(self.path / "run.json")

    def read_metrics(self) -> dict[str, Any]:
        """Return the content of metrics.json, or an empty dict if there is none."""
        return read_json(self.path / "metrics.json")

    def has_results(self) -> bool:
        """Return whether there is anything to preserve. A run without results may be replaced."""
        return (
            bool(self._find_entries([*RESULT_PATTERNS, *_OTHER_DIRECTORY_MARKERS]))
            or any(path.is_file() for path in self.work_path.rglob("*"))
            or self._has_foreign_metadata()
        )

    def is_marked_finished(self) -> bool:
        """Return whether run.json describes a finished run, whichever run that is."""
        with suppress(PersidError):
            return self.read_metadata().get("status") == "finished"
        return False

    def is_finished(self, metadata: Mapping[str, Any]) -> bool:
        """Return whether the run with `metadata` is finished; raise if another run is here."""
        self.check_same_run(metadata)
        return self.is_marked_finished() and (self.path / "metrics.json").exists()

    def check_same_run(self, metadata: Mapping[str, Any]) -> None:
        """Raise `PersidError` if the directory holds results that contradict `metadata`."""
        previous_metadata = self.read_metadata()
        if (
            previous_metadata.keys() >= _REQUIRED_METADATA_KEYS
            and self.has_results()
            and (difference := describe_difference(previous_metadata, metadata))
        ):
            raise PersidError(
                f"{self.path} contains a run with {difference}; "
                "choose a new directory, or delete that one"
            )
        self.check_no_foreign_files()

    def check_no_foreign_files(
        self,
        patterns: Sequence[str] = (
            *WORK_DIRECTORY_NAMES,
            *RESULT_PATTERNS,
            *_OTHER_DIRECTORY_MARKERS,
        ),
    ) -> None:
        """Raise `ForeignFileError` if an entry matches one of `patterns` that is not claimed."""
        if self._has_foreign_metadata():
            raise ForeignFileError(self.path / "run.json")
        claimed_names = self.read_metadata().get("claimed", ())
        if paths := self._find_entries(
            [pattern for pattern in patterns if pattern not in claimed_names]
        ):
            raise ForeignFileError(paths[0])

    def claim_names(self, metadata: Mapping[str, Any], patterns: Sequence[str]) -> None:
        """Mark the run as running, and as the owner of the names that match `patterns`."""
        self.check_no_foreign_files(patterns)
        self.write_status(metadata, "running", new_claims=patterns)

    def write_status(
        self,
        metadata: Mapping[str, Any],
        status: str,
        error: str | None = None,
        new_claims: Sequence[str] = (),
    ) -> None:
        """Write run.json. If `status` is "finished", also delete the run's working files."""
        claimed_names = list(dict.fromkeys([*self.read_metadata().get("claimed", ()), *new_claims]))
        state = {"status": status, "error": error, "claimed": claimed_names}
        write_json(self.path / "run.json", {**metadata, **state})
        if status == "finished":
            shutil.rmtree(self.work_path, ignore_errors=True)
            if self._owns_error_log():
                self.error_log_path.unlink()

    def write_traceback(self, text: str) -> bool:
        """Write `text` to error.log unless that is a user's file; return whether it was written."""
        if self._find_entries([self.error_log_path.name]) and not self._owns_error_log():
            return False
        write_text(self.error_log_path, _TRACEBACK_HEADER + text)
        return True

    def _owns_error_log(self) -> bool:
        if not self.error_log_path.is_file():
            return False
        with self.error_log_path.open("rb") as file:
            return file.read(len(_TRACEBACK_HEADER)) == _TRACEBACK_HEADER.encode()

    def _has_foreign_metadata(self) -> bool:
        has_metadata_file = bool(self._find_entries(["run.json"]))
        return has_metadata_file and not self.read_metadata().keys() >= _REQUIRED_METADATA_KEYS

    def _find_entries(self, patterns: Sequence[str]) -> list[Path]:
        """Return the entries, broken links included, that match `patterns` case-insensitively."""
        paths = sorted(self.path.iterdir()) if self.path.is_dir() else []
        return [
            path
            for path in paths
            if any(fnmatchcase(path.name.lower(), pattern) for pattern in patterns)
        ]
