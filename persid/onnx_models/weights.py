"""The registry of pretrained weights: each file's origin, checksum and local path."""

import functools
import os
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from persid.core.cache import get_cache_directory
from persid.core.errors import PersidError
from persid.core.hashing import compute_file_digest


class HubFile(NamedTuple):
    """A file at a fixed commit of a repository on the Hugging Face Hub."""

    repo_id: str
    revision: str
    filename: str

    def __str__(self) -> str:
        """Return the file's URL on the public hub."""
        return f"https://huggingface.co/{self.repo_id}/resolve/{self.revision}/{self.filename}"


@dataclass(frozen=True)
class WeightsFile:
    """The weights of a pretrained network. `origin` is a hub file or a URL; `size` is in bytes."""

    name: str
    task: str
    license: str
    origin: HubFile | str
    filename: str
    size: int
    sha256: str

    @property
    def url(self) -> str:
        """The URL from which the file can be downloaded manually."""
        return str(self.origin)

    @property
    def path(self) -> Path:
        """The local path: in the weights directory, unless that is read-only and lacks the file."""
        path = get_weights_directory() / self.filename
        if _is_read_only(path.parent) and not self._has_valid_checksum(path):
            return _get_default_directory() / self.filename
        return path

    @property
    def present(self) -> bool:
        """Whether `path` exists and has the expected checksum."""
        return self._has_valid_checksum(self.path)

    def _has_valid_checksum(self, path: Path) -> bool:
        try:
            status = path.stat()
            return (
                status.st_size == self.size
                and _compute_digest_once(path, status.st_ino, status.st_ctime_ns) == self.sha256
            )
        except FileNotFoundError, NotADirectoryError:
            return False
        except OSError as error:
            raise PersidError(f"cannot read {path}: {error.strerror}") from error


YUNET = WeightsFile(
    name="YuNet",
    task="face detection",
    license="MIT",
    origin=HubFile(
        "opencv/face_detection_yunet",
        "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
        "face_detection_yunet_2023mar.onnx",
    ),
    filename="face_detection_yunet_2023mar.onnx",
    size=232_589,
    sha256="8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)
SFACE = WeightsFile(
    name="SFace",
    task="face embedding",
    license="Apache-2.0",
    origin=HubFile(
        "opencv/face_recognition_sface",
        "3d7082438a6e4551e840c9b2bb60b71e8da4b524",
        "face_recognition_sface_2021dec.onnx",
    ),
    filename="face_recognition_sface_2021dec.onnx",
    size=38_696_353,
    sha256="0ba9fbfa01b5270c96627c4ef784da859931e02f04419c829e83484087c34e79",
)
CAMPPLUS = WeightsFile(
    name="CAM++",
    task="speaker embedding",
    license="Apache-2.0",
    origin="https://modelscope.cn/models/iic/speech_campplus_sv_zh_en_16k-common_advanced/resolve/"
    "v1.0.0/campplus_cn_en_common.pt",
    filename="campplus_cn_en_common.pt",
    size=28_044_640,
    sha256="92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199",
)
SEGMENTATION = WeightsFile(
    name="pyannote segmentation 3.0",
    task="speaker segmentation",
    license="MIT",
    origin=HubFile(
        "onnx-community/pyannote-segmentation-3.0",
        "733a93b6473d019a773298e08cefa686894b1854",
        "onnx/model.onnx",
    ),
    filename="pyannote_segmentation_3.0.onnx",
    size=5_986_908,
    sha256="057ee564753071c0b09b5b611648b50ac188d50846bff5f01e9f7bbf1591ea25",
)
WEIGHTS_FILES = {file.sha256: file for file in (YUNET, SFACE, CAMPPLUS, SEGMENTATION)}


def get_weights_directory() -> Path:
    """Return the directory named by PERSID_WEIGHTS, or else the default in the user's cache."""
    return Path(os.environ.get("PERSID_WEIGHTS") or _get_default_directory()).expanduser()


def fetch_weights(sha256: str) -> Path:
    """Return the path of the weights file with checksum `sha256`, downloading it if necessary."""
    if sha256 not in WEIGHTS_FILES:
        raise PersidError(
            f"no pretrained network with SHA-256 {sha256} is registered in this version; "
            f"upgrade persid"
        )
    weights_file = WEIGHTS_FILES[sha256]
    if not weights_file.present:
        # This module imports the HTTP clients.
        from persid.onnx_models.download import download_file

        download_file(weights_file.origin, weights_file.path, sha256)
    return weights_file.path


def weights(download: bool = False) -> list[dict[str, Any]]:
    """List the pretrained networks that persid uses.

    Args:
        download: Whether to download the missing or corrupt files first.

    Returns:
        One dictionary per network, with the keys `name`, `job`, `licence`, `url`, `size` (in
        bytes), `sha256`, `path` and `present`.

    Raises:
        PersidError: If a file cannot be read or downloaded.
    """
    if download:
        for sha256 in WEIGHTS_FILES:
            fetch_weights(sha256)
    return [
        {
            "name": file.name,
            "job": file.task,
            "licence": file.license,
            "url": file.url,
            "size": file.size,
            "sha256": file.sha256,
            "path": str(file.path),
            "present": file.present,
        }
        for file in WEIGHTS_FILES.values()
    ]


def _get_default_directory() -> Path:
    return get_cache_directory().expanduser() / "weights"


def _is_read_only(directory: Path) -> bool:
    """Return whether `directory` exists and is write-protected."""
    # The write bit is checked too, because `os.access` ignores it for root.
    return os.access(directory, os.F_OK) and not (
        os.access(directory, os.W_OK) and directory.stat().st_mode & stat.S_IWUSR
    )


@functools.cache
def _compute_digest_once(path: Path, *file_version: int) -> str:
    """Hash `path` once per process for each value of `file_version`."""
    return compute_file_digest(path)
