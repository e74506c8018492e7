"""The `embed` command, which writes the embeddings of faces and recordings."""

from argparse import Namespace
from collections.abc import Iterator

from persid.cli import arguments
from persid.cli.arguments import Subparsers, add_command, add_output_arguments
from persid.cli.output import print_messages, write_lines
from persid.core.console import print_status
from persid.core.errors import PersidError


def register_commands(subparsers: Subparsers) -> None:
    """Declare `embed`."""
    parser = add_command(
        subparsers,
        "embed",
        run_embed,
        "write the embedding of every face and recording",
        arguments.PATHS,
        arguments.OPTIONAL_MODEL,
        arguments.ONLY,
        arguments.NO_DETECT,
        arguments.DEVICE,
    )
    add_output_arguments(
        parser,
        ["csv", "npz"],
        "write an .npz or a .csv file; by default CSV goes to standard output",
    )
    parser.add_argument(
        "--update",
        action="store_true",
        help="create or update the .npz file of -o: embed only new and changed files, follow "
        "moved ones, drop those that no longer exist, and resume after an interruption",
    )


def run_embed(args: Namespace) -> int:
    """Run `persid embed` and return its exit status."""
    from persid.cli.model_loading import load_command_model
    from persid.core.sample import SAMPLE_RATE
    from persid.formats.embeddings import Embedding, format_csv_lines, write_npz
    from persid.inference.embedding import Embedder
    from persid.inference.index import update_index
    from persid.inference.inputs import create_samples

    if args.update and args.format != "npz":
        raise PersidError("--update requires an .npz file; specify one with -o FILE.npz")
    if args.format == "npz" and args.output is None:
        raise PersidError("--format npz requires a file; specify one with -o FILE.npz")
    context = load_command_model(args, print_notes=False).inference_context
    embedder = Embedder.from_context(context.with_face_detection(args.detect), args.only)
    samples = create_samples(args.paths, SAMPLE_RATE)

    if args.update:
        index_update = update_index(embedder, samples, args.output)
        print_messages("error", index_update.embeddings.errors)
        print_messages("note", index_update.embeddings.notes)
        print_status(f"{index_update.format_summary()}.")
        return 2 if index_update.embeddings.errors else 0
    if args.format == "npz":
        embeddings = embedder.collect_embeddings(samples)
        print_messages("error", embeddings.errors)
        print_messages("note", embeddings.notes)
        write_npz(args.output, embeddings)
        return 2 if embeddings.errors else 0

    results, errors = embedder.iterate_sample_embeddings(samples), []

    def generate_rows() -> Iterator[Embedding]:
        for sample_embeddings in results:
            print_messages("error", sample_embeddings.errors)
            print_messages("note", sample_embeddings.notes)
            errors.extend(sample_embeddings.errors)
            yield from sample_embeddings.rows

    modality_count = sum(
        any(sample.has_modality(modality) for sample in samples) for modality in embedder.encoders
    )
    write_lines(format_csv_lines(generate_rows(), modality_count), args.output)
    return 2 if errors else 0
