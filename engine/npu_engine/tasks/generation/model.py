"""A served decoder as callers see it: it checks what they ask, and makes requests of it."""

import copy
from collections.abc import Collection, Sequence
from typing import Any, Self

from npu_engine.errors import ContextLengthError, InvalidRequestError
from npu_engine.tasks.adapters.store import Adapter, AdapterStore
from npu_engine.tasks.generation.params import SamplingParams
from npu_engine.tasks.generation.request import Request
from npu_engine.tasks.generation.sources import Source
from npu_engine.tasks.served import TokenModel
from npu_engine.tasks.tokenizer import Message, Tokenizer


class TextModel(TokenModel):
    def __init__(
        self,
        name: str,
        tokenizer: Tokenizer,
        vocab_size: int,
        max_model_len: int,
        end_tokens: Collection[int],
        adapter_store: AdapterStore | None,
    ) -> None:
        super().__init__(name, max_model_len, ["generate"])
        self.adapter: Adapter | None = None
        self.adapter_store = adapter_store
        self.tokenizer = tokenizer
        self.vocab_size = vocab_size
        self._context = max_model_len  # Of the decoder.
        self._end_tokens = frozenset(token for token in end_tokens if 0 <= token < vocab_size)

    def with_adapter(self, adapter: Adapter) -> Self:
        adapted = copy.copy(self)
        adapted.name, adapted.adapter = adapter.name, adapter
        return adapted

    def encode_chat(self, messages: Sequence[Message], **template_options: Any) -> list[int]:
        text = self.tokenizer.render_chat(messages, **template_options)
        # The template writes the special tokens that it wants.
        return self._encode(text, add_special_tokens=False, param="messages")

    def request(self, prompt: Sequence[int], params: SamplingParams, choice: int = 0) -> Request:
        """With one seed, each `choice` gives a different answer, and always the same one."""
        if len(prompt) == 0:
            raise InvalidRequestError("The prompt is empty.", "prompt")
        return self._request(prompt, params, choice)

    def _request(
        self,
        prompt: Sequence[int],
        params: SamplingParams,
        choice: int,
        source: Source | None = None,
    ) -> Request:
        max_tokens = self._tokens_to_generate(len(prompt), params)
        tokens = self.check_ids(prompt, "prompt")
        self.check_ids(params.logit_bias, "logit_bias")
        self.check_ids(params.stop_token_ids, "stop_token_ids")
        stop_tokens = {*params.stop_token_ids, *(() if params.ignore_eos else self._end_tokens)}
        if params.min_tokens and len(stop_tokens) == self.vocab_size:
            raise InvalidRequestError("min_tokens needs a token that does not stop.", "min_tokens")
        return Request(
            self.base_name,
            tokens,
            params,
            choice=choice,
            max_tokens=max_tokens,
            stop_tokens=stop_tokens,
            tokenizer=self.tokenizer,
            vocab_size=self.vocab_size,
            adapter=self.adapter,
            source=source,
        )

    def _tokens_to_generate(self, prompt_tokens: int, params: SamplingParams) -> int:
        room = self._context - prompt_tokens
        wanted = max(room, 1) if params.max_tokens is None else params.max_tokens
        if wanted > room:
            detail = (
                f"you requested {prompt_tokens + wanted} tokens "
                f"({prompt_tokens} in the prompt, {wanted} in the completion)"
            )
            raise ContextLengthError(self._context, detail, "prompt")
        if params.min_tokens > wanted:
            raise InvalidRequestError(
                f"min_tokens is {params.min_tokens}, but at most {wanted} can be generated.",
                "min_tokens",
            )
        return wanted
