"""Listing the media files under directories and pairing them into samples."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from persid.core.errors import PersidError
from persid.core.names import get_natural_sort_key
from persid.core.sample import Modality, Sample
from persid.data.live_photos import is_live_photo_clip
from persid.media.file_checks import MAX_DIRECTORY_DEPTH, format_error_cause
from persid.media.media_type import detect_modality, is_video, strip_media_extension
from persid.media.sources import create_file_sample, resolve_input_path

_SYSTEM_ENTRY_NAMES = frozenset(
    ("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found", "thumbs.db")
)


class MediaFile(NamedTuple):
    """An image, or with the modality `VOICE`, an audio file or a video."""

    path: Path
    modality: Modality
    directories: tuple[str, ...]  # The names between the search root and the file.


def decode_file_name(name: str) -> str:
    """Return the file name `name` as printable NFC text, escaping bytes that are not UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def list_entries(directory: Path) -> list[Path]:
    """Return the entries of `directory` in natural order, without hidden and system entries."""
    try:
        names = os.listdir(directory)  # noqa: PTH208
    except FileNotFoundError:
        raise PersidError(f"{directory}: no such directory") from None
    except OSError as error:
        raise PersidError(f"{directory}: {format_error_cause(error)}") from error
    names = [name for name in names if name[0] != "." and name.lower() not in _SYSTEM_ENTRY_NAMES]
    names.sort(key=lambda name: get_natural_sort_key(decode_file_name(name)))
    # Paths made by `with_name` share their parent's strings, which matters for a million files.
    return list(map((directory / "entry").with_name, names))


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the entries of `directory` that are directories."""
    return [path for path in list_entries(directory) if is_directory(path)]


def is_directory(path: Path) -> bool:
    """Return whether `path` is a directory, and False if it is inaccessible."""
    return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on an inaccessible path)


def find_media_files(root: Path, prefix: tuple[str, ...] = ()) -> list[MediaFile]:
    """Return the media files under `root`, with `prefix` prepended to their `directories`.

    Each symbolic link is followed once, and a link to one of its own ancestors is not followed.
    """
    followed_links: set[Path] = set()

    def visit_directory(
        directory: Path, names: tuple[str, ...], ancestors: tuple[Path, ...]
    ) -> Iterator[MediaFile]:
        if len(names) > MAX_DIRECTORY_DEPTH:
            raise PersidError(
                f"{root}: directories are nested deeper than the limit of {MAX_DIRECTORY_DEPTH}"
            )
        for path in list_entries(directory):
            if not is_directory(path):
                if modality := detect_modality(path):
                    yield MediaFile(path, modality, names)
                continue
            real_path = link_path = ancestors[-1] / path.name
            if path.is_symlink():
                real_path = path.resolve()
                is_cycle = any(ancestor.is_relative_to(real_path) for ancestor in ancestors)
                if is_cycle or link_path in followed_links:
                    continue
                followed_links.add(link_path)
            yield from visit_directory(
                path, (*names, decode_file_name(path.name)), (*ancestors, real_path)
            )

    return list(visit_directory(root, prefix, (Path(os.path.realpath(root)),)))


def pair_media_files(files: Iterable[MediaFile]) -> list[tuple[MediaFile, Sample]]:
    """Return the samples that `files` form, each with the first of its files.

    An image and an audio file with the same directory and stem form one sample. The first sample
    of a stem is named by its path without the extension, and later ones keep the extension.
    """
    files_by_stem: dict[tuple[Path, str], list[MediaFile]] = defaultdict(list)
    for file in files:
        stem = strip_media_extension(decode_file_name(file.path.name))
        files_by_stem[file.path.parent, stem].append(file)
    samples = []
    for (_, stem), stem_files in files_by_stem.items():
        for index, (image, audio) in enumerate(_pair_same_stem_files(stem_files)):
            first_file = image or audio
            assert first_file is not None
            base_name = decode_file_name(first_file.path.name) if index else stem
            sample = create_file_sample(
                "/".join((*first_file.directories, base_name)),
                image.path if image else None,
                audio.path if audio else None,
            )
            samples.append((first_file, sample))
    return samples


def _pair_same_stem_files(
    files: Sequence[MediaFile],
) -> Iterator[tuple[MediaFile | None, MediaFile | None]]:
    """Yield (image, audio or video) pairs of `files`, which share a directory and a stem.

    A video is never paired with an image, because file counters wrap around and give unrelated
    captures one stem. A Live Photo's clip is skipped, because it repeats the still image and its
    audio is usually the photographer's.
    """
    images = [file for file in files if file.modality is Modality.FACE]
    recordings = [file for file in files if file.modality is Modality.VOICE]
    videos = [file for file in recordings if images and is_video(file.path)]
    yield from zip_longest(images, (file for file in recordings if file not in videos))
    for video in videos:
        if not any(is_live_photo_clip(video.path, image.path) for image in images):
            yield None, video


def make_names_unique(samples: Sequence[Sample]) -> list[Sample]:
    """Return `samples` with `~2`, `~3` and so on appended to repeated names."""
    names = deduplicate_names([sample.name for sample in samples])
    return [
        sample if name == sample.name else replace(sample, name=name)
        for sample, name in zip(samples, names, strict=True)
    ]


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Return `names` with `~2`, `~3` and so on appended to the repeated ones."""
    used_names = set(names)
    name_counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        unique_name = name
        name_counts[name] += 1
        if name_counts[name] > 1:
            while (unique_name := f"{name}~{name_counts[name]}") in used_names:
                name_counts[name] += 1
            used_names.add(unique_name)
        unique_names.append(unique_name)
    return unique_names


def find_samples(paths: Iterable[str | os.PathLike[str]], together: bool = False) -> list[Sample]:
    """Return unlabeled, undecoded samples for the files and directories in `paths`.

    A listed file that is missing or is not media still yields a sample, so that preprocessing
    reports it. With `together`, all samples get one name, and images are paired with recordings
    in order.
    """
    files_by_path: dict[str, MediaFile] = {}
    for path in filter(None, map(resolve_input_path, paths)):
        if is_directory(path):
            files = find_media_files(path)
            if not files:
                raise PersidError(f"{path}: no images or recordings in this directory")
        else:
            files = [MediaFile(path, detect_modality(path) or Modality.VOICE, ())]
        for file in files:
            files_by_path.setdefault(str(file.path.absolute()), file)
    samples = make_names_unique([sample for _, sample in pair_media_files(files_by_path.values())])
    if not together:
        return samples
    faces = [sample.face for sample in samples if sample.face]
    voices = [sample.voice for sample in samples if sample.voice]
    return [
        Sample(samples[0].name, face=face, voice=voice)
        for face, voice in zip_longest(faces, voices)
    ]
