"""`Model`, the entry point of the Python API and of the commands.

Each task has its own module, which is imported on first use: importing all of them would double the
start-up time. For the same reason, annotations name result types through the lazy `persid` package.
"""

import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import persid
from persid.core.context import Logger
from persid.core.errors import PersidError
from persid.core.interfaces import Recognizer
from persid.core.names import validate_name
from persid.core.registry import SERIALIZABLE_TYPES
from persid.core.sample import SAMPLE_RATE, Modality
from persid.detection.detectors import DEFAULT_DETECTORS, Detectors
from persid.inference import gallery_edits, identification
from persid.inference.context import InferenceContext
from persid.inference.galleries import (
    EnrolledSample,
    format_suspect_warnings,
    list_enrolled_samples,
)
from persid.inference.gallery_edits import GalleryEdit
from persid.inference.inputs import ErrorHandler, MediaInput, create_samples
from persid.inference.results import Prediction, Verification
from persid.models.pretrained import PRETRAINED_DETECTORS, create_pretrained_recognizer
from persid.store import model_directory
from persid.store.manifest import MANIFEST_FILE_NAME, CorruptModelError
from persid.store.plugins import load_plugin

_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])


class _WarningLogger(Logger):
    """Issues each message as a Python warning, attributed to the caller of the package."""

    def warn(self, message: str) -> None:
        warnings.warn(message, skip_file_prefixes=(_PACKAGE_DIRECTORY,), stacklevel=2)


