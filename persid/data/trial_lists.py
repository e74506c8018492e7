"""Parsing trial lists and resolving their names to files.

A trial is a pair of samples. It is a target trial if both are of the same person.
"""

import csv
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from persid.core.errors import PersidError
from persid.core.names import format_name_list, normalize_name
from persid.core.sample import Modality, Sample
from persid.data.discovery import MediaFile, decode_file_name, find_media_files, is_directory
from persid.media.media_type import detect_modality, is_video, strip_media_extension
from persid.media.sources import create_file_sample

DEFAULT_FOLD_COUNT = 10

_TARGET_BY_LABEL = {"1": True, "0": False, "target": True, "nontarget": False}
_LAYOUT_HELP = "`1 a.wav b.wav` (VoxCeleb), `a b target` (Kaldi), or as in LFW's pairs.txt"

Trial = tuple[str, str, bool]
LineParser = Callable[[Sequence[str]], Trial]


@dataclass(frozen=True)
class TrialList:
    """A parsed trial list.

    Attributes:
        names: Each sample's name in the list, once.
        pairs: Indices into `names`, shaped (trials, 2).
        targets: Whether each trial is a target trial.
        fold_count: The number of folds, which are equal runs of consecutive trials.
    """

    names: tuple[str, ...]
    pairs: NDArray[np.int64]
    targets: NDArray[np.bool_]
    fold_count: int = DEFAULT_FOLD_COUNT


