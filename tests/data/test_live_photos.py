import av
import numpy as np
import pytest
from file_writers import write_video
from PIL import Image

from persid.data.discovery import find_samples


def create_scene(seed):
    tiles = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(tiles).resize((160, 120), Image.Resampling.BICUBIC)


def list_samples(directory):
    return [(sample.name, sample.face.path.suffix) for sample in find_samples([directory])]


@pytest.mark.parametrize(
    ("video_seed", "seconds", "is_clip"), [(0, 3, True), (1, 3, False), (0, 7, False)]
)
def test_find_samples_skips_only_a_short_video_of_the_same_scene(
    tmp_path, video_seed, seconds, is_clip
):
    create_scene(0).save(tmp_path / "IMG_1.jpg")
    write_video(
        tmp_path / "IMG_1.mov", [np.asarray(create_scene(video_seed))] * 2 * seconds, frame_rate=2
    )
    video_samples = [] if is_clip else [("IMG_1.mov", ".mov")]
    assert list_samples(tmp_path) == [("IMG_1", ".jpg"), *video_samples]


@pytest.mark.parametrize(("identifier", "sample_count"), [("5A1B-77", 1), ("9C2D-00", 2)])
def test_content_identifier_pairs_a_clip_with_its_photo(tmp_path, identifier, sample_count):
    exif = Image.Exif()
    exif[0x927C] = b"Apple iOS\0" + b"5A1B-77"
    create_scene(0).save(tmp_path / "IMG_1.jpg", exif=exif)
    with av.open(tmp_path / "IMG_1.mov", "w", options={"movflags": "use_metadata_tags"}) as video:
        video.metadata["com.apple.quicktime.content.identifier"] = identifier
        stream = video.add_stream("mpeg4", 1, width=160, height=120)
        for _ in range(2):
            video.mux(stream.encode(av.VideoFrame.from_image(create_scene(1))))
        video.mux(stream.encode(None))
    assert len(list_samples(tmp_path)) == sample_count
