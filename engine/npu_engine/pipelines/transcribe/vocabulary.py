"""Whisper's control tokens, and its rules for which token may come next."""

from collections.abc import Mapping, Sequence
from typing import Any

from transformers.models.whisper.tokenization_whisper import LANGUAGES

from npu_engine.device.arrays import Array
from npu_engine.text.masks import blank_flags, pack_flags
from npu_engine.text.tokenizer import Tokenizer

SECONDS_PER_TICK = 0.02  # Of a timestamp, and of an encoder position.
_MULTILINGUAL_SIZE = 51865


class WhisperVocabulary:
    """In order of id: text, the end token, the other control tokens, and timestamps."""

    def __init__(self, tokenizer: Tokenizer, size: int, settings: Mapping[str, Any]) -> None:
        def control(name: str) -> int:
            if (token := tokenizer.token_id(f"<|{name}|>")) is None:
                raise ValueError(f"the tokenizer lacks <|{name}|>")
            return token

        self.tokenizer, self.size = tokenizer, size
        self.end, self.start = control("endoftext"), control("startoftranscript")
        self.previous = control("startofprev")
        self.no_speech = control("notimestamps") - 1  # Its name differs between releases.
        self.first_timestamp = control("notimestamps") + 1
        self.languages: dict[str, int] = {}  # Empty for an English-only model.
        if settings.get("is_multilingual", size >= _MULTILINGUAL_SIZE):
            found = {code: tokenizer.token_id(f"<|{code}|>") for code in LANGUAGES}
            self.languages = {code: token for code, token in found.items() if token is not None}
            self._tasks = {False: control("transcribe"), True: control("translate")}

        self._latest_opening = int(settings.get("max_initial_timestamp_index") or 50)
        self._usable = blank_flags(size)
        self._usable[: self.end + 1] = self._usable[self.first_timestamp : size] = True
        self._usable[settings.get("suppress_tokens") or []] = False

    def lead_in(self, language: str | None, translate: bool) -> list[int]:
        """What follows the start token."""
        return (
            [self.languages[language], self._tasks[translate]] if language in self.languages else []
        )

    def allowed_after(self, tokens: Sequence[int]) -> Array:
        """A transcript is segments: a time, some text, and a later time. Times never go back."""
        flags, first = self._usable.copy(), self.first_timestamp
        if not tokens:
            flags[:first] = flags[first + self._latest_opening + 1 :] = False
        elif tokens[-1] < first:
            flags[first : max(tokens) + 1] = False
        elif len(tokens) == 1 or tokens[-2] >= first:  # A segment has just opened.
            flags[first:] = False
        else:
            flags[: self.end] = flags[first : tokens[-1]] = False
        return pack_flags(flags)

    def seconds(self, timestamp: int) -> float:
        return (timestamp - self.first_timestamp) * SECONDS_PER_TICK

    def spell(self, tokens: Sequence[int]) -> bytes:
        return b"".join(self.tokenizer.token_bytes(token) for token in tokens if token < self.end)
