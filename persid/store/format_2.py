"""Conversion of format 2 galleries, which held one mean per person, to galleries of samples."""

from dataclasses import replace

from persid.backends.cosine import CosineGallery
from persid.backends.embedding_recognizer import EmbeddingRecognizer
from persid.backends.gallery_recognizer import GalleryRecognizer
from persid.backends.sample_table import SampleRow, SampleTable
from persid.calibration.fusion import Fusion
from persid.core.hashing import compute_fingerprint
from persid.core.interfaces import Recognizer
from persid.data.sample_hashes import derive_sample_id
from persid.models.pretrained import FaceSFace, VoiceCamPlusPlus

_TRAINERS_BY_ENCODER_TYPE: dict[type, type[FaceSFace | VoiceCamPlusPlus]] = {
    type(cls.encoder): cls for cls in (FaceSFace, VoiceCamPlusPlus)
}


def convert_galleries(recognizer: Recognizer) -> Recognizer:
    """Return `recognizer` with each pretrained gallery converted to one sample per person.

    That sample has the mean and the total weight of the person's original samples. Their
    bandwidth is unknown, so a voice gallery keeps its `CosineGallery`, and with it its scores.
    """
    match recognizer:
        case Fusion(members=members):
            converted_members = {
                name: convert_galleries(member) for name, member in members.items()
            }
            return replace(recognizer, members=converted_members)
        case EmbeddingRecognizer(encoder=encoder, backend=CosineGallery() as gallery) if (
            trainer_class := _TRAINERS_BY_ENCODER_TYPE.get(type(encoder))
        ):
            priors = gallery.impostor_mean, gallery.impostor_std, gallery.ridge
            templates = gallery.names, gallery.mean_embeddings, gallery.total_weights
            rows = [
                SampleRow(name, derive_sample_id(compute_fingerprint(mean)), mean, weight)
                for name, mean, weight in zip(*templates, strict=True)
            ]
            return GalleryRecognizer(
                encoder,
                CosineGallery(*priors, tail_factor=trainer_class.tail_factor),
                trainer_class.min_similarity,
                SampleTable().append(rows),
                gallery.background_people,
            )
    return recognizer
