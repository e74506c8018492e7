"""The benchmark's inputs. Each is generated from the corpora on first use, and then reused."""

import json
import shutil
import sys
from functools import cached_property, wraps
from itertools import chain, zip_longest
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

from persid.core.sample import SAMPLE_RATE

# This directory holds the input generators.
sys.path.append(str(Path(__file__).resolve().parents[1] / "accuracy"))


def cache_directory(generate_files):
    """Make `generate_files` a property: the directory that it fills, unless an earlier run did."""

    @wraps(generate_files)
    def get_directory(self):
        directory = self.work_directory / generate_files.__name__
        if not directory.exists():
            staging_directory = directory.with_suffix(".unfinished")
            shutil.rmtree(staging_directory, ignore_errors=True)
            staging_directory.mkdir(parents=True)
            # A separate process is used, because this one's peak memory counts for every child.
            process = get_context("fork").Process(
                target=generate_files, args=(self, staging_directory, np.random.default_rng(17))
            )
            process.start()
            process.join()
            if process.exitcode:
                sys.exit(f"generating {directory} failed")
            staging_directory.rename(directory)
        return directory

    return cached_property(get_directory)


def link_files(directory, paths):
    """Link each of `paths` into a subdirectory of `directory` that is named after its parent."""
    for path in paths:
        (directory / path.parent.name).mkdir(parents=True, exist_ok=True)
        (directory / path.parent.name / path.name).symlink_to(path)
    return directory


def interleave_files(corpus, pattern):
    """List every person's first file that matches `pattern`, then every second file, and so on."""
    people = (sorted(directory.glob(pattern)) for directory in sorted(corpus.iterdir()))
    return [path for path in chain(*zip_longest(*people)) if path]


class Workloads:
    """The input directories. A probe photo is named PERSON-INDEX.jpg."""

    def __init__(self, corpora, work_directory):
        self.corpora, self.work_directory = corpora.resolve(), work_directory.resolve()
        self.lfw_paths = interleave_files(self.corpora / "lfw/people", "*.jpg")

    def list_probes(self, size, photo_count):
        """Return the first `photo_count` probe photos of `size`, which is "small" or "large"."""
        paths = getattr(self, f"{size}_photos").iterdir()
        return [path for path in paths if int(path.stem.rpartition("-")[2]) < photo_count]

    @cache_directory
    def enrollment_photos(self, directory, _):
        """Link one photo each of sixty people of lfw into `directory`."""
        link_files(directory, self.lfw_paths[:60])

    @cache_directory
    def small_photos(self, directory, generator):
        """Write 3,000 distinct photos of those people, 250 pixels wide, to `directory`."""
        for name, photo in self._generate_probes(3000, generator):
            photo.save(directory / name, quality=90)

    @cache_directory
    def large_photos(self, directory, generator):
        """Write to `directory` 200 distinct 12-megapixel photos of those people, with noise."""
        from synthetic_scenes import render_clutter

        noise = generator.normal(0, 3, (3000, 4000, 1)).astype(np.int16)
        for name, photo in self._generate_probes(200, generator):
            size = int(generator.integers(1200, 2800))
            scene = render_clutter(generator).resize((4000, 3000))
            scene.paste(photo.resize((size, size)), (2000 - size // 2, 1500 - size // 2))
            pixels = (np.asarray(scene) + noise).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(directory / name, quality=90)

    def _generate_probes(self, photo_count, generator):
        paths = self.lfw_paths[60:]
        for index in range(photo_count):
            path = paths[index * 7 % len(paths)]
            photo = Image.open(path).convert("RGB")
            rotated_photo = photo.rotate(generator.uniform(-5, 5), Image.Resampling.BICUBIC)
            yield f"{path.parent.name}-{index}.jpg", rotated_photo

    @cache_directory
    def face_crops(self, directory, _):
        """Link six faces each of ten people of orl into `directory`."""
        people = (self.corpora / f"orl/s{person_number}" for person_number in range(1, 11))
        link_files(directory, [path for person in people for path in sorted(person.iterdir())[:6]])

    @cache_directory
    def cluttered_photos(self, directory, generator):
        """Paste each of those people's other 40 faces into a 2-megapixel image in `directory`."""
        from synthetic_scenes import paste_face, render_clutter

        for person in sorted(self.face_crops.iterdir()):
            for path in sorted((self.corpora / "orl" / person.name).iterdir())[6:]:
                paste_face(Image.open(path), scene := render_clutter(generator), generator, 20)
                scene.save(directory / f"{person.name}-{path.stem}.jpg", quality=90)

    @cache_directory
    def speech_hour(self, directory, _):
        """Write an hour of libri17 as WAV files, in one subdirectory of `directory` per speaker."""
        remaining_samples = 3600 * SAMPLE_RATE
        for path in interleave_files(self.corpora / "libri17", "*.opus"):
            waveform = soundfile.read(path, dtype="float32")[0]
            (directory / path.parent.name).mkdir(exist_ok=True)
            soundfile.write(
                directory / path.parent.name / f"{path.stem}.wav", waveform, SAMPLE_RATE
            )
            if (remaining_samples := remaining_samples - len(waveform)) <= 0:
                break

    @cache_directory
    def meeting(self, directory, generator):
        """Write to `directory` 10.wav, ten minutes of six brno31 speakers, and its first minute.

        Each is also written as raw PCM.
        """
        from conversations import assemble_meeting, load_voices

        meeting = assemble_meeting(load_voices(self.corpora / "brno31"), generator, 200)
        for minutes in (1, 10):
            waveform = meeting.audio[: minutes * 60 * SAMPLE_RATE]
            for suffix in ("wav", "raw"):
                soundfile.write(directory / f"{minutes}.{suffix}", waveform, SAMPLE_RATE, "PCM_16")
        turns = [turn for turn in meeting.turns if turn[0] < 600]
        (directory / "turns.json").write_text(json.dumps(turns), encoding="utf-8")
        link_files(directory / "hosts", [sample.voice.path for [sample] in meeting.hosts.values()])

    @cache_directory
    def video(self, directory, _):
        """Write `directory`/1080p.mp4: about a minute at 8 Mbit/s, with a cut every few seconds."""
        from video_identification import assemble_video, loop_video

        clip_path = directory / "clip.mp4"
        assemble_video(clip_path, self.corpora / "lfw", 6, (1920, 1080), 30, 0, 6, b="8000000")
        seconds = loop_video(clip_path, directory / "1080p.mp4", 60)
        (directory / "seconds.json").write_text(json.dumps(seconds), encoding="utf-8")
