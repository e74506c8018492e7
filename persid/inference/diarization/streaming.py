"""Online diarization and identification, from past audio only."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from persid.core.interfaces import Recognizer
from persid.core.sample import SAMPLE_RATE
from persid.detection.voice_activity import (
    FRAME_SIZE,
    FrameLabels,
    SpeechDetector,
    find_speech_segments,
)
from persid.inference.diarization.clustering import SPEAKER_CHANGE_PENALTY
from persid.inference.diarization.linkage import (
    Clusters,
    compute_cluster_similarity,
    compute_merge_threshold,
)
from persid.inference.diarization.similarity import (
    Floats,
    SimilarityScale,
    SimilarityScaleEstimator,
    embed_waveforms,
)
from persid.inference.diarization.speaker_assignment import SpeakerIdentity
from persid.inference.diarization.windows import (
    HOP_FRAMES,
    MARGIN_FRAMES,
    MAX_PAUSE_FRAMES,
    WINDOW_FRAMES,
    convert_to_frames,
)
from persid.media.resampling import Waveform, concatenate_blocks, resize_blocks
from persid.media.speech_segments import merge_spans

_STEP_SIZE = SAMPLE_RATE // 4
_MIN_NEW_FRAMES = convert_to_frames(0.4)  # Another window is embedded after this much new speech.
_SILENCE_TIMEOUT_FRAMES = convert_to_frames(0.75)
_BUFFER_FRAMES = 2 * WINDOW_FRAMES

_MAX_TRACKED_SPEAKERS = 50  # Beyond this count, the least recently active speaker is evicted.
_MAX_IDENTIFICATION_SAMPLES = 16 * SAMPLE_RATE  # The limit applies to each speaker.
_MAX_TURN_WINDOWS = 16  # A longer turn is added to its speaker in chunks.
_MIN_TURN_SIMILARITY = 0.3  # A window that is less similar to the current turn ends it.
# This is stricter than the merge threshold, because a match shows a name immediately.
_MIN_MATCH_SIMILARITY = 0.45


@dataclass(frozen=True)
class LiveResult:
    """The active speaker at one instant of a stream.

    Attributes:
        time: The duration of the audio so far, in seconds.
        person: The identified person, or None for an unknown speaker and for silence.
        score: The top candidate's score, or None for silence.
        speaker: The person or a label such as `unknown-2`, or None for silence.
    """

    time: float
    person: str | None
    score: float | None
    speaker: str | None = None


def diarize_stream(
    blocks: Iterable[Waveform],
    detector: SpeechDetector,
    recognizer: Recognizer,
    identify_voice: Callable[[Waveform], SpeakerIdentity],
    unknown_prefix: str,
) -> Iterator[LiveResult]:
    """Yield one result for each quarter of a second of `blocks`."""
    buffer, tracker = _AudioBuffer(detector), _SpeakerTracker(identify_voice)
    estimator = SimilarityScaleEstimator(recognizer)
    speaker: _TrackedSpeaker | None = None
    sample_count = embedded_end = 0
    for block in resize_blocks(blocks, _STEP_SIZE):
        sample_count += len(block)
        buffer.add_block(block)
        start, end = buffer.find_last_segment()
        if end - max(start, embedded_end) >= _MIN_NEW_FRAMES:
            start = max(start, end - WINDOW_FRAMES)
            waveform = buffer.get_waveform(start - MARGIN_FRAMES, end + MARGIN_FRAMES)
            if end - start > WINDOW_FRAMES - HOP_FRAMES // 2:
                estimator.add_window(waveform)
            [vector], scale = embed_waveforms(recognizer, [waveform]), estimator.estimate_scale()
            if np.isfinite(vector[0]):
                gain = scale.compute_duration_gains(np.array((end - start) / WINDOW_FRAMES))
                if start >= embedded_end:
                    window_count, new_start = (end - start) / WINDOW_FRAMES, start - MARGIN_FRAMES
                else:
                    window_count, new_start = (end - embedded_end) / HOP_FRAMES, embedded_end
                new_audio = buffer.get_waveform(new_start, end)
                window = _Window(start, end, vector * gain, window_count, new_audio)
                speaker = tracker.add_window(window, scale)
            embedded_end = end
        if buffer.end - end >= _SILENCE_TIMEOUT_FRAMES:
            speaker = None
        person, score = speaker.identity if speaker else SpeakerIdentity()
        label = (person or f"{unknown_prefix}-{speaker.number}") if speaker else None
        yield LiveResult(sample_count / SAMPLE_RATE, person, score, label)


class _AudioBuffer:
    """The last few seconds of a stream. Positions count frames from the start of the stream."""

    def __init__(self, detector: SpeechDetector) -> None:
        self._label_frames = detector.create_frame_labeler()
        self._waveform: Waveform = concatenate_blocks([])
        self._labels: FrameLabels = np.zeros(0, np.int8)
        self._offset = 0

    @property
    def end(self) -> int:
        return self._offset + len(self._labels)

    def add_block(self, block: Waveform) -> None:
        expired_count = max(0, len(self._labels) - _BUFFER_FRAMES)
        self._offset += expired_count
        self._waveform = concatenate_blocks([self._waveform[expired_count * FRAME_SIZE :], block])
        self._labels = self._labels[expired_count:]
        frame_count = len(self._waveform) // FRAME_SIZE
        unlabeled_waveform = self._waveform[
            len(self._labels) * FRAME_SIZE : frame_count * FRAME_SIZE
        ]
        self._labels = np.concatenate([self._labels, self._label_frames(unlabeled_waveform)])

    def find_last_segment(self) -> tuple[int, int]:
        """Return the last speech segment that has no long pause, which may be empty."""
        segments = merge_spans(find_speech_segments(self._labels), MAX_PAUSE_FRAMES)
        start, end = segments[-1] if segments else (0, 0)
        return self._offset + int(start), self._offset + int(end)

    def get_waveform(self, start: int, end: int) -> Waveform:
        first_index, stop_index = max(0, start - self._offset), end - self._offset
        return self._waveform[first_index * FRAME_SIZE : stop_index * FRAME_SIZE]


class _Window(NamedTuple):
    start: int  # In frames.
    end: int
    vector: Floats  # The embedding, compensated for the window's duration.
    window_count: float  # The duration of its new speech, in windows that overlap by half.
    new_audio: Waveform  # The audio that no earlier window contains.


@dataclass(eq=False)
class _TrackedSpeaker:
    number: int
    vector_sum: Floats | float = 0.0  # The sum of the window vectors, weighted by their sizes.
    window_count: float = 0.0
    audio: Waveform = field(default_factory=lambda: concatenate_blocks([]))
    identity: SpeakerIdentity = field(default_factory=SpeakerIdentity)
    scored_sample_count: int = 0  # The length of the audio from which `identity` was computed.

    @property
    def mean(self) -> Floats:
        return np.asarray(self.vector_sum) / self.window_count

    def add_speech(self, mean: Floats, window_count: float, audio: Waveform) -> None:
        self.vector_sum, self.window_count = (
            self.vector_sum + window_count * mean,
            self.window_count + window_count,
        )
        self.audio = concatenate_blocks([self.audio, audio])[:_MAX_IDENTIFICATION_SAMPLES].copy()


class _SpeakerTracker:
    """Online clustering of turns, with the merge threshold of offline clustering.

    A speaker is identified again whenever their speech has doubled, so accuracy grows with time.
    """

    def __init__(self, identify_voice: Callable[[Waveform], SpeakerIdentity]) -> None:
        self._identify_voice = identify_voice
        self._speakers: list[_TrackedSpeaker] = []  # The most recently active one is last.
        self._turn: list[_Window] = []
        self._current_speaker = self._new_speaker = _TrackedSpeaker(1)

    def add_window(self, window: _Window, scale: SimilarityScale) -> _TrackedSpeaker:
        """Update the current turn with `window`, and return its speaker."""
        if self._turn and self._is_speaker_change(window, scale):
            # The last window of an interrupted turn contains both voices.
            is_interrupted = window.start < self._turn[-1].end
            self._close_turn(self._turn[:-1] if is_interrupted else self._turn, scale)
        elif len(self._turn) == _MAX_TURN_WINDOWS:
            self._close_turn(self._turn, scale)
        self._turn.append(window)
        match = _find_matching_speaker(_merge_windows(self._turn), self._speakers, scale)
        speaker = self._current_speaker = match or self._new_speaker
        blocks = [speaker.audio, *(turn_window.new_audio for turn_window in self._turn)]
        length = min(sum(map(len, blocks)), _MAX_IDENTIFICATION_SAMPLES)
        required_length = min(2 * speaker.scored_sample_count, _MAX_IDENTIFICATION_SAMPLES)
        if speaker.scored_sample_count < length >= required_length:
            speaker.identity = self._identify_voice(concatenate_blocks(blocks)[:length])
            speaker.scored_sample_count = length
        return speaker

    def _is_speaker_change(self, window: _Window, scale: SimilarityScale) -> bool:
        disjoint_windows = [
            earlier_window for earlier_window in self._turn if earlier_window.end <= window.start
        ]
        current_means = [_merge_windows(disjoint_windows).means[0]] if disjoint_windows else []
        if self._current_speaker.window_count:
            current_means.append(self._current_speaker.mean)
        if not current_means:
            return False
        other_means = [
            speaker.mean for speaker in self._speakers if speaker is not self._current_speaker
        ]
        cosines = np.array(current_means + other_means) @ window.vector
        current_similarities, other_similarities = np.split(
            scale.normalize_cosines(cosines), [len(current_means)]
        )
        alternative_score = float(other_similarities.max(initial=-np.inf)) - SPEAKER_CHANGE_PENALTY
        return bool(max(alternative_score, _MIN_TURN_SIMILARITY) > current_similarities.max())

    def _close_turn(self, turn: list[_Window], scale: SimilarityScale) -> None:
        speaker, next_number = self._current_speaker, self._new_speaker.number
        window_count = sum(window.window_count for window in turn)
        # A turn of less than one window is too short to create a speaker.
        if turn and (speaker.window_count or window_count >= 1):
            audio = concatenate_blocks(window.new_audio for window in turn)
            speaker.add_speech(_merge_windows(turn).means[0], window_count, audio)
            other_speakers = [
                other_speaker for other_speaker in self._speakers if other_speaker is not speaker
            ]
            # The new speech may show that this speaker is already tracked under another number.
            cluster = Clusters(speaker.mean[None], np.array([speaker.window_count]))
            if duplicate := _find_matching_speaker(cluster, other_speakers, scale):
                other_speakers.remove(duplicate)
                speaker, duplicate = sorted(
                    (speaker, duplicate), key=lambda tracked_speaker: tracked_speaker.number
                )
                speaker.add_speech(duplicate.mean, duplicate.window_count, duplicate.audio)
                speaker.scored_sample_count = 0
            self._speakers = [*other_speakers, speaker][-_MAX_TRACKED_SPEAKERS:]
            next_number += speaker is self._new_speaker
        self._turn, self._new_speaker = [], _TrackedSpeaker(next_number)


def _find_matching_speaker(
    cluster: Clusters, speakers: list[_TrackedSpeaker], scale: SimilarityScale
) -> _TrackedSpeaker | None:
    if not speakers:
        return None
    candidates = Clusters(
        np.array([speaker.mean for speaker in speakers]),
        np.array([speaker.window_count for speaker in speakers]),
    )
    statistics = cluster.statistics, candidates.statistics
    products = candidates.means @ cluster.means[0]
    thresholds = compute_merge_threshold(*statistics, scale).clip(_MIN_MATCH_SIMILARITY)
    margins = compute_cluster_similarity(products, *statistics, scale) - thresholds
    return speakers[margins.argmax()] if margins.max() > 0 else None


def _merge_windows(windows: list[_Window]) -> Clusters:
    clusters = Clusters(
        np.array([window.vector for window in windows]),
        np.array([window.window_count for window in windows]),
    )
    return clusters.merge(np.zeros(len(windows), np.int64))
