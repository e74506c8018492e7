"""The `diarize`, `caption` and `listen` commands, which find who speaks when."""

import io
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, cast

from persid.cli import arguments
from persid.cli.arguments import Argument, Subparsers, add_command, add_output_arguments
from persid.cli.output import (
    escape_unprintable,
    format_json,
    format_score,
    open_output,
    print_messages,
)
from persid.core.console import print_status
from persid.core.errors import PersidError

if TYPE_CHECKING:
    from persid.formats.captions import Captions
    from persid.inference.diarization.streaming import LiveResult

SPEAKERS = Argument(
    "--speakers", metavar="N", type=int, help="the number of speakers; by default it is estimated"
)


def register_commands(subparsers: Subparsers) -> None:
    """Declare `diarize`, `caption` and `listen`."""
    identification_arguments = (arguments.MODEL, arguments.CLOSED_SET, arguments.STRANGER_RATE)
    for parser in (
        add_command(
            subparsers,
            "diarize",
            run_diarize,
            "separate the speakers of an audio or video file",
            arguments.OPTIONAL_MODEL,
            SPEAKERS,
        ),
        add_command(
            subparsers,
            "caption",
            run_caption,
            "identify who speaks when in an audio or video file",
            *identification_arguments,
            SPEAKERS,
        ),
    ):
        parser.add_argument("file", metavar="FILE", help="the recording; - reads standard input")
        parser.add_argument(
            "--subtitles",
            metavar="FILE",
            help="label the cues of this SRT, VTT or Whisper JSON file with their speakers",
        )
        add_output_arguments(parser, ["vtt", "srt", "rttm", "json"])

    parser = add_command(
        subparsers, "listen", run_listen, "identify the speaker live", *identification_arguments
    )
    parser.add_argument(
        "source",
        nargs="?",
        choices=["-"],
        metavar="-",
        help="read 16-bit little-endian mono PCM from standard input instead of the microphone",
    )
    parser.add_argument(
        "--rate",
        metavar="HZ",
        type=int,
        help="the sample rate; by default 16000, or the microphone's native rate",
    )
    add_output_arguments(parser, ["table", "json"])


def run_diarize(args: Namespace) -> int:
    """Run `persid diarize` and return its exit status."""
    from persid.inference.model import Model

    return _write_captions(args, Model.diarize, print_notes=False)


def run_caption(args: Namespace) -> int:
    """Run `persid caption` and return its exit status."""
    from persid.inference.model import Model

    return _write_captions(
        args, partial(Model.caption, closed_set=args.closed_set), print_notes=True
    )


def _write_captions(
    args: Namespace, create_captions: Callable[..., Captions], print_notes: bool
) -> int:
    from persid.cli.model_loading import load_command_model
    from persid.formats.captions import validate_caption_format

    validate_caption_format(args.format or "vtt", bool(args.subtitles))
    model = load_command_model(args, print_notes)
    with open_output(args.output) as file:
        captions = create_captions(model, args.file, args.subtitles, speakers=args.speakers)
        file.write(captions.text(args.format))
    if not captions.turns:
        print_messages("note", [f"{args.file}: no speech found"])
    return 0


def run_listen(args: Namespace) -> int:
    """Run `persid listen` and return its exit status."""
    from persid.cli.model_loading import load_command_model
    from persid.core.sample import SAMPLE_RATE
    from persid.media.microphone import open_microphone, read_pcm_blocks

    model = load_command_model(args)
    if not args.source:
        blocks, sample_rate = open_microphone(args.rate, model.log.warn)
    elif sys.stdin is None or sys.stdin.isatty():
        raise PersidError("pipe 16-bit mono PCM into standard input, or omit the `-`")
    else:
        blocks = read_pcm_blocks(cast(io.BufferedIOBase, sys.stdin.buffer))
        sample_rate = SAMPLE_RATE if args.rate is None else args.rate
    results = model.listen(blocks, closed_set=args.closed_set, rate=sample_rate)
    if args.format == "json":
        lines: Iterator[str] = (format_json(asdict(live_result)) for live_result in results)
    else:
        lines = _format_changes(results)
    # Ctrl-C is the normal end of a live stream.
    with open_output(args.output, live=True) as file, suppress(KeyboardInterrupt):
        if not args.source:
            print_status("Listening. Ctrl-C stops.")
        for line in lines:
            print(line, file=file, flush=True)
    return 0


def _format_changes(results: Iterable[LiveResult]) -> Iterator[str]:
    """Yield a header, and a table row whenever the speaker of `results` changes."""
    yield f"{'time':>9}  {'score':>6}  person"
    previous_name = None
    for live_result in results:
        name = live_result.speaker or "(silence)"
        if name != previous_name:
            score_text = format_score(live_result.score)
            yield f"{live_result.time:9.2f}  {score_text:>6}  {escape_unprintable(name)}"
        previous_name = name
