"""`--copy-to`: copying or linking files into a directory for each person.

No existing file is moved or overwritten.
"""

import filecmp
import functools
import itertools
import ntpath
import os
import re
import shutil
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from persid.core.errors import PersidError, UnreadableFileError
from persid.core.filesystem import create_private_directory
from persid.core.hashing import compute_file_digest, compute_fingerprint
from persid.core.sample import Sample
from persid.data.discovery import list_entries
from persid.inference.inputs import list_input_files

_UNSAFE_PATTERN = re.compile(r'[\x00-\x1f<>:"/\\|?*]|%(?=[0-9A-F]{2})|^[. ]|[. ]$')
_MAX_NAME_BYTES = 200  # The limit reserves bytes for a hash within the 255 that file systems allow.


class FileExporter:
    """Copies or links files into subdirectories of `directory`.

    Args:
        directory: The output directory.
        link: Whether to create symbolic links instead of copies.
        on_error: Receives the error of each unreadable file. If None, the error is raised.
    """

    def __init__(
        self,
        directory: str | Path,
        *,
        link: bool = False,
        on_error: Callable[[UnreadableFileError], object] | None = None,
    ) -> None:
        self._directory = Path(directory).expanduser()
        self._link = link
        self._on_error = on_error
        entries = self._directory.iterdir() if self._directory.is_dir() else ()
        self._names = {
            unicodedata.normalize("NFC", directory_entry.name) for directory_entry in entries
        }
        self._folded_names = {name.casefold() for name in self._names}

    def export(self, file: str | Path, name: str) -> Path | None:
        """Copy `file` into the subdirectory for `name`, and return the copy, or None on an error.

        An identical file that is already there counts as the copy, so a rerun copies nothing twice.
        """
        try:
            return self._write_copy(Path(file), self.get_subdirectory(name))
        except UnreadableFileError as error:
            self.report_error(error)
        return None

    def report_error(self, error: UnreadableFileError) -> None:
        """Pass `error` to `on_error`, or raise it if there is no handler."""
        if self._on_error is None:
            raise error
        self._on_error(error)

    def get_subdirectory(self, name: str) -> Path:
        """Return a direct subdirectory that is unique to `name` on any common file system."""
        escaped_name = escape_directory_name(name)
        # macOS and Windows ignore case, so `ann` must not reuse the directory of `Ann`.
        if escaped_name not in self._names and escaped_name.casefold() in self._folded_names:
            escaped_name = f"{escaped_name}-{compute_fingerprint(name)[:8]}"
        self._names.add(escaped_name)
        self._folded_names.add(escaped_name.casefold())
        return self._directory / escaped_name

    def find_free_name(self, name: str, files: Iterable[str | Path]) -> str:
        """Return the first of `name`, `name~2` and so on whose subdirectory has only `files`."""

        @functools.cache
        def compute_digests() -> set[str]:
            return {compute_file_digest(Path(file)) for file in files if os.access(file, os.R_OK)}

        def is_name_available(candidate: str) -> bool:
            directory = self.get_subdirectory(candidate)
            paths = filter(Path.is_file, list_entries(directory) if directory.is_dir() else ())
            return all(compute_file_digest(path) in compute_digests() for path in paths)

        numbered_names = (f"{name}~{suffix_number}" for suffix_number in itertools.count(2))
        return next(filter(is_name_available, itertools.chain([name], numbered_names)))

    def _write_copy(self, file: Path, directory: Path) -> Path:
        try:
            digest = compute_file_digest(file)
        except OSError as error:
            raise UnreadableFileError(str(file), f"not copied: {error.strerror}") from error
        if directory.is_symlink():
            raise PersidError(f"{directory} is a symbolic link, which is not followed when copying")
        try:
            create_private_directory(self._directory)
            create_private_directory(directory)
            for target in generate_file_paths(directory / file.name, digest):
                if not os.path.lexists(target):
                    if self._link:
                        target.symlink_to(file.resolve())
                    else:
                        _create_private_copy(file, target, digest)
                    break
                if target.is_file() and filecmp.cmp(file, target, shallow=False):
                    break
        except OSError as error:
            cause = error.strerror or error
            raise PersidError(f"cannot copy {file} to {directory}: {cause}") from error
        return target


