"""The `predict` and `verify` commands, for identification and verification."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from persid.cli import arguments
from persid.cli.arguments import Subparsers, add_command, add_output_arguments
from persid.cli.output import (
    format_json_list,
    format_score,
    format_table,
    print_messages,
    write_lines,
)
from persid.cli.path_arguments import OutputDirectory
from persid.core.csv_io import format_csv_row
from persid.core.errors import PersidError

if TYPE_CHECKING:
    from persid.inference.results import Claim, Prediction

_PREDICTION_COLUMNS = ("sample", "best", "person", "score", "threshold", "closed_set")
_CLAIM_COLUMNS = ("sample", "person", "accepted", "score", "threshold", "conflict")


def register_commands(subparsers: Subparsers) -> None:
    """Declare `predict` and `verify`."""
    options = (arguments.ONLY, arguments.TOGETHER, arguments.CLOSED_SET, arguments.NO_DETECT)
    parser = add_command(
        subparsers,
        "predict",
        run_predict,
        "identify the person in each sample, or report that they are unknown; a PATH may be a "
        "file from embed",
        arguments.MODEL,
        arguments.PATHS,
        *options,
        arguments.STRANGER_RATE,
        arguments.DEVICE,
    )
    parser.add_argument(
        "--copy-to",
        metavar="DIR",
        type=OutputDirectory(),
        help="copy each file into a subdirectory of DIR for each person identified in it",
    )
    parser.add_argument(
        "--link", action="store_true", help="with --copy-to, create symbolic links, not copies"
    )
    parser.add_argument(
        "--xmp",
        action="store_true",
        help="add each identified face to the photo's XMP sidecar, as a named MWG region",
    )
    parser.add_argument(
        "--annotate",
        metavar="DIR",
        type=OutputDirectory(),
        help="write a copy of each photo into DIR, with boxes and names drawn on it",
    )
    add_output_arguments(parser, ["table", "csv", "json", "sur"])

    parser = add_command(
        subparsers,
        "verify",
        run_verify,
        "accept or reject the claim that a sample is NAME",
        arguments.MODEL,
        arguments.NAME,
        arguments.PATHS,
        *options,
        arguments.CLAIM_RATE,
    )
    add_output_arguments(parser, ["table", "csv", "json"])


def run_predict(args: Namespace) -> int:
    """Run `persid predict` and return its exit status."""
    from persid.cli.model_loading import ConsoleLog, load_command_model
    from persid.formats.sur_submission import format_sur_line

    model = load_command_model(args)
    if not model.people and args.format == "sur":
        raise PersidError(
            "--format sur requires a class on each line; the model has no enrolled person"
        )
    if not model.people:
        print_messages("note", ["the model has no enrolled person; `persid enroll` adds one"])
    if args.output is None and sys.stdout.isatty():
        # Progress bars would overwrite the results.
        model.log = ConsoleLog(show_progress_bars=False)
    errors: list[str] = []
    predictions = model.predictions(
        *args.paths,
        copy_to=args.copy_to,
        link=args.link,
        xmp=args.xmp,
        annotate=args.annotate,
        **_get_shared_options(args),
    )
    predictions = _print_result_messages(predictions, errors)
    lines: Iterable[str]
    if args.format == "json":
        lines = format_json_list(predictions)
    elif args.format == "csv":
        lines = _format_predictions_csv(predictions, model.people)
    elif args.format == "sur":
        target = model.metadata.get("target")
        lines = (
            format_sur_line(prediction.sample, prediction.scores, model.people, target)
            for prediction in predictions
        )
    else:
        header = ("sample", "person", "best", "score", "threshold", "people", "")
        lines = format_table(header, chain.from_iterable(map(_format_prediction_rows, predictions)))
    write_lines(lines, args.output)
    return 2 if errors else 0


def run_verify(args: Namespace) -> int:
    """Run `persid verify` and return its exit status: 1 if a claim is rejected."""
    from persid.cli.model_loading import load_command_model

    errors: list[str] = []
    model = load_command_model(args)
    verification = model.verify(args.name, *args.paths, **_get_shared_options(args))
    claims = _print_result_messages(verification.claims, errors)
    lines: Iterable[str]
    if args.format == "json":
        lines = format_json_list(claims)
    elif args.format == "csv":
        lines = _format_claims_csv(claims)
    else:
        header = ("sample", "claim", "decision", "score", "threshold", "")
        lines = format_table(header, map(_format_claim_row, claims))
    write_lines(lines, args.output)
    return 2 if errors else int(not verification)


def _get_shared_options(args: Namespace) -> dict[str, Any]:
    return {
        "together": args.together,
        "only": args.only,
        "closed_set": args.closed_set,
        "detect": args.detect,
    }


def _print_result_messages[Result: (Prediction, Claim)](
    results: Iterable[Result], errors: list[str]
) -> Iterator[Result]:
    """Yield `results`, printing their errors and notes, and appending the errors to `errors`."""
    for result in results:
        print_messages("error", result.errors)
        print_messages("note", result.notes)
        errors += result.errors
        yield result


def _format_predictions_csv(
    predictions: Iterable[Prediction], people: Sequence[str]
) -> Iterator[str]:
    score_columns = (f"score:{person}" for person in people)
    yield format_csv_row(
        [*_PREDICTION_COLUMNS, "error", "people", "conflict", "file", *score_columns]
    )
    for prediction in predictions:
        yield format_csv_row(
            [
                *attrgetter(*_PREDICTION_COLUMNS)(prediction),
                "; ".join(prediction.errors),
                "; ".join(prediction.people),
                prediction.conflict,
                "; ".join(prediction.files),
                *map(prediction.scores.get, people),
            ]
        )


def _format_claims_csv(claims: Iterable[Claim]) -> Iterator[str]:
    yield format_csv_row([*_CLAIM_COLUMNS, "file"])
    for claim in claims:
        yield format_csv_row([*attrgetter(*_CLAIM_COLUMNS)(claim), "; ".join(claim.files)])


def _format_prediction_rows(prediction: Prediction) -> Iterator[tuple[str, ...]]:
    """Yield the row of `prediction`, then one per face if there are several, and one per track."""
    unknown_label = "(nobody known)" if prediction.best or not prediction.errors else "(not read)"
    closed_set_remark = "closed-set" if prediction.closed_set and prediction.best else ""
    yield (
        prediction.sample,
        prediction.person or unknown_label,
        prediction.best or "",
        format_score(prediction.score),
        format_score(prediction.threshold),
        ", ".join(prediction.people),
        _format_conflict(prediction) or closed_set_remark,
    )
    for face_number, face in enumerate(prediction.faces if len(prediction.faces) > 1 else (), 1):
        names = face.person or unknown_label, face.best or ""
        yield (
            f"  face {face_number}",
            *names,
            format_score(face.score),
            "",
            "",
            format_box(face.box),
        )
    for track in prediction.tracks:
        person, time_span = track.person or unknown_label, format_time_span(track.start, track.end)
        yield f"  {track.modality}", person, "", format_score(track.score), "", "", time_span


def format_box(box: Sequence[float]) -> str:
    """Return the table cell for `box`: a face's left, top, width and height."""
    return "at {:.0f},{:.0f}, {:.0f}x{:.0f}".format(*box)


def format_time_span(start: float, end: float) -> str:
    """Return the table cell for the span from `start` to `end`, in seconds."""
    return f"from {start:.1f} to {end:.1f} s"


def _format_claim_row(claim: Claim) -> tuple[str, ...]:
    decision = "accepted" if claim.accepted else "rejected"
    score, threshold = format_score(claim.score), format_score(claim.threshold)
    return claim.sample, claim.person, decision, score, threshold, _format_conflict(claim)


def _format_conflict(result: Prediction | Claim) -> str:
    if not result.conflict:
        return ""
    members = result.members.items()
    return "conflict: " + ", ".join(
        f"{name} is {member.person or 'nobody known'}" for name, member in members
    )
