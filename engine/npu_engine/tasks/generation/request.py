"""One answer in the making: its tokens, its text, and when it ends."""

import hashlib
import secrets
from collections.abc import Collection, Mapping
from functools import cached_property

from npu_engine.device.arrays import Array
from npu_engine.models.attention import SOURCE_TABLE
from npu_engine.scheduling.sequence import Sequence
from npu_engine.tasks.adapters.store import Adapter
from npu_engine.tasks.chat.reader import ReplyReader
from npu_engine.tasks.constraints.guide import Guide
from npu_engine.tasks.generation.adjustments import Adjustments, needs_adjustments
from npu_engine.tasks.generation.drafts import NgramDrafter
from npu_engine.tasks.generation.params import SamplingParams
from npu_engine.tasks.generation.results import Completion, TokenLogprob
from npu_engine.tasks.generation.sources import Source
from npu_engine.tasks.generation.text_stream import TextStream
from npu_engine.tasks.job import Job
from npu_engine.tasks.tokenizer import Tokenizer
from npu_engine.tasks.vision.pictures import Pictures

ADAPTER_SLOTS = "adapters"


class Request(Sequence, Job):
    """Made by `TextModel.request`."""

    observes = False  # Whether it wants `observe` called.
    watches_attention = False
    pictures = Pictures()
    starts_over = False  # Set by `append`, when it has put other tokens in place of its own.

    def __init__(
        self,
        model: str,
        prompt: list[int],
        params: SamplingParams,
        *,
        choice: int,
        max_tokens: int,
        stop_tokens: Collection[int],
        tokenizer: Tokenizer,
        vocab_size: int,
        adapter: Adapter | None = None,
        source: Source | None = None,
        guide: Guide | None = None,
        reader: ReplyReader | None = None,
    ) -> None:
        held = {ADAPTER_SLOTS: adapter, SOURCE_TABLE: source}
        super().__init__(prompt, (params.cache_salt,), {n: h.key for n, h in held.items() if h})
        self.model = model
        self.source = source
        self.adapter = adapter
        self.params = params
        self.prompt_tokens = source.length if source else len(prompt)
        self.answer_start = len(prompt)
        self.max_tokens = max_tokens
        self.prompt_logprobs: list[TokenLogprob] = []
        self.drafter = NgramDrafter()
        self.reasoning_tokens = 0
        self.is_penalized = needs_adjustments(params)
        self.is_adjusted = self.is_penalized or guide is not None
        seed = secrets.randbits(64) if params.seed is None else params.seed
        digest = hashlib.sha256(f"{seed}/{choice}".encode()).digest()
        self.seed = int.from_bytes(digest[:8], "little", signed=True)
        self._stop_tokens = stop_tokens
        self._tokenizer = tokenizer
        self._vocab_size = vocab_size
        self._shared_guide, self._reader = guide, reader
        # The reader needs its markers, even where they are special tokens.
        self._markers = tokenizer.special_among(reader.expected.markers).values() if reader else ()
        self._text = TextStream(params.stop_strings, params.include_stop_str_in_output)

    @property
    def adapter_id(self) -> int:
        """While it runs: 0 with no adapter, or else one more than the adapter's slot."""
        return self.blocks[ADAPTER_SLOTS][0] + 1 if self.adapter else 0

    @property
    def generated(self) -> int:
        return len(self.tokens) - self.answer_start

    @property
    def met_stop_string(self) -> bool:
        return self._text.stopped

    @property
    def unscored_prompt(self) -> range:
        """The positions whose next token is in the prompt, and still needs its logprob."""
        wanted = self.params.prompt_logprobs is not None
        return range(len(self.prompt_logprobs), self.answer_start - 1 if wanted else 0)

    @property
    def reusable_tokens(self) -> int:
        # A logprob needs the hidden state, which the cache does not hold.
        return self.unscored_prompt.start if self.unscored_prompt else super().reusable_tokens

    @cached_property
    def adjustments(self) -> Adjustments:
        """Built when first needed, since it is too large to hold for a long queue."""
        prompt = self.tokens[: self.answer_start]
        return Adjustments(self.params, self._vocab_size, prompt, self._stop_tokens)

    @cached_property
    def guide(self) -> Guide | None:
        """Copied when first needed, for the same reason."""
        return self._shared_guide and self._shared_guide.copy(self.params.ignore_eos)

    def wide_inputs(self, ahead: int = 0) -> dict[str, Array]:
        """If it `is_adjusted`, the head's inputs that span the vocabulary.

        They are for its next token, or for the one after `ahead` tokens of its draft.
        """
        inputs = self.adjustments.inputs() if self.is_penalized else {}
        if self.guide:
            inputs["allowed"] = self.guide.allowed(ahead, inputs.get("allowed"))
        return inputs

    def draft(self, limit: int) -> list[int]:
        if self.is_penalized:  # Penalties change with each token, so a later row's would be stale.
            return []
        draft = self.drafter.propose(self.tokens, limit)
        return self.guide.look_ahead(draft) if self.guide and draft else draft

    def observe(self, position: int, outputs: Mapping[str, Array]) -> None:
        """See one position's row of a program's outputs, before `append`. They do not last."""

    def start_part(self) -> Completion:
        """An empty part of the answer, for a step to fill."""
        part = Completion(prompt_logprobs=[] if self.generated else self.prompt_logprobs)
        if self.max_tokens == 0:
            part.finish_reason = "length"
        return part

    def append(self, token: int, logprob: TokenLogprob | None, part: Completion) -> None:
        self.tokens.append(token)
        if self.is_penalized:
            self.adjustments.record(token)
        if self.guide:
            self.guide.advance(token)
            if self.guide.error:
                part.error = self.guide.error
                return
        part.token_ids.append(token)
        if logprob is not None:
            part.logprobs.append(logprob)

        may_stop = self.generated >= self.params.min_tokens
        text = self._text.push(self.visible_bytes(token, self.generated - 1), may_stop)
        if token in self._stop_tokens or self._text.stopped or (self.guide and self.guide.finished):
            part.finish_reason = "stop"
        elif self.generated == self.max_tokens:
            part.finish_reason = "length"
        if part.finish_reason:
            text += self._text.flush()
        if self._reader:
            self._sort_out(text, self._reader, part)
        else:
            part.text += text

    def _sort_out(self, text: str, reader: ReplyReader, part: Completion) -> None:
        was_thinking = reader.is_thinking
        pieces = reader.read(text, last=part.is_last)
        self.reasoning_tokens += was_thinking or reader.is_thinking
        part.pieces += pieces
        part.text += "".join(piece.text for piece in pieces if piece.kind == "content")
        if reader.finished and not part.finish_reason:
            part.finish_reason = "stop"

    def visible_bytes(self, token: int, index: int | None = None) -> bytes:
        """What a generated token adds to the text, at that index of the answer."""
        params = self.params
        hidden = (token in self._stop_tokens and not params.include_stop_str_in_output) or (
            token in self._tokenizer.special_tokens
            and params.skip_special_tokens
            and token not in self._markers
        )
        opens_a_text = self.source is not None and index == 0 and not self._shared_guide
        spell = self._tokenizer.opening_bytes if opens_a_text else self._tokenizer.token_bytes
        return b"" if hidden else spell(token)
