"""Loading of a command's model, with its warnings and progress on standard error."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import override

from persid.cli.output import print_messages
from persid.cli.startup import suspend_garbage_collection
from persid.core.console import ProgressReporter
from persid.core.context import Logger
from persid.inference.model import Model, create_pretrained_model, load

SYNTHETIC_DATA_NOTE = (
    "this model was trained on synthetic data, and its results do not apply to real people"
)
CLOSED_SET_NOTE = (
    "closed-set: this model is not calibrated, so its scores are raw and it identifies an unknown "
    "person as one of its people"
)
_MAX_UNTRACKED_STEPS = 8  # A loop this short needs no progress bar.


class ConsoleLog(Logger):
    """Prints warnings and progress to standard error."""

    def __init__(self, show_progress_bars: bool = True) -> None:
        self._show_progress_bars = show_progress_bars
        self._reporter: ProgressReporter | None = None

    @override
    def warn(self, message: str) -> None:
        print_messages("warning", [message])

    @override
    def track_progress[T](
        self, items: Iterable[T], description: str, total: int | None
    ) -> Iterator[T]:
        if total is not None and total <= _MAX_UNTRACKED_STEPS:
            yield from items
            return
        if self._reporter:  # A nested loop joins the outer loop's display.
            yield from self._reporter.track(items, description, total)
            return
        self._reporter = reporter = ProgressReporter(bars=self._show_progress_bars)
        try:
            yield from reporter.track(items, description, total)
        finally:
            self._reporter = None
            reporter.close()


def load_command_model(args: Namespace, print_notes: bool = True) -> Model:
    """Load `args.model`, or the pretrained encoders, with the error rates that `args` sets.

    `print_notes` prints the caveats that apply to the model's scores.
    """
    with suspend_garbage_collection(args.owns_process):  # Loading imports the model's modules.
        model = create_pretrained_model() if args.model is None else load(args.model, args.plugin)
    model.log, model.device = ConsoleLog(), getattr(args, "device", "cpu")
    rates = getattr(args, "stranger_rate", None), getattr(args, "claim_rate", None)
    model.recognizer = model.inference_context.with_error_rates(*rates).recognizer
    if print_notes and model.metadata.get("synthetic"):
        print_messages("note", [SYNTHETIC_DATA_NOTE])
    if print_notes and not model.calibrated:
        print_messages("note", [CLOSED_SET_NOTE])
    return model
