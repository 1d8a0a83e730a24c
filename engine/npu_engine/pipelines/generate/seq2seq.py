"""Text-to-text models: the prompt goes to the encoder, and the decoder writes a new text."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from npu_engine.errors import ContextLengthError, InvalidRequestError
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.decoding.sequence import EncoderInput
from npu_engine.pipelines.generate.model import Prompt, TextModel
from npu_engine.pipelines.generate.prompt_embeds import PromptEmbeds
from npu_engine.pipelines.generate.request import Request
from npu_engine.scheduling.beam_limits import BeamLimits
from npu_engine.text.chat.conversation import Conversation
from npu_engine.text.tokenizer import Message, Tokenizer


class Seq2SeqModel(TextModel):
    """`max_model_len` bounds the prompt; the answer has a context of its own."""

    def __init__(
        self,
        name: str,
        tokenizer: Tokenizer,
        vocab_size: int,
        prompt_context: int,
        answer_context: int,
        end_tokens: Collection[int],
        decoder_prompt: Sequence[int],
        recommended: Mapping[str, Any],
        last_token: int | None,
        beam_limits: BeamLimits,
    ) -> None:
        super().__init__(
            name,
            tokenizer,
            vocab_size,
            prompt_context,
            end_tokens,
            adapter_store=None,
            recommended_sampling=recommended,
            beam_limits=beam_limits,
        )
        self._context = answer_context
        self._decoder_prompt = self.check_ids(decoder_prompt, "decoder_start_token_id")
        if last_token is not None:
            (self._last_token,) = self.check_ids([last_token], "forced_eos_token_id")

    def encode_chat(self, messages: Sequence[Message], **template_options: Any) -> list[int]:
        self._refuse_chat()

    def conversation(self, *_: Any, **__: Any) -> Conversation:
        self._refuse_chat()

    def _refuse_chat(self) -> NoReturn:
        message = f"{self.name} is an encoder-decoder model, which takes a prompt and not a chat."
        raise InvalidRequestError(message, "messages")

    def request(self, prompt: Prompt, params: SamplingParams, choice: int = 0) -> Request:
        if isinstance(prompt, Conversation):
            self._refuse_chat()
        if isinstance(prompt, PromptEmbeds):
            raise InvalidRequestError(f"{self.name} takes no prompt_embeds.", "prompt_embeds")
        if len(prompt) == 0:
            raise InvalidRequestError("The prompt is empty.", "prompt")
        if len(prompt) > self.max_model_len:
            detail = f"the prompt has {len(prompt)} tokens"
            raise ContextLengthError(self.max_model_len, detail, "prompt")
        if params.prompt_logprobs is not None:
            message = "An encoder-decoder model does not predict its prompt, so it has no logprobs."
            raise InvalidRequestError(message, "echo")
        if (params.max_tokens or 0) > (room := self._context - len(self._decoder_prompt)):
            detail = f"max_tokens is {params.max_tokens}, and an answer has room for {room}"
            raise ContextLengthError(self._context, detail, "max_tokens")
        tokens = np.array(self.check_ids(prompt, "prompt"), np.int32)
        key = hashlib.sha256(f"{params.cache_salt!a}".encode() + tokens.tobytes()).hexdigest()
        given = EncoderInput(key, len(tokens), {"tokens": tokens})
        return self._request(self._decoder_prompt, params, choice, given)
