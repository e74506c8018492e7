"""Tests that unreadable, truncated and oversized files are reported with their cause."""

import io
import os
import re
import struct
import subprocess
import sys
import zlib

import av
import numpy as np
import pytest
import soundfile
from file_writers import (
    COLOR_WRITERS,
    DISTORTING_WRITERS,
    LOSSLESS_WRITERS,
    LOSSY_WRITERS,
    write_gray_frames,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from persid.core.cache import Cache
from persid.core.errors import UnreadableFileError
from persid.core.sample import SAMPLE_RATE, Modality
from persid.data.demo import Demo
from persid.data.discovery import find_samples
from persid.detection.detectors import Detectors
from persid.detection.preprocessing import preprocess_samples
from persid.media.audio import load_audio, stream_audio
from persid.media.face_crops import load_faces
from persid.media.media_type import detect_modality
from persid.media.resampling import concatenate_blocks

SAMPLE = next(Demo(seconds=2).generate_samples())
AUDIO_WRITERS = LOSSLESS_WRITERS | LOSSY_WRITERS | DISTORTING_WRITERS
FORMS_WITH_DETECTABLE_TRUNCATION = [
    *("plain.png", "plain.jpg", "plain.bmp", "plain.gif", "plain.webp", "plain.avif", "plain.heic"),
    *("lzw.tiff", "plain.wav", "plain.flac", "plain.aiff", "sphere.wav", "rf64.wav", "plain.opus"),
    *("vorbis.ogg", "plain.mp3", "plain.m4a", "plain.webm", "video.mp4", "video.mkv"),
    *("plain.w64", "plain.au", "plain.caf", "plain.wma", "video.avi", "plain.flv"),
    *("plain.jxl", "plain.psd", "float-rgb.tif"),
]
PLAYLISTS = {
    "hls": "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n",
    "concat": "ffconcat version 1.0\nfile {}\n",
    "pls": "[playlist]\nFile1={}\n",
}
RESOURCE_LIMITED_SCRIPT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from persid.core.cache import Cache
from persid.data.discovery import find_samples
from persid.detection.preprocessing import preprocess_samples
print(*preprocess_samples(find_samples(sys.argv[1:]), Cache()).errors, sep="\\n")
print(sorted({"skimage", "scipy", "torch"} & set(sys.modules)))
"""


def write_form(directory, name):
    if name in AUDIO_WRITERS:
        AUDIO_WRITERS[name](SAMPLE.voice.array, directory / name)
    else:
        COLOR_WRITERS[name](Image.fromarray(SAMPLE.face.array), directory / name)
    return directory / name


def truncate_file(path, fraction):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    return path


def get_error_cause(path):
    modality = detect_modality(path) or Modality.VOICE
    samples = [sample.select_modality(modality) for sample in find_samples([path])]
    preprocessing_result = preprocess_samples(samples, Cache())
    assert not preprocessing_result.samples
    [error] = preprocessing_result.errors
    assert error.name == str(path)
    return error.cause


def create_png_with_declared_size(size):
    file = io.BytesIO()
    Image.new("RGB", (8, 8)).save(file, "PNG")
    content = file.getvalue()
    header = b"IHDR" + struct.pack(">II", size, size) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize("name", FORMS_WITH_DETECTABLE_TRUNCATION)
def test_preprocessing_reports_truncated_file(tmp_path, name):
    assert "truncated" in get_error_cause(truncate_file(write_form(tmp_path, name), 0.6))


@pytest.mark.parametrize("name", ["plain.wav", "plain.flac", "plain.aiff", "sphere.wav"])
def test_preprocessing_detects_one_percent_truncation_of_sample_exact_format(tmp_path, name):
    assert "truncated" in get_error_cause(truncate_file(write_form(tmp_path, name), 0.99))


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.jpg", b"", "empty"),
        ("a.wav", b"", "empty"),
        ("a.jpg", b"<html>Not found</html>", "known format"),
        ("a.mp3", b"<html>Not found</html>", "known format"),
        ("a.txt", b"hello", "known format"),
        ("a.png", b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "known format"),
        ("a.wav", b"RIFF\x24\0\0\0WAVE", "truncated"),
        ("a.xcf", b"gimp xcf v011\0", "convert it to JPEG"),
        ("a.cr3", b"\0\0\0\x18ftypcrx " + bytes(99), "camera RAW"),
        (
            "a.jxl",
            b"\xff\x0a" + (0b1_11110 | 1 << 32 | 1 << 33).to_bytes(12, "little"),
            "megapixels",
        ),
    ],
)
def test_preprocessing_reports_undecodable_file(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert expected in get_error_cause(tmp_path / name)


def test_preprocessing_reports_missing_empty_and_non_finite_audio(tmp_path):
    assert "no such file" in get_error_cause(tmp_path / "absent.jpg")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), SAMPLE_RATE)
    assert "empty" in get_error_cause(tmp_path / "empty.wav")
    soundfile.write(tmp_path / "nan.wav", np.full(99, np.nan), SAMPLE_RATE, "FLOAT")
    assert "finite" in get_error_cause(tmp_path / "nan.wav")


def test_stream_audio_rejects_video_without_audio(tmp_path):
    with av.open(tmp_path / "mute.mp4", "w") as container:
        write_gray_frames(container, 2)
    with pytest.raises(UnreadableFileError, match=r"no .*(sound|audio) (track|stream)"):
        next(stream_audio(tmp_path / "mute.mp4"))


@pytest.mark.parametrize("declared_size", [0, 2**30 - 1, 2_000_000_000, 0x7FFFF000, 2**32 - 1])
def test_stream_audio_ignores_placeholder_length_of_streamed_wav(tmp_path, declared_size):
    content = bytearray(write_form(tmp_path, "plain.wav").read_bytes())
    struct.pack_into("<I", content, 4, min(declared_size + 36, 2**32 - 1))
    struct.pack_into("<I", content, 40, declared_size)
    (tmp_path / "b.wav").write_bytes(content)
    assert np.array_equal(concatenate_blocks(stream_audio(tmp_path / "b.wav")), SAMPLE.voice.array)


def test_preprocessing_reports_unsupported_sphere_coding_with_remedy(tmp_path):
    content = write_form(tmp_path, "mu-law.sph").read_bytes()
    header = content[:1024].replace(b"-s4 ulaw", b"-s27 ulaw,embedded-shorten-v2.00")[:1024]
    (tmp_path / "a.sph").write_bytes(header + content[1024:])
    assert re.search("ulaw,embedded-shorten.*sph2pipe", get_error_cause(tmp_path / "a.sph"))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="requires named pipes")
def test_preprocessing_rejects_named_pipe_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "a.wav")
    assert "not a regular file" in get_error_cause(tmp_path / "a.wav")


def test_preprocessing_keeps_other_files_and_readable_source_of_pair(tmp_path):
    write_form(tmp_path, "plain.wav")
    write_form(tmp_path, "exif6.jpg")
    (tmp_path / "plain.png").write_bytes(b"")
    preprocessing_result = preprocess_samples(find_samples([tmp_path]), Cache())
    assert [(sample.name, bool(sample.face)) for sample in preprocessing_result.samples] == [
        ("exif6", True),
        ("plain", False),
    ]
    assert [error.name for error in preprocessing_result.errors] == [str(tmp_path / "plain.png")]


@pytest.mark.parametrize("name", ["list.m3u8", "list.mp3", "list.mp4"])
@pytest.mark.parametrize("playlist_format", PLAYLISTS)
def test_preprocessing_rejects_playlist(tmp_path, monkeypatch, playlist_format, name):
    monkeypatch.chdir(tmp_path)
    entry_name = write_form(tmp_path, "plain.mp3").name
    (tmp_path / name).write_text(PLAYLISTS[playlist_format].format(entry_name))
    assert "playlist" in get_error_cause(tmp_path / name)


@pytest.fixture(scope="module")
def valid_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corruption")
    return [write_form(directory, name) for name in FORMS_WITH_DETECTABLE_TRUNCATION]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=6))
def test_preprocessing_of_corrupt_header_gives_error_or_finite_arrays(valid_paths, mutations):
    for valid_path in valid_paths:
        content = bytearray(valid_path.read_bytes())
        for offset, value in mutations:
            content[offset] = value
        path = valid_path.with_name(f"corrupt{valid_path.suffix}")
        path.write_bytes(content)
        cache = Cache()
        preprocessing_result = preprocess_samples(
            find_samples([path]), cache, Detectors(detect_faces=False)
        )
        assert preprocessing_result.samples or preprocessing_result.errors
        for sample in preprocessing_result.samples:
            if sample.face:
                assert load_faces([sample.face], 8, cache).shape == (1, 3, 8, 8)
            else:
                assert np.isfinite(load_audio(sample.voice, cache)).all()


@pytest.mark.skipif(sys.platform != "linux", reason="requires Linux resource limits")
def test_preprocessing_rejects_oversized_input_within_resource_limits(tmp_path):
    (tmp_path / "1.png").write_bytes(create_png_with_declared_size(15_000))
    (tmp_path / "2.png").write_bytes(create_png_with_declared_size(100_000))
    soundfile.write(tmp_path / "3.wav", np.zeros(SAMPLE_RATE), SAMPLE_RATE)
    with (tmp_path / "3.wav").open("r+b") as file:  # A sparse file of five hours.
        file.seek(40)
        file.write(struct.pack("<I", 5 * 3600 * 2 * SAMPLE_RATE))
        file.truncate(44 + 5 * 3600 * 2 * SAMPLE_RATE)
    soundfile.write(tmp_path / "4.wav", np.zeros(100_000), 1)
    write_form(tmp_path, "plain.png")
    process = subprocess.run(
        [sys.executable, "-c", RESOURCE_LIMITED_SCRIPT, tmp_path],
        capture_output=True,
        text=True,
        check=True,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    *errors, heavy_imports = process.stdout.splitlines()
    expected = ["210 megapixels", "210 megapixels", "limit of 4 hours", " 1 Hz"]
    assert [phrase in line for phrase, line in zip(expected, errors, strict=True)] == [True] * 4
    assert heavy_imports == "[]"
    assert not process.stderr


def test_preprocessing_rejects_timestamp_gap_beyond_duration_limit(tmp_path):
    file = io.BytesIO()
    with av.open(file, "w", "matroska", {"live": "1"}) as container:
        stream = container.add_stream("pcm_s16le", rate=SAMPLE_RATE, layout="mono")
        for start in (0, 10**6 * SAMPLE_RATE):
            frame = av.AudioFrame.from_ndarray(np.ones((1, 1600), np.int16), "s16", "mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, start
            container.mux(stream.encode(frame))
    (tmp_path / "a.mka").write_bytes(file.getvalue())
    assert "limit of 4 hours" in get_error_cause(tmp_path / "a.mka")
