"""Measure open-set error rates and Cllr at the default thresholds, by corpus and gallery size.

    python scripts/accuracy/open_set.py CORPORA pretrained
    python scripts/accuracy/open_set.py CORPORA fusion
    python scripts/accuracy/open_set.py CORPORA voice_gmm --corpora brno31 --sizes 12 --samples 3

Galleries are sampled from each corpus, and its other people are the impostors. A gallery of one is
made with `remove`. People from every other corpus are enrolled into the galleries of twelve, and
the impostors then come from their corpus. Galleries are pooled until a row has enough trials.
"""

import argparse
import random
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import override

import numpy as np
import soundfile

from persid.backends.embedding_recognizer import EmbeddingRecognizer
from persid.core.cache import Cache, get_cache_directory
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import Encoder
from persid.core.sample import SAMPLE_RATE, AudioSource, Modality, Sample
from persid.data.dataset_factory import open_dataset
from persid.data.splits import group_by_person
from persid.detection.detectors import Detectors
from persid.detection.preprocessing import preprocess_samples
from persid.launch.api import build_trainer
from persid.media.audio import convert_to_mono_16k
from persid.media.speech_segments import load_speech
from persid.metrics.detection import compute_cllr
from persid.models.pretrained import PRETRAINED_DETECTORS

CORPUS_NAMES = ("brno31", "libri17", "an4", "orl", "lfw", "calls")
MAX_SAMPLES_PER_PERSON = 10
MAX_IMPOSTORS_PER_GALLERY = 20
CROSS_CORPUS_GALLERY_SIZE = 12
CONTEXT = RunContext(cache=Cache(get_cache_directory(), max_memory_bytes=4 << 30))


@dataclass(frozen=True)
class CachingEncoder(Encoder):
    """Encodes each probe once, however many galleries it is scored against."""

    encoder: Encoder
    embeddings: dict = field(default_factory=dict)

    @property
    @override
    def modality(self):
        return self.encoder.modality

    @override
    def encode(self, samples, context):
        keys = [getattr(sample, self.modality).key for sample in samples]
        pairs = zip(keys, samples, strict=True)
        if missing_samples := {key: sample for key, sample in pairs if key not in self.embeddings}:
            vectors = self.encoder.encode(list(missing_samples.values()), context)
            self.embeddings.update(zip(missing_samples, vectors, strict=True))
        return np.stack([self.embeddings[key] for key in keys])

    @override
    def encode_for_enrollment(self, samples, context):
        return self.encoder.encode_for_enrollment(samples, context)


def load_call_sides(directory, detectors):
    """Return one sample of joined transcribed segments per side of each call in `directory`."""
    spans = defaultdict(lambda: defaultdict(list))
    for line in (directory / "transcript.stm").read_text("utf-8").splitlines():
        call_id, channel, person, start, end = line.split()[:5]
        spans[call_id][int(channel) - 1, person].append((float(start), float(end)))
    samples = []
    for call_id, spans_by_side in sorted(spans.items()):
        audio, sample_rate = soundfile.read(directory / f"{call_id}.opus", dtype="float32")
        for (channel, person), side_spans in spans_by_side.items():
            segments = [
                audio[int(start * sample_rate) : int(end * sample_rate), channel]
                for start, end in side_spans
            ]
            waveform = convert_to_mono_16k(np.concatenate(segments), sample_rate)
            samples.append(Sample(f"{call_id}/{person}", person, voice=create_source(waveform)))
    return preprocess_samples(samples, CONTEXT.cache, detectors).samples


def create_source(waveform):
    """Wrap a 16 kHz `waveform` as an audio source."""
    return AudioSource.from_array(np.ascontiguousarray(waveform))


