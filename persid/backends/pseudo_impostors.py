"""Pseudo-impostors: a person's samples, perturbed until they have a different identity."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle

from persid.core.context import RunContext
from persid.core.registry import serializable
from persid.core.sample import AudioSource, Sample
from persid.media.speech_segments import MAX_ENROLLMENT_SECONDS, load_speech, split_into_chunks

FACE_SIZE = 80
"""The size in pixels of generated face images."""

_MAX_SEGMENT_SECONDS = 15.0  # This speech duration suffices to estimate a recording's score.


@serializable("made_up")
@dataclass(frozen=True)
class PseudoImpostorGenerator:
    """Changes the identity of samples, and preserves their channel, lighting and occlusions."""

    stretch: float  # The factor by which pitch and formants are lowered or raised.
    warp: float = 0.0  # The displacement of facial features, as a fraction of the image size.
    # The limit per call. A sample yields two pseudo-impostors within it, and otherwise one.
    max_count: int = 12

    def __call__(self, samples: Sequence[Sample], context: RunContext) -> list[Sample]:
        """Return pseudo-impostors of the `samples` of one person."""
        # These modules import torch, which prediction with pretrained encoders must not load.
        from persid.augment.audio import create_impostor_waveform
        from persid.augment.images import create_image_source, create_impostor_face
        from persid.augment.rng import create_generator
        from persid.features.extraction import load_face_images, parallel_map

        def perturb_sample(task: tuple[Sample, int]) -> Sample:
            sample, sign = task
            face, voice = sample.face, sample.voice
            if face:
                [image] = load_face_images([sample], FACE_SIZE, context)
                generator = create_generator(face.key, "made up")
                face = create_image_source(create_impostor_face(image, sign * self.warp, generator))
            if voice:
                waveform = load_speech(voice, context.cache)
                waveform = create_impostor_waveform(waveform, self.stretch**sign)
                voice = AudioSource.from_array(waveform)
            return replace(sample, face=face, voice=voice)

        segments = [
            segment
            for sample in samples
            for segment in split_into_segments(sample, MAX_ENROLLMENT_SECONDS)
        ]
        segments = list(map(get_middle_segment, subsample_uniformly(segments, self.max_count)))
        repeat_count = 2 if 2 * len(segments) <= self.max_count else 1
        repeated_segments = (segment for segment in segments for _ in range(repeat_count))
        return parallel_map(perturb_sample, list(zip(repeated_segments, cycle((1, -1)))))


def split_into_segments(sample: Sample, max_seconds: float = _MAX_SEGMENT_SECONDS) -> list[Sample]:
    """Split the recording of `sample` into segments with at most `max_seconds` of speech."""
    chunks = split_into_chunks(sample.voice, max_seconds) if sample.voice else []
    return [replace(sample, voice=chunk) for chunk in chunks] or [sample]


def get_middle_segment(sample: Sample) -> Sample:
    """Return the middle one of the segments of `sample`, which bounds the cost of scoring it."""
    segments = split_into_segments(sample)
    return segments[len(segments) // 2]


def subsample_uniformly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` evenly spaced `items`."""
    selected_count = min(max_count, len(items))
    return [items[index * len(items) // selected_count] for index in range(selected_count)]
