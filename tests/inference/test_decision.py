import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from persid.core.scores import Scores
from persid.inference.decision import Decision

PEOPLE = ("a", "b", "c")
LLR_VALUES = st.integers(-9, 9).map(float) | st.just(np.nan)
MEMBER_LLRS = arrays(np.float64, (2, 4, len(PEOPLE)), elements=LLR_VALUES)


def fuse_scores(member_llrs):
    thresholds = np.full((4, 3), 4.0), np.full((4, 3), 2.0)
    members = {
        str(index): Scores(PEOPLE, llrs, *thresholds) for index, llrs in enumerate(member_llrs)
    }
    values = np.where(np.isnan(member_llrs).all(axis=0), np.nan, np.nansum(member_llrs, axis=0))
    conflicts = (member_llrs >= 2).any(axis=0) & (member_llrs < -5).any(axis=0)
    return Scores(PEOPLE, values, *thresholds, members, conflicts=conflicts)


@given(MEMBER_LLRS, st.lists(st.integers(0, 3), unique=True), st.booleans())
def test_decision_is_consistent_between_identification_and_claims(member_llrs, rows, closed_set):
    decision = Decision.from_scores(fuse_scores(member_llrs), rows, closed_set)
    accepted_people = [
        person for index, person in enumerate(PEOPLE) if decision.verify_claim(index).accepted
    ]
    if len({member.person for member in decision.members.values()} - {None}) > 1:
        assert decision.conflict
    if decision.conflict:
        assert (decision.person, accepted_people) == (None, [])
    if decision.person:
        assert decision.person in accepted_people and decision.people == [decision.person]


@given(MEMBER_LLRS, st.permutations(range(4)))
def test_decision_is_independent_of_row_order(member_llrs, rows):
    scores = fuse_scores(member_llrs)
    first_decision, second_decision = (
        Decision.from_scores(scores, order, False) for order in (range(4), rows)
    )
    assert (first_decision.person, first_decision.conflict) == (
        second_decision.person,
        second_decision.conflict,
    )
    assert first_decision.score == pytest.approx(second_decision.score)
