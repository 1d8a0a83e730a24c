"""Which tokens an answer may take next, and when it ends."""

import hashlib
import secrets
from collections.abc import Collection
from functools import cached_property

from npu_engine.device.arrays import Array
from npu_engine.device.ops.sampling import ADJUSTED, MASKED, UNADJUSTED
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.decoding.policy import Continue, Decision, Finish, Sample
from npu_engine.pipelines.decoding.sampler import SamplingPolicy
from npu_engine.pipelines.generate.adjustments import Adjustments, needs_adjustments
from npu_engine.pipelines.generate.output import OutputProcessor
from npu_engine.pipelines.results import FinishReason, TokenLogprob
from npu_engine.text.grammars.matcher import GrammarMatcher, TimeBudget
from npu_engine.text.masks import token_mask


class GenerationPolicy(SamplingPolicy):
    def __init__(
        self,
        prompt: list[int],
        params: SamplingParams,
        output: OutputProcessor,
        *,
        choice: int,
        max_tokens: int,
        stop_tokens: Collection[int],
        vocab_size: int,
        matcher: GrammarMatcher | None,
        last_token: int | None = None,
    ) -> None:
        """An answer that runs to `max_tokens` ends in `last_token`, if there is one."""
        self.params, self.output, self.max_tokens = params, output, max_tokens
        self.prompt_logprobs: list[TokenLogprob] = []
        output.part.prompt_logprobs = self.prompt_logprobs  # The first part carries them all.
        self.num_to_score = 0 if params.prompt_logprobs is None else len(prompt) - 1
        is_adjusted = needs_adjustments(params) or last_token is not None
        self.adjustment = ADJUSTED if is_adjusted else MASKED if matcher else UNADJUSTED
        seed = secrets.randbits(64) if params.seed is None else params.seed
        digest = hashlib.sha256(f"{seed}/{choice}".encode()).digest()
        self.seed = int.from_bytes(digest[:8], "little", signed=True)
        self._prompt, self._stop_tokens, self._vocab_size = prompt, stop_tokens, vocab_size
        self._shared_matcher, self.grammar_time = matcher, TimeBudget()
        self._tokens_left, self._last_token = max_tokens, last_token

    def first_sampled(self, num_tokens: int) -> int:
        num_scored = len(self.prompt_logprobs)
        return num_scored if num_scored < self.num_to_score else num_tokens - 1

    def score(self, sample: Sample) -> None:
        assert sample.logprob is not None
        self.prompt_logprobs.append(sample.logprob)

    def logit_adjustments(self, tokens: list[int], num_drafted: int) -> dict[str, Array]:
        inputs = self._adjustments.inputs(tokens) if self.adjustment == ADJUSTED else {}
        if self._last_token is not None and self._tokens_left == 1:
            inputs["allowed"] = token_mask([self._last_token], self._vocab_size).view("i4")[None]
        if self._matcher:
            inputs["allowed"] = self._matcher.allowed(num_drafted, inputs.get("allowed"))
        return inputs

    @property
    def max_draft(self) -> int:
        # Penalties change with each token, so a later row's would be stale.
        return 0 if self.adjustment == ADJUSTED else self._tokens_left - 1

    def check_draft(self, draft: list[int]) -> list[int]:
        return self._matcher.look_ahead(draft) if self._matcher and draft else draft

    def decide(self, sample: Sample) -> Decision:
        if not self.max_tokens:
            self.output.part.finish_reason = "length"
            return Finish()
        token, matcher = sample.token, self._matcher
        self._tokens_left -= 1
        if self.adjustment == ADJUSTED:
            self._adjustments.record(token)
        if matcher:
            matcher.advance(token)
            if error := matcher.error:
                raise error
        reason: FinishReason | None = None if self._tokens_left else "length"
        was_cut_off = token == self._last_token and not self._tokens_left
        if (token in self._stop_tokens and not was_cut_off) or (matcher and matcher.finished):
            reason = "stop"
        self.output.add(token, sample.logprob, reason)
        return Finish(token) if self.output.part.is_last else Continue(token)

    @cached_property
    def _adjustments(self) -> Adjustments:
        """Built when first needed, since it is too large to hold for a long queue."""
        return Adjustments(self.params, self._vocab_size, self._prompt, self._stop_tokens)

    @cached_property
    def _matcher(self) -> GrammarMatcher | None:
        """Copied when first needed, for the same reason."""
        shared = self._shared_matcher
        return shared and shared.copy(self.params.ignore_eos, self.grammar_time)
