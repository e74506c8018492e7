"""The `cluster` command, which groups faces and recordings by person."""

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
from persid.cli.path_arguments import OutputDirectory
from persid.core.console import print_status
from persid.core.csv_io import format_csv_row

if TYPE_CHECKING:
    from persid.inference.cluster_results import Clustering


def register_commands(subparsers: Subparsers) -> None:
    """Declare `cluster`."""
    parser = add_command(
        subparsers,
        "cluster",
        run_cluster,
        "group unlabeled faces or recordings by person; a PATH may be a file from embed",
        arguments.PATHS,
        arguments.OPTIONAL_MODEL,
        arguments.ONLY,
        arguments.STRANGER_RATE,
        arguments.NO_DETECT,
        arguments.DEVICE,
    )
    parser.add_argument(
        "--copy-to",
        metavar="DIR",
        type=OutputDirectory(),
        help="copy each group's files into a subdirectory of DIR",
    )
    parser.add_argument(
        "--link", action="store_true", help="with --copy-to, create symbolic links, not copies"
    )
    add_output_arguments(parser, ["table", "csv", "json", "html"])


def run_cluster(args: Namespace) -> int:
    """Run `persid cluster` and return its exit status."""
    from persid.cli.model_loading import load_command_model
    from persid.inference.cluster import cluster_samples

    context = load_command_model(args, print_notes=False).inference_context
    clustering = cluster_samples(
        context,
        *args.paths,
        only=args.only,
        copy_to=args.copy_to,
        link=args.link,
        detect=args.detect,
    )
    print_messages("error", clustering.errors)
    print_messages("note", clustering.notes)
    lines: Iterable[str]
    if args.format == "json":
        lines = format_json_list(clustering)
    elif args.format == "csv":
        lines = map(format_csv_row, _generate_csv_rows(clustering))
    elif args.format == "html":
        from persid.report.groups_page import render_groups_page

        lines = [render_groups_page(clustering, context.log)]
    else:
        header = ("group", "person", "score", "sample", "")
        lines = format_table(header, _generate_table_rows(clustering))
    write_lines(lines, args.output)
    print_status(f"{clustering.format_summary()}.")
    return 2 if clustering.errors else 0


def _generate_csv_rows(clustering: Clustering) -> Iterator[tuple[object, ...]]:
    box_columns = ("left", "top", "width", "height")
    yield "sample", "file", "group", "person", "score", "modality", *box_columns, "clear", "time"
    for member in clustering:
        row, box = member.embedding, member.box or [None] * len(box_columns)
        assignment_cells = member.group, member.person, member.score
        yield row.sample, row.file, *assignment_cells, row.modality, *box, row.clear, row.time


def _generate_table_rows(clustering: Clustering) -> Iterator[tuple[object, ...]]:
    for members in (*clustering.groups.values(), clustering.singletons):
        for member in members:
            assignment_cells = (
                member.group or "(singleton)",
                member.person or "",
                format_score(member.score),
            )
            yield *assignment_cells, member.sample, member.embedding.location