class Model:
    """A model that identifies people by face and voice. `new` and `load` return one.

    An input is a path, a file's bytes, a binary file, a PIL image, an array or tensor of pixels or
    audio samples, a pair `(samples, rate)`, or a list of these.

    An edit, such as `enroll`, changes this object atomically, and only `save` writes to disk.

    A model is thread-safe: edits and saves are serialized, and other calls read a snapshot
    without locking.

    Args:
        recognizer: The fitted model.
        metadata: Its training settings, metrics and sample hashes.
        detectors: Its detectors.

    Attributes:
        directory: The directory that the model was loaded from or last saved to, or None.
        log: Receives warnings and progress. By default it issues Python warnings.
        device: Where the encoders run unless a call overrides it: `cpu` or `cuda`.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        metadata: dict[str, Any] | None = None,
        detectors: Detectors = DEFAULT_DETECTORS,
    ) -> None:
        self.directory: Path | None = None
        self.log: Logger = _WarningLogger()
        self.device = "cpu"
        self._snapshot = InferenceContext(recognizer, detectors, metadata or {})
        self._revision = ""
        self._unsaved_edits: tuple[GalleryEdit, ...] = ()
        self._edit_lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<persid.Model of {len(self.people)} people by {' and '.join(sorted(self.inputs))}>"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_edit_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _edit_lock=threading.RLock())

    @property
    def inference_context(self) -> InferenceContext:
        """An immutable snapshot of the model, which later edits do not affect."""
        return replace(self._snapshot, log=self.log).with_device(self.device)

    @property
    def recognizer(self) -> Recognizer:
        """The fitted model."""
        return self._snapshot.recognizer

    @recognizer.setter
    def recognizer(self, recognizer: Recognizer) -> None:
        with self._edit_lock:
            self._snapshot = replace(self._snapshot, recognizer=recognizer)

    @property
    def detectors(self) -> Detectors:
        """The face and speech detectors."""
        return self._snapshot.detectors

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the model's training settings, metrics and sample hashes, as JSON values."""
        return dict(self._snapshot.metadata)

    @property
    def people(self) -> tuple[str, ...]:
        """The enrolled people, in natural order."""
        return self.recognizer.people

    @property
    def inputs(self) -> frozenset[Modality]:
        """The modalities that the model reads."""
        return self.recognizer.inputs

    @property
    def calibrated(self) -> bool:
        """Whether scores are log-likelihood ratios. If not, identification is closed-set."""
        return self.recognizer.calibrated

    def predict(
        self,
        *inputs: MediaInput | persid.Embeddings,
        together: bool = False,
        only: str | None = None,
        closed_set: bool = False,
        detect: bool | None = None,
        rate: int = SAMPLE_RATE,
        stranger_rate: float | None = None,
        copy_to: str | Path | None = None,
        link: bool = False,
        xmp: bool = False,
        annotate: str | Path | None = None,
        device: str | None = None,
    ) -> list[Prediction]:
        """Identify the person in each sample.

        Args:
            *inputs: Images, recordings, videos, directories, or what `embed` returns or writes.
                An image and a recording with the same stem in one directory form one sample.
            together: Whether all the inputs form one sample.
            only: `face` or `voice`, to use only that modality.
            closed_set: Whether to accept the top candidate without a threshold.
            detect: False treats each whole image as a face crop. None keeps the model's setting.
            rate: The sample rate of audio arrays, in Hz.
            stranger_rate: The target false positive identification rate; by default the model's.
            copy_to: A directory into which each file is copied, under each person in it.
            link: Whether `copy_to` receives symbolic links instead of copies.
            xmp: Whether to add each identified face to the photo's XMP sidecar, as an MWG region.
            annotate: A directory for copies of the photos with boxes and names drawn on them.
            device: `cpu` or `cuda`, where the encoders run; by default `Model.device`.

        Returns:
            One prediction for each sample. An unreadable file is listed in its `errors`.

        Raises:
            PersidError: If there is no input, or an argument is invalid.
        """
        predictions = self.predictions(
            *inputs,
            together=together,
            only=only,
            closed_set=closed_set,
            detect=detect,
            rate=rate,
            stranger_rate=stranger_rate,
            copy_to=copy_to,
            link=link,
            xmp=xmp,
            annotate=annotate,
            device=device,
        )
        return list(predictions)

    def predictions(
        self,
        *inputs: MediaInput | persid.Embeddings,
        together: bool = False,
        only: str | None = None,
        closed_set: bool = False,
        detect: bool | None = None,
        rate: int = SAMPLE_RATE,
        stranger_rate: float | None = None,
        copy_to: str | Path | None = None,
        link: bool = False,
        xmp: bool = False,
        annotate: str | Path | None = None,
        device: str | None = None,
    ) -> Iterator[Prediction]:
        """Yield the results of `predict`, which has the same parameters, as they are computed."""
        from persid.inference.prediction import predict_inputs

        context = (
            self.inference_context.with_device(device)
            .with_face_detection(detect)
            .with_error_rates(stranger_rate)
        )
        return predict_inputs(
            context,
            inputs,
            together=together,
            only=only,
            closed_set=closed_set,
            sample_rate=rate,
            copy_to=copy_to,
            link=link,
            xmp=xmp,
            annotate=annotate,
        )

    def verify(
        self,
        name: str,
        *inputs: MediaInput,
        together: bool = False,
        only: str | None = None,
        closed_set: bool = False,
        detect: bool | None = None,
        rate: int = SAMPLE_RATE,
        claim_rate: float | None = None,
    ) -> Verification:
        """Accept or reject the claim that each sample is an enrolled person.

        Args:
            name: The claimed identity.
            *inputs: Images, recordings, videos or directories.
            together: Whether all the inputs form one sample.
            only: `face` or `voice`, to use only that modality.
            closed_set: Whether to accept the claim exactly when `name` is the top candidate.
            detect: False treats each whole image as a face crop. None keeps the model's setting.
            rate: The sample rate of audio arrays, in Hz.
            claim_rate: The target false accept rate; by default the model's.

        Returns:
            A result that is true only if every sample was read and accepted.

        Raises:
            NotFoundError: If `name` is not enrolled.
            PersidError: If an argument is invalid, or the model is uncalibrated and `closed_set`
                is false.
        """
        context = self.inference_context.with_face_detection(detect)
        return identification.verify_samples(
            context.with_error_rates(claim_rate=claim_rate),
            name,
            create_samples(inputs, rate),
            together=together,
            only=only,
            closed_set=closed_set,
        )

    def enroll(
        self,
        name: str,
        *inputs: MediaInput | persid.Embedding,
        detect: bool | None = None,
        rate: int = SAMPLE_RATE,
        on_error: ErrorHandler | None = None,
        speaker: str | None = None,
        speakers: int | None = None,
        face: int | None = None,
        force: bool = False,
        confirm: bool = False,
        video_voice: bool = False,
    ) -> Self:
        """Add a person, or more samples of one.

        A sample that is of low quality or matches another person is skipped with a warning. One
        that is an outlier among the person's samples is marked suspect and not used.

        Args:
            name: The person's name.
            *inputs: Images, recordings, videos or directories. A row from `embed` stands for that
                face or recording of its file.
            detect: False treats each whole image as a face crop. None keeps the model's setting.
            rate: The sample rate of audio arrays, in Hz.
            on_error: Receives the error of each unreadable file, which is then skipped.
            speaker: A label from `diarize` or `caption`, to enroll only that speaker's turns of
                the only recording.
            speakers: The `speakers` argument with which that label was computed.
            face: The position in `Prediction.faces`, counting from 1, of the face to enroll from
                the only photo.
            force: Whether to enroll samples that the model identifies as another person.
            confirm: Whether to use these samples, new or already enrolled, even if they are
                outliers among the person's samples.
            video_voice: Whether to enroll all the audio of each video. By default only a speaker
                who matches the person's other recordings is enrolled.

        Returns:
            This model.

        Raises:
            ConflictError: If every usable sample belongs to another enrolled person.
            PersidError: If no sample is usable, or a file is unreadable and `on_error` is None.
        """
        from persid.inference.enrollment_inputs import EnrollmentReader

        name = validate_name(name)
        context = self.inference_context.with_face_detection(detect)
        reader = EnrollmentReader(context, on_error, video_voice)
        if speaker is None and speakers is None:
            enrollment = reader.read_person(name, inputs, rate, face)
        elif face is not None:
            raise PersidError("face and speaker cannot be combined; enroll them in two calls")
        else:
            enrollment = reader.read_speaker(name, inputs, rate, speaker, speakers)
        enrollment = replace(enrollment, force=force, confirm=confirm)
        with self._edit_lock:
            # The stored edit omits the run context, whose cache holds the decoded files.
            self._snapshot = enrollment.apply(self.inference_context, reader.run_context)
            self._unsaved_edits += (enrollment.apply,)
        return self

    def samples(self, name: str | None = None) -> list[EnrolledSample]:
        """List the enrolled samples.

        Args:
            name: The person whose samples to list; by default all people.

        Returns:
            The samples, ordered by person, modality and file.

        Raises:
            NotFoundError: If `name` is not enrolled.
            PersidError: If the model was trained from scratch.
        """
        context = self.inference_context
        person = None if name is None else gallery_edits.resolve_enrolled_name(context, name)
        return list_enrolled_samples(context.recognizer, person)

    def remove(self, name: str, *, sample: str | Iterable[str] | None = None) -> Self:
        """Remove a person, or some of their samples.

        Args:
            name: An enrolled or background person.
            sample: One ID from `samples`, or several, to remove only those. Removing a person's
                last sample removes the person.

        Returns:
            This model.

        Raises:
            NotFoundError: If `name` is not enrolled, or has no such sample.
            PersidError: If the model was trained from scratch, and `sample` is given or `name` is
                its last person.
        """
        person = gallery_edits.resolve_enrolled_name(self.inference_context, name)
        if sample is None:
            return self._apply_edit(partial(gallery_edits.remove_person, person=person))
        edit = partial(
            gallery_edits.remove_samples, person=person, sample_ids=_parse_sample_ids(sample)
        )
        return self._apply_edit(edit)

    def confirm(self, name: str, *, sample: str | Iterable[str]) -> Self:
        """Use enrolled samples although they are outliers among the person's samples.

        Args:
            name: The person's name.
            sample: One ID from `samples`, or several. They are then never suspect.

        Returns:
            This model.

        Raises:
            NotFoundError: If `name` is not enrolled, or has no such sample.
        """
        person = gallery_edits.resolve_enrolled_name(self.inference_context, name)
        edit = partial(
            gallery_edits.confirm_samples, person=person, sample_ids=_parse_sample_ids(sample)
        )
        return self._apply_edit(edit)

    def rename(self, old: str, new: str) -> Self:
        """Rename a person.

        Args:
            old: The person's current name.
            new: The new name.

        Returns:
            This model.

        Raises:
            NotFoundError: If `old` is not enrolled.
            ConflictError: If `new` is enrolled already.
        """
        return self._apply_edit(partial(gallery_edits.rename_person, person=old, new_name=new))

    def merge(self, name: str, other: str) -> Self:
        """Merge two names of one person.

        Args:
            name: The name to keep.
            other: The name to remove, whose samples move to `name`.

        Returns:
            This model.

        Raises:
            NotFoundError: If either name is not enrolled.
            PersidError: If the model was trained from scratch.
        """
        edit = partial(gallery_edits.merge_people, person=name, other_person=other)
        return self._apply_edit(edit)

    def save(self, folder: str | Path | None = None) -> Path:
        """Save the model.

        In its own directory, other writers' saved edits are merged into this object and kept. Any
        other model in `folder` is replaced.

        Args:
            folder: The directory to save in; by default the one that the model came from.

        Returns:
            The model's directory.

        Raises:
            PersidError: If there is no directory, it contains other files or cannot be written, or
                an edit conflicts with one that another writer has saved.
        """
        with self._edit_lock:
            if (folder := folder or self.directory) is None:
                raise PersidError("folder is required, because the model has never been saved")
            directory = Path(folder).expanduser().absolute()
            with suppress(PersidError):
                directory = model_directory.find_model_directory(directory)
            with model_directory.lock_model_directory(directory):
                snapshot = self._snapshot
                if self.directory and directory.resolve() == self.directory.resolve():
                    snapshot = self._rebase_edits(directory)
                revision = model_directory.save_model(
                    snapshot.recognizer, directory, snapshot.metadata, snapshot.detectors
                )
            self._set_saved_state(snapshot, directory, revision)
        return directory

    def reload(self) -> Self:
        """Discard unsaved edits, and load those that other writers have saved.

        Returns:
            This model. Its arrays are read again only if something has changed.

        Raises:
            PersidError: If the model has no directory, or that cannot be read.
        """
        with self._edit_lock:
            if self.directory is None:
                raise PersidError("cannot reload a model that has never been saved")
            if (
                self._unsaved_edits
                or model_directory.read_revision(self.directory) != self._revision
            ):
                snapshot, revision = _load_snapshot(self.directory)
                self._set_saved_state(snapshot, self.directory, revision)
        return self

    def compare(
        self,
        a: MediaInput,
        b: MediaInput,
        *,
        only: str | None = None,
        claim_rate: float | None = None,
        detect: bool | None = None,
        rate: int = SAMPLE_RATE,
        device: str | None = None,
    ) -> persid.Comparison:
        """Decide whether two samples are of the same person, who need not be enrolled.

        Args:
            a: The first image, recording or video.
            b: The second one.
            only: `face` or `voice`, to use only that modality.
            claim_rate: The target false accept rate; by default the model's.
            detect: False treats each whole image as a face crop. None keeps the model's setting.
            rate: The sample rate of audio arrays, in Hz.
            device: `cpu` or `cuda`, where the encoders run; by default `Model.device`.

        Returns:
            The decision, with its score and threshold.

        Raises:
            PersidError: If a sample is unreadable, or the two share no usable modality.
        """
        from persid.inference.comparison import compare_samples

        return compare_samples(
            self.inference_context.with_device(device),
            a,
            b,
            only=only,
            claim_rate=claim_rate,
            detect=detect,
            sample_rate=rate,
        )

    def compare_trials(
        self,
        trials: str | Path,
        root: str | Path | None = None,
        *,
        only: str | None = None,
        detect: bool | None = None,
        cohort: str | Path | None = None,
        backend: str = "cosine",
        score_norm: str = "none",
        subgroups: str | Path | None = None,
        device: str | None = None,
    ) -> persid.TrialResults:
        """Score a trial list, and compute its verification metrics.

        Args:
            trials: The file that lists the pairs.
            root: The directory of the listed files; by default that of `trials`.
            only: `face` or `voice`, to use only that modality.
            detect: False treats each whole image as a face crop. None keeps the model's setting.
            cohort: A directory of other labeled people, on whom `backend` and `score_norm` are
                fitted.
            backend: `cosine`, `wccn` or `plda`.
            score_norm: `none`, or `as_norm` for adaptive score normalization.
            subgroups: A table that assigns people to subgroups, for error rates by subgroup.
            device: `cpu` or `cuda`, where the encoders run; by default `Model.device`.

        Returns:
            The score of each trial, and the metrics.

        Raises:
            PersidError: If `trials` is unreadable or malformed.
        """
        from persid.inference.trial_scoring import score_trial_list

        return score_trial_list(
            self.inference_context.with_device(device),
            trials,
            root,
            only=only,
            detect=detect,
            cohort=cohort,
            backend=backend,
            score_norm=score_norm,
            subgroups=subgroups,
        )

    def embed(
        self,
        *inputs: MediaInput,
        only: str | None = None,
        detect: bool | None = None,
        rate: int = SAMPLE_RATE,
        output: str | Path | None = None,
        update: bool = False,
        device: str | None = None,
    ) -> persid.Embeddings:
        """Compute an embedding of every face and recording.

        Args:
            *inputs: Images, recordings, videos or directories.
            only: `face` or `voice`, to use only that modality.
            detect: False treats each whole image as a face crop. None keeps the model's setting.
            rate: The sample rate of audio arrays, in Hz.
            output: An `.npz` or `.csv` file to write the embeddings to.
            update: Whether to update the `.npz` file `output`: embed only new and changed files,
                and drop deleted ones.
            device: `cpu` or `cuda`, where the encoders run; by default `Model.device`.

        Returns:
            The embeddings. An unreadable file is listed in their `errors`.

        Raises:
            PersidError: If the model has no encoder, or no input has a modality that it reads.
        """
        from persid.inference.embedding import embed_samples
        from persid.inference.index import embed_to_file

        context = self.inference_context.with_device(device)
        if output is None and not update:
            return embed_samples(context, *inputs, only=only, detect=detect, sample_rate=rate)
        return embed_to_file(
            context,
            *inputs,
            output=output,
            update=update,
            only=only,
            detect=detect,
            sample_rate=rate,
        )

    def search(
        self,
        *inputs: MediaInput | persid.Embeddings,
        like: MediaInput | None = None,
        person: str | None = None,
        only: str | None = None,
        stranger_rate: float | None = None,
        detect: bool | None = None,
        rate: int = SAMPLE_RATE,
        device: str | None = None,
    ) -> persid.SearchResults:
        """Find every face and recording of one person.

        Args:
            *inputs: Images, recordings, videos, directories, or what `embed` returns or writes.
            like: An example of the person, who then need not be enrolled.
            person: The name of an enrolled person, instead of `like`.
            only: `face` or `voice`, to use only that modality.
            stranger_rate: The target false positive identification rate; by default the model's.
            detect: False treats each whole image as a face crop. None keeps the model's setting.
            rate: The sample rate of audio arrays, in Hz.
            device: `cpu` or `cuda`, where the encoders run; by default `Model.device`.

        Returns:
            The matches, best first.

        Raises:
            PersidError: If not exactly one of `like` and `person` is given, or it is not usable.
        """
        from persid.inference.search import search_samples

        return search_samples(
            self.inference_context.with_device(device),
            *inputs,
            like=like,
            person=person,
            only=only,
            stranger_rate=stranger_rate,
            detect=detect,
            sample_rate=rate,
        )

    def cluster(
        self,
        *inputs: MediaInput | persid.Embeddings,
        only: str | None = None,
        stranger_rate: float | None = None,
        copy_to: str | Path | None = None,
        link: bool = False,
        detect: bool | None = None,
        rate: int = SAMPLE_RATE,
        device: str | None = None,
    ) -> persid.Clustering:
        """Group faces and recordings by person, and identify the groups of enrolled people.

        Args:
            *inputs: Images, recordings, videos, directories, or what `embed` returns or writes.
            only: `face` or `voice`, to use only that modality.
            stranger_rate: The target false positive identification rate; by default the model's.
            copy_to: A directory into which each file is copied, under each of its groups.
            link: Whether `copy_to` receives symbolic links instead of copies.
            detect: False treats each whole image as a face crop. None keeps the model's setting.
            rate: The sample rate of audio arrays, in Hz.
            device: `cpu` or `cuda`, where the encoders run; by default `Model.device`.

        Returns:
            The group of each face and recording.

        Raises:
            PersidError: If the model has no encoder, or embeddings come from another encoder.
        """
        from persid.inference.cluster import cluster_samples

        return cluster_samples(
            self.inference_context.with_device(device),
            *inputs,
            only=only,
            stranger_rate=stranger_rate,
            copy_to=copy_to,
            link=link,
            detect=detect,
            sample_rate=rate,
        )

    def diarize(
        self,
        recording: MediaInput,
        subtitles: str | Path | None = None,
        *,
        speakers: int | None = None,
        rate: int = SAMPLE_RATE,
    ) -> persid.Captions:
        """Find who speaks when, with the labels `speaker-1`, `speaker-2` and so on.

        Args:
            recording: A recording, a video, or an iterable of mono audio blocks.
            subtitles: A subtitle file whose cues are to be labeled.
            speakers: The number of speakers; by default it is estimated.
            rate: The sample rate of audio arrays, in Hz.

        Returns:
            The speaker turns.

        Raises:
            PersidError: If a file is unreadable, or the model has no voice input.
        """
        from persid.inference.captioning import create_anonymous_captions

        return create_anonymous_captions(
            self.inference_context, recording, subtitles, speaker_count=speakers, sample_rate=rate
        )

    def caption(
        self,
        recording: MediaInput,
        subtitles: str | Path | None = None,
        *,
        closed_set: bool = False,
        speakers: int | None = None,
        stranger_rate: float | None = None,
        rate: int = SAMPLE_RATE,
    ) -> persid.Captions:
        """Find who speaks when, and identify the enrolled speakers.

        Args:
            recording: A recording, a video, or an iterable of mono audio blocks.
            subtitles: A subtitle file whose cues are to be labeled.
            closed_set: Whether to accept each speaker's top candidate without a threshold.
            speakers: The number of speakers; by default it is estimated.
            stranger_rate: The target false positive identification rate; by default the model's.
            rate: The sample rate of audio arrays, in Hz.

        Returns:
            The speaker turns. Unknown speakers are labeled `unknown-N`.

        Raises:
            PersidError: If a file is unreadable, or the model has no voice input.
        """
        from persid.inference.captioning import create_captions

        return create_captions(
            self.inference_context,
            recording,
            subtitles,
            closed_set=closed_set,
            speaker_count=speakers,
            stranger_rate=stranger_rate,
            sample_rate=rate,
        )

    def transcribe(
        self,
        recording: MediaInput,
        *,
        asr: str | Path | None = None,
        language: str | None = None,
        closed_set: bool = False,
        speakers: int | None = None,
        stranger_rate: float | None = None,
        rate: int = SAMPLE_RATE,
    ) -> persid.Transcript:
        """Transcribe a recording, and identify the enrolled speakers.

        Args:
            recording: A recording, a video, or an iterable of mono audio blocks.
            asr: A Whisper model on the Hugging Face hub, or its directory; by default
                `openai/whisper-small`.
            language: A language code, such as `en`; by default it is detected.
            closed_set: Whether to accept each speaker's top candidate without a threshold.
            speakers: The number of speakers; by default it is estimated.
            stranger_rate: The target false positive identification rate; by default the model's.
            rate: The sample rate of audio arrays, in Hz.

        Returns:
            The timed words, with speakers labeled as by `caption`.

        Raises:
            PersidError: If a file is unreadable, the model has no voice input, `asr` cannot be
                loaded, or the `transcribe` extra is not installed.
        """
        from persid.inference.transcription.pipeline import transcribe_recording

        return transcribe_recording(
            self.inference_context.with_error_rates(stranger_rate),
            recording,
            identify=True,
            asr=asr,
            language=language,
            closed_set=closed_set,
            speaker_count=speakers,
            sample_rate=rate,
        )

    def listen(
        self,
        blocks: MediaInput,
        *,
        closed_set: bool = False,
        stranger_rate: float | None = None,
        rate: int = SAMPLE_RATE,
    ) -> Iterator[persid.LiveResult]:
        """Identify the current speaker of an audio stream as it arrives.

        Args:
            blocks: An iterable of mono audio blocks, or a recording.
            closed_set: Whether to accept each speaker's top candidate without a threshold.
            stranger_rate: The target false positive identification rate; by default the model's.
            rate: The sample rate of the blocks, in Hz.

        Returns:
            An iterator with four results for each second of audio.

        Raises:
            PersidError: If a block is not mono audio, or the model has no voice input.
        """
        from persid.inference.captioning import identify_live_speakers

        return identify_live_speakers(
            self.inference_context,
            blocks,
            closed_set=closed_set,
            stranger_rate=stranger_rate,
            sample_rate=rate,
        )

    def evaluate(
        self, folder: str | Path, *, only: str | None = None, detect: bool | None = None
    ) -> persid.Evaluation:
        """Measure the model on labeled files. People who are not enrolled count as impostors.

        Args:
            folder: A directory in a training layout, or a manifest. If it has several splits,
                `test` is used, or else `dev`.
            only: `face` or `voice`, to use only that modality.
            detect: False treats each whole image as a face crop. None keeps the model's setting.

        Returns:
            The metrics and the score table.

        Raises:
            PersidError: If the model has no enrolled person, or `folder` has no usable file.
        """
        from persid.inference.evaluation import evaluate_model

        return evaluate_model(self.inference_context.with_face_detection(detect), folder, only)

    def export(self, path: str | Path, *, only: str | None = None, float32: bool = False) -> None:
        """Write the model's neural encoder as an ONNX file, without the enrolled people.

        Args:
            path: The `.onnx` file to write. Its metadata describes the input.
            only: `face` or `voice`, to use only that modality.
            float32: Whether to export a pretrained encoder without 8-bit quantization.

        Raises:
            PersidError: If the model has no neural encoder, or has two and `only` is None.
        """
        from persid.inference.onnx_export import export_encoder  # This module imports torch.

        context = self.inference_context
        modality = None if only is None else next(iter(context.resolve_modalities(only)))
        export_encoder(context.recognizer, Path(path).expanduser(), modality, float32)

    def info(self) -> dict[str, Any]:
        """Describe the model.

        Returns:
            Its people, detectors, thresholds, measured error rates and settings, as JSON values.
        """
        snapshot = self._snapshot
        recognizer, metadata, detectors = snapshot.recognizer, snapshot.metadata, snapshot.detectors
        type_names = {cls: type_name for type_name, cls in SERIALIZABLE_TYPES.items()}
        detector_types = {
            Modality.FACE: type(detectors.face if detectors.detect_faces else None),
            Modality.VOICE: type(detectors.speech),
        }
        inputs = sorted(recognizer.inputs)
        return {
            "people": list(recognizer.people),
            "inputs": [str(modality) for modality in inputs],
            "detectors": {
                str(modality): type_names.get(detector_types[modality]) for modality in inputs
            },
            "closed_set": not recognizer.calibrated,
            "synthetic": bool(metadata.get("synthetic")),
            "edited": bool(metadata.get("edited")),
            "calibration": recognizer.describe_thresholds(),
            "metrics": metadata.get("metrics", {}),
            "settings": metadata.get("settings", {}),
        }

    def _apply_edit(self, edit: GalleryEdit) -> Self:
        with self._edit_lock:
            previous_recognizer, snapshot = self.recognizer, edit(self.inference_context)
            for message in format_suspect_warnings(previous_recognizer, snapshot.recognizer):
                self.log.warn(message)
            self._snapshot = snapshot
            self._unsaved_edits += (edit,)
        return self

    def _rebase_edits(self, directory: Path) -> InferenceContext:
        """Return the model in `directory` with this object's unsaved edits applied to it."""
        try:
            is_deleted = not (directory / MANIFEST_FILE_NAME).exists()
            if is_deleted or model_directory.read_revision(directory) == self._revision:
                return self._snapshot
        except CorruptModelError:
            return self._snapshot
        snapshot = replace(_load_snapshot(directory)[0], log=self.log)
        for edit in self._unsaved_edits:
            snapshot = edit(snapshot)
        return snapshot

    def _set_saved_state(self, snapshot: InferenceContext, directory: Path, revision: str) -> None:
        self._snapshot, self.directory, self._revision = snapshot, directory, revision
        self._unsaved_edits = ()


