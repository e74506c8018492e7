"""Measure identification and face tracking on videos that are synthesized from lfw.

Usage: python scripts/accuracy/video_identification.py CORPORA/lfw WORK_DIRECTORY
"""

import argparse
from collections import Counter
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image

import persid

ENROLLED_PHOTO_COUNT = 3
MIN_OVERLAP_SECONDS = 0.3  # A track belongs to a shot if it overlaps the shot for longer.


class Shot(NamedTuple):
    """The time span of a shot and the people in it, with None for an impostor."""

    start: float
    end: float
    people: list[str | None]


def generate_shots(lfw_directory, generator, size, frame_rate):
    """Yield (people, frames) for shots of one or two moving photos from `lfw_directory`.

    Half of the shot boundaries keep the background and the positions, so only the faces change.
    """
    enrolled_photos = [
        (directory.name, path)
        for directory in sorted((lfw_directory / "people").iterdir())
        for path in list_photos(directory)[ENROLLED_PHOTO_COUNT:]
    ]
    impostors = [(None, path) for path in list_photos(lfw_directory / "strangers")]
    width, height = size
    background = None
    while True:
        if background is None or generator.random() < 0.5:
            colors = generator.integers(30, 220, (3, 4, 3), np.uint8)
            background = Image.fromarray(colors).resize(size, Image.Resampling.BICUBIC)
            face_count = int(generator.integers(1, 3))
            centers = [
                complex((index + 0.5) / face_count * width, height / 2)
                for index in range(face_count)
            ]
            photo_size = height * generator.uniform(0.35, 0.75)
        pools = [enrolled_photos if generator.random() < 0.8 else impostors for _ in centers]
        people, paths = zip(*[pool[generator.integers(len(pool))] for pool in pools], strict=True)
        phases = np.pi * np.arange(round(generator.uniform(1, 4) * frame_rate)) / frame_rate
        yield list(people), render_frames(paths, centers, photo_size, background, phases, generator)


def render_frames(paths, centers, photo_size, background, phases, generator):
    """Yield one frame for each of `phases` of a random sinusoidal motion of each photo."""
    images = [Image.open(path).convert("L") for path in paths]
    amplitudes = generator.uniform(-1, 1, (len(paths), 4))
    for phase in phases:
        frame = background.copy()
        motions = amplitudes * np.sin(phase)
        for image, center, (x, y, zoom, tilt) in zip(images, centers, motions, strict=True):
            size = round(photo_size * (1 + 0.15 * zoom))
            warped_image = image.rotate(12 * tilt, Image.Resampling.BILINEAR).resize((size, size))
            position = center + photo_size * complex(0.3 * x, 0.15 * y)
            frame.paste(
                warped_image, (round(position.real - size / 2), round(position.imag - size / 2))
            )
        yield frame


def list_photos(directory):
    """Return the files in `directory`, sorted by name."""
    return sorted(path for path in directory.iterdir() if path.is_file())


def assemble_video(
    path,
    lfw_directory,
    seconds,
    size,
    frame_rate,
    seed,
    noise_level=0,
    dissolve_seconds=0,
    **options,
):
    """Write at least `seconds` of H.264 video, and return its shots.

    `noise_level` is sensor noise in gray levels, which makes the encoder use its whole bit rate.
    A dissolve of `dissolve_seconds` precedes each later shot, and belongs to neither shot.
    """
    shots, frame_count, last_frame = [], 0, None
    noise_shape = size[1] + 99, size[0], 3
    noise = np.random.default_rng(seed).integers(0, noise_level + 1, noise_shape, np.uint8)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", frame_rate, {"preset": "veryfast", **options})
        stream.codec_context.width, stream.codec_context.height = size
        for people, frames in generate_shots(
            lfw_directory, np.random.default_rng(seed), size, frame_rate
        ):
            frames = list(frames)
            blend_count = round(dissolve_seconds * frame_rate) if shots else 0
            blends = [
                Image.blend(last_frame, frames[0], (index + 1) / (blend_count + 1))
                for index in range(blend_count)
            ]
            start, last_frame = (frame_count + blend_count) / frame_rate, frames[-1]
            for frame in (*blends, *frames):
                frame_noise = noise[frame_count * 37 % 99 :][: size[1]]
                pixels = np.minimum(frame, 255 - noise_level) + frame_noise
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
                frame_count += 1
            shots.append(Shot(start, frame_count / frame_rate, people))
            if frame_count >= seconds * frame_rate:
                break
        container.mux(stream.encode(None))
    return shots


