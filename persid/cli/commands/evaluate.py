"""The commands `persid evaluate` and `persid check`."""

import tempfile
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from persid.cli import arguments
from persid.cli.arguments import Subparsers, add_command, add_output_arguments
from persid.cli.output import (
    escape_unprintable,
    format_json,
    format_table,
    generate_output_path,
    open_output,
    print_messages,
    write_lines,
)
from persid.cli.path_arguments import OutputFile
from persid.core.console import print_status
from persid.core.errors import PersidError
from persid.core.filesystem import write_json

if TYPE_CHECKING:
    from persid.core.sample import Sample
    from persid.inference.evaluation import Evaluation
    from persid.inference.model import Model


def register_commands(subparsers: Subparsers) -> None:
    """Declare `evaluate` and `check`."""
    parser = add_command(
        subparsers,
        "evaluate",
        run_evaluate,
        "measure a saved model on new labeled files",
        arguments.MODEL,
        arguments.DATA,
        arguments.ONLY,
        arguments.NO_DETECT,
        arguments.NO_MEDIA,
    )
    add_output_arguments(
        parser,
        ["table", "json"],
        "write the metrics to this file; FILE.html gets the report, and a directory gets both",
        extra_extensions=["html"],
    )

    parser = add_command(
        subparsers,
        "check",
        run_check,
        "show what training would read, with a contact sheet of the face crops",
        arguments.DATA,
        arguments.NO_DETECT,
    )
    parser.add_argument(
        "--detector",
        choices=["cascade", "yunet"],
        default="cascade",
        help="the face detector; by default cascade, while persid new uses yunet",
    )
    parser.add_argument(
        "--vad",
        choices=["silero", "energy"],
        default="silero",
        help="the speech detector; by default silero",
    )
    parser.add_argument(
        "--sheet",
        metavar="FILE",
        type=OutputFile("png"),
        help="write the contact sheet to this file; by default to a new PNG in outputs/",
    )
    add_output_arguments(
        parser,
        ["table", "json"],
        "write the summary to this file; FILE.png gets the contact sheet",
        extra_extensions=["png"],
    )


def run_evaluate(args: Namespace) -> int:
    """Run `persid evaluate` and return its exit status."""
    from persid.cli.model_loading import load_command_model
    from persid.experiment.metrics_table import format_metrics_table

    output = args.output
    report_path = output if output and output.suffix.lower() == ".html" else None
    directory = output if output and _is_directory_argument(output) else None
    if directory and directory.exists() and any(directory.iterdir()):
        raise PersidError(f"{directory} is not empty; choose a new directory")
    model = load_command_model(args)
    evaluation = model.evaluate(args.data, only=args.only, detect=args.detect)
    corpus, metrics = evaluation.corpus, evaluation.metrics
    unreadable_files = corpus.unreadable_file_errors
    print_messages("error", unreadable_files)
    print_messages(
        "skipped", (error for error in corpus.file_errors if error not in unreadable_files)
    )
    print_messages("note", corpus.notes)
    lines = [format_json(metrics, 2)] if args.format == "json" else format_metrics_table(metrics)
    write_lines(lines, None if report_path or directory else output)

    if report_path:
        with tempfile.TemporaryDirectory() as temporary_name, open_output(report_path) as file:
            temporary_report = _write_run_files(model, evaluation, Path(temporary_name), args)
            file.write(temporary_report.read_text(encoding="utf-8"))
    else:
        directory = directory or generate_output_path("evaluate")
        report_path = _write_run_files(model, evaluation, directory, args)
    print_status(f"Tested {len(evaluation.table)} samples. Report: {report_path}")
    return 2 if unreadable_files else 0


