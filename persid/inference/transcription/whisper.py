"""Recognition and word alignment of chunks of up to 30 s, with faster-whisper and CTranslate2."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from persid.core.context import Logger
from persid.core.errors import PersidError
from persid.core.parallel import get_thread_count
from persid.formats.transcripts import Word
from persid.inference.transcription.model_files import resolve_model_directory
from persid.media.resampling import Waveform
from persid.onnx_models.runtime import cache_with_lock

DEFAULT_ASR_MODEL = "openai/whisper-small"
MAX_CHUNK_SECONDS = 30

_BEAM_SIZE = 3
# The limit exceeds any language's token rate, and ends a repetition loop early.
_MAX_TOKENS_PER_SECOND = 15
# Whisper's own criteria for a failed decoding and for a chunk without speech.
_MAX_COMPRESSION_RATIO = 2.4
_MIN_LOG_PROBABILITY = -1.0
_MAX_NO_SPEECH_PROBABILITY = 0.6
_REPEATED_NGRAM_SIZE = 4  # The second decoding attempt may not repeat an n-gram of this size.


class EncodedChunk(NamedTuple):
    """The output of Whisper's encoder, and the chunk's length in spectrogram frames."""

    states: Any
    frame_count: int


class Whisper:
    """A loaded Whisper model. Its methods may be called from `worker_count` threads at once."""

    def __init__(self, directory: Path, thread_count: int) -> None:
        from faster_whisper import WhisperModel

        # Decoding is sequential, so whole chunks parallelize better than single layers.
        threads_per_worker = 1 if thread_count < 4 else 2
        self.worker_count = thread_count // threads_per_worker
        try:
            self._model = WhisperModel(
                str(directory),
                device="cpu",
                compute_type="int8",
                cpu_threads=threads_per_worker,
                num_workers=self.worker_count,
            )
        except Exception as error:  # The tokenizers library raises the base class.
            raise PersidError(f"cannot load the Whisper model in {directory}: {error}") from error

    def validate_language(self, language: str | None) -> None:
        """Raise `PersidError` unless `language` is None or a code that this model supports."""
        if language is not None and language not in (codes := self._model.supported_languages):
            raise PersidError(
                f"language must be one of {', '.join(sorted(codes))}, got {language!r:.40}"
            )

    def encode_chunk(self, waveform: Waveform) -> EncodedChunk:
        """Run the encoder on `waveform`, which lasts at most `MAX_CHUNK_SECONDS`."""
        from faster_whisper.audio import pad_or_trim

        features = self._model.feature_extractor(waveform)[..., :-1]
        return EncodedChunk(self._model.encode(pad_or_trim(features)), features.shape[-1])

    def detect_language(self, chunks: Sequence[EncodedChunk]) -> str:
        """Return the code of the most probable language of `chunks`, weighted by their lengths."""
        if not self._model.model.is_multilingual:
            return "en"
        weighted_probabilities: Counter[str] = Counter()
        for chunk in chunks:
            [probabilities] = self._model.model.detect_language(chunk.states)
            weighted_probabilities.update(
                {token: value * chunk.frame_count for token, value in probabilities}
            )
        return weighted_probabilities.most_common(1)[0][0].strip("<|>")

    def recognize_words(self, chunk: EncodedChunk, language: str) -> list[Word]:
        """Decode `chunk`, and align its words by dynamic time warping of the cross-attention."""
        from faster_whisper.tokenizer import Tokenizer
        from faster_whisper.transcribe import get_compression_ratio

        model = self._model
        tokenizer = Tokenizer(
            model.hf_tokenizer, model.model.is_multilingual, "transcribe", language
        )
        tokens = self._generate_tokens(chunk, tokenizer)
        if get_compression_ratio(tokenizer.decode(tokens)) > _MAX_COMPRESSION_RATIO:
            tokens = self._generate_tokens(chunk, tokenizer, _REPEATED_NGRAM_SIZE)
        if not tokens:
            return []
        [alignment] = model.find_alignment(tokenizer, [tokens], chunk.states, chunk.frame_count)
        return _attach_punctuation(
            [
                Word(float(word_entry["start"]), float(word_entry["end"]), word_entry["word"])
                for word_entry in alignment
            ]
        )

    def _generate_tokens(
        self, chunk: EncodedChunk, tokenizer: Any, no_repeat_ngram_size: int = 0
    ) -> list[int]:
        """Return the text tokens of `chunk`, or none if Whisper finds no speech in it."""
        from faster_whisper.transcribe import get_suppressed_tokens

        model = self._model
        seconds = chunk.frame_count / model.frames_per_second
        # CTranslate2 generates at most half of `max_length`.
        max_length = min(model.max_length, 2 * round(_MAX_TOKENS_PER_SECOND * (seconds + 2)))
        [result] = model.model.generate(
            chunk.states,
            [model.get_prompt(tokenizer, [], without_timestamps=True)],
            beam_size=_BEAM_SIZE,
            max_length=max_length,
            no_repeat_ngram_size=no_repeat_ngram_size,
            suppress_tokens=get_suppressed_tokens(tokenizer, [-1]),
            return_scores=True,
            return_no_speech_prob=True,
        )
        is_improbable = result.scores[0] < _MIN_LOG_PROBABILITY
        if is_improbable and result.no_speech_prob > _MAX_NO_SPEECH_PROBABILITY:
            return []
        return [token for token in result.sequences_ids[0] if token < tokenizer.eot]


def load_whisper(asr: str | Path, logger: Logger) -> Whisper:
    """Return the Whisper model `asr`, which stays loaded for later calls."""
    if not (find_spec("faster_whisper") and find_spec("transformers")):
        raise PersidError(
            "transcription requires the `transcribe` extra; in persid's source directory, run: "
            'pip install ".[transcribe]"'
        )
    return _load_cached_whisper(resolve_model_directory(asr, logger), get_thread_count())


_load_cached_whisper = cache_with_lock(Whisper)


def _attach_punctuation(tokens: Sequence[Word]) -> list[Word]:
    """Merge punctuation in `tokens` into the adjacent word, keeping only that word's times.

    Alignment gives a punctuation mark the pause that follows it. A token that starts with a
    joining mark, such as `-day` or `'s`, continues the previous word.
    """
    words: list[Word] = []
    prefix = ""
    for token in tokens:
        text = token.word
        is_punctuation = not any(map(str.isalnum, text))
        is_opening = text[:1].isspace() or any(unicodedata.category(char) == "Ps" for char in text)
        if is_punctuation and (is_opening or prefix or not words):
            prefix += text
        elif is_punctuation:
            words[-1] = replace(words[-1], word=words[-1].word + text)
        elif words and not prefix and _continues_word(words[-1].word, text):
            words[-1] = Word(words[-1].start, token.end, words[-1].word + text)
        else:
            words.append(replace(token, word=prefix + text))
            prefix = ""
    return words


def _continues_word(word: str, text: str) -> bool:
    """Return whether `text` continues `word`, as in `follow-up`, `it's` or `1,000`."""
    return text[0].isascii() and not text[0].isspace() and word[-1].isascii()
