"""The `cache` command, which shows and clears the disk cache."""

from argparse import Namespace

from persid.cli.arguments import Subparsers, add_command
from persid.core.console import print_status


def register_commands(subparsers: Subparsers) -> None:
    """Declare `cache`."""
    parser = add_command(
        subparsers, "cache", run_cache, "show or clear the cache of decoded faces and voices"
    )
    parser.add_argument(
        "action",
        nargs="?",
        choices=["show", "clear"],
        default="show",
        help="`show` the directory and size (the default), or `clear` the entries",
    )


def run_cache(args: Namespace) -> int:
    """Run `persid cache` and return its exit status."""
    from persid.core.cache import Cache, get_cache_directory

    cache = Cache(get_cache_directory())
    size = f"{cache.compute_disk_usage() / 1e6:.1f} MB"
    if args.action == "clear":
        cache.clear()
        print_status(f"Cleared {size} from {cache.directory}.")
    else:
        print(f"directory: {cache.directory}\nsize: {size}")
    return 0
