import sys

import pytest

from persid.core.sample import Modality
from persid.launch.compose import CONFIG_DIRECTORY

EXAMPLES_DIRECTORY = CONFIG_DIRECTORY.parent / "examples"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("model=face_svn", "did you mean face_svm"),
        ("experiment=x", "choose from brno_cnn"),
        ("modle=face_svm", "did you mean model"),
        ("model.kernal=rbf", "did you mean kernel"),
        ("model=face_svm model.kernal=rbf", "did you mean kernel"),
        ("model.augmentation.copys=1", "did you mean copies"),
        ("augmentation.image.copys=1", "did you mean copies"),
        ("model.kernel.x=1", "unknown setting model.kernel.x"),
        ("model.kernel=rbg", "rbg"),
        ("model.size=big", "size must be an integer, got 'big'"),
        ("model.ridge=nan", "must be a number"),
        ("model.mirror=1", "true or false"),
        ("model.gradients.cells=3", "a list"),
        ("model.augmentation=none", "a config node"),
        ("model.augmentation.copies=-1", "at least 0"),
        ("repeats=0", "at least 1"),
        ("repeats=1.5", "an integer"),
        ("seed=-1", "at least 0"),
        ("seed=0,1", "add -m"),
        ("-m model.ridge=interval(0,1)", "add search=NAME"),
        ("search=custom", "search.space is empty"),
        ("search=custom seed=interval(1,5)", "not seed"),
        ("search=custom model.rige=interval(1,5)", "did you mean ridge"),
        ("search=custom model.ridge=1,2 search.metric=f1", "one of accuracy"),
        ("calibration=none", "use calibration=default"),
        ("dataset=folder", "add dataset.root=PATH"),
        ("dataset=folder dataset.root=missing", "missing"),
        ("dataset=folder dataset.root=", "got an empty value"),
        ("dataset.root=people", "dataset=folder"),
        ("model=voice_gmm dataset.voices=false", "requires speech recordings"),
        ("plugin=missing.py", "missing.py"),
        ("model=face_cnn ckpt_path=missing.ckpt", "missing.ckpt"),
        ("model=face_svm model._target_=custom.Net", "add plugin=FILE"),
        ("trainer.accelerator=tpu", "tpu"),
        ("model=face_cnn trainer.max_epoch=1", "did you mean max_epochs"),
        ("model=face_cnn trainer.precision=33 --cfg job", "Precision 33 is invalid"),
        ("-m model=face_cnn trainer.precision=32,33", "Precision 33 is invalid"),
        ("model=face_cnn trainer.limit_val_batches=1.5 --cfg job", "limit_val_batches"),
        ("model=face_cnn logger=csv +logger.csv.nme=a", "did you mean name"),
        ("protocol=kfold protocol.count=1", "count must be an integer from 2"),
        ("protocol=trials protocol.backend=lda", "one of cosine, wccn, plda"),
        ("protocol=trials model=voice_gmm", "has no encoder"),
        ("face_svm", "KEY=VALUE"),
        ("--model face_svm", "KEY=VALUE"),
        ("--config-dir missing", "must be a directory"),
        ("seed=${missing}", "missing"),
        # Overrides that have no effect.
        ("model=face_cnn model.dropout=0.9", "model.dropout has no effect"),
        ("-m model=face_cnn model.dropout=0.0,0.9", "model.dropout has no effect"),
        ("model=face_cnn search=custom model.dropout=0.0,0.9", "model.dropout has no effect"),
        ("model=face_cnn model.epochs=2 trainer.max_epochs=1", "model.epochs has no effect"),
        ("trainer.max_epochs=2", "trainer.max_epochs has no effect"),
        ("logger=csv", "logger has no effect"),
        ("debug=fast", "debug has no effect"),
        ("model=face_svm loss=aam_softmax", "loss has no effect"),
        ("model=face_cnn optimizer.lr=0.1", "also select optimizer=NAME"),
        ("model=face_svm selection=ig", "no voice model"),
        ("model=face_svm vad=energy", "no voice model"),
        ("model=voice_gmm detector=cascade", "no face model"),
        ("model=voice_gmm augmentation.image.flip=0.5", "no such augmentation"),
        ("model=pretrained augmentation=damage", "no such augmentation"),
        ("selection.count=5", "also select selection=NAME"),
        ("experiment=brno_svm calibration.claim_rate=0.1", "also select calibration=NAME"),
        ("protocol=all repeats=2", "repeats has no effect"),
        ("protocol=trials protocol.cohort_size=5", "score_norm is none"),
        ("dataset.faces=false model.mirror=false", "no input for the face member"),
        ("dataset.voices=false selection=ig", "no voice model"),
    ],
)
def test_invalid_arguments_print_one_error_line(train, tmp_path, arguments, expected):
    small_demo = [] if "dataset=" in arguments else ["dataset.people=2", "dataset.seconds=0.5"]
    status, stdout, stderr = train(*small_demo, *arguments.split())
    assert (status, stdout) == (2, "")
    assert expected in stderr and len(stderr.splitlines()) == 1
    assert not list(tmp_path.rglob("run.json"))


