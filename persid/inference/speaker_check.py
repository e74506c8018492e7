"""Detection of a conversation among the recordings that are labeled as one person."""

from dataclasses import replace

import numpy as np

from persid.calibration.pair_scorer import PairScorer, create_pair_scorer
from persid.core.context import Logger, RunContext
from persid.core.sample import AudioSource, Modality, Sample
from persid.encoders.campplus import CamPlusPlus
from persid.inference.captioning import Speaker, find_speakers
from persid.inference.context import InferenceContext
from persid.inference.track_identification import MIN_DIALOGUE_SECONDS

# A smaller fraction of the talk time barely changes an embedding.
_MIN_OTHER_SPEAKER_FRACTION = 0.2
_FALSE_MATCH_RATE = 0.003  # Two excerpts that match at this rate are of one speaker.
_MIN_MISMATCH_FRACTION = 0.05  # With fewer mismatched pairs of sections, there is one speaker.
_MAX_SECTION_COUNT = 256


def find_conversation_speakers(
    context: InferenceContext, run_context: RunContext, voice: AudioSource
) -> list[Speaker]:
    """Return the speakers of `voice`, or none if one speaker has nearly all of its talk time.

    The embedding of a conversation would match every speaker in it, enrolled or not.
    """
    scorer = create_pair_scorer(context.recognizer, Modality.VOICE)
    if voice.duration < MIN_DIALOGUE_SECONDS or _is_homogeneous(voice, scorer, run_context):
        return []
    recording = voice.path if voice.array is None else voice.array
    # The notes on this recording were reported when it was read.
    speakers = find_speakers(replace(context, log=Logger()), recording)
    if len(speakers) < 2:
        return []
    talk_times = np.array([np.diff(speaker.spans).sum() for speaker in speakers])
    samples = [Sample(speaker.label, voice=speaker.voice) for speaker in speakers]
    vectors = scorer.standardize_embeddings(scorer.encoder.encode(samples, run_context))
    # Diarization can split one speaker into several clusters, which then match each other.
    is_other_speaker = vectors @ vectors[talk_times.argmax()] < scorer.compute_threshold(
        _FALSE_MATCH_RATE
    )
    is_conversation = (
        talk_times[is_other_speaker].sum() >= _MIN_OTHER_SPEAKER_FRACTION * talk_times.sum()
    )
    return speakers if is_conversation else []


def _is_homogeneous(voice: AudioSource, scorer: PairScorer, run_context: RunContext) -> bool:
    """Return whether the sections of `voice` match each other, so that diarization is skipped."""
    if not isinstance(scorer.encoder, CamPlusPlus):
        return False
    vectors, _ = scorer.encoder.encode_sections(voice, run_context)
    vectors = scorer.standardize_embeddings(vectors[:: 1 + len(vectors) // _MAX_SECTION_COUNT])
    cosines = (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
    mismatch_count = (cosines < scorer.compute_threshold(_FALSE_MATCH_RATE)).sum()
    return bool(mismatch_count <= _MIN_MISMATCH_FRACTION * len(cosines))
