"""One streaming pass over a recording, which keeps its speech activity and window embeddings."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np
from numpy.typing import NDArray

from persid.core.interfaces import Recognizer, Vectors
from persid.detection.voice_activity import (
    FRAME_SECONDS,
    FRAME_SIZE,
    PAUSE,
    SPEECH,
    TONE,
    FrameLabels,
    SpeechDetector,
    find_runs,
    find_speech_segments,
    pad_to_whole_frames,
)
from persid.inference.diarization.cepstral_model import compute_mean_cepstrum
from persid.inference.diarization.crosstalk import detect_crosstalk
from persid.inference.diarization.linkage import Clusters
from persid.inference.diarization.segmentation import (
    MIN_TURN_FRAMES,
    LocalSegmentation,
    detect_overlap,
)
from persid.inference.diarization.similarity import (
    Floats,
    Ints,
    SimilarityScale,
    SimilarityScaleEstimator,
    embed_waveforms,
)
from persid.media.resampling import Waveform, resize_blocks
from persid.media.speech_segments import merge_spans

Mask = NDArray[np.bool_]


def convert_to_frames(seconds: float) -> int:
    """Return the number of VAD frames that is nearest to `seconds`."""
    return round(seconds / FRAME_SECONDS)


WINDOW_FRAMES = convert_to_frames(1.5)
HOP_FRAMES = convert_to_frames(0.75)
# The longest pause within a window. After a longer one, the speaker may change.
MAX_PAUSE_FRAMES = convert_to_frames(0.25)
MARGIN_FRAMES = convert_to_frames(0.06)  # The context on each side of a window.
# The shortest span between speaker changes or overlaps that gets a window.
MIN_SINGLE_SPEAKER_FRAMES = convert_to_frames(0.25)
SUSTAINED_OVERLAP_FRAMES = convert_to_frames(0.75)  # Overlap this long implies a second speaker.

_BLOCK_FRAMES = convert_to_frames(60)
_SCALE_WINDOWS_PER_BLOCK = 16
_MIN_RELATIVE_LEVEL = 10 ** (-35 / 20)  # 35 dB below the median of the speech


@dataclass(frozen=True)
class ChannelActivity:
    """The speech activity of one channel. Each array has one value per frame."""

    labels: FrameLabels  # The VAD label of each frame.
    is_speech: Mask
    is_overlap: Mask
    levels: NDArray[np.float32]  # The RMS level of each frame.
    segmentation: LocalSegmentation | None = None


@dataclass(frozen=True)
class Windows:
    """The embedded windows of a recording, sorted by channel and time. Positions count frames."""

    activities: list[ChannelActivity]
    channels: Ints
    starts: Ints
    ends: Ints
    vectors: Vectors  # Stored as float16.
    scale: SimilarityScale
    sample_count: int  # The length of the recording.
    cepstra: Floats | None = None  # Only segmented windows have their mean cepstra.

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def is_segmented(self) -> bool:
        """Whether the segmentation network placed the windows."""
        return any(activity.segmentation for activity in self.activities)

    def get_sizes(self, rows: slice | Ints = slice(None)) -> Floats:
        """Return the length of each window in `rows`, as a fraction of a full window."""
        return ((self.ends[rows] - self.starts[rows]) / WINDOW_FRAMES).astype(np.float32)

    def create_clusters(self, rows: slice | Ints) -> Clusters:
        """Return one cluster for each window in `rows`, its vector compensated for duration."""
        sizes = self.get_sizes(rows)
        gains = self.scale.compute_duration_gains(sizes)
        return Clusters(self.vectors[rows] * gains[:, None], sizes)


def extract_windows(
    blocks: Iterable[Waveform],
    detector: SpeechDetector,
    recognizer: Recognizer,
    use_segmentation: bool = False,
) -> Windows:
    """Detect the speech in `blocks` of shape (samples, channels), and embed windows of it.

    With `use_segmentation`, windows exclude overlap and end at speaker changes. About two minutes
    of audio are in memory at a time.
    """
    scanners: list[_ChannelScanner] = []
    estimator, sample_count = SimilarityScaleEstimator(recognizer), 0
    for block in resize_blocks(blocks, _BLOCK_FRAMES * FRAME_SIZE):
        sample_count += len(block)
        block = pad_to_whole_frames(block)
        scanners = scanners or [
            _ChannelScanner(detector, recognizer, estimator, use_segmentation) for _ in block.T
        ]
        for scanner, waveform, is_crosstalk in zip(
            scanners, block.T, detect_crosstalk(block), strict=True
        ):
            scanner.add_block(np.ascontiguousarray(waveform), is_crosstalk)
    activities = [scanner.finalize_activity() for scanner in scanners]
    rows = [(channel, *span) for channel, scanner in enumerate(scanners) for span in scanner.spans]
    channels, starts, ends = np.array(rows, np.int64).reshape(-1, 3).T
    batches = [batch for scanner in scanners for batch in scanner.vector_batches]
    vectors = np.concatenate(batches) if batches else np.zeros((0, 0), np.float32)
    scale = estimator.estimate_scale()
    cepstra = [cepstrum for scanner in scanners for cepstrum in scanner.cepstra]
    cepstrum_matrix = np.array(cepstra, np.float32) if cepstra else None
    return Windows(
        activities, channels, starts, ends, vectors, scale, sample_count, cepstrum_matrix
    )


class _ChannelScanner:
    """Buffers one channel, and embeds each speech segment once it is complete."""

    def __init__(
        self,
        detector: SpeechDetector,
        recognizer: Recognizer,
        estimator: SimilarityScaleEstimator,
        use_segmentation: bool,
    ) -> None:
        self.spans: list[list[int]] = []
        self.vector_batches: list[Vectors] = []
        self.cepstra: list[Floats] = []
        self._label_frames = detector.create_frame_labeler()
        self._recognizer, self._estimator = recognizer, estimator
        self._segmentation = LocalSegmentation() if use_segmentation else None
        self._activity_blocks: list[tuple[NDArray, ...]] = []
        # The buffer begins at frame `_offset`, and has no windows yet from frame `_position`.
        self._offset = self._position = 0
        self._waveform: Waveform = np.zeros(0, np.float32)
        self._labels: FrameLabels = np.zeros(0, np.int8)
        self._is_crosstalk: Mask = np.zeros(0, bool)

    def add_block(self, waveform: Waveform, is_crosstalk: Mask) -> None:
        labels = self._label_frames(waveform)
        labels[is_crosstalk & (labels == SPEECH)] = PAUSE
        self._waveform = np.concatenate([self._waveform, waveform])
        self._labels = np.concatenate([self._labels, labels])
        self._is_crosstalk = np.concatenate([self._is_crosstalk, is_crosstalk])
        self._process_buffer(is_last=False)

    def finalize_activity(self) -> ChannelActivity:
        self._process_buffer(is_last=True)
        labels, is_speech, is_overlap, levels = map(
            np.concatenate, zip(*self._activity_blocks, strict=True)
        )
        return ChannelActivity(labels, is_speech, is_overlap, levels, self._segmentation)

    def _process_buffer(self, is_last: bool) -> None:
        """Embed the speech whose activity is final; all if `is_last`.

        Indices start at `_position`.
        """
        first_frame = self._position - self._offset
        length = len(self._labels) - first_frame
        if self._segmentation:
            self._segmentation.process_chunks(self._waveform, self._labels, self._offset, is_last)
            length = self._segmentation.complete_end - self._position
        labels = self._labels[first_frame:][:length]
        waveform = self._waveform[first_frame * FRAME_SIZE :]
        levels = waveform[: length * FRAME_SIZE].reshape(-1, FRAME_SIZE).std(1)
        is_crosstalk = self._is_crosstalk[first_frame:][:length]
        is_speech, is_overlap = self._detect_activity(labels, levels, is_crosstalk)
        segments = [
            (int(start), int(end))
            for start, end in merge_spans(find_runs(is_speech).tolist(), MAX_PAUSE_FRAMES)
        ]
        # The last segment may continue, so it waits for the next block unless it is very long.
        if not is_last and segments and segments[-1][0] - MARGIN_FRAMES > length - _BLOCK_FRAMES:
            length = max(0, segments.pop()[0] - MARGIN_FRAMES)

        if self._segmentation and segments:
            changes = self._segmentation.find_speaker_changes(
                self._position, self._position + length
            )
            segments = [
                single_speaker_segment
                for segment in segments
                for single_speaker_segment in _split_by_speaker(
                    segment, is_speech, is_overlap, changes - self._position
                )
            ]
        self._embed_windows(
            waveform, [span for segment in segments for span in _compute_window_spans(*segment)]
        )
        self._activity_blocks.append(
            (labels[:length], is_speech[:length], is_overlap[:length], levels[:length])
        )
        self._position += length
        self._discard_processed_frames()

    def _detect_activity(
        self, labels: FrameLabels, levels: Floats, is_crosstalk: Mask
    ) -> tuple[Mask, Mask]:
        """Return the masks of speech and overlap for `labels`, which start at `_position`."""
        is_speech = np.zeros(len(labels), bool)
        for start, end in find_speech_segments(labels):
            is_speech[start:end] = True
        if not (self._segmentation and is_speech.any()):
            return is_speech, np.zeros_like(is_speech)
        probabilities = self._segmentation.compute_count_probabilities(
            self._position, self._position + len(labels)
        )
        is_eligible = (labels != TONE) & ~is_crosstalk
        is_overlap = detect_overlap(probabilities[:, 2] * is_eligible)
        # The network bridges a short silence, even where it misses a change of speaker.
        is_audible = levels > _MIN_RELATIVE_LEVEL * np.median(levels[is_speech])
        is_speech |= is_overlap | (is_eligible & is_audible & (probabilities[:, 0] < 0.5))
        for start, end in find_runs(is_speech):
            is_speech[start:end] = end - start >= MIN_TURN_FRAMES
        return is_speech, is_overlap

    def _embed_windows(self, waveform: Waveform, spans: list[tuple[int, int]]) -> None:
        if not spans:
            return
        windows = [
            waveform[
                max(0, start - MARGIN_FRAMES) * FRAME_SIZE : (end + MARGIN_FRAMES) * FRAME_SIZE
            ]
            for start, end in spans
        ]
        vectors = embed_waveforms(self._recognizer, windows)
        min_size = (WINDOW_FRAMES - HOP_FRAMES // 2) * FRAME_SIZE
        full_windows = [window for window in windows if len(window) >= min_size]
        for window in full_windows[:: 1 + len(full_windows) // _SCALE_WINDOWS_PER_BLOCK]:
            self._estimator.add_window(window)
        is_valid = np.isfinite(vectors[:, 0])
        self.spans += (self._position + np.array(spans)[is_valid]).tolist()
        self.vector_batches.append(vectors[is_valid].astype(np.float16))
        if self._segmentation:
            self.cepstra += map(compute_mean_cepstrum, compress(windows, is_valid))

    def _discard_processed_frames(self) -> None:
        new_offset = self._position
        if self._segmentation:
            new_offset = min(new_offset, self._segmentation.required_start)
        consumed_count, self._offset = new_offset - self._offset, new_offset
        self._waveform = self._waveform[consumed_count * FRAME_SIZE :]
        self._labels, self._is_crosstalk = (
            self._labels[consumed_count:],
            self._is_crosstalk[consumed_count:],
        )


def _split_by_speaker(
    segment: tuple[int, int], is_speech: Mask, is_overlap: Mask, changes: Ints
) -> list[tuple[int, int]]:
    """Return the single-speaker parts of `segment`, or all of it if none is long enough."""
    speaker_spans = []
    for start, end in (find_runs(~is_overlap[slice(*segment)]) + segment[0]).tolist():
        edges = [start, *changes[(changes > start) & (changes < end)].tolist(), end]
        for part_start, part_end in pairwise(edges):
            speech_frames = part_start + np.flatnonzero(is_speech[part_start:part_end])
            if len(speech_frames) >= MIN_SINGLE_SPEAKER_FRAMES:
                speaker_spans.append((int(speech_frames[0]), int(speech_frames[-1]) + 1))
    return speaker_spans or [segment]


def _compute_window_spans(start: int, end: int) -> list[tuple[int, int]]:
    """Return evenly spaced windows that cover the frames from `start` to `end`."""
    hop_count = round((end - start - WINDOW_FRAMES) / HOP_FRAMES)
    if hop_count < 1:
        return [(start, end)]
    starts = np.linspace(start, end - WINDOW_FRAMES, hop_count + 1).astype(int).tolist()
    return [(window_start, window_start + WINDOW_FRAMES) for window_start in starts]
