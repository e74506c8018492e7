"""The `demo` dataset: synthetic people, generated from a seed."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from persid.core.cache import Cache
from persid.core.errors import PersidError
from persid.core.filesystem import replace_atomically
from persid.core.hashing import derive_seed
from persid.core.sample import SAMPLE_RATE, AudioSource, ImageSource, Sample
from persid.data.corpus import BACKGROUND_LABEL, Corpus, partition_by_detectors
from persid.data.synthetic_faces import render_face, sample_appearance, sample_scene
from persid.data.synthetic_voices import (
    interpolate_speakers,
    sample_channel,
    sample_speaker,
    synthesize_speech,
)
from persid.detection.detectors import DEFAULT_DETECTORS, Detectors
from persid.detection.preprocessing import preprocess_samples

_MAX_BYTES = 8 << 30


@dataclass(frozen=True)
class Demo:
    """A synthetic corpus. Raising any count leaves the existing samples unchanged.

    Args:
        people: Number of people.
        sessions: Number of recording sessions of each person.
        samples: Number of samples in each session.
        seconds: Duration of each recording.
        background: Number of additional people, who are used for training and never identified.
        faces: Whether to generate faces.
        voices: Whether to generate voices.
        seed: The random seed.
    """

    people: int = 12
    sessions: int = 4
    samples: int = 2
    seconds: float = 4.0
    background: int = 0
    faces: bool = True
    voices: bool = True
    seed: int = 0

    def load(self, cache: Cache | None = None, detectors: Detectors = DEFAULT_DETECTORS) -> Corpus:
        """Generate the corpus in memory, and run `detectors` on it."""
        self._validate_settings()
        sample_count = (self.people + self.background) * self.sessions * self.samples
        if (
            sample_count * (self.voices * self.seconds * SAMPLE_RATE * 4 + self.faces * 20_000)
            > _MAX_BYTES
        ):
            raise PersidError(
                f"the demo dataset would exceed {_MAX_BYTES >> 30} GB of memory; reduce "
                "dataset.people, dataset.sessions, dataset.samples or dataset.seconds"
            )
        generated_samples = list(self.generate_samples())
        supported_samples, unsupported_samples = partition_by_detectors(
            detectors, generated_samples
        )
        samples = preprocess_samples(
            supported_samples, cache or Cache(), detectors, keep_faceless=True
        ).samples
        return Corpus(
            samples,
            synthetic=True,
            unread_samples=unsupported_samples,
            listed_samples=generated_samples,
        )

    def write(self, directory: str | Path) -> Path:
        """Write the samples as PNG and WAV files in the layout of `dataset=folder`.

        Args:
            directory: The root of the corpus, which is created if necessary.

        Returns:
            `directory` as a path.
        """
        import soundfile

        for sample in self.generate_samples():
            if sample.face and sample.face.array is not None:
                with replace_atomically(
                    Path(directory, f"{sample.name}.png"), durable=False
                ) as path:
                    Image.fromarray(sample.face.array).save(path, "PNG", compress_level=1)
            if sample.voice and sample.voice.array is not None:
                with replace_atomically(
                    Path(directory, f"{sample.name}.wav"), durable=False
                ) as path:
                    pcm = (sample.voice.array * 32768).astype(np.int16)
                    soundfile.write(path, pcm, SAMPLE_RATE, format="WAV")
        return Path(directory)

    def generate_samples(self) -> Iterator[Sample]:
        """Yield the samples lazily, so that a large corpus need not fit in memory."""
        self._validate_settings()
        for person_number in range(1, self.people + 1):
            # In each group of 12, the last 6 voices resemble the first 6.
            relative_name = (
                f"person-{person_number - 6:02}" if (person_number - 1) % 12 >= 6 else None
            )
            yield from self._generate_person(
                f"person-{person_number:02}", background=False, relative_name=relative_name
            )
        for person_number in range(1, self.background + 1):
            yield from self._generate_person(
                f"{BACKGROUND_LABEL}/other-{person_number:02}", background=True
            )

    def _generate_person(
        self, person: str, background: bool, relative_name: str | None = None
    ) -> Iterator[Sample]:
        def create_generator(*keys: object, identity: str = person) -> np.random.Generator:
            return np.random.default_rng(derive_seed(self.seed, identity, *keys))

        appearance, speaker = (
            sample_appearance(create_generator("looks")),
            sample_speaker(create_generator("throat")),
        )
        if relative_name:
            speaker = interpolate_speakers(
                speaker, sample_speaker(create_generator("throat", identity=relative_name))
            )
        for session in (
            f"session-{session_number}" for session_number in range(1, self.sessions + 1)
        ):
            scene, channel = (
                sample_scene(create_generator(session, "scene")),
                sample_channel(create_generator(session, "room")),
            )
            conditions = (
                {"room": "noisy" if channel.snr_db < 27 else "quiet"} if self.voices else {}
            )
            for sample_number in range(1, self.samples + 1):
                face, voice = None, None
                if self.faces:
                    face = ImageSource.from_array(
                        render_face(
                            appearance, scene, create_generator(session, sample_number, "face")
                        )
                    )
                if self.voices:
                    speech = synthesize_speech(
                        speaker,
                        channel,
                        self.seconds,
                        create_generator(session, sample_number, "voice"),
                    )
                    voice = AudioSource.from_array(speech)
                name = f"{person}/{session}/{sample_number}"
                yield Sample(name, person, face, voice, session, None, background, conditions)

    def _validate_settings(self) -> None:
        for name, minimum in (("people", 1), ("sessions", 1), ("samples", 1), ("background", 0)):
            if not isinstance(value := getattr(self, name), int) or value < minimum:
                raise PersidError(
                    f"dataset.{name} must be an integer of at least {minimum}, got {value}"
                )
        if not isinstance(self.seconds, int | float) or not 0.5 <= self.seconds <= 600:
            raise PersidError(
                f"dataset.seconds must be in the range [0.5, 600], got {self.seconds}"
            )
        if not self.faces and not self.voices:
            raise PersidError("dataset.faces and dataset.voices cannot both be false")
