"""The transcription pipeline: diarize, recognize only the speech, and attribute each word."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from persid.core.parallel import thread_map
from persid.core.sample import SAMPLE_RATE
from persid.detection.silero_vad import Silero
from persid.detection.voice_activity import FRAME_SIZE
from persid.formats.captions import summarize_speakers
from persid.formats.transcripts import Transcript, TranscriptSegment, Word
from persid.inference.captioning import SpeakerLabel, identify_speakers, number_speakers
from persid.inference.context import InferenceContext
from persid.inference.diarization.pipeline import (
    Diarization,
    diarize_recording,
    get_speech_detector,
)
from persid.inference.recording import Excerpt, open_recording
from persid.inference.transcription.attribution import attribute_words
from persid.inference.transcription.chunks import plan_chunks
from persid.inference.transcription.whisper import DEFAULT_ASR_MODEL, Whisper, load_whisper
from persid.media.resampling import Waveform

_BATCH_SIZE = 8  # The number of chunks per batch.
_LANGUAGE_CHUNK_COUNT = 3
_MAX_PAUSE_SECONDS = 1.5  # The longest pause within a segment.
_MIN_PEAK = 0.1  # Whisper's features depend on the level, and it misrecognizes very quiet audio


def transcribe_recording(
    context: InferenceContext,
    recording: Any,
    *,
    identify: bool,
    asr: str | Path | None = None,
    language: str | None = None,
    closed_set: bool = False,
    speaker_count: int | None = None,
    sample_rate: int = SAMPLE_RATE,
) -> Transcript:
    """Transcribe `recording`, with the labels of `caption` if `identify`, or else of `diarize`."""
    # Another detector would pass music to Whisper.
    if not isinstance(get_speech_detector(context), Silero):
        context = replace(context, detectors=replace(context.detectors, speech=Silero()))
    with open_recording(recording, sample_rate, context.log) as audio:
        whisper = load_whisper(asr or DEFAULT_ASR_MODEL, context.log)
        whisper.validate_language(language)
        diarization = diarize_recording(context, audio, speaker_count)
        if identify:
            labeled_diarization = identify_speakers(context, diarization, closed_set)
        else:
            labeled_diarization = number_speakers(diarization)
        language, words_by_channel = _recognize_speech(
            whisper, labeled_diarization.diarization, language
        )
    segments = [
        segment
        for words in words_by_channel
        for segment in _group_words(words, labeled_diarization.labels)
    ]
    segments.sort(key=lambda segment: segment.start)
    summaries = summarize_speakers(labeled_diarization.create_turns())
    return Transcript(audio.name, language, summaries, tuple(segments))


def _recognize_speech(
    whisper: Whisper, diarization: Diarization, language: str | None
) -> tuple[str | None, list[list[tuple[int, Word]]]]:
    """Return the language, and the speakers and words of each channel of `diarization`."""
    chunks = plan_chunks(diarization.segments, diarization.windows.activities)
    groups = [
        [Excerpt(start * FRAME_SIZE, end * FRAME_SIZE, channel) for start, end in spans]
        for channel, spans in chunks
    ]
    segments = np.array(diarization.segments).reshape(-1, 5)
    words_by_channel: dict[int, list[tuple[int, Word]]] = defaultdict(list)
    excerpts = diarization.recording.stream_excerpts(groups, "Minutes transcribed")
    for batch in batched(excerpts, _BATCH_SIZE, strict=False):
        waveforms = [_amplify_quiet_audio(waveform) for _, waveform in batch]
        encoded_chunks = thread_map(whisper.encode_chunk, waveforms, whisper.worker_count)
        language = language or whisper.detect_language(encoded_chunks[:_LANGUAGE_CHUNK_COUNT])
        recognize_words = partial(whisper.recognize_words, language=language)
        results = thread_map(recognize_words, encoded_chunks, whisper.worker_count)
        for (index, _), words in zip(batch, results, strict=True):
            chunk = chunks[index]
            channel_segments = segments[segments[:, 2] == chunk.channel][:, [0, 1, 3]]
            words_by_channel[chunk.channel] += attribute_words(words, chunk, channel_segments)
    return language, list(words_by_channel.values())


def _amplify_quiet_audio(waveform: Waveform) -> Waveform:
    """Scale `waveform` so that its peak is between `_MIN_PEAK` and 1."""
    peak = max(float(np.abs(waveform).max()), 1e-9)
    return waveform * np.float32(np.clip(peak, _MIN_PEAK, 1) / peak)


def _group_words(
    words: Sequence[tuple[int, Word]], labels: Sequence[SpeakerLabel]
) -> Iterator[TranscriptSegment]:
    """Split the `words` of one channel at speaker changes, sentence ends and long pauses."""
    group: list[Word] = []
    for index, (speaker, word) in enumerate(words):
        group.append(word)
        next_speaker, next_word = words[index + 1] if index + 1 < len(words) else (None, word)
        is_long_pause = next_word.start - word.end > _MAX_PAUSE_SECONDS
        if next_speaker != speaker or word.ends_sentence or is_long_pause:
            yield TranscriptSegment(labels[speaker].speaker, labels[speaker].person, tuple(group))
            group = []
