"""Tests of video frame sampling."""

from fractions import Fraction
from itertools import pairwise

import av
import numpy as np
import pytest
from file_writers import write_video
from hypothesis import given, settings
from hypothesis import strategies as st

from persid.core.errors import UnreadableFileError
from persid.media import video
from persid.media.video import sample_frames


def create_numbered_frames(frame_count):
    """Return frames whose gray level encodes their index."""
    return [np.full((32, 48, 3), 20 + 5 * index, np.uint8) for index in range(frame_count)]


def read_frame_index(frame):
    return round((frame.to_rgb(64).mean() - 20) / 5)


def write_uniform_yuv_video(path, yuv, **color_tags):
    """Write a lossless video of one color, given as 8-bit planes, that is rotated by 90°."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 4, {"qp": "0"}, width=48, height=32)
        stream.codec_context.pix_fmt = "yuv444p"
        stream.set_display_rotation(90)
        planes = np.tile(np.uint8(yuv)[:, None, None], (1, 32, 48))
        frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
        for name, value in color_tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


def read_first_color(path):
    pixels = next(sample_frames(path, 4)).to_rgb(64)
    assert pixels.shape[0] / pixels.shape[1] == 48 / 32  # The rotation survives the conversion.
    return pixels.mean((0, 1))


@settings(max_examples=15)
@given(st.lists(st.sampled_from([10, 40, 90, 250, 1700]), min_size=2, max_size=40))
def test_sample_frames_yields_frame_displayed_at_each_tick(tmp_path_factory, intervals_ms):
    times = np.cumsum([0, *intervals_ms]) / 1000
    path = tmp_path_factory.mktemp("video") / "a.mkv"
    options = {"x264-params": "bframes=3:b-adapt=0"}
    frames = list(
        sample_frames(write_video(path, create_numbered_frames(len(times)), times, **options), 4)
    )
    assert all(previous_frame.end == frame.start for previous_frame, frame in pairwise(frames))
    for tick in np.arange(0, times[-1], 0.25):
        [displayed_frame] = [frame for frame in frames if frame.start <= tick < frame.end]
        assert read_frame_index(displayed_frame) == np.searchsorted(times, tick + 1e-6) - 1
    assert len({read_frame_index(frame) for frame in frames}) == len(frames)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_to_rgb_applies_display_matrix(tmp_path, degrees, mirrored):
    stored_pixels = np.zeros((32, 48, 3), np.uint8)
    stored_pixels[:16, :16] = 255
    path = write_video(
        tmp_path / "a.mp4",
        [stored_pixels] * 2,
        prepare_stream=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    expected = np.rot90(stored_pixels, degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.array_equal(next(sample_frames(path, 4)).to_rgb(64) > 128, expected > 128)


def test_to_rgb_makes_anamorphic_pixels_square(tmp_path):
    def set_aspect_ratio(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    path = write_video(
        tmp_path / "a.mp4", create_numbered_frames(2), prepare_stream=set_aspect_ratio
    )
    frame = next(sample_frames(path, 4))
    assert (frame.to_rgb(640).shape, frame.to_rgb(32).shape) == ((32, 64, 3), (16, 32, 3))


def test_to_rgb_converts_ycgco(tmp_path):
    red, green, blue = 200, 120, 40
    ycgco = (red + 2 * green + blue) / 4, 128 + (2 * green - red - blue) / 4, 128 + (red - blue) / 2
    path = write_uniform_yuv_video(tmp_path / "a.mp4", ycgco, colorspace=8, color_range=2)
    assert read_first_color(path) == pytest.approx([red, green, blue], abs=4)


@pytest.mark.parametrize("colorspace", [3, 10])
def test_to_rgb_substitutes_similar_color_matrix(tmp_path, colorspace):
    path = write_uniform_yuv_video(tmp_path / "a.mp4", (126, 128, 128), colorspace=colorspace)
    assert read_first_color(path) == pytest.approx([128] * 3, abs=2)


def test_to_rgb_error_names_file_with_unsupported_color_matrix(tmp_path):
    path = write_uniform_yuv_video(tmp_path / "a.mp4", (126, 128, 128), colorspace=14)
    with pytest.raises(UnreadableFileError, match=r"a\.mp4: cannot convert its color format"):
        read_first_color(path)


def test_to_rgb_tone_maps_pq(tmp_path):
    tags = {"colorspace": 9, "color_primaries": 9, "color_trc": 16}
    path = write_uniform_yuv_video(tmp_path / "a.mp4", (70, 128, 128), **tags)
    # The code value is 63 of 255 as SDR, but PQ defines it as a shadow of only 5 cd/m².
    assert (read_first_color(path) < 50).all()


def test_sample_frames_continues_timeline_of_concatenated_streams(tmp_path):
    path = write_video(tmp_path / "a.ts", create_numbered_frames(30))
    path.write_bytes(2 * path.read_bytes())
    frames = list(sample_frames(path, 1))
    assert [read_frame_index(frame) for frame in frames][:6] == [0, 10, 20, 0, 10, 20]
    assert frames[-1].end == pytest.approx(6, abs=0.11)


def test_sample_frames_rejects_long_truncated_and_oversized_video(tmp_path, monkeypatch):
    long_path = write_video(tmp_path / "long.mkv", create_numbered_frames(2), [0, 5 * 3600])
    with pytest.raises(UnreadableFileError, match="limit of 4 hours"):
        next(sample_frames(long_path, 4))
    noise = np.random.default_rng(0).integers(0, 256, (20, 32, 48, 3), np.uint8)
    path = write_video(tmp_path / "truncated.mkv", noise)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UnreadableFileError, match="truncated"):
        list(sample_frames(path, 4))
    monkeypatch.setattr(video, "MAX_FRAME_PIXELS", 1000)
    with pytest.raises(UnreadableFileError, match="48×32 frames exceed the limit"):
        next(sample_frames(path, 4))
