"""Attribution of recognized words to diarized speakers, and mapping to the recording's time."""

from collections.abc import Sequence

import numpy as np

from persid.detection.voice_activity import FRAME_SECONDS
from persid.formats.transcripts import Word
from persid.inference.diarization.clustering import decode_viterbi
from persid.inference.diarization.similarity import Ints
from persid.inference.diarization.windows import Mask
from persid.inference.transcription.chunks import Chunk

# Only this duration at the end of a word is scored, because its start includes any preceding pause.
_MAX_WORD_SECONDS = 0.4
# The cost of a speaker change before a word, in seconds of diarized speech.
_MID_SENTENCE_PENALTY, _CLAUSE_PENALTY, _BOUNDARY_PENALTY = 0.4, 0.15, 0.02


def attribute_words(words: Sequence[Word], chunk: Chunk, segments: Ints) -> list[tuple[int, Word]]:
    """Return the speaker of each of `words`, and the word with its times in the recording.

    `segments` has the start, end and speaker of the diarized speech on the chunk's channel.
    Viterbi decoding combines the two systems: diarization scores the speakers of each word, and a
    speaker change has a low cost only at the end of a sentence or at a pause.
    """
    if not words:
        return []
    frames = np.concatenate([np.arange(start, end) for start, end in chunk.spans])
    starts, ends, speakers = segments[
        (segments[:, 0] <= frames[-1]) & (segments[:, 1] > frames[0])
    ].T
    candidates, columns = np.unique(speakers, return_inverse=True)
    activity = np.zeros((len(frames), len(candidates)))
    for first_frame, stop_frame, column in zip(
        *np.searchsorted(frames, [starts, ends]), columns, strict=True
    ):
        activity[first_frame:stop_frame, column] = 1

    times = np.array([(word.start, word.end) for word in words])
    bounds = np.rint(times / FRAME_SECONDS).astype(int)
    bounds[:, 1] = bounds[:, 1].clip(1, len(frames))
    bounds[:, 0] = np.minimum(bounds[:, 0], bounds[:, 1] - 1)
    span_indices = np.cumsum(np.diff(frames, prepend=frames[0]) > 1)
    for row, (first_frame, stop_frame) in enumerate(bounds.tolist()):
        bounds[row] = _trim_to_speech(first_frame, stop_frame, span_indices, activity.any(1))

    cumulative_activity = np.pad(activity.cumsum(0), [(1, 0), (0, 0)]) * FRAME_SECONDS
    scored_starts = np.maximum(
        bounds[:, 0], bounds[:, 1] - round(_MAX_WORD_SECONDS / FRAME_SECONDS)
    )
    scores = cumulative_activity[bounds[:, 1]] - cumulative_activity[scored_starts]
    follows_pause = np.diff(span_indices[bounds[:, 0]]) > 0
    penalties = [0.0, *map(_get_change_penalty, words[:-1], follows_pause, strict=True)]
    path = decode_viterbi(scores, np.array(penalties))
    seconds = (np.c_[frames[bounds[:, 0]], frames[bounds[:, 1] - 1] + 1] * FRAME_SECONDS).round(3)
    return [
        (int(candidates[column]), Word(start, end, word.word))
        for column, (start, end), word in zip(path, seconds.tolist(), words, strict=True)
    ]


def _trim_to_speech(
    first_frame: int, stop_frame: int, span_indices: Ints, is_speech: Mask
) -> tuple[int, int]:
    """Restrict `first_frame` to `stop_frame` to one span's speech, excluding removed silence."""
    frames = np.arange(first_frame, stop_frame)
    if is_speech[frames].any():
        frames = frames[is_speech[frames]]
    spans, frame_counts = np.unique(span_indices[frames], return_counts=True)
    frames = frames[span_indices[frames] == spans[::-1][frame_counts[::-1].argmax()]]
    return frames[0], frames[-1] + 1


def _get_change_penalty(previous_word: Word, follows_pause: bool) -> float:
    if previous_word.ends_sentence:
        return _BOUNDARY_PENALTY
    if follows_pause or not previous_word.word[-1].isalnum():
        return _CLAUSE_PENALTY
    return _MID_SENTENCE_PENALTY
