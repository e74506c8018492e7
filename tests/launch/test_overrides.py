import pytest

from persid.launch.compose import CONFIG_DIRECTORY
from persid.launch.corpus_loading import DetectorConfig
from persid.launch.execution import find_user_files

EXAMPLES_DIRECTORY = CONFIG_DIRECTORY.parent / "examples"


def test_model_override_is_broadcast_to_members_that_have_it(compose_values):
    values = compose_values(
        "model.ridge=7", "model.kernel=rbf", "model.voice.augmentation.copies=9"
    )
    face, voice = values["model"]["members"].values()
    assert (face["ridge"], voice["ridge"], face["kernel"]) == (7, 7, "rbf")
    assert voice["augmentation"]["copies"] == 9 != face["augmentation"]["copies"]


def test_member_override_replaces_member_before_its_settings_apply(create_builder):
    voice = create_builder("model.voice.components=3", "model.voice=voice_gmm").members["voice"]
    assert (type(voice).__name__, voice.components) == ("VoiceGmm", 3)


def test_front_end_override_loads_config_file(compose_values):
    front_end = compose_values("front_end=ikrlib")["model"]["members"]["voice"]["front_end"]
    assert front_end == compose_values("experiment=brno_gmm")["model"]["front_end"]


def test_augmentation_choice_replaces_member_augmentation_by_modality(create_builder):
    defaults = create_builder().members
    members = create_builder(
        "augmentation=damage", "augmentation.image.flip=0.3", "model.augmentation.copies=1"
    ).members
    assert defaults["face"].augmentation.flip == 0 and defaults["voice"].augmentation.copies > 0
    assert members["face"].augmentation.flip == 0.3 and members["voice"].augmentation.telephone > 0
    assert [member.augmentation.copies for member in members.values()] == [1, 1]
    disabled_members = create_builder("augmentation=none").members
    assert [member.augmentation.copies for member in disabled_members.values()] == [0, 0]


def test_augmentation_override_under_auto_modifies_member_augmentation(compose_values):
    expected = compose_values("model.voice.augmentation.reverb=0.9")["model"]
    assert compose_values("augmentation.audio.reverb=0.9")["model"] == expected


def test_augmentation_override_starts_from_class_default(create_builder, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/bare.yaml").write_text(
        "_target_: persid.models.own_network.OwnAlignedFaceNetwork\n"
        "network: {_target_: small_cnn.SmallCNN, _partial_: true}\n"
    )
    arguments = [
        f"--config-dir={tmp_path}",
        f"plugin={EXAMPLES_DIRECTORY}/small_cnn.py",
        "model=bare",
    ]
    default_augmentation = create_builder(*arguments).members["model"].augmentation
    modified_member = create_builder(*arguments, "augmentation.image.zoom=0.2").members["model"]
    assert (modified_member.augmentation.zoom, modified_member.augmentation.copies) == (
        0.2,
        default_augmentation.copies,
    )
    assert default_augmentation.copies > 0


def test_network_group_reaches_only_network_members(compose_values):
    values = compose_values("model.voice=voice_mlp", "loss=aam_softmax", "loss.margin=0.35")
    face, voice = values["model"]["members"].values()
    assert voice["loss"] == values["loss"] and voice["loss"]["margin"] == 0.35
    assert face == compose_values("model=face_svm")["model"]


def test_selection_wraps_only_voice_member(create_builder):
    members = create_builder("selection=ig").build_trainer().members
    class_names = [type(member).__name__ for member in members.values()]
    assert class_names == ["FaceSvm", "FeatureSelectionTrainer"]


def test_command_line_fixes_and_extends_search_space(compose_values):
    search_space = compose_values("search=fusion", "model.ridge=1", "model.size=40,80")["search"][
        "space"
    ]
    assert not [key for key in search_space if "ridge" in key]
    assert {"model.size", "model.voice.relevance"} <= search_space.keys()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", ["Cascade", "Silero"]),
        ("detector=yunet vad=energy", ["YuNet", "Energy"]),
        ("model=pretrained", ["YuNet", "Silero"]),
        ("model.face=face_sface", ["YuNet", "Silero"]),
        ("model=face_sface detector=cascade", ["Cascade", None]),
        ("model=voice_campp", [None, "Silero"]),
        ("experiment=brno_gmm", [None, "Energy"]),
        ("experiment=brno_gmm vad=silero", [None, "Silero"]),
    ],
)
def test_detector_config_covers_each_model_modality(create_builder, arguments, expected):
    builder = create_builder(*arguments.split())
    config = DetectorConfig.from_members(builder.config.values, builder.members.values())
    detectors = config.build_detectors()
    assert [
        detector and type(detector).__name__ for detector in (detectors.face, detectors.speech)
    ] == expected


def test_encoder_file_is_made_absolute_and_fingerprinted(compose_values, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "é, [1].onnx").touch()
    values = compose_values(
        f"--config-dir={EXAMPLES_DIRECTORY}/conf",
        f"plugin={EXAMPLES_DIRECTORY}/onnx_faces.py",
        "model=onnx_faces",
        f"model.file={path.name}",
    )
    assert values["model"]["file"] == str(path)
    assert path in find_user_files(values)
