"""Tokenizes an encoder's inputs, and refuses or cuts those that are too long."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from typing import Literal

from tokenizers import Encoding

from npu_engine.errors import ContextLengthError, InvalidRequestError
from npu_engine.pipelines.served import check_text
from npu_engine.text.tokenizer import Tokenizer

MAX_INPUTS = 2048
# WordPiece makes one unknown token of a word of 100 characters, and drops spaces.
_CHARACTERS_PER_TOKEN = 128
_AT_ONCE = 64
_MARGIN = 2048  # Tokens. Up to so many too many, a refusal can say how many.
_ADVICE = '; shorten it, set "truncate": true, or start the server with --auto-truncate'


@dataclass(frozen=True, kw_only=True)
class Truncation:
    """In place of `truncate=True`, it says how inputs are cut."""

    enabled: bool | None = True  # None leaves it to --auto-truncate.
    max_tokens: int | None = None  # With special tokens. By default, the model's context.
    side: Literal["left", "right"] | None = None  # What is lost. By default, as the tokenizer says.


Truncate = bool | Truncation | None


class InputTokenizer:
    """One request's field `param`."""

    def __init__(
        self, tokenizer: Tokenizer, context: int, truncate: Truncate, param: str, by_default: bool
    ) -> None:
        how = truncate if isinstance(truncate, Truncation) else Truncation(enabled=truncate)
        self._tokenizer, self._context = tokenizer, min(context, how.max_tokens or context)
        self._keeps_tail = how.side == "left" if how.side else tokenizer.keeps_tail
        self._truncate, self._param = by_default if how.enabled is None else how.enabled, param

    def check_count(self, inputs: Sequence[object]) -> None:
        if isinstance(inputs, str) or not 1 <= len(inputs) <= MAX_INPUTS:
            message = f"{self._param} must be a list of 1 to {MAX_INPUTS} items."
            raise InvalidRequestError(message, self._param)

    def encode(
        self, texts: Sequence[str], query: Encoding | None = None, max_tokens: int | None = None
    ) -> Iterator[Encoding]:
        """Each text as the model takes it: cut to `max_tokens`, and after the `query`, if any."""
        before = [] if query is None else [query]
        room = self._context - sum(map(len, before)) - self._tokenizer.frame_length(len(before) + 1)
        if room < 1:
            detail = "the query leaves no room for a document" if before else "no text fits that"
            raise ContextLengthError(self._context, detail, "query" if before else self._param)
        must_fit = max_tokens is None or max_tokens > room  # Or else the cut was asked for.
        kept = min(room, max_tokens or room)
        for index, bare in enumerate(self.encode_bare(texts, must_fit)):
            if must_fit and len(bare) > room:
                self._allow_cut(index, f"{len(bare) + self._context - room} tokens")
            if len(bare) > kept:
                bare.truncate(kept, direction="left" if self._keeps_tail else "right")
            framed = self._tokenizer.frame(*[*before, bare])
            self._check_some(index, len(framed))
            yield framed

    def encode_within(
        self, texts: Sequence[str], write: Callable[[str], list[int]], max_tokens: int | None
    ) -> Iterator[list[int]]:
        """As `encode`, where `write` gives the tokens of a prompt that holds a text."""
        room = self._context - len(write(""))
        if room < 1:
            raise ContextLengthError(
                self._context, "the query leaves no room for a document", "query"
            )
        must_fit = max_tokens is None or max_tokens > room
        for index, (text, bare) in enumerate(self._read(texts, must_fit)):
            kept = min(len(bare), max_tokens or len(bare))
            # A text's tokens may differ within the prompt, so only the whole can be counted.
            while (excess := len(ids := write(self._cut(text, bare, kept))) - self._context) > 0:
                if must_fit:
                    self._allow_cut(index, f"{len(ids)} tokens")
                kept -= excess
            yield ids

    def _cut(self, text: str, encoding: Encoding, tokens: int) -> str:
        if not 0 < tokens < len(encoding):
            return text if tokens > 0 else ""
        if self._keeps_tail:
            return text[encoding.offsets[-tokens - 1][1] :]
        return text[: encoding.offsets[tokens][0]]

    def encode_bare(self, texts: Sequence[str], must_fit: bool = True) -> Iterator[Encoding]:
        return (bare for _, bare in self._read(texts, must_fit))

    def _read(self, texts: Sequence[str], must_fit: bool) -> Iterator[tuple[str, Encoding]]:
        most = self._context * _CHARACTERS_PER_TOKEN
        for index, text in enumerate(texts):
            if must_fit and len(text) > most:
                self._allow_cut(index, f"{len(text)} characters")
        for first in range(0, len(texts), _AT_ONCE):
            numbered = enumerate(texts[first : first + _AT_ONCE], first)
            some = [self._readable(index, text, must_fit) for index, text in numbered]
            yield from zip(some, self._tokenizer.encode_bare(some), strict=True)

    def _readable(self, index: int, text: str, must_fit: bool) -> str:
        """As much as is worth tokenizing. What is left out lies far past the context."""
        plenty = 2 * self._context + _MARGIN
        text = check_text(text[self._kept(self._context * _CHARACTERS_PER_TOKEN)], self._param)
        for characters in takewhile(lambda n: 2 * n < len(text), (plenty << n for n in count())):
            if self._tokenizer.has_more_tokens(part := text[self._kept(characters)], plenty):
                if must_fit:
                    self._allow_cut(index, f"over {plenty} tokens")
                return part
        return text

    def fit_ids(self, index: int, ids: Sequence[int]) -> Sequence[int]:
        self._check_some(index, len(ids))
        if len(ids) > self._context:
            self._allow_cut(index, f"{len(ids)} tokens")
        return ids[self._kept(self._context)]

    def _kept(self, length: int) -> slice:
        return slice(-length, None) if self._keeps_tail else slice(length)

    def _check_some(self, index: int, tokens: int) -> None:
        if tokens == 0:
            raise InvalidRequestError(f"{self._param}[{index}] is empty.", self._param)

    def _allow_cut(self, index: int, size: str) -> None:
        if not self._truncate:
            advice = "" if self._param == "query" else _ADVICE
            detail = f"{self._param}[{index}] has {size}{advice}"
            raise ContextLengthError(self._context, detail, self._param)