def run_check(args: Namespace) -> int:
    """Run `persid check` and return its exit status."""
    from persid.core.cache import Cache
    from persid.core.names import get_natural_sort_key
    from persid.data.dataset_factory import open_dataset
    from persid.data.face_selection import select_labeled_faces
    from persid.data.splits import group_by_person
    from persid.detection.cascade import Cascade
    from persid.detection.detectors import Detectors
    from persid.detection.energy_vad import Energy
    from persid.detection.silero_vad import Silero
    from persid.detection.yunet import YuNet
    from persid.report.contact_sheet import write_contact_sheet

    output, contact_sheet_path = args.output, args.sheet
    if output and output.suffix.lower() == ".png":
        output, contact_sheet_path = None, output
    cache = Cache()
    dataset = open_dataset(args.data, args.detect is not False)
    face_detector = YuNet() if args.detector == "yunet" else Cascade()
    speech_detector = Silero() if args.vad == "silero" else Energy()
    corpus = dataset.load(cache, Detectors(face_detector, speech_detector))
    selection = select_labeled_faces(corpus.samples, cache)
    samples = [sample.drop_empty_sources() for sample in selection.samples]
    groups = group_by_person(samples)
    names = sorted(filter(None, groups), key=get_natural_sort_key)
    notes = [*corpus.notes, *selection.notes]
    if len(names) < 2:
        notes.append("every model except pretrained requires a second person as a negative class")
    if any(sample.face for sample in samples):
        contact_sheet_path = contact_sheet_path or _generate_contact_sheet_path(Path(args.data))
        write_contact_sheet(samples, contact_sheet_path, cache)
    else:
        contact_sheet_path = None
    summary = {
        "dataset": dataset.name,
        "people": [_describe_person(name, groups[name]) for name in names],
        "skipped": [str(error) for error in corpus.file_errors],
        "notes": notes,
        "sheet": contact_sheet_path and str(contact_sheet_path),
    }
    if args.format == "json":
        write_lines([format_json(summary, 2)], output)
    else:
        write_lines(_format_check_summary(summary, corpus.samples), output)
    return 2 if corpus.unreadable_file_errors else 0


def _is_directory_argument(path: Path) -> bool:
    return path.is_dir() or not (path.suffix or path.exists() or str(path) == "-")


def _generate_contact_sheet_path(data_path: Path) -> Path:
    """Return a new path outside `data_path`, where training would read the file as a photo."""
    path = generate_output_path("check", ".png")
    if path.resolve().is_relative_to(data_path.resolve()):
        return Path(tempfile.mkdtemp(prefix="persid-"), path.name)
    return path


def _write_run_files(
    model: Model, evaluation: Evaluation, directory: Path, args: Namespace
) -> Path:
    """Write `evaluation` as a run that `persid report` can compare, and return its report."""
    from persid.data.directory_dataset import resolve_dataset_root
    from persid.experiment.provenance import describe_corpus
    from persid.metrics.export import write_results
    from persid.report.run_page import write_report
    from persid.report.runs import RUN_FORMAT

    corpus = evaluation.corpus
    write_results(directory, evaluation.table)
    data_description = describe_corpus(corpus) | {
        "synthetic": model.info()["synthetic"],
        "root": str(resolve_dataset_root(args.data).absolute()),
    }
    label = f"{args.model} on {args.data}"
    metadata = {
        "format": RUN_FORMAT,
        "status": "finished",
        "label": label,
        "data": data_description,
    }
    write_json(directory / "run.json", metadata)
    write_report(directory, media=args.media, samples=corpus.samples, table=evaluation.table)
    return directory / "report.html"


def _describe_person(name: str, samples: Sequence[Sample]) -> dict[str, Any]:
    return {
        "person": name,
        "background": samples[0].background,
        "faces": sum(bool(sample.face) for sample in samples),
        "recordings": sum(bool(sample.voice) for sample in samples),
        "seconds": round(sum(sample.voice.duration for sample in samples if sample.voice), 1),
        "sessions": len({sample.session for sample in samples}),
        "splits": dict(Counter(sample.split for sample in samples if sample.split)),
    }


def _format_check_summary(summary: dict[str, Any], samples: Sequence[Sample]) -> Iterator[str]:
    from persid.core.sample import list_people

    columns = ("faces", "recordings", "seconds", "sessions")
    rows = [
        (
            person["person"] + (" (background)" if person["background"] else ""),
            *(person[column] for column in columns),
            ", ".join(
                f"{sample_count} {split}" for split, sample_count in person["splits"].items()
            ),
        )
        for person in summary["people"]
    ]
    yield from format_table(("person", *columns, ""), rows)
    yield ""
    person_count = len(list_people(samples))
    yield f"dataset={summary['dataset']}: {person_count} people, {len(samples)} samples"
    yield from (f"Skipped: {escape_unprintable(error)}" for error in summary["skipped"])
    yield from (f"Note: {escape_unprintable(note)}" for note in summary["notes"])
    if summary["sheet"]:
        yield f"Face crops: {summary['sheet']}"
