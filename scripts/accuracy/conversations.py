"""Conversations with reference turns, real or assembled from a corpus, and their error counts."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment

from persid.core.cache import Cache, get_cache_directory
from persid.core.names import get_natural_sort_key
from persid.core.sample import SAMPLE_RATE
from persid.data.dataset_factory import open_dataset
from persid.detection.detectors import Detectors
from persid.detection.silero_vad import Silero
from persid.media.audio import load_audio, stream_audio
from persid.media.resampling import concatenate_blocks
from persid.media.speech_segments import merge_spans

FRAME_RATE = 100  # The rate in Hz at which errors are counted.
COLLAR_SECONDS = 0.25  # This margin around other people's speech is not scored.
MAX_PAUSE_SECONDS = 1.5  # The longest pause within a reference turn.
HOST_COUNT, GUEST_COUNT = 4, 2
CACHE = Cache(get_cache_directory())  # Training uses the same cache.


@dataclass(frozen=True)
class Conversation:
    """A mono waveform, its (start, end, person) turns, and the enrollment samples of its hosts."""

    audio: np.ndarray
    turns: list
    hosts: dict = field(default_factory=dict)
    name: str = ""

    @property
    def duration(self):
        """The length in seconds."""
        return len(self.audio) / SAMPLE_RATE


def read_rttm(path):
    """Return the (start, end, person) turns of each recording in the RTTM file `path`."""
    turns = defaultdict(list)
    for line in path.read_text(encoding="utf-8").splitlines():
        _, name, _, start, duration, _, _, person, *_ = line.split()
        turns[name].append((float(start), float(start) + float(duration), person))
    return turns


def load_conversations(directory, extension, names=None):
    """Return the recordings `names` of `directory`, by default all, downmixed to mono."""
    turns = read_rttm(directory / "speakers.rttm")
    return [
        Conversation(
            concatenate_blocks(stream_audio(directory / f"{name}.{extension}")),
            turns[name],
            {},
            name,
        )
        for name in names or turns
    ]


def list_calls(directory, split):
    """Return the names of the calls in `split`: `tuning`, `held_out`, `mixed` or `all`.

    The defaults were chosen on the first half of the sorted speakers. A `mixed` call has one
    speaker from each half.
    """
    turns = read_rttm(directory / "speakers.rttm")
    people_by_call = {name: {turn[2] for turn in turns[name]} for name in turns}
    people = sorted(set.union(*people_by_call.values()))
    tuning_people = set(people[: len(people) // 2])
    tuning_speaker_counts = {"held_out": [0], "mixed": [1], "tuning": [2], "all": [0, 1, 2]}[split]
    return [
        name for name in turns if len(people_by_call[name] & tuning_people) in tuning_speaker_counts
    ]


def load_voices(corpus):
    """Return each person's samples of `corpus` that contain speech."""
    samples_by_person = defaultdict(list)
    for sample in open_dataset(corpus).load(CACHE, Detectors(None, Silero())).samples:
        if sample.voice and not sample.voice.empty:
            samples_by_person[sample.person].append(sample)
    people = sorted(samples_by_person, key=get_natural_sort_key)
    return {person: samples_by_person[person] for person in people}


def assemble_meeting(voices, generator, turn_count=36):
    """Return a meeting of `voices`. Each host has one enrollment sample from another day.

    A turn lasts 2 to 8 s and keeps its pauses. A third of the turns follow without a gap, and the
    others after 0.1 to 1 s.
    """
    participants, hosts = {}, {}
    for person in map(str, generator.choice(list(voices), HOST_COUNT + GUEST_COUNT, replace=False)):
        enrollment = generator.choice(voices[person])
        participants[person] = [
            sample for sample in voices[person] if sample.session != enrollment.session
        ]
        if len(hosts) < HOST_COUNT:
            hosts[person] = [enrollment]
    blocks, turns, position, speaker = [], [], 0, None
    for _ in range(turn_count):
        speaker = str(generator.choice([person for person in participants if person != speaker]))
        voice = generator.choice(participants[speaker]).voice
        speech_start, speech_end = voice.speech[0][0], voice.speech[-1][1]
        duration = min(speech_end - speech_start, generator.uniform(2, 8))
        start = speech_start + generator.random() * (speech_end - speech_start - duration)
        spans = np.clip(voice.speech, start, start + duration)
        spans = spans[spans[:, 1] - spans[:, 0] > 0.1]
        if not len(spans):
            continue
        waveform = load_audio(voice.get_segment(spans[0, 0], spans[-1, 1] - spans[0, 0]), CACHE)
        gap = generate_gap(generator)
        blocks += [gap, waveform]
        spans += (position + len(gap)) / SAMPLE_RATE - spans[0, 0]
        turns += [(*span, speaker) for span in merge_spans(spans.tolist(), MAX_PAUSE_SECONDS)]
        position += len(gap) + len(waveform)
    return Conversation(np.concatenate(blocks).astype(np.float32), turns, hosts)