def _create_private_copy(file: Path, target: Path, digest: str) -> None:
    # The name is deterministic, so a rerun replaces the file that a killed process left.
    temporary_path = target.with_name(f".{digest[:32]}.partial")
    try:
        status = file.stat()
        temporary_path.unlink(missing_ok=True)
        temporary_path.touch(mode=0o600, exist_ok=False)
        shutil.copyfile(file, temporary_path)
        os.utime(temporary_path, ns=(status.st_atime_ns, status.st_mtime_ns))
        temporary_path.rename(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def generate_file_paths(path: Path, digest: str) -> Iterator[Path]:
    """Yield `path`, and then alternatives with suffixes that depend only on `digest`."""
    yield path
    for attempt_number in itertools.count(1):
        suffix = compute_fingerprint(digest, attempt_number)[:8]
        yield path.with_name(f"{_truncate_name(path.stem)}-{suffix}{path.suffix}")


def escape_directory_name(name: str) -> str:
    """Return a visible directory name for `name` that is valid on Linux, macOS and Windows.

    Invalid characters are percent-encoded, as is the first letter of a device name such as `Con`.
    """
    escaped_name = _UNSAFE_PATTERN.sub(lambda match: _encode_character(match[0]), name)
    if ntpath.isreserved(escaped_name):
        escaped_name = _encode_character(escaped_name[0]) + escaped_name[1:]
    if not escaped_name or escaped_name != _truncate_name(escaped_name):
        return f"{_truncate_name(escaped_name)}-{compute_fingerprint(name)[:8]}"
    return escaped_name


def _encode_character(character: str) -> str:
    return f"%{ord(character):02X}"


def _truncate_name(name: str) -> str:
    encoded_name = os.fsencode(name)
    if len(encoded_name) <= _MAX_NAME_BYTES:
        return name
    return encoded_name[:_MAX_NAME_BYTES].decode(errors="ignore")


def validate_link_option(link: bool, copy_to: str | Path | None) -> None:
    """Raise `PersidError` if `link` is true and `copy_to` is None."""
    if link and copy_to is None:
        raise PersidError("--link requires --copy-to (link=True requires copy_to)")


def exclude_exported_copies(samples: Sequence[Sample], copy_to: str | Path | None) -> list[Sample]:
    """Return `samples` without the copies that an earlier run wrote into `copy_to`.

    A file counts as a copy only if it is directly in a subdirectory of `copy_to` and another
    sample has the same content, so originals inside `copy_to` are kept.
    """
    if copy_to is None:
        return list(samples)
    output_directory = Path(copy_to).expanduser().resolve()

    @functools.cache
    def is_output_subdirectory(directory: Path) -> bool:
        return directory.resolve().parent == output_directory

    files = [Path(file) for file in list_input_files(samples)]
    candidates = [file for file in files if is_output_subdirectory(file.parent)]
    if not candidates:
        return list(samples)
    originals_by_size: dict[int, list[Path]] = defaultdict(list)
    copies = set()
    # Among identical files that are all in the output directory, a regular file is the original.
    ordered_files = [file for file in files if not is_output_subdirectory(file.parent)]
    for file in [*ordered_files, *sorted(candidates, key=Path.is_symlink)]:
        with suppress(OSError):  # Preprocessing reports the file.
            originals = originals_by_size[file.stat().st_size]
            if is_output_subdirectory(file.parent) and any(
                filecmp.cmp(file, original, shallow=False) for original in originals
            ):
                copies.add(str(file))
            else:
                originals.append(file)
    return [
        sample
        for sample in samples
        if not (sample_files := list_input_files([sample])) or not copies.issuperset(sample_files)
    ]