def load(folder: str | Path, plugins: Iterable[str | Path] = ()) -> Model:
    """Load a saved model.

    Args:
        folder: The model's directory, or that of its training run.
        plugins: Python files that define the model's custom classes. Each is imported.

    Returns:
        The model.

    Raises:
        PersidError: If `folder` holds no model, or one that is corrupt or from a newer version.
    """
    for plugin in [plugins] if isinstance(plugins, str | Path) else plugins:
        load_plugin(plugin)
    directory = model_directory.find_model_directory(folder).absolute()
    snapshot, revision = _load_snapshot(directory)
    model = Model(snapshot.recognizer)
    model._set_saved_state(snapshot, directory, revision)
    return model


def create_pretrained_model() -> Model:
    """Return a model of the pretrained encoders, with an empty gallery."""
    return Model(create_pretrained_recognizer(), detectors=PRETRAINED_DETECTORS)


def _parse_sample_ids(sample_ids: str | Iterable[str]) -> frozenset[str]:
    is_collection = isinstance(sample_ids, Iterable) and not isinstance(sample_ids, str)
    return frozenset(map(str, sample_ids if is_collection else [sample_ids]))


def _load_snapshot(directory: Path) -> tuple[InferenceContext, str]:
    saved_model = model_directory.load_saved_model(directory)
    return InferenceContext(
        saved_model.recognizer, saved_model.detectors, saved_model.metadata
    ), saved_model.revision
