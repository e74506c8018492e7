"""The module-level functions of `persid`: `new`, and the tasks that need no gallery."""

from dataclasses import replace
from pathlib import Path

import persid
from persid.core.context import Logger
from persid.core.errors import PersidError
from persid.core.sample import SAMPLE_RATE
from persid.data.sample_hashes import SAMPLE_HASHES_KEY
from persid.inference.gallery_edits import get_sample_hashes
from persid.inference.inputs import ErrorHandler, MediaInput
from persid.inference.model import Model, create_pretrained_model, load
from persid.store.model_directory import find_model_directory, lock_model_directory


def new(
    folder: str | Path | None = None,
    people: str | Path | None = None,
    *,
    detect: bool | None = None,
    on_error: ErrorHandler | None = None,
    log: Logger | None = None,
    force: bool = False,
    video_voice: bool = False,
) -> Model:
    """Create a model from the pretrained encoders, without training.

    Samples are checked as by `Model.enroll`, and each one that is skipped causes a warning.

    Args:
        folder: A new directory to save the model in. By default it is not saved.
        people: The people to enroll: a directory with a subdirectory for each, a directory of
            files named after their person, or a manifest.
        detect: False treats each whole image as a face crop.
        on_error: Receives the error of each unreadable file. By default it causes a warning.
        log: Receives warnings and progress. By default warnings are Python warnings.
        force: Whether to enroll samples that match another person, such as a twin.
        video_voice: Whether to enroll all the audio of each video. By default only a speaker who
            matches the person's other recordings is enrolled.

    Returns:
        The model.

    Raises:
        PersidError: If `folder` contains a model or other files, or `people` has no usable file.
    """
    from persid.inference.enrollment_inputs import EnrollmentReader

    model = create_pretrained_model()
    model.log = logger = log or model.log
    directory = None if folder is None else Path(folder).expanduser()
    if directory and directory.exists():
        _check_no_model(directory)
        # Locking rejects a directory with other files before enrollment starts.
        with lock_model_directory(directory):
            pass
    if people is not None:
        context = model.inference_context
        on_error = on_error or (lambda error: logger.warn(str(error)))
        reader = EnrollmentReader(context.with_face_detection(detect), on_error, video_voice)
        enrollment = replace(reader.read_dataset(people), force=force)
        context = enrollment.apply(context, reader.run_context)
        metadata = {SAMPLE_HASHES_KEY: get_sample_hashes(context)}
        model = Model(context.recognizer, metadata, context.detectors)
        model.log = logger
    if directory:
        with lock_model_directory(directory):
            _check_no_model(directory)
            model.save(directory)
    return model


def compare(
    a: MediaInput,
    b: MediaInput,
    model: Model | str | Path | None = None,
    *,
    only: str | None = None,
    claim_rate: float | None = None,
    detect: bool | None = None,
    rate: int = SAMPLE_RATE,
    device: str | None = None,
) -> persid.Comparison:
    """Decide whether two samples are of the same person.

    This calls `Model.compare`. `model` is a `Model` or its directory; by default the pretrained
    encoders.
    """
    return _resolve_model(model).compare(
        a, b, only=only, claim_rate=claim_rate, detect=detect, rate=rate, device=device
    )


def compare_trials(
    trials: str | Path,
    root: str | Path | None = None,
    model: Model | str | Path | None = None,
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

    This calls `Model.compare_trials`; `model` is as in `compare`.
    """
    return _resolve_model(model).compare_trials(
        trials,
        root,
        only=only,
        detect=detect,
        cohort=cohort,
        backend=backend,
        score_norm=score_norm,
        subgroups=subgroups,
        device=device,
    )


def embed(
    *inputs: MediaInput,
    model: Model | str | Path | None = None,
    only: str | None = None,
    detect: bool | None = None,
    rate: int = SAMPLE_RATE,
    output: str | Path | None = None,
    update: bool = False,
    device: str | None = None,
) -> persid.Embeddings:
    """Compute an embedding of every face and recording.

    This calls `Model.embed`; `model` is as in `compare`.
    """
    return _resolve_model(model).embed(
        *inputs, only=only, detect=detect, rate=rate, output=output, update=update, device=device
    )


def search(
    *inputs: MediaInput | persid.Embeddings,
    model: Model | str | Path | None = None,
    like: MediaInput | None = None,
    person: str | None = None,
    only: str | None = None,
    stranger_rate: float | None = None,
    detect: bool | None = None,
    rate: int = SAMPLE_RATE,
    device: str | None = None,
) -> persid.SearchResults:
    """Find every face and recording of one person.

    This calls `Model.search`; `model` is as in `compare`.
    """
    return _resolve_model(model).search(
        *inputs,
        like=like,
        person=person,
        only=only,
        stranger_rate=stranger_rate,
        detect=detect,
        rate=rate,
        device=device,
    )


def cluster(
    *inputs: MediaInput | persid.Embeddings,
    model: Model | str | Path | None = None,
    only: str | None = None,
    stranger_rate: float | None = None,
    copy_to: str | Path | None = None,
    link: bool = False,
    detect: bool | None = None,
    rate: int = SAMPLE_RATE,
    device: str | None = None,
) -> persid.Clustering:
    """Group faces and recordings by person.

    This calls `Model.cluster`; `model` is as in `compare`.
    """
    return _resolve_model(model).cluster(
        *inputs,
        only=only,
        stranger_rate=stranger_rate,
        copy_to=copy_to,
        link=link,
        detect=detect,
        rate=rate,
        device=device,
    )


def diarize(
    recording: MediaInput,
    subtitles: str | Path | None = None,
    model: Model | str | Path | None = None,
    *,
    speakers: int | None = None,
    rate: int = SAMPLE_RATE,
) -> persid.Captions:
    """Find who speaks when, with the labels `speaker-1`, `speaker-2` and so on.

    This calls `Model.diarize`; `model` is as in `compare`.
    """
    return _resolve_model(model).diarize(recording, subtitles, speakers=speakers, rate=rate)


def transcribe(
    recording: MediaInput,
    model: Model | str | Path | None = None,
    *,
    asr: str | Path | None = None,
    language: str | None = None,
    speakers: int | None = None,
    rate: int = SAMPLE_RATE,
    log: Logger | None = None,
) -> persid.Transcript:
    """Recognize the words of a recording, each with its time and speaker.

    The parameters are those of `Model.transcribe`, and `log` receives warnings and progress.
    Without `model`, a `Model` or its directory, speakers are labeled as by `diarize`.
    """
    from persid.inference.transcription.pipeline import transcribe_recording

    context = _resolve_model(model).inference_context
    return transcribe_recording(
        replace(context, log=log or context.log),
        recording,
        identify=model is not None,
        asr=asr,
        language=language,
        speaker_count=speakers,
        sample_rate=rate,
    )


def _resolve_model(model: Model | str | Path | None) -> Model:
    if model is None:
        return create_pretrained_model()
    return model if isinstance(model, Model) else load(model)


def _check_no_model(directory: Path) -> None:
    try:
        find_model_directory(directory)
    except PersidError:
        return
    raise PersidError(f"{directory} already contains a model; add to it with `persid enroll`")
