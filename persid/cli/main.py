"""The entry point of the `persid` command, and its exit statuses."""

import os
import signal
import sys
from collections.abc import Sequence

from persid.cli.parser import parse_arguments
from persid.cli.path_arguments import read_standard_input
from persid.cli.startup import suspend_garbage_collection
from persid.core.errors import PersidError

EXIT_ERROR = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141
EXIT_TERMINATED = 143


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` and return its exit status.

    If `argv` is None, the arguments come from `sys.argv`, and persid owns the process: it may
    reconfigure the standard streams, the signal handlers and the garbage collector.
    """
    owns_process = argv is None
    if owns_process:
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        return _run_command(list(sys.argv[1:] if argv is None else argv), owns_process)
    except BrokenPipeError:
        # The reader closed the pipe. Python would raise again when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except (PersidError, OSError, MemoryError) as error:
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        return EXIT_ERROR
    except ModuleNotFoundError as error:  # The light install omits PyTorch, Hydra and SciPy.
        print(
            f"error: this command requires the module {error.name}, which is not installed; "
            f"install persid with all of its dependencies",
            file=sys.stderr,
        )
        return EXIT_ERROR
    except Exception:  # Python's own status, 1, would be indistinguishable from a rejected claim.
        sys.excepthook(*sys.exc_info())
        return EXIT_ERROR


def _run_command(argv: list[str], owns_process: bool) -> int:
    if argv[:1] == ["train"]:
        from persid.launch.main import main as train

        return train(argv[1:], owns_process)
    args = parse_arguments(argv)
    if args.command is None:
        from importlib.metadata import version

        print(f"persid {version('persid')}")
        return 0
    args.owns_process = owns_process
    if owns_process:  # Unwinding the stack removes temporary files and records live outputs.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(EXIT_TERMINATED))
    with suspend_garbage_collection(owns_process):
        from persid.cli.overwrite_check import protect_outputs
    with protect_outputs(args):
        read_standard_input(args)
        return int(args.run_command(args))
