"""Parse the arguments of `persid train` and quote path values for Hydra's override grammar."""

import argparse
import re
from collections.abc import Sequence
from os import path as os_path
from pathlib import Path
from typing import NoReturn

from hydra.core.override_parser.types import Quote, QuotedString

from persid.core.errors import PersidError

_INPUT_PATH_KEY = re.compile(
    r"dataset\.root|plugin|ckpt_path|protocol\.(trials|root|test_people)"
    r"|model\.(members\.)?(\w+\.)?file|(model|augmentation)\..*_directory"
)
_OUTPUT_DIRECTORY_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
_QUOTED_VALUE = re.compile(r"""'.*'|".*\"""", re.DOTALL)


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise PersidError(f"{message}; overrides have the form KEY=VALUE (see --help)")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parse `argv`. Path values in the returned `overrides` are quoted for Hydra."""
    parser = _ArgumentParser(add_help=False)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-c", "--cfg", choices=["job"])
    parser.add_argument("--resolve", action="store_true")  # --cfg always resolves interpolations.
    parser.add_argument("-cd", "--config-dir", action="append", default=[], type=make_path_absolute)
    arguments = parser.parse_intermixed_args(argv)
    is_sweep = arguments.multirun or any(
        override.lstrip("+").startswith("sweep=") for override in arguments.overrides
    )
    arguments.overrides = [quote_path(override, is_sweep) for override in arguments.overrides]
    return arguments


def is_input_path_key(key: str) -> bool:
    """Return whether the dotted config `key` holds the path of an input file or directory."""
    return bool(_INPUT_PATH_KEY.fullmatch(key))


def make_path_absolute(path: object) -> Path:
    """Expand `~` and make `path` absolute, because workers may have another working directory."""
    return Path(os_path.expanduser(str(path))).absolute()  # noqa: PTH111


def quote_path(override: str, is_sweep: bool) -> str:
    """Quote the value of `override` if it is a path.

    Hydra's grammar rejects unquoted commas, brackets, `=` and accented characters. If `is_sweep`
    is set, a comma separates two values unless it is part of an existing path.
    """
    prefixed_key, separator, value = override.partition("=")
    key = prefixed_key.lstrip("+")
    is_input = is_input_path_key(key)
    if not separator or not (is_input or key in _OUTPUT_DIRECTORY_KEYS):
        return override
    if value == "null" and is_input and key != "dataset.root":
        return override
    if not value:
        raise PersidError(f"{key} must be a path, got an empty value")
    if not _path_exists(value):
        if _QUOTED_VALUE.fullmatch(value):
            return override
        if is_sweep and is_input:
            paths = (path if path == "null" else _quote_value(path) for path in _split_paths(value))
            return f"{prefixed_key}={','.join(paths)}"
    return f"{prefixed_key}={_quote_value(value)}"


def unquote_path(override: str) -> str:
    """Remove from `override` the quotes that `quote_path` adds to an input path, for display."""
    key, _, value = override.partition("=")
    path = value[1:-1].replace("\\'", "'")
    if is_input_path_key(key) and _path_exists(path) and _quote_value(path) == value:
        return f"{key}={path}"
    return override


def _split_paths(value: str) -> list[str]:
    """Split `value` at the commas that are not part of an existing path."""
    fragments, paths = value.split(","), []
    while fragments:
        lengths = range(len(fragments), 1, -1)
        length = next(
            (length for length in lengths if _path_exists(",".join(fragments[:length]))), 1
        )
        paths.append(",".join(fragments[:length]))
        fragments = fragments[length:]
    return paths


def _path_exists(value: str) -> bool:
    # Unlike the methods of Path, these functions accept any string without raising.
    return bool(value) and os_path.exists(os_path.expanduser(value))  # noqa: PTH110, PTH111


def _quote_value(value: str) -> str:
    """Quote `value`. In an existing path, also escape `${` so that OmegaConf keeps it literal."""
    if _path_exists(value):
        value = re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    return QuotedString(value, Quote.single).with_quotes()
