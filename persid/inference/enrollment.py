"""The enrollment edit: adds samples to a model, checks their labels and reports what it skips."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import Recognizer
from persid.core.names import format_name_list
from persid.core.parallel import thread_map
from persid.core.sample import AudioSource, ImageSource, Modality, Sample
from persid.data.sample_hashes import (
    SampleHashIndex,
    collect_sample_hashes,
    compute_sample_hash,
    compute_sample_id,
)
from persid.encoders.face_quality import format_low_quality_note
from persid.inference.captioning import Speaker, find_speakers
from persid.inference.consistency import (
    Conflicts,
    find_conflicts_by_scoring,
    find_gallery_matches,
    get_modality,
)
from persid.inference.context import InferenceContext
from persid.inference.diarization.speaker_assignment import identify_voices
from persid.inference.errors import ConflictError
from persid.inference.galleries import format_suspect_warnings, get_galleries, replace_galleries
from persid.inference.gallery_edits import get_sample_hashes, record_edit
from persid.inference.inputs import MEDIA_NOUNS
from persid.inference.speaker_check import find_conversation_speakers

_MAX_LISTED_PEOPLE = 8


@dataclass(frozen=True)
class Enrollment:
    """Labeled samples to add to a model.

    Attributes:
        people: Every person for whom an input was given, whether or not it is usable.
        samples: Preprocessed samples with one selected face each, and without empty sources.
        video_voices: The audio of videos, of which only speakers who match the person are added.
        force: Whether to add samples that match another enrolled person.
        confirm: Whether to trust samples that are outliers among their person's samples.
    """

    people: Sequence[str]
    samples: Sequence[Sample]
    video_voices: Sequence[Sample] = ()
    force: bool = False
    confirm: bool = False

    def apply(
        self, context: InferenceContext, run_context: RunContext | None = None
    ) -> InferenceContext:
        """Return `context` with the samples enrolled, reusing the cache of `run_context`.

        Raises:
            ConflictError: If every usable sample belongs to another person.
            PersidError: If there is no usable sample.
        """
        batch = _EnrollmentBatch(self, context, run_context or context.create_run_context())
        batch.add_samples(self.samples)
        batch.add_samples(list(batch.select_conversation_speakers()))
        batch.add_samples(list(batch.select_video_speakers(self.video_voices)))
        batch.report_outcome()
        return batch.context


class _EnrollmentBatch:
    """The state of one `Enrollment` while it is applied. Its samples have one modality each."""

    def __init__(
        self, enrollment: Enrollment, context: InferenceContext, run_context: RunContext
    ) -> None:
        self.context = context
        self._enrollment = enrollment
        self._initial_recognizer = context.recognizer
        self._run_context = run_context
        self._warn = run_context.logger.warn
        self._accepted_people: set[str | None] = set()
        self._conflicts: Conflicts = {}
        self._conversations: dict[Sample, list[AudioSource]] = {}  # The voices of each one.

    def add_samples(self, samples: Sequence[Sample]) -> None:
        """Enroll those of `samples` that are new, usable and consistent with the gallery."""
        samples = self._skip_known_content(list(_split_modalities(samples)))
        recognizer, force = self.context.recognizer, self._enrollment.force
        galleries = get_galleries(recognizer)
        if not force:
            if Modality.VOICE in galleries:
                samples = self._defer_conversations(samples)
            unchecked_samples = [
                sample for sample in samples if get_modality(sample) not in galleries
            ]
            self._conflicts |= find_conflicts_by_scoring(
                recognizer, unchecked_samples, self._run_context
            )
            samples = [sample for sample in samples if sample not in self._conflicts]
        if not samples:
            return

        recognizer = recognizer.enroll(samples, self._run_context)
        rows = _find_rows(recognizer, samples)
        recognizer = self._set_label_trust(recognizer, rows)
        if not force:
            conflicts, weak_matches = find_gallery_matches(recognizer, rows)
            for person, other_person in dict.fromkeys(
                (sample.person, person) for sample, person in weak_matches.items()
            ):
                self._warn(
                    f"{person} resembles {other_person}, and the model may confuse them. If they "
                    "are one person, merge the names with `persid merge`."
                )
            recognizer = _remove_rows(recognizer, {sample: rows[sample] for sample in conflicts})
            self._conflicts |= conflicts

        accepted_samples, people = [], set(recognizer.people)
        for sample in samples:
            if get_modality(sample) in galleries and sample not in rows:
                self._warn(_format_unusable_note(sample))
            elif sample not in self._conflicts and (sample.background or sample.person in people):
                accepted_samples.append(sample)
        if accepted_samples:
            self._accepted_people.update(sample.person for sample in accepted_samples)
            hashes = collect_sample_hashes(accepted_samples, get_sample_hashes(self.context))
            self.context = record_edit(self.context, recognizer, hashes)

    def select_conversation_speakers(self) -> Iterator[Sample]:
        """Yield the speakers of each conversation whom the model identifies as its person."""
        for sample, voices in self._conversations.items():
            identities = identify_voices(self.context, voices, closed_set=False)
            is_match = [identity.person == sample.person for identity in identities]
            if any(is_match):
                self._warn(
                    f"{_get_label(sample)} has several speakers, so only the turns that match "
                    f"{sample.person} are enrolled."
                )
            else:
                self._warn(
                    f"Skipped {_get_label(sample)}: it has several speakers, and none matches "
                    f"another recording of {sample.person}. Select their turns with --speaker and "
                    "their label from `persid diarize`, or pass --force."
                )
            for voice in compress(voices, is_match):
                yield replace(sample, voice=replace(voice, path=_get_source(sample).path))

    def select_video_speakers(self, video_voices: Sequence[Sample]) -> Iterator[Sample]:
        """Yield the speakers of `video_voices` whom the model identifies as the video's person.

        The voice in a video is often the camera operator's, and not that of the person on screen.
        """
        recognizer = self.context.recognizer
        for sample in video_voices:
            assert sample.voice and sample.voice.path
            path, voices = sample.voice.path, []
            if recognizer.calibrated and self._has_enrolled_voice(sample):
                speakers = find_speakers(self.context, path)
                voices = [speaker.voice for speaker in speakers if speaker.person == sample.person]
            if not voices:
                self._warn(
                    f"Skipped the audio of {path}: it matches no other recording of "
                    f"{sample.person}. If only they speak in it, pass --video-voice; to select "
                    "one of several speakers, pass --speaker."
                )
            yield from (replace(sample, voice=replace(voice, path=path)) for voice in voices)

    def report_outcome(self) -> None:
        """Warn of conflicts, omitted people and suspect samples; raise if nothing was accepted."""
        conflict_messages = list(self._format_conflicts())
        if self._conflicts and not self._accepted_people:
            other_person = Counter(self._conflicts.values()).most_common(1)[0][0]
            raise ConflictError(" ".join(conflict_messages[:_MAX_LISTED_PEOPLE]), other_person)
        for message in conflict_messages:
            self._warn(message)
        reported_people = self._accepted_people | {sample.person for sample in self._conflicts}
        if omitted_people := [
            person for person in self._enrollment.people if person not in reported_people
        ]:
            inputs = sorted(self.context.recognizer.inputs)
            message = (
                f"there are no usable {' or '.join(MEDIA_NOUNS[modality] for modality in inputs)} "
                f"of {format_name_list(omitted_people, _MAX_LISTED_PEOPLE)} to enroll"
            )
            if not self._accepted_people:
                raise PersidError(message)
            self._warn(message)
        self._warn_of_case_variants()
        for message in format_suspect_warnings(self._initial_recognizer, self.context.recognizer):
            self._warn(message)

    def _skip_known_content(self, samples: Sequence[Sample]) -> list[Sample]:
        """Drop the `samples` that are enrolled already, so that a command is idempotent."""
        index = SampleHashIndex(get_sample_hashes(self.context))
        hashes = {sample: compute_sample_hash(_get_source(sample)) for sample in samples}
        people_by_content = defaultdict(set)
        for sample, sample_hash in hashes.items():
            people_by_content[sample_hash].add(str(sample.person))
        new_samples, repeated_samples = [], []
        for sample, sample_hash in hashes.items():
            label = _get_label(sample)
            enrolled_person = index.find_person(
                sample_hash, sample.face.box if sample.face else None
            )
            if len(people_by_content[sample_hash]) > 1:
                people = format_name_list(sorted(people_by_content[sample_hash]))
                self._warn(
                    f"Skipped {label}: the same {get_modality(sample)} is given for {people}."
                )
            elif enrolled_person is None:
                index.add(sample_hash, str(sample.person))
                new_samples.append(sample)
            elif enrolled_person == sample.person:
                repeated_samples.append(sample)
            elif len(self._enrollment.people) > 1:
                self._warn(f"Skipped {label}: it is already enrolled as {enrolled_person}.")
            else:
                raise ConflictError(
                    f"{label} is already enrolled as {enrolled_person}, so it cannot be "
                    f"{sample.person}; remove that sample, or merge the two names",
                    enrolled_person,
                )
        self._handle_repeated_samples(repeated_samples, new_samples)
        return new_samples

    def _defer_conversations(self, samples: Sequence[Sample]) -> list[Sample]:
        """Move the whole recordings that have several speakers from `samples` to a pending list."""

        def list_speakers(sample: Sample) -> list[Speaker]:
            if not sample.voice or sample.voice.span or sample.background:
                return []
            return find_conversation_speakers(self.context, self._run_context, sample.voice)

        for sample, speakers in zip(samples, thread_map(list_speakers, samples), strict=True):
            if speakers:
                self._conversations[sample] = [speaker.voice for speaker in speakers]
        return [sample for sample in samples if sample not in self._conversations]

    def _handle_repeated_samples(
        self, samples: Sequence[Sample], new_samples: Sequence[Sample]
    ) -> None:
        """Confirm `samples` that are enrolled already, if that was requested, or else skip them."""
        new_people = {sample.person for sample in new_samples}
        self._accepted_people.update(
            sample.person for sample in samples if sample.person not in new_people
        )
        rows = _find_rows(self.context.recognizer, samples) if self._enrollment.confirm else {}
        if rows:
            recognizer = self._set_label_trust(self.context.recognizer, rows)
            self.context = record_edit(self.context, recognizer, get_sample_hashes(self.context))
        for sample in samples:
            if sample not in rows:
                self._warn(
                    f"Skipped {_get_label(sample)}: its {get_modality(sample)} is already enrolled."
                )

    def _set_label_trust(self, recognizer: Recognizer, rows: Mapping[Sample, int]) -> Recognizer:
        """Subject `rows` to the outlier check, or exempt them if the enrollment confirms them."""
        galleries = get_galleries(recognizer)
        for modality, modality_rows in _group_rows(rows).items():
            gallery = galleries[modality].review_samples(
                modality_rows, forced=self._enrollment.force
            )
            confirm = self._enrollment.confirm
            galleries[modality] = gallery.confirm_samples(modality_rows) if confirm else gallery
        return replace_galleries(recognizer, galleries)

    def _has_enrolled_voice(self, sample: Sample) -> bool:
        recognizer = self.context.recognizer
        if gallery := get_galleries(recognizer).get(Modality.VOICE):
            return sample.person in gallery.samples.slices
        return sample.person in recognizer.people

    def _format_conflicts(self) -> Iterator[str]:
        labels: dict[tuple[str | None, str], dict[str, None]] = defaultdict(dict)
        for sample, other_person in self._conflicts.items():
            labels[sample.person, other_person][_get_label(sample)] = None
        for (person, other_person), pair_labels in labels.items():
            yield (
                f"Skipped {format_name_list(list(pair_labels))}: given as {person}, but identified "
                f"as {other_person}. If they are one person, enroll it as {other_person}, or join "
                "two enrolled names with `persid merge`. If they are not, pass --force."
            )

    def _warn_of_case_variants(self) -> None:
        spellings = {person.casefold(): person for person in self._initial_recognizer.people}
        for person in filter(self._accepted_people.__contains__, self._enrollment.people):
            if (other_person := spellings.setdefault(person.casefold(), person)) != person:
                self._warn(
                    f"{person} and {other_person} differ only in case, and are different people"
                )


def _split_modalities(samples: Sequence[Sample]) -> Iterator[Sample]:
    for sample in samples:
        yield from (
            sample.select_modality(modality)
            for modality in Modality
            if sample.has_modality(modality)
        )


def _get_source(sample: Sample) -> ImageSource | AudioSource:
    source = sample.face or sample.voice
    assert source is not None
    return source


def _get_label(sample: Sample) -> str:
    return str(_get_source(sample).path or sample.name)


def _format_unusable_note(sample: Sample) -> str:
    if sample.face:
        return format_low_quality_note(_get_label(sample))
    return f"Skipped {_get_label(sample)}: it has too little speech."


def _find_rows(recognizer: Recognizer, samples: Sequence[Sample]) -> dict[Sample, int]:
    """Return the gallery row of each of `samples` that has one."""
    galleries, rows = get_galleries(recognizer), {}
    for sample in samples:
        if gallery := galleries.get(get_modality(sample)):
            sample_id = compute_sample_id(_get_source(sample))
            if (row := gallery.samples.find_row(str(sample.person), sample_id)) is not None:
                rows[sample] = row
    return rows


def _group_rows(rows: Mapping[Sample, int]) -> dict[Modality, list[int]]:
    rows_by_modality = defaultdict(list)
    for sample, row in rows.items():
        rows_by_modality[get_modality(sample)].append(row)
    return rows_by_modality


def _remove_rows(recognizer: Recognizer, rows: Mapping[Sample, int]) -> Recognizer:
    galleries = get_galleries(recognizer)
    for modality, modality_rows in _group_rows(rows).items():
        galleries[modality] = galleries[modality].remove_samples(modality_rows)
    return replace_galleries(recognizer, galleries)
