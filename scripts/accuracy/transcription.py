"""Measures the word errors of `transcribe` on telephone calls, beside faster-whisper.

    python scripts/accuracy/transcription.py CORPORA [mono] [stereo] [baseline] [non_speech]

mono        The calls downmixed to one channel.
stereo      The calls with one speaker on each channel.
baseline    faster-whisper with the same weights, its defaults and `vad_filter`, on the downmix.
non_speech  The number of words produced on ten minutes of silence, noise and synthetic music.

Text is lower-cased, punctuation is dropped, and digits are spelled one by one. WER ignores
speakers. cpWER concatenates each speaker's words, and takes the best mapping of speakers.
"""

import argparse
import re
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from conversations import list_calls, load_conversations
from scipy.optimize import linear_sum_assignment
from scipy.signal import lfilter

import persid
from persid.core.context import Logger
from persid.core.sample import SAMPLE_RATE
from persid.inference.transcription.model_files import resolve_model_directory

DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def normalize_text(text):
    """Return the words of `text` in lower case, without punctuation and with digits spelled."""
    spelled_text = re.sub(r"[0-9]", lambda match: f" {DIGITS[int(match[0])]} ", text.lower())
    return re.sub(r"[^\w']", " ", spelled_text).split()


def compute_edit_distance(reference, hypothesis):
    """Return the Levenshtein distance of the word lists `reference` and `hypothesis`."""
    hypothesis, offsets = np.array(hypothesis, object), np.arange(len(hypothesis) + 1)
    row = offsets
    for word in reference:
        row = np.r_[row[0] + 1, np.minimum(row[1:] + 1, row[:-1] + (hypothesis != word))]
        # The running minimum accounts for insertions.
        row = np.minimum.accumulate(row - offsets) + offsets
    return row[-1]


def count_word_errors(reference, hypothesis):
    """Return the word count of `reference`, and the WER and cpWER errors of `hypothesis`."""
    sequences, sequences_by_speaker = [], []
    for segments in (reference, hypothesis):
        sequences.append(normalize_text(" ".join(text for _, text in segments)))
        words_by_speaker = defaultdict(list)
        for speaker, text in segments:
            words_by_speaker[speaker] += normalize_text(text)
        sequences_by_speaker.append(list(words_by_speaker.values()))
    max_sequence_count = max(map(len, sequences_by_speaker))
    rows, columns = (
        word_sequences + [[]] * (max_sequence_count - len(word_sequences))
        for word_sequences in sequences_by_speaker
    )
    costs = np.array([[compute_edit_distance(row, column) for column in columns] for row in rows])
    permutation_errors = costs[linear_sum_assignment(costs)].sum()
    return np.array([len(sequences[0]), compute_edit_distance(*sequences), permutation_errors])


def read_stm(path):
    """Return the (speaker, text) segments of each recording in `path`, sorted by their start."""
    segments = defaultdict(list)
    rows = [line.split(maxsplit=5) for line in path.read_text(encoding="utf-8").splitlines()]
    for name, _, speaker, _, _, text in sorted(rows, key=lambda row: float(row[3])):
        segments[name].append((speaker, text))
    return segments


def measure_calls(args, variant):
    """Print the error rates and the CPU time of `variant` on the calls of `--split`."""
    directory = args.corpora / "calls"
    references = read_stm(directory / "transcript.stm")
    calls = load_conversations(directory, "opus", list_calls(directory, args.split))
    if variant == "baseline":
        from faster_whisper import WhisperModel

        model = WhisperModel(str(resolve_model_directory(args.asr, Logger())), compute_type="int8")
    error_counts, start_time = 0, time.process_time()
    for call in calls:
        if variant == "baseline":
            segments, _ = model.transcribe(call.audio, vad_filter=True)
            hypothesis = [(None, segment.text) for segment in segments]
        else:
            recording = call.audio if variant == "mono" else directory / f"{call.name}.opus"
            segments = persid.transcribe(recording, asr=args.asr).segments
            hypothesis = [(segment.speaker, segment.text) for segment in segments]
        error_counts += count_word_errors(references[call.name], hypothesis)
    word_count, errors, permutation_errors = error_counts
    cp_wer = "" if variant == "baseline" else f", cpWER {permutation_errors / word_count:.1%}"
    print(
        f"{variant}: {len(calls)} calls, {word_count} words, "
        f"WER {errors / word_count:.1%}{cp_wer}, {time.process_time() - start_time:.0f} CPU seconds"
    )


def synthesize_music(generator, seconds):
    """Return `seconds` of melody with vibrato, chords and a drum, of random tempo and timbre."""
    times = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    beat_seconds, waveform = generator.uniform(0.2, 0.6), np.zeros(len(times))
    for base_pitch, beat_count, vibrato in ((65, 2, 0), (130, 4, 0), (195, 4, 0), (260, 1, 0.01)):
        note_indices, note_times = np.divmod(times, beat_seconds * beat_count)
        semitones = generator.choice([0, 2, 4, 7, 9, 12], int(note_indices[-1]) + 1)
        pitch = base_pitch * 2 ** (semitones[note_indices.astype(int)] / 12)
        phase = 2 * np.pi * np.cumsum(pitch * (1 + vibrato * np.sin(35 * times))) / SAMPLE_RATE
        rolloff, decay = generator.uniform(0.8, 2), generator.uniform(0.5, 5)
        partials = sum(
            np.sin(harmonic_number * phase) / harmonic_number**rolloff
            for harmonic_number in range(1, 12)
        )
        waveform += partials * np.exp(-decay * note_times)
    return waveform + generator.normal(size=len(times)) * np.exp(-30 * (times % beat_seconds))


def measure_non_speech(args):
    """Print the number of words that `transcribe` produces on ten minutes without speech."""
    generator, length = np.random.default_rng(0), 30 * SAMPLE_RATE
    times = np.arange(length) / SAMPLE_RATE
    sounds = [np.zeros(length), np.sign(np.sin(2 * np.pi * 50 * times))]
    for pole in (0, 0.9, 0.99, 0.999):
        noise = lfilter([1], [1, -pole], generator.normal(size=length))
        sounds += [noise, noise * (1 + np.sin(2 * np.pi * generator.uniform(0.5, 4) * times))]
    sounds += [synthesize_music(generator, 30) for _ in range(10)]
    audio = np.concatenate([0.05 * sound / (sound.std() or 1) for sound in sounds])
    transcript = persid.transcribe(audio.astype(np.float32), asr=args.asr)
    print(f"non_speech: {sum(len(segment.words) for segment in transcript.segments)} words")


def main():
    """Run the measurements that the command line selects."""
    variants = ["mono", "stereo", "baseline", "non_speech"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", type=Path)
    parser.add_argument(
        "variants", nargs="*", choices=variants, help="the variants to run; by default all"
    )
    parser.add_argument(
        "--split", default="held_out", help="the split of calls: held_out, tuning, mixed or all"
    )
    parser.add_argument("--asr", default="openai/whisper-base", help="the Whisper model")
    args = parser.parse_intermixed_args()
    for variant in args.variants or variants:
        if variant == "non_speech":
            measure_non_speech(args)
        else:
            measure_calls(args, variant)


if __name__ == "__main__":
    main()
