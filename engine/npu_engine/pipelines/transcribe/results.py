"""What a transcription asks, and what it gives back. Times are seconds into the recording."""

import zlib
from dataclasses import dataclass, field
from numbers import Integral

from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

from npu_engine.errors import InvalidRequestError
from npu_engine.pipelines.decoding.beam_search import MAX_BEAMS


@dataclass(frozen=True, kw_only=True)
class TranscriptionParams:
    language: str | None = (
        None  # A code such as "en" or "pt-BR", or a name. None or "auto": detect.
    )
    multilingual: bool = False  # Detect the language again for each stretch of speech.
    prompt: str = ""  # Text that might have come before, to suggest spellings or a style.
    hotwords: str = ""  # Names and terms to expect. Unlike the prompt, they are never cut.
    temperature: float = 0.0  # At 0, a window that goes badly is tried again at higher ones.
    translate: bool = False  # Into English.
    word_times: bool = False
    max_seconds: float = 4 * 3600
    priority: int = 0  # Lower goes first.
    beam_size: int = 1  # For a window's first try. The others are sampled.

    def __post_init__(self) -> None:
        if not 0 <= self.temperature <= 1:
            message = f"temperature must be from 0 to 1, not {self.temperature}."
            raise InvalidRequestError(message, "temperature")
        if not (isinstance(self.beam_size, Integral) and 1 <= self.beam_size <= MAX_BEAMS):
            message = f"beam_size must be from 1 to {MAX_BEAMS}, not {self.beam_size}."
            raise InvalidRequestError(message, "beam_size")
        if self.beam_size > 1 and self.temperature:
            raise InvalidRequestError("Beam search needs a temperature of 0.", "temperature")
        if self.language_code not in (None, *LANGUAGES):
            message = f"The language {self.language!r:.50} is unknown; give a code such as 'en'."
            raise InvalidRequestError(message, "language")
        if self.multilingual and self.language_code:
            message = "multilingual detects each language, so leave out language or give 'auto'."
            raise InvalidRequestError(message, "multilingual")

    @property
    def language_code(self) -> str | None:
        name = (self.language or "").strip().lower()
        if name in ("", "auto"):
            return None
        # Whisper's codes for these two are not the standard's.
        code = name.replace("_", "-").partition("-")[0].replace("jv", "jw").replace("nb", "no")
        return TO_LANGUAGE_CODE.get(name, code)


@dataclass(frozen=True)
class Word:
    word: str
    start: float
    end: float


@dataclass(frozen=True, kw_only=True)
class Segment:
    """The fields from `window_start` on describe the window that it came from."""

    start: float
    end: float
    text: str  # With the space before it, so that segments join as they are.
    tokens: list[int]
    words: list[Word] = field(default_factory=list)
    window_start: float
    temperature: float
    avg_logprob: float
    compression_ratio: float
    no_speech_prob: float
    language: str = "unknown"  # The name of the one spoken, even in a translation.


@dataclass(frozen=True)
class Transcript:
    segments: list[Segment]
    language: str  # A name such as "english", or "unknown".
    duration: float

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.segments).strip()


def language_name(code: str | None) -> str:
    return LANGUAGES.get(code or "", "unknown")


def compression_ratio(text: bytes) -> float:
    """High when a text repeats itself."""
    return len(text) / len(zlib.compress(text))