def generate_gap(generator):
    """Return the faint noise between two turns, which is empty a third of the time."""
    is_empty = generator.random() < 1 / 3
    return generator.normal(
        0, 3e-4, 0 if is_empty else int(generator.uniform(0.1, 1) * SAMPLE_RATE)
    )


def compute_activity(turns, duration, padding=0.0):
    """Return a boolean mask of frames for each label in `turns`."""
    masks = {}
    for start, end, label in turns:
        mask = masks.setdefault(label, np.zeros(round(duration * FRAME_RATE), bool))
        mask[
            max(0, round((start - padding) * FRAME_RATE)) : round((end + padding) * FRAME_RATE)
        ] = 1
    return masks


def compute_scored_activity(conversation):
    """Return each person's speech mask in `conversation`, a collar away from other speech."""
    turns, duration = conversation.turns, conversation.duration
    is_single_speaker = sum(compute_activity(turns, duration, COLLAR_SECONDS).values()) == 1
    return {
        person: mask & is_single_speaker
        for person, mask in compute_activity(turns, duration).items()
    }


def count_diarization_errors(conversation, turns):
    """Count frames for `turns`: scored speech, missed, confused, silence, and false alarm."""
    reference = np.array(list(compute_scored_activity(conversation).values()))
    masks = list(compute_activity(turns, conversation.duration).values())
    hypothesis = np.array(masks, bool).reshape(len(masks), reference.shape[1])
    intersections = reference.astype(float) @ hypothesis.T
    correct_frames = intersections[linear_sum_assignment(intersections, maximize=True)].sum()
    missed_frames = (reference & ~hypothesis.any(0)).sum()
    speech_spans = merge_spans(sorted(turn[:2] for turn in conversation.turns), MAX_PAUSE_SECONDS)
    is_silent = ~compute_activity([(*span, "") for span in speech_spans], conversation.duration)[""]
    false_alarm = (is_silent & hypothesis.any(0)).sum()
    speech_frame_count = reference.sum()
    return np.array(
        [
            speech_frame_count,
            missed_frames,
            speech_frame_count - missed_frames - correct_frames,
            is_silent.sum(),
            false_alarm,
        ]
    )


def count_identified_frames(conversation, turns):
    """Count frames for `turns`: host speech, correctly identified, guest speech, identified."""
    identified_activity = compute_activity(
        [turn for turn in turns if turn[2]], conversation.duration
    )
    frame_counts = np.zeros(4)
    for person, mask in compute_scored_activity(conversation).items():
        if person in conversation.hosts:
            frame_counts[:2] += mask.sum(), (mask & identified_activity.get(person, False)).sum()
        else:
            frame_counts[2:] += mask.sum(), (mask & (sum(identified_activity.values()) > 0)).sum()
    return frame_counts


def count_short_segments(conversation, turns):
    """Count segments of `conversation` under 1 s: all, attributed, and attributed exclusively.

    Under the optimal mapping of speakers, a segment is attributed if no other speaker covers more
    of it than its own, and exclusively if all others cover less. They differ during overlap.
    """
    reference = compute_activity(conversation.turns, conversation.duration)
    masks = list(compute_activity(turns, conversation.duration).values())
    padding = [np.zeros(round(conversation.duration * FRAME_RATE))] * len(reference)
    hypothesis = np.array(masks + padding)
    _, rows = linear_sum_assignment(
        np.array(list(reference.values())) @ hypothesis.T, maximize=True
    )
    rows_by_person = dict(zip(reference, rows, strict=True))
    segment_counts = np.zeros(3)
    for start, end, person in conversation.turns:
        if end - start < 1:
            coverage = hypothesis[:, round(start * FRAME_RATE) : round(end * FRAME_RATE)].sum(1)
            row = rows_by_person[person]
            max_other_coverage = np.delete(coverage, row).max()
            segment_counts += (
                1,
                coverage[row] >= max(max_other_coverage, 1),
                coverage[row] > max_other_coverage,
            )
    return segment_counts
