"""Tests of the datasets, the samplers and the loaders over them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from persid.augment.audio import AudioAugment
from persid.augment.rng import create_generator
from persid.core.context import RunContext
from persid.core.sample import SAMPLE_RATE, AudioSource, Sample
from persid.training import row_store
from persid.training.datamodule import BatchRequestSampler, EmbeddingDataModule
from persid.training.datasets import BatchRequest, TrainingDataset, WaveformDataset
from persid.training.samplers import BalancedSampler

CLASS_SIZES = st.lists(st.integers(0, 4), min_size=1).filter(sum)


class IndexDataset(TrainingDataset):
    """A dataset in which each input is its own index."""

    def load_inputs(self, indices, generator):
        return indices


@given(CLASS_SIZES, st.integers(0, 2))
def test_get_labels_gives_copies_the_class_of_their_original(class_sizes, copy_count):
    dataset = IndexDataset(class_sizes, copy_count)
    labels = [label for label, size in enumerate(class_sizes) for _ in range(size)]
    assert dataset.get_labels(torch.arange(len(dataset))).tolist() == labels * (1 + copy_count)


def test_epoch_covers_every_example_and_ranks_split_its_batches():
    datamodule = EmbeddingDataModule(IndexDataset([22]), batch_size=8)

    def list_batches(**sampler_options):
        return [
            request.indices.tolist()
            for request in BatchRequestSampler(datamodule, **sampler_options)
        ]

    batches = list_batches()
    assert {index for batch in batches for index in batch} == set(range(22))
    assert batches != list_batches(epoch=1)
    shards = (list_batches(rank=rank, world_size=2) for rank in (0, 1))
    assert [
        first_batch + second_batch for first_batch, second_batch in zip(*shards, strict=True)
    ] == batches


@given(CLASS_SIZES, st.integers(0, 2), st.integers(2, 4), st.integers(1, 3))
def test_balanced_sampler_draws_p_classes_with_k_examples(
    class_sizes, copy_count, people_per_batch, samples_per_person
):
    dataset, batch_size = (
        IndexDataset(class_sizes, copy_count),
        people_per_batch * samples_per_person,
    )
    sampler = BalancedSampler(samples_per_person)
    for indices in sampler.sample_batches(dataset, batch_size, 3, create_generator(0)):
        assert 0 <= indices.min() <= indices.max() < len(dataset)
        labels = dataset.get_labels(indices).view(people_per_batch, samples_per_person)
        assert (labels == labels[:, :1]).all()
        assert len(labels.unique()) == min(people_per_batch, np.count_nonzero(class_sizes))


def test_val_dataloader_is_a_fixed_subset_with_mixed_classes():
    dataset = IndexDataset([400, 400])
    loader = EmbeddingDataModule(dataset, dataset, max_validation_size=300).val_dataloader()
    first_pass, second_pass = (torch.cat([indices for indices, _ in loader]) for _ in range(2))
    assert torch.equal(first_pass, second_pass) and len(first_pass.unique()) == 300
    assert all(set(labels.tolist()) == {0, 1} for _, labels in loader)


def test_waveform_dataset_makes_a_class_for_each_person_and_speed():
    def create_sample(frequency, seconds):
        times = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
        tone = np.sin(2 * np.pi * frequency * times).astype(np.float32)
        return Sample("tone", voice=AudioSource.from_array(tone))

    groups = {"low": [create_sample(400, 20)], "none": [], "high": [create_sample(2000, 0.5)]}
    augmentation = AudioAugment(speed_classes=[0.9, 1.1])
    dataset = WaveformDataset(groups, SAMPLE_RATE, augmentation, RunContext())
    crops, labels = dataset[BatchRequest(torch.arange(len(dataset)), seed=0)]
    expected_hz = torch.tensor([400, 0, 2000, 360, 0, 1800, 440, 0, 2200])
    assert torch.equal(torch.fft.rfft(crops).abs().argmax(1), expected_hz[labels])
    assert labels.unique().tolist() == [0, 2, 3, 5, 6, 8]


@pytest.mark.parametrize(("name", "workers"), [("regions", 0), ("stacked", 0), ("regions", 2)])
def test_fit_is_the_same_from_disk_and_with_workers(
    trainers, score_after_fitting, name, workers, tmp_path, monkeypatch
):
    expected = score_after_fitting(trainers[name])
    monkeypatch.setattr(row_store, "MAX_MEMORY_BYTES", 0)
    context = RunContext(checkpoint_directory=tmp_path)
    actual = score_after_fitting(replace(trainers[name], workers=workers), context)
    np.testing.assert_array_equal(actual, expected)
    assert [path.name for path in tmp_path.iterdir()] == ["last.ckpt"]
