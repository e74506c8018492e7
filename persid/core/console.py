"""Status messages and progress on standard error, and plain-text tables."""

import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

_PROGRESS_LINE_INTERVAL_SECONDS = 15.0


def print_status(message: str) -> None:
    """Print `message` to standard error. A closed pipe or a full disk does not abort the run."""
    with suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def format_table(
    header: list[str], rows: Sequence[list[str]], ragged: Sequence[bool] = ()
) -> Iterator[str]:
    """Yield the lines of a table with left-aligned columns.

    The last cell of a row that is flagged in `ragged` spans the remaining columns, and does not
    widen its own.
    """
    measured_rows = [
        header,
        *(row[:-1] if ragged and ragged[index] else row for index, row in enumerate(rows)),
    ]
    widths = [
        max(len(row[column]) for row in measured_rows if column < len(row))
        for column in range(len(header))
    ]
    for row in (header, *rows):
        yield "  ".join(map(str.ljust, row, [*widths, 0], strict=False)).rstrip()


class ProgressReporter:
    """Shows progress bars on a terminal, and otherwise prints a periodic progress line.

    Args:
        label: Prefix of each line, which identifies a worker that shares the terminal.
        bars: Whether to draw bars if standard error is a terminal.
    """

    def __init__(self, label: str = "", bars: bool = True) -> None:
        self._label = label
        self._postfix = ""
        self._display: Any = None
        self._last_print_time = time.monotonic()
        if bars and sys.stderr.isatty():
            from rich import console, progress

            self._display = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                progress.TimeRemainingColumn(),
                progress.TextColumn("{task.fields[postfix]}", markup=False),
                console=console.Console(stderr=True),
                transient=True,
                refresh_per_second=4,
            )
            self._display.start()

    def print_status(self, message: str) -> None:
        """Print `message` after this reporter's label."""
        self._last_print_time = time.monotonic()
        print_status(self._label + message)

    def set_postfix(self, text: str) -> None:
        """Show `text`, such as the current loss, beside the innermost task until it ends."""
        self._postfix = text
        if self._display and (task_ids := self._display.task_ids):
            self._display.update(task_ids[-1], postfix=text)

    def track[T](self, items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
        """Yield `items`, reporting how many of `total` have been processed."""
        progress_display = self._display
        task_id = (
            progress_display.add_task(description, total=total, postfix="")
            if progress_display
            else None
        )
        try:
            for completed_count, item in enumerate(items, 1):
                yield item
                if progress_display:
                    progress_display.advance(task_id)
                elif time.monotonic() - self._last_print_time > _PROGRESS_LINE_INTERVAL_SECONDS:
                    progress_text = (
                        f"{completed_count} of {total}" if total else str(completed_count)
                    )
                    self.print_status(f"  {description}: {progress_text}  {self._postfix}".rstrip())
        finally:
            self._postfix = ""
            if progress_display:
                progress_display.remove_task(task_id)

    def close(self) -> None:
        """Remove the bars from the terminal."""
        if self._display:
            self._display.stop()
