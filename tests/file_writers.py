"""Writers for the file formats in which phones, recorders and editors save images and audio.

Each `*_WRITERS` table maps a file name to a `writer(content, path)`. The tests and
scripts/accuracy/file_formats.py share them.
"""

import io
from fractions import Fraction

import av
import imagecodecs
import numpy as np
import pillow_heif
import soundfile
import tifffile
from PIL import ExifTags, Image
from PIL.Image import Transpose
from scipy.signal import resample_poly

SAMPLE_RATE = 16_000
_INVALID_EXIF = b"Exif\0\0not a TIFF header"


def _create_pillow_writer(image_format, transform=lambda image: image, **options):
    return lambda image, path: transform(image).save(path, image_format, **options)


def _create_mode_writer(image_format, mode, **options):
    return _create_pillow_writer(image_format, lambda image: image.convert(mode), **options)


def _create_oriented_writer(image_format, orientation, transpose_method, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return _create_pillow_writer(
        image_format, lambda image: image.transpose(transpose_method), exif=exif, **options
    )


def _create_deep_gray_writer(image_format, scale, dtype):
    def convert_image(image):
        return Image.fromarray((np.asarray(image.convert("L"), float) * scale).astype(dtype))

    return _create_pillow_writer(image_format, convert_image)


def _create_deep_tiff_writer(scale, dtype, **options):
    def write_tiff(image, path):
        pixels = (np.asarray(image, float) * scale).astype(dtype)
        if options.get("planarconfig") == "separate":
            pixels = pixels.transpose(2, 0, 1)
        tifffile.imwrite(path, pixels, photometric="rgb", **options)

    return write_tiff


def _write_oriented_deep_tiff(image, path):
    write_tiff = _create_deep_tiff_writer(257, np.uint16, extratags=[(274, "H", 1, 6)])
    write_tiff(image.transpose(Transpose.ROTATE_90), path)


def _write_heic(image, path):
    pillow_heif.from_pillow(image).save(path, quality=90)


def _write_oriented_heic(image, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = image.transpose(Transpose.ROTATE_90)
    image.info["exif"] = exif.tobytes()
    pillow_heif.register_heif_opener()
    image.save(path, "HEIF", quality=90)


def _create_animation_writer(image_format, brightnesses):
    def write_animation(image, path):
        first_frame, *other_frames = (
            image.point(lambda level, gain=gain: level * gain) for gain in brightnesses
        )
        first_frame.save(path, image_format, save_all=True, append_images=other_frames, quality=95)

    return write_animation


def _create_jpeg_xl_writer(**options):
    return lambda image, path: path.write_bytes(
        imagecodecs.jpegxl_encode(np.asarray(image), **options)
    )


def _write_psd(image, path):
    dimensions = image.height.to_bytes(4) + image.width.to_bytes(4)
    header = b"8BPS\0\1" + bytes(6) + b"\0\3" + dimensions + b"\0\x08\0\3" + bytes(14)
    path.write_bytes(header + np.asarray(image).transpose(2, 0, 1).tobytes())


def write_dng(image, path, orientation=1):
    """Write `image` as RGGB sensor data, preceded by a black thumbnail as in a camera's file."""
    linear_pixels = (np.asarray(image) / 255) ** 2.2 * 65535
    rows, columns = np.indices(linear_pixels.shape[:2])
    mosaic = linear_pixels[rows, columns, rows % 2 + columns % 2].astype(np.uint16)
    main_tags = [(50706, "B", 4, (1, 4, 0, 0)), (274, "H", 1, orientation)]  # DNGVersion
    mosaic_tags = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]  # The CFA pattern.
    with tifffile.TiffWriter(path) as writer:
        thumbnail = np.zeros((16, 16, 3), np.uint8)
        writer.write(thumbnail, subfiletype=1, subifds=1, extratags=main_tags, metadata=None)
        writer.write(mosaic, photometric="cfa", extratags=mosaic_tags, metadata=None)


COLOR_WRITERS = {
    "plain.png": _create_pillow_writer("PNG"),
    "plain.bmp": _create_pillow_writer("BMP"),
    "plain.ppm": _create_pillow_writer("PPM"),
    "plain.jpg": _create_pillow_writer("JPEG", quality=90),
    "progressive.JPEG": _create_pillow_writer("JPEG", quality=90, progressive=True),
    "cmyk.jpg": _create_mode_writer("JPEG", "CMYK", quality=90),
    "cmyk.tif": _create_mode_writer("TIFF", "CMYK"),
    "lzw.tiff": _create_pillow_writer("TIFF", compression="tiff_lzw"),
    "12-bit-rgb.tif": _create_deep_tiff_writer(16, np.uint16),
    "16-bit-lzw-rgb.tif": _create_deep_tiff_writer(257, np.uint16, compression="lzw"),
    "planar-rgb.tif": _create_deep_tiff_writer(257, np.uint16, planarconfig="separate"),
    "float-rgb.tif": _create_deep_tiff_writer(1 / 255, np.float32),
    "palette.png": _create_pillow_writer("PNG", lambda image: image.quantize()),
    "alpha.png": _create_mode_writer("PNG", "RGBA"),
    "plain.gif": _create_pillow_writer("GIF"),
    "fade-out.gif": _create_animation_writer("GIF", (1, 0)),
    "fade-in.gif": _create_animation_writer("GIF", (0, 0.2, 1)),
    "fade-in.webp": _create_animation_writer("WEBP", (0, 0.2, 1)),
    "fade-in.png": _create_animation_writer("PNG", (0, 0.2, 1, 0)),
    "plain.webp": _create_pillow_writer("WEBP", quality=90),
    "plain.avif": _create_pillow_writer("AVIF", quality=90, speed=10),
    "plain.heic": _write_heic,
    "plain.jxl": _create_jpeg_xl_writer(distance=0.5),
    "container.jxl": _create_jpeg_xl_writer(lossless=True, usecontainer=True),
    "plain.psd": _write_psd,
    "plain.qoi": _create_pillow_writer("QOI"),
    "heic.jpg": _write_heic,
    "png.wav": _create_pillow_writer("PNG"),
    "subject01.happy": _create_pillow_writer("GIF"),
    "no-extension": _create_pillow_writer("JPEG", quality=90),
    "invalid-exif.jpg": _create_pillow_writer("JPEG", quality=90, exif=_INVALID_EXIF),
    "invalid-exif.png": _create_pillow_writer("PNG", exif=_INVALID_EXIF),
    "exif2.png": _create_oriented_writer("PNG", 2, Transpose.FLIP_LEFT_RIGHT),
    "exif3.jpg": _create_oriented_writer("JPEG", 3, Transpose.ROTATE_180, quality=90),
    "exif4.png": _create_oriented_writer("PNG", 4, Transpose.FLIP_TOP_BOTTOM),
    "exif5.png": _create_oriented_writer("PNG", 5, Transpose.TRANSPOSE),
    "exif6.jpg": _create_oriented_writer("JPEG", 6, Transpose.ROTATE_90, quality=90),
    "exif7.png": _create_oriented_writer("PNG", 7, Transpose.TRANSVERSE),
    "exif8.webp": _create_oriented_writer("WEBP", 8, Transpose.ROTATE_270, quality=90),
    "exif6.tif": _create_oriented_writer("TIFF", 6, Transpose.ROTATE_90),
    "exif6-16-bit.tif": _write_oriented_deep_tiff,
    "exif6.avif": _create_oriented_writer("AVIF", 6, Transpose.ROTATE_90, quality=90, speed=10),
    "exif6.heic": _write_oriented_heic,
    "double-size.png": _create_pillow_writer(
        "PNG", lambda image: image.resize((2 * image.width, 2 * image.height), Image.LANCZOS)
    ),
}
GRAY_WRITERS = {
    "gray.png": _create_mode_writer("PNG", "L"),
    "gray.pgm": _create_mode_writer("PPM", "L"),
    "gray-alpha.png": _create_mode_writer("PNG", "LA"),
    "16-bit.png": _create_deep_gray_writer("PNG", 257, np.uint16),
    "16-bit.pgm": _create_deep_gray_writer("PPM", 257, np.uint16),
    "16-bit.tif": _create_deep_gray_writer("TIFF", 257, ">u2"),
    "12-bit.png": _create_deep_gray_writer("PNG", 4095 / 255, np.uint16),
    "float.tif": _create_deep_gray_writer("TIFF", 1 / 255, np.float32),
}


def _resample_waveform(waveform, sample_rate):
    return resample_poly(waveform, sample_rate, SAMPLE_RATE, window=("kaiser", 8))


def create_soundfile_writer(
    audio_format="WAV",
    subtype="PCM_16",
    sample_rate=SAMPLE_RATE,
    transform=lambda waveform: waveform,
):
    """Return a libsndfile writer that resamples to `sample_rate` and then applies `transform`."""

    def write_file(waveform, path):
        soundfile.write(
            path,
            transform(_resample_waveform(waveform, sample_rate)),
            sample_rate,
            subtype,
            format=audio_format,
        )

    return write_file


def _create_upmixer(*gains):
    return lambda waveform: waveform[:, None] * gains


class _UnseekableBuffer(io.BytesIO):
    """An output in which a muxer cannot fill in the length afterward, as when a browser records."""

    def seekable(self):
        return False


def create_ffmpeg_writer(
    container_format,
    codec,
    sample_rate=48_000,
    layout="mono",
    video=False,
    live=False,
    delay=0.0,
    bit_rate=0,
    **options,
):
    """Return an FFmpeg writer. `live` streams the output; `delay` offsets the audio, in seconds."""

    def write_file(waveform, path):
        file = _UnseekableBuffer() if live else io.BytesIO()
        with av.open(file, "w", container_format, options) as container:
            stream = container.add_stream(codec, rate=sample_rate, layout=layout)
            stream.codec_context.bit_rate = bit_rate or (
                96_000 if sample_rate > SAMPLE_RATE else 48_000
            )
            if video:
                write_gray_frames(container, len(waveform) / SAMPLE_RATE + delay + 1)
            samples = _resample_waveform(waveform, sample_rate).astype(np.float32)
            planes = np.tile(samples, (av.AudioLayout(layout).nb_channels, 1))
            frame = av.AudioFrame.from_ndarray(planes, format="fltp", layout=layout)
            frame.sample_rate, frame.time_base = sample_rate, Fraction(1, sample_rate)
            frame.pts = round(delay * sample_rate)
            container.mux(stream.encode(frame) + stream.encode(None))
        path.write_bytes(file.getvalue())

    return write_file


def _append_trailer(writer, trailer):
    def write_file(waveform, path):
        writer(waveform, path)
        path.write_bytes(path.read_bytes() + trailer)

    return write_file


def write_gray_frames(container, seconds):
    """Add a small uniform video stream to `container`."""
    stream = container.add_stream("mpeg4", rate=2, width=32, height=32)
    for index in range(round(2 * seconds)):
        frame = av.VideoFrame.from_image(Image.new("RGB", (32, 32), "gray"))
        frame.pts = index
        container.mux(stream.encode(frame))
    container.mux(stream.encode(None))


def write_video(
    path, frames, times=None, frame_rate=10, audio=None, prepare_stream=None, **options
):
    """Write RGB arrays as H.264, at `frame_rate` or at `times`, with the waveform `audio`."""
    with av.open(path, "w") as container:
        stream = container.add_stream(
            "libx264", frame_rate, {"crf": "12", "preset": "veryfast", **options}
        )
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.time_base = Fraction(1, 1000)
        if audio is not None:
            audio_stream = container.add_stream("aac", SAMPLE_RATE, layout="mono")
        if prepare_stream:
            prepare_stream(stream)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = round(1000 * (index / frame_rate if times is None else times[index]))
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio is not None:
            write_audio_stream(container, audio_stream, audio)
    return path


def write_tracks(path, tracks, defaults=()):
    """Write each (waveform, sample rate) as a FLAC stream of a Matroska file."""
    with av.open(path, "w", "matroska") as container:
        streams = [
            container.add_stream("flac", sample_rate, layout="mono") for _, sample_rate in tracks
        ]
        for index in defaults:
            streams[index].disposition = av.stream.Disposition.default
        for stream, (waveform, sample_rate) in zip(streams, tracks, strict=True):
            write_audio_stream(container, stream, waveform, sample_rate)
    return path


def write_audio_stream(container, stream, waveform, sample_rate=SAMPLE_RATE):
    """Encode a mono `waveform` into `stream`."""
    frame = av.AudioFrame.from_ndarray(np.float32(waveform)[None], "fltp", "mono")
    frame.sample_rate, frame.pts = sample_rate, 0
    container.mux(stream.encode(frame) + stream.encode(None))


LOSSLESS_WRITERS = {
    "plain.wav": create_soundfile_writer(),
    "24-bit.WAV": create_soundfile_writer(subtype="PCM_24"),
    "32-bit.wav": create_soundfile_writer("WAVEX", "PCM_32"),
    "float.wav": create_soundfile_writer(subtype="FLOAT"),
    "double.wav": create_soundfile_writer(subtype="DOUBLE"),
    "rf64.wav": create_soundfile_writer("RF64"),
    "sphere.wav": create_soundfile_writer("NIST"),
    "plain.flac": create_soundfile_writer("FLAC"),
    "flac.jpg": create_soundfile_writer("FLAC"),
    "plain.aiff": create_soundfile_writer("AIFF"),
    "plain.au": create_soundfile_writer("AU"),
    "plain.caf": create_soundfile_writer("CAF"),
    "plain.w64": create_soundfile_writer("W64"),
    "tagged.flac": _append_trailer(create_soundfile_writer("FLAC"), b"TAG".ljust(128, b"\0")),
    "streamed.au": create_ffmpeg_writer("au", "pcm_s16be", SAMPLE_RATE, live=True),
    "streamed.caf": create_ffmpeg_writer("caf", "pcm_s16be", SAMPLE_RATE, live=True),
    "no-extension": create_soundfile_writer(),
    "streamed.wav": create_ffmpeg_writer("wav", "pcm_s16le", SAMPLE_RATE, live=True),
    "streamed.flac": create_ffmpeg_writer("flac", "flac", SAMPLE_RATE, live=True),
    "alac.m4a": create_ffmpeg_writer("ipod", "alac", SAMPLE_RATE),
    "surround.mka": create_ffmpeg_writer("matroska", "alac", SAMPLE_RATE, "7.1(wide)"),
    "stereo.wav": create_soundfile_writer(transform=_create_upmixer(1, 1)),
    "silent-left.wav": create_soundfile_writer(transform=_create_upmixer(0, 1)),
    "silent-right.wav": create_soundfile_writer(transform=_create_upmixer(1, 0)),
    "opposite-phase.wav": create_soundfile_writer(
        subtype="FLOAT", transform=_create_upmixer(1, -1)
    ),
    "center-of-six.wav": create_soundfile_writer(transform=_create_upmixer(0, 0, 1, 0, 0, 0)),
}
LOSSY_WRITERS = {
    "22050.wav": create_soundfile_writer(sample_rate=22_050),
    "44100.flac": create_soundfile_writer("FLAC", sample_rate=44_100),
    "96000.wav": create_soundfile_writer(subtype="PCM_24", sample_rate=96_000),
    "8-bit.wav": create_soundfile_writer(subtype="PCM_U8"),
    "mu-law.wav": create_soundfile_writer(subtype="ULAW"),
    "mu-law.sph": create_soundfile_writer("NIST", "ULAW"),
    "a-law.wav": create_soundfile_writer(subtype="ALAW"),
    "dc-offset.wav": create_soundfile_writer(
        subtype="FLOAT", transform=lambda waveform: waveform + 0.2
    ),
    "vorbis.ogg": create_soundfile_writer("OGG", "VORBIS"),
    "plain.opus": create_ffmpeg_writer("ogg", "libopus"),
    "plain.mp3": create_ffmpeg_writer("mp3", "libmp3lame", 44_100),
    "plain.m4a": create_ffmpeg_writer("ipod", "aac", 44_100),
    "stereo.m4a": create_ffmpeg_writer("ipod", "aac", layout="stereo"),
    "plain.webm": create_ffmpeg_writer("webm", "libopus"),
    "no-duration.webm": create_ffmpeg_writer("webm", "libopus", live=True),
    "video.mp4": create_ffmpeg_writer("mp4", "aac", video=True),
    "video.MOV": create_ffmpeg_writer("mov", "aac", video=True),
    "video.mkv": create_ffmpeg_writer("matroska", "libopus", video=True),
}
DISTORTING_WRITERS = {
    "quiet.wav": create_soundfile_writer(
        subtype="PCM_24", transform=lambda waveform: waveform / 300
    ),
    "clipped.wav": create_soundfile_writer(
        transform=lambda waveform: np.clip(waveform / np.quantile(abs(waveform), 0.99), -1, 1)
    ),
    "long-silence.flac": create_soundfile_writer(
        "FLAC", transform=lambda waveform: np.pad(waveform, 20 * SAMPLE_RATE)
    ),
    "no-header.mp3": create_ffmpeg_writer(
        "mp3", "libmp3lame", 44_100, write_xing="0", id3v2_version="0"
    ),
    "latin-1-tag.mp3": _append_trailer(
        create_ffmpeg_writer("mp3", "libmp3lame", SAMPLE_RATE, id3v2_version="0"),
        b"TAGcaf\xe9".ljust(128, b"\0"),
    ),
    "junk-at-end.mp3": _append_trailer(
        create_ffmpeg_writer("mp3", "libmp3lame", SAMPLE_RATE), b"LYRICSBEGIN" * 300
    ),
    "24-kbit.mp3": create_ffmpeg_writer("mp3", "libmp3lame", SAMPLE_RATE, bit_rate=24_000),
    "bare.aac": create_ffmpeg_writer("adts", "aac"),
    "broadcast.ts": create_ffmpeg_writer("mpegts", "aac"),
    "ac3-with-no-extension": create_ffmpeg_writer("ac3", "ac3"),
    "plain.wma": create_ffmpeg_writer("asf", "wmav2", 44_100),
    "video.avi": create_ffmpeg_writer("avi", "libmp3lame", 44_100, video=True),
    "streamed.avi": create_ffmpeg_writer("avi", "libmp3lame", 44_100, video=True, live=True),
    "plain.flv": create_ffmpeg_writer("flv", "aac", 44_100),
    "fragmented.mp4": create_ffmpeg_writer(
        "mp4", "aac", live=True, movflags="frag_keyframe+empty_moov"
    ),
}
"""These alter the level or add silence, so they do not match the waveform sample for sample."""
