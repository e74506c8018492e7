"""The benchmark cases for models that are trained from scratch."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial

from pretrained_cases import time_photo_prediction
from timing import PERSID_COMMAND, TimedRun, run_timed_command, time_training

OLD_CHECKOUT = "the older checkout"


@cache
def train_fusion(context):
    """Train `fusion` on brno31 once, and return the run directory and the timed run."""
    run_directory = context.generate_path()
    return run_directory, context.train_on_brno(run_directory=run_directory)


@cache
def train_fusion_on_crops(context, cwd):
    """Train `fusion` on the orl crops once in `cwd`, and return the run directory."""
    run_directory = context.generate_path()
    overrides = ["dataset=folder", f"dataset.root={context.workloads.face_crops}", "protocol=all"]
    overrides += ["report=false", f"hydra.run.dir={run_directory}"]
    run_timed_command(*PERSID_COMMAND, "train", *overrides, cwd=cwd)
    return run_directory


def time_fusion_prediction(context, run_directory, training_run, cwd=None):
    """Time `predict` on brno31. The accuracy is the held-out accuracy of `training_run`."""
    arguments = run_directory, context.brno_directory, "--format", "csv"
    run = run_timed_command(*PERSID_COMMAND, "predict", *arguments, cwd=cwd)
    return replace(run, metrics=training_run.metrics)


def benchmark_cascade(context):
    """Compare prediction through the cascade detector with the older checkout."""
    photos = context.workloads.cluttered_photos
    runs = [
        time_photo_prediction(train_fusion_on_crops(context, cwd), photos, cwd)
        for cwd in (None, context.args.old)
    ]
    yield "`fusion`, 40 whole photos with the cascade", OLD_CHECKOUT, *runs


def benchmark_old_checkout(context):
    """Compare training `fusion`, and predicting with it, with the older checkout."""
    checkouts = None, context.args.old
    run_directories = {cwd: context.generate_path() for cwd in checkouts}
    training_runs = [
        context.train_on_brno(run_directory=run_directories[cwd], cwd=cwd) for cwd in checkouts
    ]
    yield "`fusion`, training on 186 pairs", OLD_CHECKOUT, *training_runs
    runs = [
        time_fusion_prediction(context, run_directories[cwd], training_run, cwd)
        for cwd, training_run in zip(checkouts, training_runs, strict=True)
    ]
    yield "`fusion`, predicting 248 pairs", OLD_CHECKOUT, *runs


def benchmark_old_presets(context):
    """Compare `brno_svm` and `brno_gmm` with the older checkout."""
    checkouts = None, context.args.old
    for name in ("brno_svm", "brno_gmm"):
        runs = [context.train_on_brno(f"experiment={name}", cwd=cwd) for cwd in checkouts]
        yield f"`{name}`", OLD_CHECKOUT, *runs


def benchmark_svm(context):
    """Compare `brno_svm` with scikit-learn."""
    run = context.train_on_brno("experiment=brno_svm")
    baseline = context.run_baseline("linear_svc.py", context.brno_directory)
    yield "`brno_svm`", "`LinearSVC`", run, baseline


def benchmark_gmm(context, repeat_count=1):
    """Compare `repeat_count` repeats of `brno_gmm` with librosa and scikit-learn."""
    run = context.train_on_brno("experiment=brno_gmm", f"repeats={repeat_count}")
    baseline = context.run_baseline("librosa_gmm.py", context.brno_directory, repeat_count)
    yield f"`brno_gmm repeats={repeat_count}`", "librosa, scikit-learn", run, baseline


def benchmark_fusion_prediction(context):
    """Compare `fusion` with dlib and Resemblyzer."""
    templates_path = context.scratch_directory / "pairs.npz"
    script = "dlib_resemblyzer.py", context.brno_directory, templates_path
    if not templates_path.exists():
        context.run_baseline(*script, "enroll")
    baseline = context.run_baseline(*script, "predict")
    run = time_fusion_prediction(context, *train_fusion(context))
    yield "`fusion`, predicting 248 pairs", "dlib, Resemblyzer", run, baseline


def benchmark_listening(context):
    """Compare `listen` with `fusion`, on one core, with the duration of the audio."""
    arguments = "listen", train_fusion(context)[0], "-"
    with (context.workloads.meeting / "10.raw").open("rb") as stdin:
        run = run_timed_command(*PERSID_COMMAND, *arguments, stdin=stdin, is_single_core=True)
    yield "`listen` with `fusion`, on one core", "real time", run, TimedRun(600, 0, 0, "")


def benchmark_concurrent_training(context):
    """Compare two concurrent `voice_mlp` runs with the same runs in sequence."""

    def time_two_runs(worker_count):
        start_time = time.perf_counter()
        with ThreadPoolExecutor(worker_count) as pool:
            runs = list(pool.map(context.train_on_brno, ["model=voice_mlp"] * 2))
        seconds = time.perf_counter() - start_time
        return replace(runs[0], seconds=seconds, cpu_seconds=sum(run.cpu_seconds for run in runs))

    yield "two concurrent `voice_mlp` runs", "sequential runs", time_two_runs(2), time_two_runs(1)


def benchmark_mlp(context):
    """Compare `stanford_mlp` with librosa and Keras."""
    corpus_directory, epochs = context.workloads.corpora / "libri17", context.args.mlp_epochs
    overrides = ["experiment=stanford_mlp", "dataset=folder", f"dataset.root={corpus_directory}"]
    overrides += [f"model.epochs={epochs}", "save_model=false"]  # Saving would fit a second time.
    run = time_training(context.generate_path(), *overrides, metric="window_accuracy")
    baseline = context.run_baseline("keras_mlp.py", corpus_directory, epochs)
    yield f"`stanford_mlp`, {epochs} epochs", "librosa, Keras", run, baseline


def benchmark_cnn(context):
    """Compare `brno_cnn` and `face_cnn` with Keras."""
    epochs = context.args.cnn_epochs
    run = context.train_on_brno("experiment=brno_cnn", f"model.epochs={epochs}")
    baseline = context.run_baseline("keras_cnn.py", context.brno_directory, epochs)
    yield f"`brno_cnn`, {epochs} epochs", "Keras", run, baseline
    yield "`face_cnn`", "that Keras run", context.train_on_brno("model=face_cnn"), baseline


CASES_REQUIRING_OLD_CHECKOUT = {"cascade", "before", "before_presets"}
CASES = {
    "cascade": benchmark_cascade,
    "before": benchmark_old_checkout,
    "before_presets": benchmark_old_presets,
    "svm": benchmark_svm,
    "gmm": benchmark_gmm,
    "predict": benchmark_fusion_prediction,
    "listen": benchmark_listening,
    "concurrent": benchmark_concurrent_training,
    "mlp": benchmark_mlp,
    "cnn": benchmark_cnn,
    "gmm10": partial(benchmark_gmm, repeat_count=10),
}
