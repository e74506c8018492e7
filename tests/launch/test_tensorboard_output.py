import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from tensorboard.plugins.projector.projector_plugin import _read_tensor_tsv_file


def load_events(path):
    return EventAccumulator(str(path), purge_orphaned_data=False).Reload()


def test_each_repeat_and_fold_is_a_run_with_the_same_tags(train, toy, read_json, tmp_path):
    arguments = ["protocol=kfold", "protocol.count=2", "repeats=2", "save_model=false"]
    train(*toy, *arguments, "model.noise=0.1", "hydra.run.dir=run")
    root = tmp_path / "run/tensorboard"
    for repeat, eer in enumerate(read_json("run/metrics.json")["eer"]["runs"]):
        for fold in ("fold-1", "fold-2"):
            assert load_events(root / f"repeat{repeat}" / fold).Tags()["scalars"] == ["loss"]
        [event] = load_events(root / f"repeat{repeat}").Scalars("test/eer")
        assert event.value == pytest.approx(eer)
    assert load_events(root / "repeat0/fold-1").Tags()["images"] == ["faces"]


def test_root_run_has_resolved_hyperparameters_and_mean_metrics(train, toy, read_json, tmp_path):
    train(*toy, "model.step=5", "hydra.run.dir=run")
    events = load_events(tmp_path / "run/tensorboard")
    assert events.Tags()["images"] == ["confusion"]
    accuracy = read_json("run/metrics.json")["accuracy"]["mean"]
    assert events.Scalars("accuracy")[0].value == pytest.approx(accuracy)
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    hparams = metadata.parse_session_start_info_plugin_data(content).hparams
    assert hparams["model"].string_value == "toy"
    assert (hparams["model.step"].number_value, hparams["model.noise"].number_value) == (5, 0.01)


def test_resumed_fit_has_no_duplicate_points(train, toy, inject_fault, tmp_path):
    inject_fault("interrupt", "repeat1")
    assert train(*toy, "repeats=2", "hydra.run.dir=run")[0] == 130
    assert train(*toy, "repeats=2", "hydra.run.dir=run")[0] == 0
    for repeat in ("repeat0", "repeat1"):
        events = load_events(tmp_path / "run/tensorboard" / repeat / "holdout")
        assert [event.step for event in events.Scalars("loss")] == [0, 1]


def test_projector_has_labeled_test_embeddings(train, toy, tmp_path):
    train(*toy, "hydra.run.dir=run")
    directory = tmp_path / "run/tensorboard/repeat0/holdout"
    assert "face_embeddings.tsv" in (directory / "projector_config.pbtxt").read_text()
    embeddings = _read_tensor_tsv_file(str(directory / "face_embeddings.tsv"))
    header, *rows = (directory / "face_labels.tsv").read_text().splitlines()
    assert header == "person\tsample" and len(rows) == len(embeddings) == 10
    assert all("session-4" in row for row in rows)
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-3)


def test_report_media_false_writes_no_faces_or_embeddings(train, toy, tmp_path):
    train(*toy, "report=true", "report_media=false", "model.noise=1", "hydra.run.dir=run")
    assert not load_events(tmp_path / "run/tensorboard/repeat0/holdout").Tags()["images"]
    assert not list(tmp_path.rglob("*.tsv"))
    assert "data:image" not in (tmp_path / "run/report.html").read_text()
