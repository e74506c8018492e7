"""Keep the Lightning checkpoints of a finished run, with a record of their training samples."""

from collections.abc import Sequence
from pathlib import Path

from persid.core.errors import PersidError
from persid.core.filesystem import create_private_directory, read_json, write_json
from persid.core.names import format_name_list
from persid.core.sample import AudioSource, Sample
from persid.data.protocols import Fold
from persid.data.sample_hashes import SampleHashIndex, compute_sample_hash
from persid.experiment.fold_results import CALIBRATION_SCOPE

_HASH_FILE_NAME = "training_samples.json"


def find_checkpoints(fit_directory: Path, member_names: Sequence[str]) -> list[Path]:
    """Return the checkpoints of a fit's networks, relative to `fit_directory`.

    Calibration's network is included, because continuing from `ckpt_path` needs a network that was
    not trained on the calibration impostors. The auxiliary fits of searches are not.
    """
    return [
        path.relative_to(fit_directory)
        for member_name in ("", *member_names)
        for scope in ("", CALIBRATION_SCOPE)
        for path in sorted((fit_directory / member_name / scope).glob("*.ckpt"))
    ]


def write_sample_hashes(directory: Path, samples: Sequence[Sample], ckpt_path: Path | None) -> None:
    """Record the content of `samples`, and that on which the initial checkpoint was trained.

    No person is named, because a checkpoint may be shared without the names. A recording has its
    time spans, because a protocol may train and test on different segments of one file.
    """
    initial_record = read_json(ckpt_path.with_name(_HASH_FILE_NAME)) if ckpt_path else {}
    face_hashes, spans_by_hash = (
        set(initial_record.get("faces", ())),
        initial_record.get("voices", {}),
    )
    for sample in samples:
        if sample.face:
            face_hashes.add(compute_sample_hash(sample.face))
        if voice := sample.voice:
            spans = spans_by_hash.setdefault(compute_sample_hash(voice), [])
            if (span := _get_span_ms(voice)) not in spans:
                spans.append(span)
    create_private_directory(directory)
    record = {"faces": sorted(face_hashes), "voices": spans_by_hash}
    write_json(directory / _HASH_FILE_NAME, record, indent=None)


def find_checkpoint_overlap(ckpt_path: Path, samples: Sequence[Sample]) -> list[str]:
    """Return the names of the `samples` that the checkpoint is recorded to be trained on."""
    record = read_json(ckpt_path.with_name(_HASH_FILE_NAME))
    face_index = SampleHashIndex({"training": record.get("faces", ())})

    def is_recorded(sample: Sample) -> bool:
        if sample.face and face_index.find_person(compute_sample_hash(sample.face)):
            return True
        if not sample.voice:
            return False
        start, end = _get_span_ms(sample.voice)
        spans = record.get("voices", {}).get(compute_sample_hash(sample.voice), ())
        # Adjacent segments can overlap by 1 ms after rounding.
        return any(min(end, span[1]) - max(start, span[0]) > 1 for span in spans)

    return [sample.name for sample in samples if is_recorded(sample)]


def validate_checkpoint(ckpt_path: Path, fold: Fold, dataset_samples: Sequence[Sample]) -> None:
    """Raise `PersidError` if the checkpoint was trained on the test data of `fold`.

    For the people who are held out from `fold`, this includes all their `dataset_samples`.
    """
    seen_people = {sample.person for sample in (*fold.train, *fold.validation)}
    held_out_samples = [sample for sample in dataset_samples if sample.person not in seen_people]
    if overlap := find_checkpoint_overlap(
        ckpt_path, list(dict.fromkeys([*fold.test, *held_out_samples]))
    ):
        raise PersidError(
            f"ckpt_path was trained on test data, so the metrics would be too optimistic: "
            f"{format_name_list(overlap)}. Use the protocol and seed of its run with repeats=1, "
            "a fixed test set such as protocol.test_people, or protocol=all"
        )


def _get_span_ms(source: AudioSource) -> list[int]:
    return [round(1000 * source.start), round(1000 * (source.start + source.duration))]
