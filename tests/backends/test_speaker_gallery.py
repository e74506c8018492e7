from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from persid.backends.base import l2_normalize
from persid.backends.sample_table import Templates
from persid.models.pretrained import VoiceCamPlusPlus

EMPTY_GALLERY = VoiceCamPlusPlus().create_empty_recognizer().backend
DIMENSIONS = 192


def sample_speakers(speaker_count, seed, mean_cosine=0.3):
    """Return unit embeddings whose mutual cosines are about `mean_cosine`."""
    generator = np.random.default_rng(seed)
    components = l2_normalize(generator.normal(size=(speaker_count + 1, DIMENSIONS)))
    embeddings = mean_cosine**0.5 * components[0] + (1 - mean_cosine) ** 0.5 * components[1:]
    return l2_normalize(embeddings).astype(np.float32)


def create_probe(cosine):
    """Return one unit vector whose cosine with the first axis is `cosine`."""
    return np.float32([[cosine, np.sqrt(1 - cosine**2)]])


def create_gallery(embeddings, seconds=np.inf, narrowband=0.0, background=(), secondary=()):
    person_count = len(embeddings)
    templates = Templates(
        tuple(map(str, range(person_count))),
        embeddings,
        np.full(person_count, seconds),
        np.full(person_count, narrowband),
        frozenset(background),
        frozenset(secondary),
    )
    return EMPTY_GALLERY.with_templates(templates)


def test_score_of_single_speaker_follows_the_prior():
    gallery, quantile = create_gallery(create_probe(1)), NormalDist().inv_cdf(0.99)
    upper_cosine = gallery.impostor_mean + quantile * gallery.tail_factor * gallery.impostor_std
    assert gallery.score(create_probe(gallery.impostor_mean)) == pytest.approx(0, abs=1e-4)
    assert gallery.score(create_probe(upper_cosine)) == pytest.approx(quantile, abs=1e-4)


@given(st.floats(1, 60), st.floats(1, 60), st.floats(0, 0.95))
def test_score_is_invariant_to_attenuation_by_duration(template_seconds, probe_seconds, cosine):
    reliabilities = [seconds / (seconds + 0.5) for seconds in (template_seconds, probe_seconds)]
    probe = create_probe(cosine * np.sqrt(np.prod(reliabilities)))
    scores = create_gallery(create_probe(1), template_seconds).score(probe, [probe_seconds])
    expected = create_gallery(create_probe(1)).score(create_probe(cosine))
    assert scores == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seconds", [0, 0.01, np.nan])
def test_score_is_finite_and_bounded_for_very_short_probe(seconds):
    gallery, probes = create_gallery(create_probe(1), 0.1), create_probe(1) * [[1], [-1]]
    assert np.isfinite(scores := gallery.score(probes, [seconds, seconds])).all()
    assert scores == pytest.approx(gallery.score(probes, [1, 1]))


def test_score_is_lower_for_narrowband_template():
    scores = [
        create_gallery(create_probe(1), narrowband=fraction).score(create_probe(0.7)).item()
        for fraction in (0, 0.5, 1)
    ]
    assert scores[0] > NormalDist().inv_cdf(0.99) > scores[1] > scores[2]


def test_score_of_impostors_has_zero_mean_under_shared_conditions():
    speakers = sample_speakers(240, 0, mean_cosine=0.55)
    assert create_gallery(speakers[:1]).score(speakers[40:]).mean() > 1
    assert create_gallery(speakers[:40]).score(speakers[40:]).mean() == pytest.approx(0, abs=0.1)


@given(st.integers(1, 12), st.integers(0, 99))
def test_secondary_duplicate_leaves_other_scores_unchanged(speaker_count, seed):
    speakers = sample_speakers(speaker_count + 5, seed)
    templates = speakers[[*range(speaker_count), 0]]
    scores = create_gallery(templates, secondary=[str(speaker_count)]).score(speakers)
    assert scores[:, :-1] == pytest.approx(create_gallery(templates[:-1]).score(speakers), abs=1e-4)


def test_score_is_unchanged_if_every_name_is_one_speaker():
    speaker = sample_speakers(1, 0)
    scores = create_gallery(speaker.repeat(5, 0)).score(speaker)
    assert scores == pytest.approx(create_gallery(speaker).score(speaker).item(), abs=1e-4)


def test_background_speaker_is_in_the_cohort_and_has_no_column():
    speakers = sample_speakers(6, 0, mean_cosine=0.5)
    gallery = create_gallery(speakers[:3], background=["1"])
    assert gallery.people == ("0", "2")
    assert gallery.score(speakers) == pytest.approx(
        create_gallery(speakers[:3]).score(speakers)[:, [0, 2]]
    )
