"""The page of one run, with its error examples and confusion matrix."""

import base64
import io
import json

import numpy as np
import pytest
import soundfile
from PIL import Image
from score_tables import create_closed_set_table, create_fusion_table, create_table, save_run

from persid.core.cache import Cache
from persid.core.sample import AudioSource, ImageSource, Sample
from persid.report.confusion import MAX_PEOPLE, ConfusionMatrix
from persid.report.error_examples import find_worst_errors
from persid.report.plots import render_confusion_image
from persid.report.run_page import write_report

NAN = np.nan


def create_uniform_face(gray_level):
    return ImageSource.from_array(np.full((80, 80, 3), gray_level, np.uint8))


def decode_data_uri(uri):
    return io.BytesIO(base64.b64decode(uri.partition(",")[2]))


def test_error_example_shows_a_training_sample_of_the_predicted_person():
    table = create_table("ab", "ab", [[0, 1], [0, 1]])
    tone = AudioSource.from_array(np.sin(np.arange(160_000, dtype=np.float32)) / 100)
    samples = [
        Sample("a0", "a", create_uniform_face(10), tone),
        Sample("a1", "b", create_uniform_face(100)),
        Sample("training sample", "b", create_uniform_face(200)),
    ]
    (example,) = find_worst_errors(table, samples, Cache())
    previews = example.previews
    assert [preview.person for preview in previews] == ["a", "b"]
    gray_levels = [np.mean(Image.open(decode_data_uri(preview.face_uri))) for preview in previews]
    assert gray_levels == pytest.approx([10, 200], abs=2)
    waveform, sample_rate = soundfile.read(decode_data_uri(previews[0].voice_uri))
    assert (len(waveform) / sample_rate, waveform.max()) == pytest.approx((2.5, 0.9), abs=0.02)


def test_error_examples_start_with_the_most_confident_of_each_type():
    scores = [[0, 2], [0, 9], [5, 0], [-3, -4], [NAN, NAN], [7, 0], [-5, -5]]
    examples = find_worst_errors(create_table("aaxaaax", "ab", scores, threshold=1), [], Cache())
    assert [example.sample for example in examples] == ["a1", "a2", "a3", "a4", "a0"]


def test_error_example_of_a_deleted_file_has_no_preview(tmp_path):
    samples = [Sample("a0", "a", ImageSource("digest", tmp_path / "deleted.png"))]
    (example,) = find_worst_errors(create_table("a", "ab", [[0, 1]]), samples, Cache())
    assert [(preview.person, preview.face_uri) for preview in example.previews] == [
        ("a", ""),
        ("b", ""),
    ]


def test_write_report_omits_faces_and_audio_without_media(tmp_path):
    save_run(tmp_path, create_table("ab", "ab", [[0, 1], [0, 1]]))
    voice = AudioSource.from_array(np.ones(800, np.float32))
    samples = [Sample("a0", "a", create_uniform_face(10), voice)]
    page = write_report(tmp_path, samples=samples).read_text()
    assert "data:image/jpeg" in page
    assert "data:audio/" in page
    assert "base64" not in write_report(tmp_path, media=False, samples=samples).read_text()


@pytest.mark.parametrize("is_synthetic", [True, False])
def test_write_report_marks_synthetic_data(tmp_path, is_synthetic):
    save_run(tmp_path, create_closed_set_table(), data_description={"synthetic": is_synthetic})
    assert ("synthetic" in write_report(tmp_path).read_text()) == is_synthetic


@pytest.mark.parametrize(
    "table",
    [
        None,
        create_table("a", "ab", [[1, 0]]),
        create_table("ab", "ab", [[NAN, NAN]] * 2, threshold=0),
        create_table("ab", "ab", [[3e8, 3e8]] * 2),
        create_table("ab", "ab", [[1e-40, 0], [0, 1e-42]]),
        create_table("ab", "ab", [[np.inf, -np.inf], [0, -np.inf]]),
        create_table("xy", "ab", [[1, 0], [0, 1]], threshold=0),
        create_table("aax", "a", [[1], [-1], [0]], threshold=0),
        create_table("aa", "a", [[1], [-1]], threshold=0),
    ],
)
@pytest.mark.filterwarnings("error")
def test_write_report_handles_degenerate_scores(tmp_path, table):
    save_run(tmp_path, table)
    curves = {"repeat0/a/loss": [[0, None], [1, NAN]], "repeat0/a/constant": [[0, 0], [1, 0]]}
    (tmp_path / "curves.json").write_text(json.dumps(curves))
    page = write_report(tmp_path).read_text().lower()
    assert "nan" not in page
    assert ("confusion matrix" in page) == (table is not None)


def test_report_size_is_bounded_in_people_and_curves(tmp_path):
    table = create_closed_set_table(person_count=1000, samples_per_person=1, score_gap=4)
    save_run(tmp_path, None)
    points = [[step, 1 / (step + 1)] for step in range(2000)]
    curves = {f"repeat{repeat}/a/loss": points for repeat in range(30)}
    (tmp_path / "curves.json").write_text(json.dumps(curves))
    assert write_report(tmp_path, table=table).stat().st_size < 150_000
    assert max(render_confusion_image(table).shape) < 1000


def test_confusion_matrix_counts_each_sample_once():
    table = create_table("aabb", "ab", [[1, 0], [0, 1], [0, 1], [NAN, NAN]])
    matrix = ConfusionMatrix.from_score_table(table)
    assert matrix.column_labels == ["a", "b", "(no score)"]
    assert matrix.counts.tolist() == [[1, 1, 0], [0, 1, 1]]

    table = create_fusion_table()
    matrix = ConfusionMatrix.from_score_table(table)
    is_correct = np.where(table["enrolled"], table["truth"], "") == table["decision"]
    assert matrix.counts.sum() == len(table)
    assert matrix.counts[matrix.correct_mask].sum() == is_correct.sum()


def test_large_confusion_matrix_keeps_the_confused_people():
    people = [f"p{index:03}" for index in range(100)]
    scores = np.eye(100)
    scores[98, 99] = 2
    matrix = ConfusionMatrix.from_score_table(create_table(people, people, scores))
    assert len(matrix.row_labels) == MAX_PEOPLE
    assert matrix.counts[matrix.row_labels.index("p098"), matrix.column_labels.index("p099")] == 1


def test_write_report_shows_error_rates_by_subgroup(tmp_path):
    page = write_report(save_run(tmp_path, create_fusion_table())).read_text()
    breakdowns = page[page.index('<section id="breakdowns">') :]
    assert "Miss rate" in breakdowns and "False accept rate" in breakdowns
