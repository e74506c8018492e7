"""Tests of media type detection."""

import subprocess
import sys
import zipfile

import av
import numpy as np
from file_writers import LOSSY_WRITERS, write_audio_stream, write_video
from PIL import Image

from persid.core.sample import SAMPLE_RATE, Modality
from persid.data.demo import Demo
from persid.media.media_type import detect_modality, probe_video

SAMPLE = next(Demo(seconds=1).generate_samples())
PIXELS, WAVEFORM = SAMPLE.face.array, SAMPLE.voice.array


def test_detect_modality_ignores_non_media_files(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    (tmp_path / "index.ts").write_text("export const a = 1;\n")
    (tmp_path / "plan").write_text("P1 is the first priority\n")
    (tmp_path / "wide.txt").write_text("notes " * 500, encoding="utf-16")
    np.savez(tmp_path / "arrays.npz", np.random.default_rng(0).normal(size=20_000))
    with zipfile.ZipFile(tmp_path / "letter.docx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("text", np.random.default_rng(0).bytes(100_000))
    modalities = {path.name: detect_modality(path) for path in tmp_path.iterdir()}
    assert {name: modality for name, modality in modalities.items() if modality} == {
        "a.png": Modality.FACE
    }


def test_probe_video_distinguishes_video_from_audio_with_cover_art(tmp_path):
    assert probe_video(
        write_video(tmp_path / "talking.mp4", [PIXELS] * 3, audio=WAVEFORM)
    ).has_audio
    assert not probe_video(write_video(tmp_path / "silent.mkv", [PIXELS] * 3)).has_audio
    LOSSY_WRITERS["plain.webm"](WAVEFORM, tmp_path / "call.webm")
    with av.open(tmp_path / "album.mp4", "w") as container:
        cover_stream = container.add_stream("mjpeg", width=80, height=80, pix_fmt="yuvj420p")
        cover_stream.disposition = av.stream.Disposition.attached_pic
        audio_stream = container.add_stream("aac", SAMPLE_RATE, layout="mono")
        container.mux(
            cover_stream.encode(av.VideoFrame.from_ndarray(PIXELS, "rgb24"))
            + cover_stream.encode(None)
        )
        write_audio_stream(container, audio_stream, WAVEFORM)
    for path in (tmp_path / "call.webm", tmp_path / "album.mp4"):
        assert (detect_modality(path), probe_video(path)) == (Modality.VOICE, None)


def test_detect_modality_does_not_import_ffmpeg_for_images_and_text(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.jpg")
    (tmp_path / "a.json").write_text("{}")
    code = (
        "import sys; from persid.data.discovery import find_samples;"
        "find_samples(sys.argv[1:]); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    assert "PIL" in modules
    assert "av" not in modules
