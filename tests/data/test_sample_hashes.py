from hypothesis import given
from hypothesis import strategies as st

from persid.core.sample import AudioSource, Box, ImageSource, Sample
from persid.data.sample_hashes import (
    SAMPLE_HASHES_KEY,
    SampleHashIndex,
    collect_sample_hashes,
    compute_sample_hash,
    compute_sample_id,
    find_training_overlap,
)

POSITIONS = st.lists(st.tuples(st.integers(0, 4000), st.integers(0, 4000)), min_size=2, unique=True)


def create_face(position, digest="a" * 64):
    return ImageSource(digest, box=position and Box(*position, 40, 40))


@given(POSITIONS)
def test_index_assigns_each_face_of_a_photo_to_its_person(positions):
    *enrolled_positions, free_position = positions
    samples = [
        Sample("photo", str(position), create_face(position)) for position in enrolled_positions
    ]
    index = SampleHashIndex(collect_sample_hashes(samples))

    def find_person(*arguments):
        return index.find_person(compute_sample_hash(create_face(*arguments)))

    assert list(map(find_person, enrolled_positions)) == list(map(str, enrolled_positions))
    assert find_person(free_position) is None
    assert find_person(enrolled_positions[0], "b" * 64) is None
    assert find_person(None) is not None


@given(POSITIONS)
def test_hash_without_position_covers_every_face_of_its_photo(positions):
    samples = [Sample(str(position), face=create_face(position)) for position in positions]
    metadata = {SAMPLE_HASHES_KEY: {"Ann": ["a" * 12]}}
    assert find_training_overlap(metadata, samples) == list(map(str, positions))


def test_sample_id_differs_between_segments_of_a_recording():
    recording = AudioSource("a" * 64, 10.0)
    assert compute_sample_id(recording.get_segment(5, 5)) != compute_sample_id(recording)


def test_training_overlap_tolerates_a_shifted_detection():
    metadata = {
        SAMPLE_HASHES_KEY: collect_sample_hashes([Sample("a", "Ann", create_face((50, 50)))])
    }
    samples = [Sample(str(left), face=create_face((left, 47))) for left in (54, 90)]
    assert find_training_overlap(metadata, samples) == ["54"]
