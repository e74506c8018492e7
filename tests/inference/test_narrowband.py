"""`compare`, `search` and `cluster` on telephone audio, whose impostors have higher cosines."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import soundfile
from inference.mosaics import create_voice

from persid.calibration.fusion import Fusion
from persid.calibration.llr import Calibration
from persid.core.interfaces import Encoder
from persid.core.registry import serializable
from persid.core.sample import SAMPLE_RATE, Modality
from persid.detection.detectors import Detectors
from persid.detection.energy_vad import Energy
from persid.inference.model import Model
from persid.media.audio import load_audio
from persid.models.pretrained import VoiceCamPlusPlus

IMPOSTOR_COSINE = 0.66  # This is a match in wideband audio, but not in narrowband audio.


@serializable("test.constant_impostor_cosine")
@dataclass(frozen=True)
class PitchEncoder(Encoder):
    """Gives two voices the cosine 1 if their pitches are equal, and else `IMPOSTOR_COSINE`."""

    modality = Modality.VOICE

    def encode(self, samples, context):
        vectors = np.zeros((len(samples), 8), np.float32)
        vectors[:, 0] = IMPOSTOR_COSINE**0.5
        for vector, sample in zip(vectors, samples, strict=True):
            waveform = load_audio(sample.voice, context.cache)
            pitch_hz = np.abs(np.fft.rfft(waveform)).argmax() * SAMPLE_RATE / len(waveform)
            vector[round(pitch_hz / 400)] = (1 - IMPOSTOR_COSINE) ** 0.5
        return vectors


@pytest.mark.parametrize("is_narrowband", [False, True])
def test_pair_tasks_raise_the_threshold_only_for_narrowband_audio(tmp_path, is_narrowband):
    recognizer = replace(VoiceCamPlusPlus().create_empty_recognizer(), encoder=PitchEncoder())
    fusion = Fusion({"voice": recognizer}, {"voice": Calibration()})
    model, paths = Model(fusion, detectors=Detectors(speech=Energy())), []
    for person, seconds in ((1, 8), (1, 9), (2, 8), (2, 9)):
        spectrum = np.fft.rfft(create_voice(person, seconds))
        if is_narrowband:
            spectrum[3400 * seconds :] = 0
        paths.append(tmp_path / f"{person}-{seconds}.wav")
        soundfile.write(paths[-1], np.fft.irfft(spectrum), SAMPLE_RATE)
    index_path = model.embed(paths).save(tmp_path / "index.npz")

    assert model.compare(paths[0], paths[1]).same
    assert model.compare(paths[0], paths[2]).same is not is_narrowband
    assert len(model.search(index_path, like=paths[0])) == (2 if is_narrowband else 4)
    assert len(model.cluster(index_path).groups) == (2 if is_narrowband else 1)
