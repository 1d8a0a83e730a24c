"""A served decoder as callers see it: it checks what they ask, and makes requests of it."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

from npu_engine.errors import ContextLengthError, InvalidRequestError
from npu_engine.pipelines.decoding.adapters import Adapter, AdapterStore
from npu_engine.pipelines.decoding.image_prompts import attach_tiles, tile_bytes
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.decoding.sequence import DecodeSequence, EncoderInput
from npu_engine.pipelines.generate.beam_policy import BeamPolicy
from npu_engine.pipelines.generate.output import OutputProcessor
from npu_engine.pipelines.generate.policy import GenerationPolicy
from npu_engine.pipelines.generate.prompt_embeds import PARAM, PromptEmbeds
from npu_engine.pipelines.generate.recommended import with_recommended
from npu_engine.pipelines.generate.request import Request
from npu_engine.pipelines.served import TokenModel
from npu_engine.scheduling.beam_limits import BeamLimits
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
        beam_limits: BeamLimits | None = None,
    ) -> None:
        """`embeds_width` is that of `PromptEmbeds`, if it takes those."""
        super().__init__(name, max_model_len, ["generate"])
        self.adapter: Adapter | None = None
        self.adapter_store = adapter_store
        self.tokenizer = tokenizer
        self.vocab_size, self._embeds_width = vocab_size, embeds_width
        self._recommended = recommended_sampling or {}
        self._context = max_model_len  # Of the decoder.
        self._beam_limits = beam_limits or BeamLimits(1, max_model_len, [])
        self._last_token: int | None = None  # If set, an answer that is cut off ends in it.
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

    def recommends(self, name: str) -> Any:
        """What a request gets that leaves out that field of `SamplingParams`, or else None."""
        return self._recommended.get(name)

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

    def requests(self, prompt: Prompt, params: SamplingParams, n: int) -> list[Request]:
        """For `n` answers: a request for each, or one beam search that gives its best `n`."""
        first = self.request(prompt, params)
        if first.sequences[0].width == 1:
            return [first, *(self.request(prompt, params, choice) for choice in range(1, n))]
        if n > (width := first.params.num_beams):
            raise InvalidRequestError(f"{width} beams give at most {width} answers, not {n}.", "n")
        first.num_answers = n
        return [first]

    def check_beams(self, request: Request) -> None:
        """Refuse a beam search that this model's batch or KV pool could never hold."""
        sequence = request.sequences[0]
        if sequence.width > 1:
            prompt_tokens = request.answer_start + sum(sequence.padding.values())
            self._beam_limits.check(sequence.width, prompt_tokens, request.max_tokens, "num_beams")

    def _request_from(self, embeds: PromptEmbeds, params: SamplingParams, choice: int) -> Request:
        if embeds.width != self._embeds_width:
            advice = f"vectors of {self._embeds_width} values, not {embeds.width}"
            advice = advice if self._embeds_width else "none; serve it with --enable-prompt-embeds"
            raise InvalidRequestError(f"As prompt_embeds, {self.name} takes {advice}.", PARAM)
        request = self._request([0] * embeds.tokens, params, choice)
        counts_tokens = request.params.repetition_penalty != 1 or params.no_repeat_ngram_size
        if params.prompt_logprobs is not None or counts_tokens:
            message = "Vectors have no tokens to score, or to count against repetition."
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
        unenforced = params.idle_without_beams
        params = with_recommended(params, self._recommended)
        if params.num_beams > 1:
            unenforced = frozenset()
            if unfit := params.unfit_for_beams:
                raise InvalidRequestError(f"{unfit} cannot be combined with beam search.", unfit)
        max_tokens = self._tokens_to_generate(len(prompt) + padding, params)
        tokens = self.check_ids(prompt, "prompt")
        self.check_ids(params.logit_bias, "logit_bias")
        self.check_ids(params.stop_token_ids, "stop_token_ids")
        stop_tokens = {*params.stop_token_ids, *(() if params.ignore_eos else self._end_tokens)}
        if params.min_tokens and len(stop_tokens) == self.vocab_size:
            raise InvalidRequestError("min_tokens needs a token that does not stop.", "min_tokens")
        matcher = self._matcher(params, chat)
        starts_new_text = encoder_input is not None and matcher is None

        def new_output() -> OutputProcessor:
            reader = chat.reader(params.structured_outputs is not None) if chat else None
            return OutputProcessor(params, self.tokenizer, stop_tokens, reader, starts_new_text)

        shared: dict[str, Any] = {
            "max_tokens": max_tokens,
            "stop_tokens": stop_tokens,
            "vocab_size": self.vocab_size,
            "last_token": None if params.ignore_eos else self._last_token,
        }
        policy: GenerationPolicy
        if (width := params.num_beams if max_tokens else 1) == 1:
            policy = GenerationPolicy(
                tokens, params, new_output(), choice=choice, matcher=matcher, **shared
            )
        elif matcher:
            raise InvalidRequestError("Beam search cannot be held to a grammar.", "num_beams")
        else:
            self._beam_limits.check(width, len(tokens) + padding, max_tokens, "num_beams")
            num_forced = len(tokens) - 1 if encoder_input else 0
            policy = BeamPolicy(tokens, params, new_output, num_forced=num_forced, **shared)
        sequence = DecodeSequence(
            tokens,
            policy,
            cache_salt=params.cache_salt,
            adapter=self.adapter,
            encoder_input=encoder_input,
            width=width,
        )
        schemas = (each.unenforced for each in (params.structured_outputs, chat) if each)
        return Request(self.base_name, sequence, unenforced.union(*schemas))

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
        if (wanted := params.max_tokens) is None:
            longest = self._context
            if params.num_beams > 1 and room > 0:
                longest = self._beam_limits.longest(params.num_beams, prompt_tokens)
            wanted = max(longest - prompt_tokens, 1)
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
