"""Atomic, checksum-verified downloads that are safe across concurrent processes."""

import logging
import shutil
import sys
from pathlib import Path

import filelock
import huggingface_hub
import pooch
from huggingface_hub import constants

from persid.core.console import print_status
from persid.core.errors import PersidError
from persid.core.hashing import compute_file_digest
from persid.onnx_models.weights import HubFile

_RETRY_COUNT = 3  # The count applies to plain URLs. huggingface_hub has its own retry policy.
_MAX_TIMEOUT_SECONDS = 86_400

# A very large HF_HUB_ETAG_TIMEOUT, meant as "no timeout", overflows the operating system's poll.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)


def download_file(origin: HubFile | str, path: Path, sha256: str) -> None:
    """Download `origin` to `path`, which is created only once its checksum equals `sha256`.

    Of several processes, one downloads while the others wait for its lock.
    """
    staging_directory = path.with_name(f".{path.name}.download")
    try:
        if huggingface_hub.is_offline_mode():
            raise OSError("HF_HUB_OFFLINE is set")
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_name(f".{path.name}.lock")):
            if path.exists() and compute_file_digest(path) == sha256:
                return
            print_status(f"Downloading {path.name}")
            try:
                downloaded_path = _download_to_directory(origin, staging_directory, path.name)
                if (digest := compute_file_digest(downloaded_path)) != sha256:
                    raise OSError(f"SHA-256 mismatch: expected {sha256}, got {digest}")
                downloaded_path.replace(path)
            finally:
                shutil.rmtree(staging_directory, ignore_errors=True)
    except Exception as error:  # The HTTP and Xet clients share no exception base class.
        state = "has the wrong checksum" if path.exists() else "is missing"
        raise PersidError(
            f"{path.name} {state} and cannot be downloaded ({_format_root_cause(error)}). "
            f"Download {origin} and save it as {path}"
        ) from error


def download_hub_file(repository: str, filename: str, revision: str | None = None) -> Path:
    """Return a file of `repository` from huggingface_hub's cache, downloading it if needed."""
    try:
        return Path(huggingface_hub.hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # The HTTP and Xet clients share no exception base class.
        raise PersidError(
            f"cannot download {filename} from {repository} ({_format_root_cause(error)})"
        ) from error


def _download_to_directory(origin: HubFile | str, directory: Path, filename: str) -> Path:
    if isinstance(origin, HubFile):
        return Path(
            huggingface_hub.hf_hub_download(
                origin.repo_id, origin.filename, revision=origin.revision, local_dir=directory
            )
        )
    registry = pooch.create(
        directory,
        "",
        registry={filename: None},
        urls={filename: origin},
        retry_if_failed=_RETRY_COUNT,
    )
    pooch.get_logger().setLevel(logging.WARNING)
    return Path(registry.fetch(filename, progressbar=sys.stderr.isatty()))


def _format_root_cause(error: BaseException) -> str:
    """Return the innermost cause of `error`: HTTP clients wrap an OS error in long messages."""
    while inner_error := error.__cause__ or error.__context__:
        error = inner_error
    return str(getattr(error, "strerror", None) or error).partition("\n")[0]