@pytest.mark.parametrize(
    "arguments",
    [
        "model=face_cnn model.architecture=blocks model.dropout=0.9",
        "model=face_cnn trainer.max_epochs=2 augmentation=brno",
        "model=face_cnn search=custom model.architecture=regions,blocks model.dropout=0.1",
        "-m model=face_cnn model.architecture=regions,blocks model.dropout=0.1",
        "-m model=face_cnn,face_svm trainer.max_epochs=2 logger=csv",
        "-m model=voice_gmm selection=none,ig selection.count=5",
        "model=pretrained augmentation=none trainer=cpu model.ridge=1",
        "model=face_cnn trainer=gpu",
    ],
)
def test_cfg_accepts_override_that_affects_some_job(train, arguments):
    status, stdout, stderr = train(*arguments.split(), "--cfg", "job")
    assert (status, stderr) == (0, "") and "seed: 0" in stdout


@pytest.mark.parametrize("axis", ["model.step=2,big", "model=toy,typo", "repeats=1,0"])
@pytest.mark.parametrize("flags", [[], ["--cfg", "job"]])
def test_invalid_job_rejects_sweep_before_any_fit(train, toy, fit_calls, tmp_path, axis, flags):
    status, stdout, stderr = train("-m", *toy, axis, *flags)
    assert (status, stdout) == (2, "") and stderr.startswith("error: job 1 (")
    assert not fit_calls and not list(tmp_path.iterdir())


def test_override_unused_in_some_jobs_warns_in_those_jobs(train, toy, read_json):
    arguments = ["protocol=holdout,kfold", "protocol.count=2", "hydra.sweep.dir=sweep"]
    status, stdout, _ = train("-m", *toy, *arguments)
    assert status == 0 and "Warning: protocol.count has no effect" in stdout
    assert [len(read_json(f"sweep/{job}/run.json")["warnings"]) for job in "01"] == [1, 0]


def test_undeclared_unused_setting_is_reported_by_identical_scores(train, toy):
    stdout = train("-m", *toy, "model.step=2,4", "model.ignored=0,1")[1]
    assert "jobs 0, 1 have identical scores but differ in model.ignored" in stdout
    assert "identical" not in train("-m", *toy, "model.step=2,4")[1]


def test_partial_augmentation_warns_about_uncovered_member(create_builder):
    builder = create_builder("augmentation=brno")
    assert list(builder.find_augmentation_warnings()) == [
        "augmentation.audio is empty, so the voice member trains without augmentation"
    ]
    assert not list(builder.restrict_modalities([Modality.FACE]).find_augmentation_warnings())


def test_unserializable_network_argument_fails_before_training(train, tmp_path):
    status, _, stderr = train(
        f"--config-dir={EXAMPLES_DIRECTORY}/conf",
        f"plugin={EXAMPLES_DIRECTORY}/small_cnn.py",
        "model=small_cnn",
        "model.network.width={_target_: torch.nn.GELU}",
    )
    assert status == 2 and "model.network.width cannot be saved" in stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("package", ["wandb", "mlflow"])
def test_validation_rejects_a_logger_without_its_package(train, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    status, _, stderr = train("model=face_cnn", f"logger={package}", "--cfg", "job")
    assert status == 2 and f"pip install {package}" in stderr
