"""Tests of the record of a checkpoint's training data."""

import pytest

from persid.core.errors import PersidError
from persid.core.sample import AudioSource, Sample
from persid.data.protocols import Fold
from persid.experiment.checkpoints import (
    find_checkpoint_overlap,
    validate_checkpoint,
    write_sample_hashes,
)


def create_segment(person, digest, start=0.0, duration=2.0):
    return Sample(f"{digest}@{start}", person, voice=AudioSource(digest, duration, start=start))


def test_checkpoint_overlap_compares_time_spans_of_one_recording(tmp_path):
    write_sample_hashes(tmp_path, [create_segment("a", "memo", 0.0, 2.0004)], None)
    samples = [create_segment("a", "memo", start) for start in (1.0, 2.0004)]
    assert find_checkpoint_overlap(tmp_path / "last.ckpt", samples) == ["memo@1.0"]


def test_checkpoint_record_includes_training_data_of_initial_checkpoint(tmp_path):
    samples = [create_segment("a", digest) for digest in ("first", "second", "third")]
    write_sample_hashes(tmp_path / "first", samples[:1], None)
    write_sample_hashes(tmp_path / "second", samples[1:2], tmp_path / "first/last.ckpt")
    overlap = find_checkpoint_overlap(tmp_path / "second/last.ckpt", samples)
    assert overlap == ["first@0.0", "second@0.0"]


def test_validate_checkpoint_rejects_other_samples_of_a_held_out_person(tmp_path):
    train_sample, test_sample = create_segment("a", "train"), create_segment("b", "test")
    unlisted_segment = create_segment("b", "unlisted")
    fold, ckpt_path = Fold("trials", [train_sample], test=[test_sample]), tmp_path / "last.ckpt"
    write_sample_hashes(tmp_path, [train_sample], None)
    validate_checkpoint(ckpt_path, fold, [train_sample, test_sample, unlisted_segment])
    write_sample_hashes(tmp_path, [train_sample, unlisted_segment], None)
    with pytest.raises(PersidError, match="unlisted"):
        validate_checkpoint(ckpt_path, fold, [train_sample, test_sample, unlisted_segment])
