"""Download of Whisper models, and their one-time conversion to CTranslate2's format."""

import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock

from persid.core.cache import get_cache_directory
from persid.core.context import Logger
from persid.core.errors import PersidError
from persid.core.filesystem import create_private_directory, read_json
from persid.core.hashing import compute_fingerprint
from persid.onnx_models.download import download_hub_file

_REPOSITORY_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_TOKENIZER_FILE, _PREPROCESSOR_FILE = "tokenizer.json", "preprocessor_config.json"
_TRANSFORMERS_FILES = (
    "generation_config.json",
    "tokenizer_config.json",
    _TOKENIZER_FILE,
    _PREPROCESSOR_FILE,
    "model.safetensors",
)
_CTRANSLATE2_FILES = (_TOKENIZER_FILE, "model.bin")
_OPTIONAL_CTRANSLATE2_FILES = ("vocabulary.json", "vocabulary.txt", _PREPROCESSOR_FILE)


def resolve_model_directory(asr: str | Path, logger: Logger) -> Path:
    """Return a CTranslate2 model directory for `asr`, a directory or a Hugging Face repository.

    Either may be in the format of CTranslate2 or of Transformers. The latter is converted into
    the cache, and later calls need neither the network nor Transformers.
    """
    directory = Path(asr).expanduser()
    is_local = directory.is_dir()
    if is_local and (directory / "model.bin").is_file():
        # faster-whisper would otherwise download a tokenizer.
        if not (directory / _TOKENIZER_FILE).is_file():
            raise PersidError(
                f"{directory} has no {_TOKENIZER_FILE}; copy it from its source model"
            )
        return directory
    if not (is_local or _REPOSITORY_PATTERN.fullmatch(str(asr))):
        raise PersidError(
            "asr must be a directory or a Whisper model on the Hugging Face hub, such as "
            f"openai/whisper-base, got {str(asr)!r:.200}"
        )
    key = compute_fingerprint(*(_list_file_versions(directory) if is_local else [str(asr)]))
    target_directory = get_cache_directory() / "whisper" / key
    if target_directory.is_dir():
        return target_directory
    if not is_local:
        directory = _download_repository(str(asr))
        if (directory / "model.bin").is_file():
            return directory
    if read_json(directory / "config.json").get("model_type") != "whisper":
        raise PersidError(f"{asr} is not a Whisper model; choose one such as openai/whisper-base")
    create_private_directory(target_directory.parent)
    with filelock.FileLock(target_directory.with_suffix(".lock")):
        if not target_directory.is_dir():  # Another process may have converted it meanwhile.
            for source in logger.track_progress([directory], f"Converting {asr}", None):
                _convert_model(source, target_directory)
    return target_directory


def _list_file_versions(directory: Path) -> list[str]:
    """Return a string for each file of `directory` that changes if the file is rewritten."""
    paths = sorted(path for path in directory.resolve().iterdir() if path.is_file())
    return [f"{path} {path.stat().st_size} {path.stat().st_mtime_ns}" for path in paths]


def _download_repository(repository: str) -> Path:
    """Download the files of the model in `repository`, and return their directory."""
    config_path = download_hub_file(repository, "config.json")
    config, revision = read_json(config_path), config_path.parent.name
    if config.get("model_type") == "whisper":
        for name in _TRANSFORMERS_FILES:
            download_hub_file(repository, name, revision)
    elif "lang_ids" in config:
        for name in _OPTIONAL_CTRANSLATE2_FILES:
            with suppress(PersidError):
                download_hub_file(repository, name, revision)
        for name in _CTRANSLATE2_FILES:
            download_hub_file(repository, name, revision)
    return config_path.parent


def _convert_model(source: Path, target_directory: Path) -> None:
    """Write the Transformers model in `source` to `target_directory` in 8 bits, atomically."""
    import transformers
    from ctranslate2.converters import TransformersConverter

    class LocalConverter(TransformersConverter):
        def load_model(self, model_class: Any, path: str, **options: Any) -> Any:
            # The defaults may download compiled kernels, and accept pickled weights.
            return model_class.from_pretrained(
                path, use_kernels=False, use_safetensors=True, **options
            )

    transformers.logging.disable_progress_bar()
    staging_directory = target_directory.with_suffix(".partial")
    try:
        converter = LocalConverter(str(source), copy_files=[_TOKENIZER_FILE, _PREPROCESSOR_FILE])
        converter.convert(str(staging_directory), quantization="int8", force=True)
        staging_directory.rename(target_directory)
    except Exception as error:  # The libraries share no base class for a corrupt model.
        raise PersidError(
            f"cannot convert the Whisper model in {source}: {error!s:.300}"
        ) from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)
