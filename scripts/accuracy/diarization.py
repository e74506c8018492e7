"""Measures diarization, captions and live identification.

    python scripts/accuracy/diarization.py CORPORA [meetings] [ami] [calls] [readers]

meetings  `pretrained` on brno31. Four hosts, enrolled from one recording each, and two guests take
          36 turns, each from one of their recordings of other days.
ami       `pretrained` on ten excerpts of real meetings, with an empty gallery.
calls     `pretrained` on telephone calls downmixed to mono, with an empty gallery.
readers   A model trained on libri17, without its last three readers and the last fifth of the
          others' files. Four enrolled readers and an unknown one take 30 turns.

`--write FILE --minutes N` saves one long meeting instead, as input for measurements of speed.
Requires the `dev` extra.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from conversations import (
    CACHE,
    HOST_COUNT,
    Conversation,
    assemble_meeting,
    count_diarization_errors,
    count_identified_frames,
    count_short_segments,
    generate_gap,
    list_calls,
    load_conversations,
    load_voices,
)
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate
from pyannote.metrics.identification import IdentificationErrorRate

import persid
from persid.core.sample import SAMPLE_RATE
from persid.media.audio import load_audio

UNKNOWN_READER_COUNT = 3


def generate_meeting_cases(args, generator):
    """Yield a model with the hosts enrolled, and their meeting."""
    voices = load_voices(args.corpora / "brno31")
    for _ in range(args.count):
        meeting, model = assemble_meeting(voices, generator), persid.new()
        for person, [sample] in meeting.hosts.items():
            model.enroll(person, sample.voice.path, force=True)
        yield model, meeting


def generate_ami_cases(args, _):
    """Return an empty model with each AMI excerpt."""
    return [(persid.new(), excerpt) for excerpt in load_conversations(args.corpora / "ami", "flac")]


def generate_call_cases(args, _):
    """Return an empty model with each call of `--split`."""
    directory = args.corpora / "calls"
    calls = load_conversations(directory, "opus", list_calls(directory, args.split))
    return [(persid.new(), conversation) for conversation in calls]


def generate_reader_cases(args, generator):
    """Yield one trained model with each conversation of held-out recordings."""
    voices = load_voices(args.corpora / "libri17")
    enrolled_readers, unknown_readers = (
        list(voices)[:-UNKNOWN_READER_COUNT],
        list(voices)[-UNKNOWN_READER_COUNT:],
    )
    held_out_samples = {
        person: samples[-len(samples) // 5 :] if person in enrolled_readers else samples
        for person, samples in voices.items()
    }
    training_samples = [
        sample
        for person in enrolled_readers
        for sample in voices[person]
        if sample not in held_out_samples[person]
    ]
    with tempfile.TemporaryDirectory() as directory:
        model = train_model(training_samples, args.keep or Path(directory), args.model)
    for _ in range(args.count):
        hosts = list(map(str, generator.choice(enrolled_readers, HOST_COUNT, replace=False)))
        people = [*hosts, str(generator.choice(unknown_readers))]
        audio, turns = assemble_readings(
            {person: held_out_samples[person] for person in people}, generator
        )
        yield model, Conversation(audio, turns, dict.fromkeys(hosts))


def train_model(samples, directory, model_name):
    """Train `model_name` on `samples` in `directory`, unless it already holds the run."""
    if not (directory / "run/model").exists():
        directory.mkdir(parents=True, exist_ok=True)
        with (manifest := directory / "train.csv").open("w", newline="", encoding="utf-8") as file:
            rows = [(sample.person, sample.voice.path.resolve()) for sample in samples]
            csv.writer(file).writerows([("person", "audio"), *rows])
        overrides = ["dataset=manifest", f"dataset.root={manifest}", "protocol=all", "report=false"]
        persid.train(*overrides, f"model={model_name}", f"hydra.run.dir={directory / 'run'}")
    return persid.load(directory / "run")


def assemble_readings(participants, generator):
    """Return audio and 30 turns of `participants`, trimmed by level and with their pauses."""
    import librosa

    blocks, turns, position, speaker = [], [], 0, None
    for _ in range(30):
        speaker = str(generator.choice([person for person in participants if person != speaker]))
        waveform = load_audio(generator.choice(participants[speaker]).voice, CACHE)
        length = min(len(waveform), int(generator.uniform(2, 8) * SAMPLE_RATE))
        start = generator.integers(len(waveform) - length + 1)
        turn, _ = librosa.effects.trim(waveform[start : start + length], top_db=30, hop_length=160)
        blocks += [gap := generate_gap(generator), turn]
        position += len(gap) + len(turn)
        turns.append(((position - len(turn)) / SAMPLE_RATE, position / SAMPLE_RATE, speaker))
    return np.concatenate(blocks).astype(np.float32), turns


def create_annotation(turns, enrolled_people=None):
    """Convert `turns` for pyannote. With `enrolled_people`, all other labels become `unknown`."""
    annotation = Annotation()
    for track, (start, end, label) in enumerate(turns):
        is_kept = enrolled_people is None or label in enrolled_people
        annotation[Segment(start, end), track] = label if is_kept else "unknown"
    return annotation


def measure_captions(cases):
    """Print the errors and the speed of `caption` on `cases`."""
    # pyannote's collar is the total width, with half of it on each side of a boundary.
    error_rates = {collar: DiarizationErrorRate(collar=collar) for collar in (0, 0.5)}
    identification = IdentificationErrorRate(collar=0.25)
    errors = frame_counts = short_segments = exact_count = cpu_seconds = 0
    for model, conversation in cases:
        start_time = time.process_time()
        turns = model.caption(conversation.audio).turns
        cpu_seconds += time.process_time() - start_time
        hypothesis = [(turn.start, turn.end, turn.speaker) for turn in turns]
        errors += count_diarization_errors(conversation, hypothesis)
        short_segments += count_short_segments(conversation, hypothesis)
        person_turns = [(turn.start, turn.end, turn.person) for turn in turns]
        frame_counts += count_identified_frames(conversation, person_turns)
        reference, uem = conversation.turns, Timeline([Segment(0, conversation.duration)])
        exact_count += len({turn[2] for turn in reference}) == len({turn[2] for turn in hypothesis})
        for metric in error_rates.values():
            metric(create_annotation(reference), create_annotation(hypothesis), uem=uem)
        identification(
            create_annotation(reference, conversation.hosts),
            create_annotation(hypothesis, model.people),
            uem=uem,
        )
    speech, missed_speech, confused_speech, silence, false_alarm = errors
    print(
        f"diarization error {(missed_speech + confused_speech) / speech:.1%}, "
        f"missed {missed_speech / speech:.1%}"
    )
    if silence:
        print(f"silence within a turn {false_alarm / silence:.1%}")
    for collar, metric in error_rates.items():
        print(f"pyannote's DER, with overlap and a collar of {collar} s: {abs(metric):.1%}")
    segment_count, attributed_count, exclusive_count = short_segments
    print(
        f"{segment_count:.0f} segments under 1 s: "
        f"attributed {attributed_count / max(segment_count, 1):.1%}, "
        f"exclusively {exclusive_count / max(segment_count, 1):.1%}"
    )
    host_frames, correct_frames, guest_frames, misidentified_frames = frame_counts
    if host_frames:
        print(f"hosts' speech identified {correct_frames / host_frames:.1%}")
        print(f"guests' speech identified as a host {misidentified_frames / guest_frames:.1%}")
        print(f"identification error rate {abs(identification):.1%}")
    else:
        print(f"correct number of speakers in {exact_count} of {len(cases)}")
    print_speed("caption", cases, cpu_seconds)


def measure_streaming(cases):
    """Print the delay, the accuracy and the speed of `listen` on `cases`."""
    delays, guest_errors, host_matches, cpu_seconds = [], [], [], 0.0
    for model, conversation in cases:
        blocks = np.array_split(conversation.audio, round(10 * conversation.duration))
        start_time = time.process_time()
        results = list(model.listen(blocks))
        cpu_seconds += time.process_time() - start_time
        for start, end, person in conversation.turns:
            turn_results = [result for result in results if start < result.time <= end]
            late_people = [result.person for result in turn_results if result.time > start + 1]
            if person in conversation.hosts:
                times = (result.time for result in turn_results if result.person == person)
                # The delay is infinite if the speaker is never identified.
                delays.append(next(times, np.inf) - start)
                host_matches += [name == person for name in late_people]
            else:
                guest_errors += [name is not None for name in late_people]
    print(f"listen: median delay {np.median(delays):.2f} s, never {np.isinf(delays).mean():.1%}")
    print(
        f"listen: after a second, hosts identified {np.mean(host_matches):.1%}, "
        f"guests {np.mean(guest_errors):.1%}"
    )
    print_speed("listen", cases, cpu_seconds)


def print_speed(task, cases, cpu_seconds):
    """Print the duration of the audio in `cases` relative to `cpu_seconds`."""
    duration = sum(conversation.duration for _, conversation in cases)
    print(f"{task}: {duration / cpu_seconds:.0f}x real time, in CPU time")


def write_meeting(args):
    """Write `--minutes` of meetings to `--write`, with other people about every ten minutes."""
    voices = load_voices(args.corpora / "brno31")
    remaining_samples = round(args.minutes * 60 * SAMPLE_RATE)
    generator = np.random.default_rng(args.seed)
    with soundfile.SoundFile(args.write, "w", SAMPLE_RATE, 1) as file:
        while remaining_samples:
            audio = assemble_meeting(voices, generator, 150).audio[:remaining_samples]
            file.write(audio)
            remaining_samples -= len(audio)


def main():
    """Run the measurements that the command line selects."""
    generators = {
        "meetings": generate_meeting_cases,
        "ami": generate_ami_cases,
        "calls": generate_call_cases,
        "readers": generate_reader_cases,
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpora", type=Path)
    parser.add_argument(
        "sets", nargs="*", choices=list(generators), help="the sets to measure; by default all"
    )
    parser.add_argument(
        "--seed", type=int, default=1, help="the seed of the assembled conversations"
    )
    parser.add_argument(
        "--count", type=int, default=10, help="the number of assembled conversations"
    )
    parser.add_argument(
        "--live", type=int, default=10, help="the number of conversations for `listen`"
    )
    parser.add_argument(
        "--split", default="held_out", help="the split of calls: held_out, tuning, mixed or all"
    )
    parser.add_argument("--model", default="fusion", help="the model to train on the readers")
    parser.add_argument("--keep", type=Path, help="a directory in which to reuse that model")
    parser.add_argument("--write", type=Path, help="save a meeting here, and measure nothing")
    parser.add_argument("--minutes", type=float, default=10, help="the duration of that meeting")
    args = parser.parse_intermixed_args()
    if args.write:
        write_meeting(args)
        return
    for name in args.sets or generators:
        cases = list(generators[name](args, np.random.default_rng(args.seed)))
        print(f"\n{name}")
        measure_captions(cases)
        if args.live and cases[0][1].hosts:
            measure_streaming(cases[: args.live])


if __name__ == "__main__":
    main()
