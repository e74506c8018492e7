from pathlib import Path

import numpy as np
import pytest
from hydra.utils import instantiate
from omegaconf import OmegaConf

from persid.core.cache import Cache
from persid.core.errors import PersidError
from persid.core.sample import list_people
from persid.data.demo import Demo
from persid.data.directory_dataset import DirectoryDataset
from persid.media.audio import load_audio

SMALL_SETTINGS = {"sessions": 2, "samples": 1, "seconds": 1}


def test_demo_config_matches_class_defaults():
    assert (
        instantiate(OmegaConf.load(Path(__file__).parents[2] / "conf/dataset/demo.yaml")) == Demo()
    )


def test_demo_people_depend_on_seed_and_not_on_person_count():
    two_person_corpus, three_person_corpus, reseeded_corpus = (
        Demo(person_count, seed=seed, **SMALL_SETTINGS).load()
        for person_count, seed in ((2, 0), (3, 0), (2, 1))
    )
    assert two_person_corpus.synthetic
    assert [sample.voice.key for sample in two_person_corpus.samples] == [
        sample.voice.key for sample in three_person_corpus.samples[:4]
    ]
    assert not {sample.face.key for sample in two_person_corpus.samples} & {
        sample.face.key for sample in reseeded_corpus.samples
    }


def test_demo_write_is_lossless(tmp_path):
    demo = Demo(2, background=1, **SMALL_SETTINGS)
    samples_by_name = {
        sample.name: sample
        for sample in DirectoryDataset(demo.write(tmp_path)).load(Cache()).samples
    }
    assert list_people(samples_by_name.values()) == ("person-01", "person-02")
    for generated_sample in demo.load().samples:
        loaded_sample = samples_by_name[generated_sample.name]
        assert (loaded_sample.person, loaded_sample.session, loaded_sample.face.key) == (
            generated_sample.person,
            generated_sample.session,
            generated_sample.face.key,
        )
        assert np.array_equal(
            load_audio(loaded_sample.voice, Cache()), generated_sample.voice.array
        )


def test_demo_voices_have_pauses_and_pitch():
    for sample in Demo(6, 1, 1, faces=False).generate_samples():
        frames = sample.voice.array.reshape(-1, 640)
        power = frames.var(axis=1)
        assert np.quantile(power, 0.8) > 30 * np.quantile(power, 0.1)
        loudest_frames = frames[power.argsort()[-20:]]
        autocorrelation = np.fft.irfft(np.abs(np.fft.rfft(loudest_frames, 1280)) ** 2)
        assert np.median(autocorrelation[:, 50:200].max(axis=1) / autocorrelation[:, 0]) > 0.4


@pytest.mark.parametrize(
    "settings",
    [{"people": 0}, {"seconds": "x"}, {"faces": False, "voices": False}, {"people": 10**6}],
)
def test_demo_rejects_invalid_settings(settings):
    with pytest.raises(PersidError):
        Demo(**settings).load()
