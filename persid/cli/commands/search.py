"""The `search` command, which finds one person in a collection."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from persid.cli import arguments
from persid.cli.arguments import Subparsers, add_command, add_output_arguments
from persid.cli.output import (
    format_json_list,
    format_score,
    format_table,
    print_messages,
    write_lines,
)
from persid.core.console import print_status
from persid.core.csv_io import format_csv_row
from persid.core.errors import PersidError

if TYPE_CHECKING:
    from persid.inference.search import SearchResults


def register_commands(subparsers: Subparsers) -> None:
    """Declare `search`."""
    parser = add_command(
        subparsers,
        "search",
        run_search,
        "list every face or recording of one person, best first; a PATH may be a file from embed",
        arguments.PATHS,
        arguments.OPTIONAL_MODEL,
        arguments.ONLY,
        arguments.STRANGER_RATE,
        arguments.NO_DETECT,
        arguments.DEVICE,
    )
    query = parser.add_mutually_exclusive_group(required=True)
    query.add_argument(
        "--like",
        metavar="FILE",
        action="append",
        help="search for the dominant face or the voice in this file; repeat it to give more "
        "examples of the same person",
    )
    query.add_argument("--person", metavar="NAME", help="search for this person of --model")
    add_output_arguments(parser, ["table", "csv", "json"])


def run_search(args: Namespace) -> int:
    """Run `persid search` and return its exit status."""
    from persid.cli.model_loading import load_command_model
    from persid.inference.search import search_samples

    if args.person is not None and args.model is None:
        raise PersidError("--person requires --model, the model in which they are enrolled")
    results = search_samples(
        load_command_model(args, print_notes=False).inference_context,
        *args.paths,
        like=args.like,
        person=args.person,
        only=args.only,
        stranger_rate=args.stranger_rate,
        detect=args.detect,
    )
    print_messages("error", results.errors)
    print_messages("note", results.notes)
    lines: Iterable[str]
    if args.format == "json":
        lines = format_json_list(results)
    elif args.format == "csv":
        lines = map(format_csv_row, _generate_csv_rows(results))
    else:
        rows = (
            (format_score(match.score), (*match.files, match.sample)[0], match.embedding.location)
            for match in results
        )
        lines = format_table(("score", "file", ""), rows)
    write_lines(lines, args.output)
    print_status(f"Matches: {len(results):,} of {results.searched_count:,} faces and recordings.")
    return 2 if results.errors else 0


def _generate_csv_rows(results: SearchResults) -> Iterator[tuple[object, ...]]:
    box_columns = ("left", "top", "width", "height")
    yield "sample", "file", "score", "modality", *box_columns, "time"
    for match in results:
        row, box = match.embedding, match.box or [None] * len(box_columns)
        yield row.sample, row.file, match.score, row.modality, *box, row.time
