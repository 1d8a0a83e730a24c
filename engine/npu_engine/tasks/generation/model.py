"""A served decoder as callers see it: it checks what they ask, and makes requests of it."""

import copy
import operator
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Self

from npu_engine.errors import ContextLengthError, InvalidRequestError
from npu_engine.tasks.adapters.store import Adapter, AdapterStore
from npu_engine.tasks.generation.params import SamplingParams
from npu_engine.tasks.generation.request import Request
from npu_engine.tasks.tokenizer import Message, Tokenizer


class TextModel:
    """Any thread may use it. Whatever can be refused is refused here, before the queue."""

    def __init__(
        self,
        name: str,
        tokenizer: Tokenizer,
        vocab_size: int,
        max_model_len: int,
        end_tokens: Collection[int],
        adapter_store: AdapterStore | None,
    ) -> None:
        self.name = self.base_name = name
        self.adapter: Adapter | None = None
        self.adapter_store = adapter_store
        self.tokenizer = tokenizer
        self.vocab_size = vocab_size
        self.max_model_len = max_model_len
        self._end_tokens = frozenset(token for token in end_tokens if 0 <= token < vocab_size)

    def with_adapter(self, adapter: Adapter) -> Self:
        adapted = copy.copy(self)
        adapted.name, adapted.adapter = adapter.name, adapter
        return adapted

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return self._encode(text, add_special_tokens, "prompt")

    def encode_chat(self, messages: Sequence[Message], **template_options: Any) -> list[int]:
        text = self.tokenizer.render_chat(messages, **template_options)
        # The template writes the special tokens that it wants.
        return self._encode(text, add_special_tokens=False, param="messages")

    def request(self, prompt: Sequence[int], params: SamplingParams, choice: int = 0) -> Request:
        """With one seed, each `choice` gives a different answer, and always the same one."""
        if len(prompt) == 0:
            raise InvalidRequestError("The prompt is empty.", "prompt")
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
        )

    def check_ids(self, tokens: Iterable[int], param: str) -> list[int]:
        """As plain ints, whatever kind of integer they were."""
        try:
            ids = list(map(operator.index, tokens))
        except TypeError as error:
            raise InvalidRequestError(f"{param} must hold whole numbers.", param) from error
        for token in (min(ids, default=0), max(ids, default=0)):
            if not 0 <= token < self.vocab_size:
                message = f"{param} holds the token id {token}, outside 0 to {self.vocab_size - 1}."
                raise InvalidRequestError(message, param)
        return ids

    def _encode(self, text: str, add_special_tokens: bool, param: str) -> list[int]:
        if len(text) > self.max_model_len * self.tokenizer.longest_token:
            detail = f"the prompt has {len(text)} characters, which cannot fit"
            raise ContextLengthError(self.max_model_len, detail, param)
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidRequestError("The text holds a lone surrogate.", param) from error
        return list(self.tokenizer.encode(text, add_special_tokens).ids)

    def _tokens_to_generate(self, prompt_tokens: int, params: SamplingParams) -> int:
        room = self.max_model_len - prompt_tokens
        wanted = max(room, 1) if params.max_tokens is None else params.max_tokens
        if wanted > room:
            detail = (
                f"you requested {prompt_tokens + wanted} tokens "
                f"({prompt_tokens} in the prompt, {wanted} in the completion)"
            )
            raise ContextLengthError(self.max_model_len, detail, "prompt")
        if params.min_tokens > wanted:
            raise InvalidRequestError(
                f"min_tokens is {params.min_tokens}, but at most {wanted} can be generated.",
                "min_tokens",
            )
        return wanted
