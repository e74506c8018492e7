"""Tests of context windows, and of the dataset that stores them."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from persid.core.errors import PersidError
from persid.features.frontend import Frames, FrontEnd
from persid.models.frame_windows import Stacking
from persid.models.voice_mlp import VoiceMLP
from persid.training.datasets import WindowDataset

FRONT_END = FrontEnd()


def create_frames(hop_indices):
    """Return frames whose one feature is their hop index in the recording."""
    hop_indices = torch.tensor(sorted(hop_indices)).float()
    return Frames(hop_indices[:, None], hop_indices / 100)


@given(
    st.sets(st.integers(0, 120), min_size=1),
    st.builds(Stacking, st.integers(1, 10), st.integers(1, 3), st.integers(1, 4)),
)
def test_window_repeats_the_last_frame_across_a_pause(hop_indices, stacking):
    windows = stacking.create_windows(create_frames(hop_indices), FRONT_END)
    gathered_windows = stacking.gather_windows(windows.rows, windows.starts)[..., 0]
    assert len(gathered_windows)
    for window, time in zip(gathered_windows.tolist(), windows.times.tolist(), strict=True):
        window_hops = [
            round(100 * time) + index * stacking.spacing for index in range(stacking.frames)
        ]
        assert window == [
            max(hop for hop in hop_indices if hop <= window_hop) for window_hop in window_hops
        ]


def test_create_windows_skips_isolated_frames():
    windows = Stacking(10).create_windows(create_frames([*range(20), 50, 51]), FRONT_END)
    assert (windows.times * 100).round().tolist() == list(range(16))


def test_window_dataset_stores_frames_once_and_separates_recordings():
    stacking = Stacking(10)
    recordings = map(create_frames, (range(100), [], range(500, 600)))
    labeled_windows = enumerate(stacking.create_windows(frames, FRONT_END) for frames in recordings)
    dataset = WindowDataset(labeled_windows, 3, stacking)
    assert len(dataset.frames) == 2 * (100 + 9)
    indices = torch.arange(len(dataset))
    is_last_recording = (dataset.get_labels(indices) == 2)[:, None].expand(-1, 10)
    assert torch.equal(dataset.load_inputs(indices, None)[..., 0] > 0, is_last_recording)


def test_window_limit_includes_the_delta_context():
    trainer = VoiceMLP(stacking=Stacking(10, 3))
    assert trainer.stacking.compute_window_seconds(trainer.front_end) == pytest.approx(0.295)
    with pytest.raises(PersidError, match=r"0\.335 s"):
        replace(trainer, front_end=FrontEnd(deltas=13))
