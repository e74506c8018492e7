"""Failure-to-enroll checks for models that are trained from scratch."""

from collections.abc import Sequence

import numpy as np

from persid.backends.pseudo_impostors import get_middle_segment, subsample_uniformly
from persid.backends.score_norm import VERIFICATION_Z_SCORE
from persid.calibration.cohort import Cohort
from persid.calibration.llr import Calibration
from persid.core.context import RunContext
from persid.core.errors import PersidError
from persid.core.interfaces import Recognizer
from persid.core.sample import Modality, Sample
from persid.data.splits import group_by_person

_MAX_PROBE_COUNT = 6
_REMEDIES = (
    "Enroll samples with the recording conditions of the training data; or retrain with several "
    "people in the new conditions, under _background/ if they must not be identified; or use the "
    "pretrained encoders (persid new), which accept any conditions"
)


def validate_enrollment(
    recognizer: Recognizer,
    calibration: Calibration,
    cohort: Cohort,
    samples: Sequence[Sample],
    context: RunContext,
) -> None:
    """Check `samples`, which `recognizer` and `cohort` have already enrolled.

    Warns if a person will rarely be identified.

    Raises:
        PersidError: The model would respond to a person's recording conditions, not their identity.
    """
    statistics = calibration.interpolate_statistics(len(recognizer.people))
    # A model of format 1 has no pseudo-impostor scores of its training people to compare with.
    has_baseline = all(
        person.pseudo_impostor_score is not None
        for person in cohort.people.values()
        if person.in_training_set
    )
    for name, person_samples in group_by_person(samples).items():
        person = cohort.people.get(name) if name else None
        if name is None or person is None or person.pseudo_impostor_score is None:
            continue
        if not cohort.count_bandwidth_matches(person):
            raise PersidError(
                f"cannot enroll {name!r}: no training recording has the same audio bandwidth "
                "(telephone or wideband), so the model would identify the microphone instead of "
                f"the speaker. {_REMEDIES}"
            )
        # With --no-detect the user takes responsibility for the images. The margin still applies.
        faces = [sample.face for sample in person_samples if sample.face]
        if faces and all(
            face.preprocessed and face.score is None and not face.unconfirmed for face in faces
        ):
            continue
        # Below twice the impostor deviation, the errors are not specific to this person.
        if (matched_std := cohort.estimate_matched_std(person, statistics)) < 2 * statistics.std:
            continue
        subset = subsample_uniformly(person_samples, _MAX_PROBE_COUNT)
        scores = recognizer.score([get_middle_segment(sample) for sample in subset], context)
        target_score = np.nanmax(scores.values[:, recognizer.people.index(name)])
        # New samples score about half as high as the enrollment samples.
        expected_margin = (target_score - statistics.mean) / person.quality_std_scale / 2
        if has_baseline and expected_margin < person.pseudo_impostor_score - cohort.baseline_score:
            raise PersidError(
                f"cannot enroll {name!r}: the model responds to the camera, the microphone or an "
                "occlusion in these samples, and cannot separate this person from others in the "
                f"same conditions. {_REMEDIES}"
            )
        if expected_margin < VERIFICATION_Z_SCORE * matched_std:
            context.logger.warn(
                f"{name!r} will rarely be identified by {' and '.join(recognizer.inputs)}, because "
                f"other people in the same recording conditions score nearly as high. {_REMEDIES}"
            )


def validate_faces(recognizer: Recognizer, samples: Sequence[Sample], context: RunContext) -> None:
    """Raise `PersidError` if neither detector nor encoder finds a face in an image of `samples`.

    The cascade misses some real face crops, so its result alone does not justify a refusal.
    """
    unconfirmed_samples = [sample for sample in samples if sample.face and sample.face.unconfirmed]
    if unconfirmed_samples and (encoder := recognizer.encoders.get(Modality.FACE)):
        non_face_flags = encoder.detect_non_faces(unconfirmed_samples, context)
        for sample, is_non_face in zip(unconfirmed_samples, non_face_flags, strict=True):
            if is_non_face and sample.face:
                raise PersidError(
                    f"{sample.face.path or sample.name}: no face found, and the image is unlike "
                    "the training faces. If it is a face crop, pass --no-detect (detect=False)"
                )
