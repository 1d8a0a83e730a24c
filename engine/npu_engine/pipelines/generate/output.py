"""Turns one answer's tokens into its parts: text, thinking and tool calls."""

from collections.abc import Collection

from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.results import Completion, FinishReason, TokenLogprob
from npu_engine.text.chat.reader import ReplyReader
from npu_engine.text.text_stream import TextStream
from npu_engine.text.tokenizer import Tokenizer


class OutputProcessor:
    def __init__(
        self,
        params: SamplingParams,
        tokenizer: Tokenizer,
        stop_tokens: Collection[int],
        reader: ReplyReader | None,
        starts_new_text: bool,
    ) -> None:
        """`starts_new_text` is true for T5 and BART, whose answer does not continue the prompt."""
        self.part = Completion()  # What has been added since the last `take_part`.
        self.reasoning_tokens = 0
        self._params, self._tokenizer, self._stop_tokens = params, tokenizer, stop_tokens
        self._reader, self._starts_new_text = reader, starts_new_text
        # The reader needs its markers, even where they are special tokens.
        self._markers = tokenizer.special_among(reader.expected.markers).values() if reader else ()
        self._text = TextStream(params.stop_strings, params.include_stop_str_in_output)
        self._num_tokens = 0

    @property
    def stop_string(self) -> str | None:
        return self._text.stop_string

    def add(self, token: int, logprob: TokenLogprob | None, reason: FinishReason | None) -> None:
        """With a `reason`, it is the last token. A stop string or the reader may also end it."""
        part = self.part
        part.token_ids.append(token)
        if logprob is not None:
            part.logprobs.append(logprob)
        data = self.visible_bytes(token, self._num_tokens)
        self._num_tokens += 1
        text = self._text.push(data, may_stop=self._num_tokens >= self._params.min_tokens)
        part.finish_reason = "stop" if self._text.stopped else reason
        if part.finish_reason:
            text += self._text.flush()
        if self._reader:
            self._parse(text, self._reader)
        else:
            part.text += text

    def take_part(self) -> Completion:
        part, self.part = self.part, Completion()
        return part

    def visible_bytes(self, token: int, index: int | None) -> bytes:
        params = self._params
        is_hidden = (token in self._stop_tokens and not params.include_stop_str_in_output) or (
            token in self._tokenizer.special_tokens
            and params.skip_special_tokens
            and token not in self._markers
        )
        if is_hidden:
            return b""
        is_opening = self._starts_new_text and index == 0
        return (self._tokenizer.opening_bytes if is_opening else self._tokenizer.token_bytes)(token)

    def _parse(self, text: str, reader: ReplyReader) -> None:
        part, was_thinking = self.part, reader.is_thinking
        pieces = reader.read(text, last=part.is_last)
        self.reasoning_tokens += was_thinking or reader.is_thinking
        part.pieces += pieces
        part.text += "".join(piece.text for piece in pieces if piece.kind == "content")
        if reader.finished and not part.finish_reason:
            part.finish_reason = "stop"
