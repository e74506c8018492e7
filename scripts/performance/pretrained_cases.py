"""The benchmark cases for the pretrained networks."""

import csv
import json
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
from timing import PERSID_COMMAND, TimedRun, run_timed_command
from workloads import link_files

from persid.core.sample import SAMPLE_RATE
from persid.onnx_models.weights import CAMPPLUS, SFACE, YUNET, fetch_weights


@cache
def fetch_baseline_weights():
    """Return the directory of the three networks that the baselines load."""
    paths = [fetch_weights(file.sha256) for file in (YUNET, SFACE, CAMPPLUS)]
    return paths[0].parent


def benchmark_startup(context):
    """Compare short commands with importing torch."""
    torch_import = run_timed_command(sys.executable, "-c", "import torch")
    workloads = context.workloads
    photo, recording = workloads.lfw_paths[60], min(workloads.speech_hour.glob("*/*"))
    for task, arguments in {
        "`--help`": ["--help"],
        "`predict`, one photo": ["predict", context.face_model, photo],
        "`predict`, one recording": ["predict", context.voice_model, recording],
        "`new`, 60 photos": ["new", context.generate_path(), workloads.enrollment_photos],
    }.items():
        yield task, "`import torch`", run_timed_command(*PERSID_COMMAND, *arguments), torch_import


def time_photo_prediction(model_path, photo_directory, cwd=None):
    """Time `predict` on `photo_directory`. A photo is correct if any face ranks its person first.

    No threshold is applied, because each tool's threshold admits a different impostor rate.
    """
    options = "--closed-set", "--format", "csv"
    run = run_timed_command(
        *PERSID_COMMAND, "predict", model_path, photo_directory, *options, cwd=cwd
    )
    rows = csv.DictReader(run.stdout.splitlines())
    predictions = [(row["sample"], row.get("people", row["person"]).split(";")) for row in rows]
    run.metrics["accuracy"] = _compute_accuracy(predictions)
    return run


def _compute_accuracy(predictions):
    return np.mean(
        [Path(path).stem.rpartition("-")[0] in map(str.strip, names) for path, names in predictions]
    )


def benchmark_photos(context, size, photo_count, baseline_name):
    """Compare `predict` on `photo_count` photos of `size` with OpenCV or dlib."""
    directory = link_files(
        context.generate_path(), context.workloads.list_probes(size, photo_count)
    )
    is_opencv = baseline_name == "OpenCV"
    script = ["opencv_faces.py", fetch_baseline_weights()] if is_opencv else ["dlib_faces.py"]
    if not (templates_path := context.scratch_directory / f"{baseline_name}.npz").exists():
        context.run_baseline(*script, templates_path, "enroll", context.workloads.enrollment_photos)
    run = time_photo_prediction(context.face_model, directory)
    baseline = context.run_baseline(*script, templates_path, "predict", directory)
    rows = csv.reader(baseline.stdout.splitlines())
    baseline.metrics["accuracy"] = _compute_accuracy([(row[0], row[1:]) for row in rows])
    description = "small photos" if size == "small" else "photos of 12 megapixels"
    yield f"`predict`, {photo_count:,} {description}", baseline_name, run, baseline


def benchmark_video(context):
    """Compare `predict` on 1080p video with the video's duration."""
    directory = context.workloads.video
    run = run_timed_command(*PERSID_COMMAND, "predict", context.face_model, directory / "1080p.mp4")
    seconds = json.loads((directory / "seconds.json").read_text(encoding="utf-8"))
    yield "`predict`, 1080p video", "real time", run, TimedRun(seconds, 0, 0, "")


def benchmark_speech_embedding(context):
    """Compare `embed` with eager torch. Accuracy is that of the nearest neighbor's speaker."""
    paths = context.generate_path(".npz"), context.generate_path(".npz")
    speech_directory = context.workloads.speech_hour
    run = run_timed_command(*PERSID_COMMAND, "embed", speech_directory, "-o", paths[0])
    arguments = fetch_baseline_weights(), speech_directory, paths[1]
    baseline = context.run_baseline("eager_campplus.py", *arguments, python=sys.executable)
    for timed_run, arrays in zip((run, baseline), map(np.load, paths), strict=True):
        speakers = np.array([Path(name).parent.name for name in arrays["voice_files"]])
        embeddings = arrays["voice_embeddings"]
        cosines = embeddings @ embeddings.T - 2 * np.eye(len(speakers))
        timed_run.metrics["accuracy"] = np.mean(speakers[cosines.argmax(1)] == speakers)
    yield "`embed`, an hour of speech", "CAM++ in eager torch", run, baseline


def benchmark_diarization(context):
    """Compare `diarize` with senko. Accuracy is 1 minus the diarization error rate."""
    from conversations import Conversation, count_diarization_errors

    directory = context.workloads.meeting
    paths = context.generate_path(".rttm"), context.generate_path(".rttm")
    run = run_timed_command(*PERSID_COMMAND, "diarize", directory / "10.wav", "-o", paths[0])
    baseline = context.run_baseline("senko_diarization.py", directory / "10.wav", paths[1])
    reference_turns = json.loads((directory / "turns.json").read_text(encoding="utf-8"))
    meeting = Conversation(
        np.broadcast_to(0, 600 * SAMPLE_RATE), list(map(tuple, reference_turns)), {}
    )
    for timed_run, path in zip((run, baseline), paths, strict=True):
        rows = map(str.split, path.read_text(encoding="utf-8").splitlines())
        turns = [(float(row[3]), float(row[3]) + float(row[4]), row[7]) for row in rows]
        speech, missed_speech, confused_speech, *_ = count_diarization_errors(meeting, turns)
        timed_run.metrics["accuracy"] = 1 - (missed_speech + confused_speech) / speech
    yield "`diarize`, ten minutes", "senko", run, baseline


CASES = {
    "start": benchmark_startup,
    "small": partial(benchmark_photos, size="small", photo_count=3000, baseline_name="OpenCV"),
    "large": partial(benchmark_photos, size="large", photo_count=200, baseline_name="OpenCV"),
    "dlib": partial(benchmark_photos, size="small", photo_count=200, baseline_name="dlib"),
    "video": benchmark_video,
    "speech": benchmark_speech_embedding,
    "diarize": benchmark_diarization,
}
