import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from persid.backends.score_norm import VERIFICATION_Z_SCORE, apply_mismatch_margin
from persid.calibration.thresholds import MemberScores, add_mismatch_margins

Z_SCORES, D_PRIMES, SCALES = st.floats(0.1, 20), st.floats(0.5, 3.5), st.floats(1, 5)
THRESHOLDS = st.floats(0.5, 12)


def create_member(z_score, d_prime, general_scale=1.0, matched_scale=1.0):
    llr = d_prime * z_score - d_prime**2 / 2
    matrices = (np.array([[value]]) for value in (llr, z_score, d_prime))
    return MemberScores(*matrices, (np.array([general_scale]), np.array([matched_scale])))


def compute_threshold(base_threshold, *members):
    return add_mismatch_margins(base_threshold, members, (1, 1)).item()


@given(st.floats(-5, 12), st.floats(0, 4))
def test_margin_never_raises_score_and_fully_applies_to_verification(z_score, margin):
    adjusted_score = apply_mismatch_margin(np.array(z_score), np.array(z_score - margin))
    assert adjusted_score <= z_score
    assert (adjusted_score >= VERIFICATION_Z_SCORE) == (z_score - margin >= VERIFICATION_Z_SCORE)


@given(THRESHOLDS, D_PRIMES, SCALES, SCALES, Z_SCORES)
def test_single_member_threshold_inverts_margin_for_any_score(
    base_threshold, d_prime, general_scale, extra_scale, z_score
):
    scales = general_scale, general_scale * extra_scale
    threshold = compute_threshold(base_threshold, create_member(z_score, d_prime, *scales))
    boundary_z = np.array(threshold / d_prime + d_prime / 2)
    adjusted_z = apply_mismatch_margin(boundary_z / scales[0], boundary_z / scales[1])
    assert d_prime * adjusted_z - d_prime**2 / 2 == pytest.approx(base_threshold)


@given(THRESHOLDS, Z_SCORES, Z_SCORES, D_PRIMES, D_PRIMES, SCALES)
def test_fused_threshold_discounts_only_mismatched_member(
    base_threshold, face_z, voice_z, face_d_prime, voice_d_prime, scale
):
    face = create_member(face_z, face_d_prime)
    voice = create_member(voice_z, voice_d_prime, scale, scale)
    discounted_llr = (face.llrs + create_member(voice_z / scale, voice_d_prime).llrs).item()
    assume(abs(discounted_llr - base_threshold) > 1e-6)
    is_accepted = (face.llrs + voice.llrs).item() >= compute_threshold(base_threshold, face, voice)
    assert is_accepted == (discounted_llr >= base_threshold)


def test_unscored_member_adds_no_margin():
    unscored_member = create_member(np.nan, 3, 4, 4)
    assert compute_threshold(5, create_member(3, 3), unscored_member) == 5
    assert compute_threshold(5, unscored_member) == 5
