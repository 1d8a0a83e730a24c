"""A served decoder as callers see it: it checks what they ask, and makes requests of it."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from npu_engine.errors import ContextLengthError, InvalidRequestError
from npu_engine.pipelines.decoding.adapters import Adapter, AdapterStore
from npu_engine.pipelines.decoding.image_prompts import attach_tiles, tile_bytes
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.decoding.sequence import DecodeSequence, EncoderInput
from npu_engine.pipelines.generate.output import OutputProcessor
from npu_engine.pipelines.generate.policy import GenerationPolicy
from npu_engine.pipelines.generate.prompt_embeds import PARAM, PromptEmbeds
from npu_engine.pipelines.generate.recommended import with_recommended
from npu_engine.pipelines.generate.request import Request
from npu_engine.pipelines.served import TokenModel
from npu_engine.text.chat.conversation import Conversation
from npu_engine.text.chat.effort import effort_options
from npu_engine.text.chat.parts import ImagePart, without_images
from npu_engine.text.chat.template import ChatTemplate
from npu_engine.text.chat.tools import ToolUse
from npu_engine.text.grammars.compiler import GrammarCompiler
from npu_engine.text.grammars.matcher import GrammarMatcher
from npu_engine.text.infill import find_infill
from npu_engine.text.tokenizer import Message, Tokenizer

Prompt = Sequence[int] | Conversation | PromptEmbeds


class TextModel(TokenModel):
    def __init__(
        self,
        name: str,
        tokenizer: Tokenizer,
        vocab_size: int,
        max_model_len: int,
        end_tokens: Collection[int],
        adapter_store: AdapterStore | None,
        allow_control_tokens: bool = False,
        recommended_sampling: Mapping[str, Any] | None = None,
        embeds_width: int | None = None,
    ) -> None:
        """`embeds_width` is that of `PromptEmbeds`, if it takes those."""
        super().__init__(name, max_model_len, ["generate"])
        self.adapter: Adapter | None = None
        self.adapter_store = adapter_store
        self.tokenizer = tokenizer
        self.vocab_size, self._embeds_width = vocab_size, embeds_width
        self._recommended = recommended_sampling or {}
        self._context = max_model_len  # Of the decoder.
        self._end_tokens = frozenset(token for token in end_tokens if 0 <= token < vocab_size)
        self._template = ChatTemplate(tokenizer, allow_control_tokens)
        self._grammars = GrammarCompiler(tokenizer, vocab_size, self._end_tokens)
        self._infill = find_infill(tokenizer)

    @property
    def thinks(self) -> bool:
        """Whether it has a way to mark its thinking."""
        return self._template.thinking is not None or self.tokenizer.template_mentions(
            "<|channel|>"
        )

    @property
    def infill_end_tokens(self) -> list[int]:
        """The `stop_token_ids` for a prompt of `encode_infill`. Empty if it can make none."""
        return [t for t in self._infill.end_tokens if t < self.vocab_size] if self._infill else []

    def encode_infill(
        self, prefix: str, suffix: str, files: Sequence[tuple[str, str]] = ()
    ) -> list[int]:
        """A prompt for what lies between two texts. `files` are other files' names and texts."""
        if self._infill is None:
            raise InvalidRequestError(f"{self.name} has no fill-in-the-middle tokens.", "suffix")
        controls = self._template.controls
        text = self._infill.render(*controls.escape([prefix, suffix, files]))
        opening = [token for token in self.encode("") if token != self.tokenizer.end_token]
        return opening + controls.encode(self._check_length(text, "prompt"))

    def with_adapter(self, adapter: Adapter) -> Self:
        adapted = copy.copy(self)
        adapted.name, adapted.adapter = adapter.name, adapter
        return adapted

    def encode_chat(self, messages: Sequence[Message], **template_options: Any) -> list[int]:
        if without_images(messages)[1]:
            raise InvalidRequestError("Tokens cannot hold images; use `conversation`.", "messages")
        return self._encode_rendered(
            self._template.render_all(self._escaped(messages), template_options)
        )

    def conversation(
        self,
        messages: Sequence[Message],
        tools: ToolUse | None = None,
        *,
        reasoning_effort: str | None = None,
        **template_options: Any,
    ) -> Conversation:
        """A prompt whose reply comes with its thinking and calls apart from its text."""
        effort = effort_options(self.tokenizer, reasoning_effort) if reasoning_effort else {}
        messages, images = without_images(self._escaped(messages))
        chat = Conversation(self._template, messages, tools or ToolUse(), effort | template_options)
        self._tokenize_chat(chat, images)
        return chat

    def _tokenize_chat(self, chat: Conversation, images: Sequence[ImagePart]) -> None:
        if images:
            raise InvalidRequestError(f"{self.name} takes no images.", "messages")
        chat.tokens = self._encode_rendered(chat.marked_text)

    def _escaped(self, messages: Sequence[Message]) -> list[Message]:
        return list(map(self._template.controls.escape_message, messages))

    def _encode_rendered(self, text: str) -> list[int]:
        return self._template.controls.encode(self._check_length(text, "messages"))

    def request(self, prompt: Prompt, params: SamplingParams, choice: int = 0) -> Request:
        """With one seed, each `choice` gives a different answer, and always the same one."""
        if isinstance(prompt, PromptEmbeds):
            return self._request_from(prompt, params, choice)
        chat = None
        if isinstance(prompt, Conversation):
            chat, prompt = prompt, prompt.tokens
        if len(prompt) == 0:
            raise InvalidRequestError("The prompt is empty.", "prompt")
        return self._request(prompt, params, choice, chat=chat)

    def _request_from(self, embeds: PromptEmbeds, params: SamplingParams, choice: int) -> Request:
        if embeds.width != self._embeds_width:
            advice = f"vectors of {self._embeds_width} values, not {embeds.width}"
            advice = advice if self._embeds_width else "none; serve it with --enable-prompt-embeds"
            raise InvalidRequestError(f"As prompt_embeds, {self.name} takes {advice}.", PARAM)
        request = self._request([0] * embeds.tokens, params, choice)
        if params.prompt_logprobs is not None or request.params.repetition_penalty not in (None, 1):
            message = "Vectors have no tokens to score or to count for a repetition penalty."
            raise InvalidRequestError(message, PARAM)
        attach_tiles(request.sequences[0], [embeds.placed], params.cache_salt)
        request.nbytes += 0 if choice else tile_bytes([embeds.placed])
        return request

    def _request(
        self,
        prompt: Sequence[int],
        params: SamplingParams,
        choice: int,
        encoder_input: EncoderInput | None = None,
        chat: Conversation | None = None,
        padding: int = 0,
    ) -> Request:
        """`padding` is what an NPU adds to the prompt, around its images."""
        params = with_recommended(params, self._recommended)
        max_tokens = self._tokens_to_generate(len(prompt) + padding, params)
        tokens = self.check_ids(prompt, "prompt")
        self.check_ids(params.logit_bias, "logit_bias")
        self.check_ids(params.stop_token_ids, "stop_token_ids")
        stop_tokens = {*params.stop_token_ids, *(() if params.ignore_eos else self._end_tokens)}
        if params.min_tokens and len(stop_tokens) == self.vocab_size:
            raise InvalidRequestError("min_tokens needs a token that does not stop.", "min_tokens")
        matcher = self._matcher(params, chat)
        reader = chat.reader(params.structured_outputs is not None) if chat else None
        starts_new_text = encoder_input is not None and matcher is None
        policy = GenerationPolicy(
            tokens,
            params,
            OutputProcessor(params, self.tokenizer, stop_tokens, reader, starts_new_text),
            choice=choice,
            max_tokens=max_tokens,
            stop_tokens=stop_tokens,
            vocab_size=self.vocab_size,
            matcher=matcher,
        )
        sequence = DecodeSequence(
            tokens,
            policy,
            cache_salt=params.cache_salt,
            adapter=self.adapter,
            encoder_input=encoder_input,
        )
        schemas = (each.unenforced for each in (params.structured_outputs, chat) if each)
        return Request(self.base_name, sequence, frozenset[str]().union(*schemas))

    def _matcher(self, params: SamplingParams, chat: Conversation | None) -> GrammarMatcher | None:
        answer = params.structured_outputs.source if params.structured_outputs else None
        # Alone first, so that an error names the right field.
        matcher = self._grammars.matcher([answer], "structured_outputs") if answer else None
        if chat and (grammars := chat.grammars(answer)):
            return self._grammars.matcher(
                grammars, "tools" if chat.may_call else "structured_outputs"
            )
        return matcher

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