class Corpus:
    """The samples of each person: the first ones can be enrolled, and the others are probes."""

    def __init__(self, name, root, detectors):
        self.name, self.samples_by_person, self._probes = name, {}, {}
        if name == "calls":
            samples, self.pool_size = load_call_sides(root / name, detectors), 3
        else:
            dataset = open_dataset(root / ("lfw/people" if name == "lfw" else name))
            samples, self.pool_size = dataset.load(CONTEXT.cache, detectors).samples, 6
        for person, group in group_by_person(samples).items():
            group = sorted(group, key=lambda sample: sample.session or "")
            if len(group) > self.pool_size:
                self.samples_by_person[f"{name}/{person}"] = [
                    replace(sample.drop_empty_sources(), person=f"{name}/{person}")
                    for sample in group[-MAX_SAMPLES_PER_PERSON:]
                ]

    def get_enrollment_samples(self, people, sample_count):
        """Return `sample_count` samples per person, from different sessions if there are any."""
        pool = slice(0, self.pool_size, max(1, self.pool_size // sample_count))
        selections = (self.samples_by_person[person][pool][:sample_count] for person in people)
        return [sample for selection in selections for sample in selection]

    def get_probes(self, person, is_enrolled):
        """Return the probes of `person` by probe type. None of them is ever enrolled."""
        if (person, is_enrolled) not in self._probes:
            samples = self.samples_by_person[person]
            probes = samples[self.pool_size :] if is_enrolled else samples
            probes_by_type = {
                str(modality): [probe.select_modality(modality) for probe in probes]
                for modality in Modality
                if any(sample.has_modality(modality) for sample in samples)
            }
            if len(probes_by_type) == 2:
                probes_by_type["both"] = probes
            if audio := [
                load_speech(probe.voice, CONTEXT.cache) for probe in probes if probe.voice
            ]:
                clips = [
                    waveform[max(0, len(waveform) - SAMPLE_RATE) // 2 :] for waveform in audio[::3]
                ]
                variants = {
                    "voice, 1 s": [clip[:SAMPLE_RATE] for clip in clips],
                    "voice, to 60 s": [np.concatenate(audio)[: 60 * SAMPLE_RATE]],
                }
                for probe_type, waveforms in variants.items():
                    sources = map(create_source, waveforms)
                    probes_by_type[probe_type] = [
                        Sample("probe", person, voice=source) for source in sources
                    ]
            self._probes[person, is_enrolled] = probes_by_type
        return self._probes[person, is_enrolled]


def record_trials(results, row_key, model, corpus, people, generator):
    """Add to `results` the trials against `people`, who are in both `model` and `corpus`."""
    columns = [model.people.index(person) for person in people]
    unknown_people = [person for person in corpus.samples_by_person if person not in model.people]
    impostors = generator.sample(
        unknown_people, min(len(unknown_people), MAX_IMPOSTORS_PER_GALLERY)
    )
    for is_enrolled, group in ((True, people), (False, impostors)):
        probes_by_type = defaultdict(list)
        for person in group:
            for probe_type, probes in corpus.get_probes(person, is_enrolled).items():
                probes_by_type[probe_type] += probes
        for probe_type, probes in probes_by_type.items():
            scores = model.score(probes, CONTEXT)
            if np.isnan(scores.values[:, columns]).all():  # They are enrolled by another modality.
                continue
            identified_indices, row = scores.get_identified_indices(), results[*row_key, probe_type]
            if is_enrolled:
                targets = [model.people.index(probe.person) for probe in probes]
                row["dir"] += list(identified_indices == targets)
                row["target_llrs"] += list(scores.values[np.arange(len(probes)), targets])
            else:
                row["fpir"] += list(np.isin(identified_indices, columns))
                row["far"] += list(scores.get_accepted_mask()[:, columns].mean(1))
                row["impostor_llrs"] += list(scores.values[:, columns].ravel())


def fit_model(trainer, samples, seed):
    """Fit `trainer`, and cache the probe embeddings of each member trained from scratch."""
    model = trainer.fit(samples, replace(CONTEXT, seed=seed))
    members = {
        name: replace(member, encoder=CachingEncoder(member.encoder))
        for name, member in model.members.items()
        if trainer.requires_negatives and type(member) is EmbeddingRecognizer
    }
    return replace(model, members={**model.members, **members})


def measure_galleries(trainer, corpus, foreign_corpora, size, sample_count, args, results):
    """Record trials against random galleries of `size` people, until there are enough."""
    row_key = corpus.name, size, sample_count
    for seed in range(args.max_galleries):
        trial_counts = [len(row["fpir"]) for key, row in results.items() if key[:3] == row_key]
        # Training is slow, so one probe type with enough trials suffices for a trained model.
        trial_count = (max if trainer.requires_negatives else min)(trial_counts, default=0)
        if trial_count >= args.trials and seed >= args.min_galleries:
            return
        generator = random.Random(f"{corpus.name} {size} {sample_count} {seed}")
        people = generator.sample(list(corpus.samples_by_person), size)
        model = fit_model(trainer, corpus.get_enrollment_samples(people, sample_count), seed)
        record_trials(results, row_key, model, corpus, people, generator)
        for person in people[:2] if size == min(args.sizes) else ():
            single_person_model = model.remove(*set(people) - {person})
            single_key = corpus.name, 1, sample_count
            record_trials(results, single_key, single_person_model, corpus, [person], generator)
        for foreign_corpus in foreign_corpora if size == CROSS_CORPUS_GALLERY_SIZE else ():
            foreign_key = f"{foreign_corpus.name} in {corpus.name}", size + 1, sample_count
            for person in generator.sample(list(foreign_corpus.samples_by_person), 2):
                samples = foreign_corpus.get_enrollment_samples([person], sample_count)
                if not any(any(map(sample.has_modality, model.inputs)) for sample in samples):
                    continue
                try:
                    extended_model = model.enroll(samples, CONTEXT)
                except PersidError:
                    results[*foreign_key, "refused"]["dir"].append(False)
                else:
                    record_trials(
                        results, foreign_key, extended_model, foreign_corpus, [person], generator
                    )


def print_results(results, min_trial_count):
    """Print `results`, pooling a speech duration below `min_trial_count` over gallery sizes."""
    rows = defaultdict(lambda: defaultdict(list))
    for (corpus, size, sample_count, probe_type), row in results.items():
        if len(row["fpir"]) < min_trial_count and "," in probe_type:
            size = sample_count = "any"
        for metric, outcomes in row.items():
            rows[corpus, size, sample_count, probe_type][metric] += outcomes
    print("corpus\tpeople\tsamples\tprobe\ttrials\tFPIR %\tFAR %\tDIR %\tCllr")
    for key, row in rows.items():
        outcomes = (row[metric] for metric in ("fpir", "far", "dir"))
        cells = [f"{100 * np.mean(values):.1f}" if values else "" for values in outcomes]
        if row["target_llrs"] and row["impostor_llrs"]:
            # An unscored trial carries no evidence, which is an LLR of 0.
            llrs = (np.nan_to_num(row[name]) for name in ("target_llrs", "impostor_llrs"))
            cells.append(f"{compute_cllr(*llrs):.2f}")
        print(*key, len(row["fpir"] or row["dir"]), *cells, sep="\t")


def main():
    """Run the measurement that the command line describes."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("root", type=Path)
    parser.add_argument("model")
    parser.add_argument("--corpora", nargs="+", default=CORPUS_NAMES, choices=CORPUS_NAMES)
    parser.add_argument(
        "--sizes", nargs="+", type=int, default=[2, 5, CROSS_CORPUS_GALLERY_SIZE, 30]
    )
    parser.add_argument("--samples", nargs="+", type=int, default=[1, 3], choices=[1, 2, 3, 6])
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--min-galleries", type=int, default=4)
    parser.add_argument("--max-galleries", type=int, default=100)
    args = parser.parse_args()

    trainer, detectors = build_trainer(f"model={args.model}"), PRETRAINED_DETECTORS
    if trainer.requires_negatives:
        detectors = Detectors(speech=detectors.speech)
    corpora = [Corpus(name, args.root, detectors) for name in args.corpora]
    results = defaultdict(lambda: defaultdict(list))
    for corpus in corpora:
        foreign_corpora = [other_corpus for other_corpus in corpora if other_corpus is not corpus]
        max_size = 3 * len(corpus.samples_by_person) // 4  # The other people are the impostors.
        for size in sorted({min(size, max_size) for size in args.sizes}):
            for sample_count in args.samples:
                measure_galleries(
                    trainer, corpus, foreign_corpora, size, sample_count, args, results
                )
    print_results(results, args.trials)


if __name__ == "__main__":
    main()