def read_trial_list(path: Path) -> TrialList:
    """Parse the trial list at `path`, whose first line determines its layout."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            return _parse_lines(enumerate(map(_split_fields, file), 1), path)
    except OSError as error:
        raise PersidError(f"cannot read {path}: {error.strerror}") from error
    except (UnicodeDecodeError, csv.Error) as error:
        raise PersidError(f"{path} is not a trial list in UTF-8 text") from error


def _split_fields(line: str) -> list[str]:
    """Split `line` at whitespace. With tabs or double quotes, a field may contain spaces."""
    if "\t" not in line and '"' not in line:
        return line.split()
    cells = next(csv.reader([line.strip()], delimiter="\t" if "\t" in line else " "), [])
    fields = list(filter(None, map(str.strip, cells)))
    return fields if len(fields) > 2 else line.split()


def _parse_lines(numbered_lines: Iterator[tuple[int, list[str]]], path: Path) -> TrialList:
    lines: Iterator[tuple[int, list[str]]]
    lines = (
        (line_number, fields)
        for line_number, fields in numbered_lines
        if fields and fields[0] != "#"
    )
    first_line = next(lines, None)
    if first_line is None:
        raise PersidError(f"{path} contains no trials")
    fold_count, declared_count, fields = DEFAULT_FOLD_COUNT, None, first_line[1]
    # LFW's header is an optional fold count, and the number of trials of each kind in a fold.
    if len(fields) <= 2 and all(map(str.isdecimal, fields)):
        parse_line: LineParser = _parse_lfw_line
        declared_count = 2 * int(fields[-1])
        if len(fields) == 2:
            fold_count = int(fields[0])
            declared_count *= fold_count
    else:
        parse_line, lines = _detect_layout(fields), chain([first_line], lines)

    index_by_name: dict[str, int] = {}
    indices: list[int] = []
    targets: list[bool] = []
    for line_number, fields in lines:
        try:
            first_name, second_name, is_target = parse_line(fields)
        except KeyError, ValueError:
            raise PersidError(
                f"{path}, line {line_number}: `{' '.join(fields)[:80]}` is not a trial. "
                f"All lines must be {_LAYOUT_HELP}"
            ) from None
        indices.append(index_by_name.setdefault(first_name, len(index_by_name)))
        indices.append(index_by_name.setdefault(second_name, len(index_by_name)))
        targets.append(is_target)
    if declared_count is not None and declared_count != len(targets):
        raise PersidError(
            f"{path} has {len(targets)} trials, but its first line declares {declared_count}"
        )
    if all(targets) or not any(targets):
        raise PersidError(
            f"{path} must contain both target and non-target trials, "
            f"got {sum(targets)} and {len(targets) - sum(targets)}"
        )
    return TrialList(
        tuple(index_by_name),
        np.array(indices).reshape(-1, 2),
        np.array(targets),
        min(fold_count if fold_count > 1 else DEFAULT_FOLD_COUNT, len(targets)),
    )


def _detect_layout(fields: Sequence[str]) -> LineParser:
    if fields[-1].lower() in ("target", "nontarget"):
        return _parse_kaldi_line
    return _parse_voxceleb_line if fields[0] in ("0", "1") else _parse_lfw_line


def _parse_voxceleb_line(fields: Sequence[str]) -> Trial:
    label, first_name, second_name = fields
    return first_name, second_name, _TARGET_BY_LABEL[label]


def _parse_kaldi_line(fields: Sequence[str]) -> Trial:
    first_name, second_name, label = fields
    return first_name, second_name, _TARGET_BY_LABEL[label.lower()]


def _parse_lfw_line(fields: Sequence[str]) -> Trial:
    if len(fields) == 3:
        fields = fields[0], fields[1], fields[0], fields[2]
    first_person, first_number, second_person, second_number = fields
    return (
        f"{first_person}/{first_person}_{int(first_number):04}",
        f"{second_person}/{second_person}_{int(second_number):04}",
        first_person == second_person,
    )


def resolve_trial_samples(
    names: Sequence[str], root: Path, modalities: Collection[Modality]
) -> tuple[Modality, list[Sample], NDArray[np.int64]]:
    """Return the list's modality, a sample for each file, and each name's sample index.

    A name is a path under `root`, an id in its wav.scp, or the end of a path without its suffix.
    The modality is the one among `modalities` that every name has a file for.
    """
    if not is_directory(root):
        raise PersidError(f"{root}: no such directory")
    wav_scp = _read_wav_scp(root / "wav.scp")
    paths = {name: root / wav_scp.get(name, name).replace("\\", "/") for name in names}
    candidates = {
        name: [MediaFile(path, modality, ()) for modality in _list_possible_modalities(path)]
        for name, path in paths.items()
        if os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on a name that is too long)
    }
    if len(candidates) < len(names):
        files_by_id = _index_files_by_id(find_media_files(root))
        for name in names:
            file_id = normalize_name(name.replace("\\", "/"))
            files = files_by_id.get(file_id) or files_by_id.get(strip_media_extension(file_id), [])
            candidates.setdefault(name, files)
    if missing_names := [name for name in names if not candidates[name]]:
        raise PersidError(
            f"{len(missing_names)} of the list's {len(names)} files are not under {root}: "
            f"{format_name_list(missing_names)}. Set --root or protocol.root to their directory"
        )

    modality = _select_modality(candidates.values(), modalities)
    index_by_path: dict[Path, int] = {}
    samples: list[Sample] = []
    sample_indices = []
    for name in names:
        path, *other_paths = dict.fromkeys(
            file.path for file in candidates[name] if file.modality is modality
        )
        if other_paths:
            raise PersidError(f"{name} could be {path} or {other_paths[0]}; list its whole path")
        if path not in index_by_path:
            index_by_path[path] = len(samples)
            image_path, audio_path = (path, None) if modality is Modality.FACE else (None, path)
            sample = create_file_sample(name, image_path, audio_path)
            samples.append(sample.select_modality(modality))
        sample_indices.append(index_by_path[path])
    return modality, samples, np.array(sample_indices)


def _list_possible_modalities(path: Path) -> Iterable[Modality]:
    """Return the modality of `path`; both for a video or a non-media file, which fails later."""
    return [modality] if (modality := detect_modality(path)) and not is_video(path) else Modality


def _select_modality(
    candidates: Collection[list[MediaFile]], allowed_modalities: Collection[Modality]
) -> Modality:
    modalities = [
        modality
        for modality in allowed_modalities
        if all(any(file.modality is modality for file in files) for files in candidates)
    ]
    if len(modalities) > 1:
        raise PersidError(
            "the list's names match both faces and voices; select one with --only "
            '(only="face" or only="voice")'
        )
    if not modalities:
        expected_text = " or ".join(f"all {modality}s" for modality in allowed_modalities)
        raise PersidError(f"the list's files must be {expected_text}")
    return modalities[0]


def _index_files_by_id(files: Iterable[MediaFile]) -> Mapping[str, list[MediaFile]]:
    """Index `files` by every trailing part of their paths, joined by `/` or by Kaldi's `-`."""
    files_by_id: dict[str, list[MediaFile]] = defaultdict(list)
    for file in files:
        path_parts = (*file.directories, strip_media_extension(decode_file_name(file.path.name)))
        modalities: Iterable[Modality] = [file.modality]
        if file.modality is Modality.VOICE:
            modalities = _list_possible_modalities(file.path)
        starts = range(len(path_parts))
        for file_id in {
            separator.join(path_parts[start:]) for separator in "/-" for start in starts
        }:
            files_by_id[file_id] += [file._replace(modality=modality) for modality in modalities]
    return files_by_id


def _read_wav_scp(path: Path) -> dict[str, str]:
    """Return the paths by id in Kaldi's table at `path`.

    An entry that is a command is never run.
    """
    if not path.is_file():
        return {}
    lines = path.read_text("utf-8-sig", "surrogateescape").splitlines()
    entries = (line.strip().split(maxsplit=1) for line in lines)
    locations = {entry[0]: entry[1] for entry in entries if len(entry) == 2}
    # Kaldi's relative paths start at the working directory of its recipe.
    return {
        file_id: os.path.abspath(location) if os.path.isfile(location) else location  # noqa: PTH100, PTH113
        for file_id, location in locations.items()
    }