def loop_video(input_path, output_path, min_seconds):
    """Remux `input_path` repeatedly up to at least `min_seconds`, and return the duration."""
    with av.open(output_path, "w") as output:
        output_stream, offset = None, Fraction(0)
        while offset < min_seconds:
            with av.open(input_path) as container:
                stream = container.streams.video[0]
                output_stream = output_stream or output.add_stream_from_template(stream)
                for packet in filter(lambda packet: packet.size, container.demux(stream)):
                    packet.pts += int(offset / stream.time_base)
                    packet.dts += int(offset / stream.time_base)
                    packet.stream = output_stream
                    output.mux(packet)
                offset += stream.duration * stream.time_base
    return float(offset)


def load_gallery(lfw_directory, work_directory):
    """Return a model of the lfw people, creating it in `work_directory` on first use."""
    model_path, manifest_path = work_directory / "model", work_directory / "people.csv"
    if not model_path.exists():
        rows = [
            f"{directory.name},{path.resolve()}"
            for directory in sorted((lfw_directory / "people").iterdir())
            for path in list_photos(directory)[:ENROLLED_PHOTO_COUNT]
        ]
        manifest_path.write_text("\n".join(["person,image", *rows]), encoding="utf-8")
        persid.new(model_path, manifest_path)
    return persid.load(model_path)


def is_in_shot(track, shot):
    """Return whether `track` overlaps `shot` by more than `MIN_OVERLAP_SECONDS`."""
    return min(track.end, shot.end) - max(track.start, shot.start) > MIN_OVERLAP_SECONDS


def count_outcomes(tracks, shots):
    """Count the correct and false identifications among the `tracks` of one video."""
    outcome_counts = Counter(tracks=len(tracks))
    outcome_counts["crossing"] = sum(
        sum(is_in_shot(track, shot) for shot in shots) > 1 for track in tracks
    )
    for shot in shots:
        names = {track.person for track in tracks if is_in_shot(track, shot) and track.person}
        outcome_counts["enrolled"] += sum(person is not None for person in shot.people)
        outcome_counts["identified"] += sum(person in names for person in shot.people)
        outcome_counts["impostors"] += shot.people.count(None)
        outcome_counts["false"] += len(names - set(shot.people))
    return outcome_counts


def main():
    """Synthesize the videos, run `predict` on each, and print the totals."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("lfw", type=Path)
    parser.add_argument(
        "work_directory", type=Path, help="the output directory of the videos and the model"
    )
    parser.add_argument("--videos", type=int, default=10, help="the number of 30 s videos")
    parser.add_argument("--dissolve", type=float, default=0, help="the seconds between two shots")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.work_directory.mkdir(parents=True, exist_ok=True)
    model, outcome_counts = load_gallery(args.lfw, args.work_directory), Counter()
    for seed in range(args.seed, args.seed + args.videos):
        path = args.work_directory / f"{seed}.mp4"
        shots = assemble_video(path, args.lfw, 30, (640, 360), 12, seed, 0, args.dissolve)
        [prediction] = model.predict(path)
        outcome_counts.update(count_outcomes(prediction.tracks, shots))
    print(
        f"appearances identified in their shot: {outcome_counts['identified']} "
        f"of {outcome_counts['enrolled']}"
    )
    print(
        f"false identifications: {outcome_counts['false']}, "
        f"with {outcome_counts['impostors']} impostors shown"
    )
    print(
        f"tracks that cross a shot boundary: {outcome_counts['crossing']} "
        f"of {outcome_counts['tracks']}"
    )


if __name__ == "__main__":
    main()
