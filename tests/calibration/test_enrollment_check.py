from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from persid.calibration.cohort import Cohort, PersonConditions
from persid.calibration.enrollment_check import validate_enrollment
from persid.calibration.llr import Calibration
from persid.core.context import Logger, RunContext
from persid.core.errors import PersidError
from persid.core.sample import ImageSource, Modality, Sample
from persid.core.scores import Scores

FACE = ImageSource.from_array(np.zeros((8, 8, 3), np.uint8))


class WarningRecorder(Logger, list):
    warn = list.append


def validate_new_person(target_score, pseudo_impostor_score, *, face=FACE, has_baseline=True):
    """Validate a guest of a model with N(0, 1) impostor scores, and return the warnings."""
    scores = Scores(("new", "trained"), np.array([[target_score, 0.0]]))
    recognizer = SimpleNamespace(
        people=scores.people, inputs={Modality.FACE}, score=lambda *_: scores
    )
    people = {
        "new": PersonConditions(1, False, pseudo_impostor_score),
        "trained": PersonConditions(1, True, 0.0 if has_baseline else None),
    }
    cohort, warnings = Cohort(2, 1, excess_per_std=1, people=people), WarningRecorder()
    samples = [Sample("photo", "new", face=face)]
    validate_enrollment(recognizer, Calibration(), cohort, samples, RunContext(logger=warnings))
    return warnings


def test_validate_enrollment_accepts_person_far_above_pseudo_impostors():
    assert validate_new_person(target_score=30, pseudo_impostor_score=3) == []


def test_validate_enrollment_warns_if_new_samples_would_fail_verification():
    [warning] = validate_new_person(target_score=15, pseudo_impostor_score=3)
    assert "'new' will rarely be identified by face" in warning and "persid new" in warning


def test_validate_enrollment_refuses_if_pseudo_impostors_would_outscore_new_samples():
    with pytest.raises(PersidError, match=r"cannot enroll 'new'.*occlusion.*persid new"):
        validate_new_person(target_score=5, pseudo_impostor_score=3)


def test_validate_enrollment_accepts_weak_model_without_mismatch():
    assert validate_new_person(target_score=1, pseudo_impostor_score=0.5) == []


def test_validate_enrollment_only_warns_without_baseline():
    assert (
        len(validate_new_person(target_score=5, pseudo_impostor_score=3, has_baseline=False)) == 1
    )


def test_validate_enrollment_skips_images_enrolled_without_detection():
    face = replace(FACE, preprocessed=True)
    assert validate_new_person(target_score=5, pseudo_impostor_score=3, face=face) == []
