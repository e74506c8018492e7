"""`predict`: identifying media files or an index, and exporting the results beside the files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from persid.core.errors import PersidError, UnreadableFileError
from persid.core.filesystem import validate_output_directory
from persid.core.sample import SAMPLE_RATE
from persid.formats.embeddings import Embeddings
from persid.formats.xmp import NamedFace, write_face_regions
from persid.inference.annotation import exclude_annotated_copies, write_annotated_photo
from persid.inference.context import InferenceContext
from persid.inference.embedding import Embedder
from persid.inference.file_export import FileExporter, exclude_exported_copies, validate_link_option
from persid.inference.identification import identify_samples
from persid.inference.index_identification import identify_stored_samples, list_stored_samples
from persid.inference.inputs import create_samples
from persid.inference.results import FacePrediction, Prediction
from persid.inference.stored_embeddings import (
    find_stale_files,
    load_stored_embeddings,
    partition_inputs,
)
from persid.media.image_decoder import is_image, read_stored_geometry


def predict_inputs(
    context: InferenceContext,
    inputs: Sequence[Any],
    *,
    together: bool = False,
    only: str | None = None,
    closed_set: bool = False,
    sample_rate: int = SAMPLE_RATE,
    copy_to: str | Path | None = None,
    link: bool = False,
    xmp: bool = False,
    annotate: str | Path | None = None,
) -> Iterator[Prediction]:
    """Return an iterator over the predictions for `inputs`. See `Model.predict`."""
    validate_link_option(link, copy_to)
    if annotate is not None:
        validate_output_directory(Path(annotate).expanduser())
    stored_inputs, media_inputs = partition_inputs(inputs)
    if together and (stored_inputs or xmp or annotate is not None):
        raise PersidError(
            "together (--together) cannot be used with xmp (--xmp), annotate (--annotate) or "
            "stored embeddings"
        )
    exporter = _PredictionExporter(context.recognizer.people, copy_to, link, xmp, annotate)
    iterators = []
    if stored_inputs:
        embedder = Embedder.from_context(context, only)
        for embeddings in load_stored_embeddings(stored_inputs, embedder):
            iterators.append(_predict_stored_embeddings(embedder, embeddings, closed_set, exporter))
    if media_inputs or not stored_inputs:
        samples = exclude_exported_copies(create_samples(media_inputs, sample_rate), copy_to)
        samples = exclude_annotated_copies(samples, annotate)
        predictions = identify_samples(
            context, samples, together=together, only=only, closed_set=closed_set
        )
        iterators.append(map(exporter.export, predictions))
    return chain(*iterators)


def _predict_stored_embeddings(
    embedder: Embedder, embeddings: Embeddings, closed_set: bool, exporter: _PredictionExporter
) -> Iterator[Prediction]:
    """Yield the predictions for `embeddings`, exporting only files that have not changed since."""
    for note in embeddings.notes:
        embedder.context.log.warn(note)
    samples = list_stored_samples(embeddings)
    predictions = identify_stored_samples(embedder.context, samples, closed_set)
    for sample, prediction in zip(samples, predictions, strict=True):
        if not exporter.has_output(prediction):
            yield prediction
        elif errors := find_stale_files(sample.rows, embedder):
            yield replace(prediction, errors=tuple(map(str, errors)))
        else:
            yield exporter.export(prediction)


class _PredictionExporter:
    """Writes the copies, sidecars and annotated photos that were requested."""

    def __init__(
        self,
        people: Sequence[str],
        copy_to: str | Path | None,
        link: bool,
        xmp: bool,
        annotate: str | Path | None,
    ) -> None:
        self._people = frozenset(people)
        self._copier = None if copy_to is None else FileExporter(copy_to, link=link)
        self._xmp = xmp
        self._annotation_directory = None if annotate is None else Path(annotate).expanduser()

    def has_output(self, prediction: Prediction) -> bool:
        """Return whether `export` may write anything for `prediction`."""
        if (self._annotation_directory or self._xmp) and (prediction.faces or prediction.best):
            return True
        return bool(prediction.people and self._copier)

    def export(self, prediction: Prediction) -> Prediction:
        """Write the outputs of `prediction`, and return it with a message for each failure."""
        if not self.has_output(prediction):
            return prediction
        if not prediction.files:
            note = f"{prediction.sample}: not a file, so no copy, sidecar or annotation was written"
            return replace(prediction, notes=(*prediction.notes, note))
        errors = []
        for file in map(Path, prediction.files):
            try:
                self._export_file(file, prediction)
            except UnreadableFileError as error:
                errors.append(str(error))
        # A file that identification could not read has been reported already.
        return prediction if prediction.errors else replace(prediction, errors=tuple(errors))

    def _export_file(self, file: Path, prediction: Prediction) -> None:
        if self._copier:
            for person in prediction.people:
                self._copier.export(file, person)
        if not ((self._xmp or self._annotation_directory) and is_image(file)):
            return
        faces = prediction.faces or _list_crop_faces(file, prediction)
        if self._annotation_directory and faces:
            write_annotated_photo(file, faces, self._annotation_directory, prediction.sample)
        named_faces = [NamedFace(face.person, face.box) for face in faces if face.person]
        if self._xmp and faces:
            # Only enrolled people count as absent, so the names from another model stay.
            absent_people = self._people - {face.name for face in named_faces}
            write_face_regions(file, named_faces, absent_people)


def _list_crop_faces(file: Path, prediction: Prediction) -> list[FacePrediction]:
    """Return the face of `file`, a face crop, which has no entry in `prediction.faces`."""
    face_prediction = prediction.members.get("face", prediction)
    if face_prediction.best is None:
        return []
    width, height, orientation = read_stored_geometry(file)
    box = (0, 0, height, width) if orientation >= 5 else (0, 0, width, height)
    return [
        FacePrediction(
            box, 0.0, face_prediction.best, face_prediction.person, face_prediction.score
        )
    ]
