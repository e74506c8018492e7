"""The `compare` command, which scores two samples or a list of trials."""

import math
from argparse import Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from persid.cli import arguments
from persid.cli.arguments import Subparsers, add_command, add_output_arguments
from persid.cli.output import format_json, format_table, print_messages, write_lines
from persid.cli.path_arguments import OutputFile
from persid.core.csv_io import format_csv_row
from persid.core.errors import PersidError

if TYPE_CHECKING:
    from persid.inference.trial_scoring import TrialResults

_TRIAL_OPTIONS = ("root", "scores", "cohort", "backend", "score_norm", "subgroups")


def register_commands(subparsers: Subparsers) -> None:
    """Declare `compare`."""
    parser = add_command(
        subparsers,
        "compare",
        run_compare,
        "decide whether two samples are of the same person, or score a trial list",
        arguments.OPTIONAL_MODEL,
        arguments.ONLY,
        arguments.CLAIM_RATE,
        arguments.NO_DETECT,
        arguments.DEVICE,
    )
    parser.add_argument("a", metavar="A", nargs="?", help="an image, a recording or a video")
    parser.add_argument("b", metavar="B", nargs="?", help="a second file of the same modality")
    add_output_arguments(parser, ["table", "csv", "json", "html"])
    trial_options = parser.add_argument_group("trial lists")
    trial_options.add_argument(
        "--trials",
        metavar="FILE",
        type=Path,
        help="score this list of pairs, in the layout of LFW, VoxCeleb or Kaldi",
    )
    trial_options.add_argument(
        "--root",
        metavar="DIR",
        type=Path,
        help="the directory of the listed files; by default the list's directory",
    )
    trial_options.add_argument(
        "--scores",
        metavar="FILE",
        type=OutputFile("csv"),
        help="write each pair's score to this CSV file",
    )
    trial_options.add_argument(
        "--cohort",
        metavar="DIR",
        type=Path,
        help="labeled files of other people, on which --backend and --score-norm are fitted",
    )
    trial_options.add_argument(
        "--backend",
        choices=["cosine", "wccn", "plda"],
        help="the scoring backend; by default cosine",
    )
    trial_options.add_argument(
        "--score-norm",
        choices=["none", "as_norm"],
        help="the score normalization; by default none",
    )
    trial_options.add_argument(
        "--subgroups",
        metavar="FILE",
        type=Path,
        help="report error rates by subgroup, from a CSV file in which one column names a person "
        "or a sample and the others are conditions",
    )


def run_compare(args: Namespace) -> int:
    """Run `persid compare` and return its exit status."""
    return _compare_pair(args) if args.trials is None else _compare_trials(args)


def _compare_pair(args: Namespace) -> int:
    from persid.cli.model_loading import load_command_model
    from persid.inference.comparison import compare_samples

    if args.b is None:
        raise PersidError("specify two samples, or a list of pairs with --trials")
    for name in _TRIAL_OPTIONS:
        if getattr(args, name) is not None:
            raise PersidError(f"--{name.replace('_', '-')} requires --trials")
    if args.format == "html":
        raise PersidError("the html format requires --trials")
    context = load_command_model(args, print_notes=False).inference_context
    comparison = compare_samples(
        context, args.a, args.b, only=args.only, claim_rate=args.claim_rate, detect=args.detect
    )
    print_messages("note", comparison.notes)
    columns = ("same", "score", "threshold", "modality")
    lines: Iterable[str]
    if args.format == "json":
        lines = [format_json(comparison.as_dict())]
    elif args.format == "csv":
        lines = map(format_csv_row, [columns, [getattr(comparison, name) for name in columns]])
    else:
        decision = "same person" if comparison else "different people"
        score_cells = f"{comparison.score:.3f}", f"{comparison.threshold:.3f}"
        lines = format_table(
            ("decision", *columns[1:]), [(decision, *score_cells, comparison.modality)]
        )
    write_lines(lines, args.output)
    return int(not comparison)


def _compare_trials(args: Namespace) -> int:
    from persid.cli.model_loading import load_command_model
    from persid.inference.trial_scoring import score_trial_list

    if args.a is not None:
        raise PersidError("specify two samples or --trials, not both")
    if args.claim_rate is not None:
        raise PersidError("--trials measures every threshold, so --claim-rate does not apply")
    context = load_command_model(args, print_notes=False).inference_context
    results = score_trial_list(
        context,
        args.trials,
        args.root,
        only=args.only,
        detect=args.detect,
        cohort=args.cohort,
        backend=args.backend or "cosine",
        score_norm=args.score_norm or "none",
        subgroups=args.subgroups,
    )
    print_messages("error", results.errors)
    print_messages("note", results.notes)
    if args.scores:
        write_lines(_format_score_lines(results), args.scores)
    lines: Iterable[str]
    if args.format == "json":
        lines = [format_json(results.as_dict(), indent=1)]
    elif args.format == "csv":
        rows = [
            (f"{name}{suffix}", metric["mean"], *metric["ci95"])
            for name, suffix, metric in _iterate_metrics(results)
        ]
        lines = map(format_csv_row, [("metric", "mean", "low", "high"), *rows])
    elif args.format == "html":
        from persid.report.trials_page import render_trials_page

        is_synthetic = bool(context.metadata.get("synthetic"))
        lines = [render_trials_page(results, args.trials.name, is_synthetic)]
    else:
        lines = _format_metric_table(results)
    write_lines(lines, args.output)
    return 2 if results.errors else 0


def _iterate_metrics(results: TrialResults) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield the name, subgroup suffix (if any) and values of each metric in `results`."""
    yield from ((name, "", metric) for name, metric in results.metrics.items())
    for group in results.breakdowns:
        for name, metric in group.metrics.items():
            yield name, f" ({group.by}={group.value})", metric


def _format_metric_table(results: TrialResults) -> Iterator[str]:
    from persid.experiment.metrics_table import format_interval
    from persid.metrics.summary import format_metric

    yield "{trials:,} trials, {targets:,} of the same person".format(**results.as_dict())
    rows = (
        (f"{name}{suffix}", format_metric(name, metric["mean"]), format_interval(name, metric))
        for name, suffix, metric in _iterate_metrics(results)
    )
    yield from format_table(("", "mean", "95% interval"), rows)


def _format_score_lines(results: TrialResults) -> Iterator[str]:
    trials = results.trials
    names = [format_csv_row([name]) for name in trials.names]
    yield "a,b,target,score"
    rows = zip(trials.pairs.tolist(), trials.targets.tolist(), results.scores.tolist(), strict=True)
    for (first_index, second_index), is_target, score in rows:
        # Nine digits represent a 32-bit float exactly.
        score_text = "" if math.isnan(score) else f"{score:.9g}"
        yield f"{names[first_index]},{names[second_index]},{is_target:d},{score_text}"
