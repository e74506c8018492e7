"""Tests of the conversion of Python inputs into sources."""

import gc
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from file_writers import create_soundfile_writer, write_video
from PIL import Image

from persid.core.cache import Cache
from persid.core.errors import PersidError
from persid.data.demo import Demo
from persid.data.discovery import find_samples
from persid.detection.preprocessing import preprocess_samples
from persid.media.sources import create_sample, create_source, resolve_input_path, spool_to_file

SAMPLE = next(Demo(seconds=1).generate_samples())
PIXELS, WAVEFORM = SAMPLE.face.array, SAMPLE.voice.array
FACE = Image.fromarray(PIXELS)


def list_modalities(samples):
    return {sample.name: (bool(sample.face), bool(sample.voice)) for sample in samples}


@pytest.mark.parametrize(
    "input_value",
    [
        FACE,
        FACE.convert("RGBA"),
        PIXELS,
        PIXELS / 255,
        PIXELS.astype(int),
        PIXELS.transpose(2, 0, 1),
    ],
)
def test_create_source_accepts_image_representations(input_value):
    assert np.array_equal(create_source(input_value).array, PIXELS)


@pytest.mark.parametrize(
    "input_value",
    [None, 3, {}, [], [[1], [1, 2]], np.full((20, 20), np.nan), np.zeros((2, 20, 20, 3)),
     np.zeros((9, 9, 9)), -np.ones((20, 20)), np.full(99, np.inf), (np.ones(99), 0), ("a", "b"),
     (np.ones(99), None), Image.new("RGB", (0, 0))],
)  # fmt: skip
def test_create_source_rejects_invalid_input(input_value):
    with pytest.raises(PersidError):
        create_source(input_value)


@pytest.mark.parametrize("input_type", [bytes, bytearray, io.BytesIO])
def test_create_sample_decodes_bytes_like_their_file(tmp_path, input_type):
    FACE.save(tmp_path / "a.jpg")
    create_soundfile_writer("FLAC")(WAVEFORM, tmp_path / "b.flac")
    write_video(tmp_path / "c.mp4", [PIXELS] * 3, audio=WAVEFORM)
    paths = sorted(tmp_path.iterdir())
    samples = [
        create_sample(input_type(path.read_bytes()), input_number)
        for input_number, path in enumerate(paths, 1)
    ]
    assert list_modalities(samples) == {
        "image-1": (True, False),
        "audio-2": (False, True),
        "video-3": (True, True),
    }
    actual, expected = (
        preprocess_samples(inputs, Cache()).samples
        for inputs in (samples[:2], find_samples(paths[:2]))
    )
    assert (actual[0].face.key, actual[1].voice.key) == (
        expected[0].face.key,
        expected[1].voice.key,
    )


def test_spooled_file_is_private_and_deleted_with_its_path():
    path = resolve_input_path(b"\0not media")
    location = Path(os.fspath(path))
    assert os.name != "posix" or path.stat().st_mode & 0o077 == 0
    [error] = preprocess_samples(find_samples([path]), Cache()).errors
    assert error.name.startswith("<bytes ")
    del path
    gc.collect()
    assert not location.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="requires files without a directory entry")
def test_spooled_file_does_not_survive_sigkill(tmp_path):
    code = (
        "import os, sys; from persid.media.sources import spool_to_file;"
        "path = spool_to_file(sys.stdin.buffer); print(path.read_text(), flush=True);"
        "os.kill(os.getpid(), 9)"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    process = subprocess.run(
        [sys.executable, "-c", code], input=b"content", env=environment, capture_output=True
    )
    assert (process.returncode, process.stdout) == (-9, b"content\n")
    assert [*tmp_path.iterdir()] == []


def test_spooled_files_pair_by_stem_only_within_group(tmp_path):
    FACE.save(tmp_path / "a.jpg")
    create_soundfile_writer()(WAVEFORM, tmp_path / "a.wav")
    paths = sorted(tmp_path.iterdir())
    grouped_sources = [
        spool_to_file(path.read_bytes(), f"../{path.name}", "upload") for path in paths
    ]
    assert list(map(str, grouped_sources)) == ["a.jpg", "a.wav"]
    assert list_modalities(find_samples(grouped_sources)) == {"a": (True, True)}
    assert len(find_samples([spool_to_file(path.read_bytes(), path.name) for path in paths])) == 2


def test_resolve_input_path_rejects_text_mode_file():
    with pytest.raises(PersidError, match="binary mode"):
        resolve_input_path(io.StringIO("text"))
