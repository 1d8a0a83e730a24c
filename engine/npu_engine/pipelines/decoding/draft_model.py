"""A small model that runs a few tokens ahead of each sequence, with a KV pool of its own."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from npu_engine.config import ModelConfig
from npu_engine.pipelines.decoding.drafters import Drafter, Drafts
from npu_engine.pipelines.decoding.policy import Decision, Sample
from npu_engine.pipelines.decoding.runner import Runner
from npu_engine.pipelines.decoding.sampler import SamplingPolicy
from npu_engine.pipelines.decoding.sequence import DecodeSequence, DecodeSpan
from npu_engine.scheduling.cache_groups import CacheGroup
from npu_engine.scheduling.draft_budget import DraftBudget
from npu_engine.scheduling.drafts import MAX_DRAFT
from npu_engine.scheduling.scheduler import Scheduler, Span

# It drafts for at most half of a step's rows, and each of those may be two tokens behind.
MAX_SHADOWS = (1 + MAX_DRAFT) // 2
_LONGEST_DRAFT = 7
# A draft goes on while the model gives all of it this chance. The large model agrees more often.
LEAST_CHANCE = 0.15


class _ShadowPolicy(SamplingPolicy):
    """It draws the sequence's own random numbers, so the two models mostly sample alike."""

    def __init__(self, followed: SamplingPolicy) -> None:
        self.params = replace(followed.params, logprobs=0, prompt_logprobs=None)
        self.seed = followed.seed

    def decide(self, sample: Sample) -> Decision:
        raise NotImplementedError("the large model decides")


Shadow = DecodeSequence[_ShadowPolicy]


class DraftModel(Drafter):
    """Each sequence has a shadow, whose `draft` is computed but for its last token."""

    def __init__(
        self,
        runner: Runner,
        caches: list[CacheGroup],
        config: ModelConfig,
        context: int,
        vocabulary: int,
    ) -> None:
        """`vocabulary` counts the ids that both models have. Either may pad its own."""
        self._runner, self._chunk_size = runner, config.prefill_chunk_size
        self._context, self._vocabulary = context, vocabulary
        self._scheduler: Scheduler[Shadow] = Scheduler(caches, MAX_SHADOWS, self._chunk_size, True)
        self._shadows = WeakKeyDictionary[DecodeSequence[Any], Shadow]()
        self._budget = DraftBudget()
        self._lengths: dict[DecodeSequence[Any], int] = {}  # Of those that this step works for.

    def propose(self, sequences: list[DecodeSequence[Any]], rows: int) -> Drafts:
        shadows: dict[DecodeSequence[Any], Shadow] = {}
        for sequence in filter(self._budget.allows, sequences):
            if len(shadows) < rows and (shadow := self._follow(sequence)):
                self._lengths[sequence] = len(sequence.tokens)
                if self._catch_up(shadow):
                    shadows[sequence] = shadow
        if shadows:
            most = min(rows // len(shadows), _LONGEST_DRAFT)
            self._draft({own: min(most, s.policy.max_draft) for s, own in shadows.items()})
        return {sequence: shadow.draft for sequence, shadow in shadows.items()}

    def settle(self, spans: Sequence[DecodeSpan], seconds: float) -> None:
        sequences = [span.sequence for span in spans]
        if self._lengths:
            gains = [(s, max(len(s.tokens) - before - 1, 0)) for s, before in self._lengths.items()]
            self._budget.record_drafts(gains, len(spans), seconds)
        else:
            is_plain = all(s.num_generated > 1 and end - start == 1 for s, start, end in spans)
            self._budget.record_step(sequences, seconds, is_plain)
        self._lengths = {}

    def _follow(self, sequence: DecodeSequence[Any]) -> Shadow | None:
        """Its shadow, with the tokens that it has gained. None if there is no room for that."""
        length = len(sequence.tokens) + _LONGEST_DRAFT
        if length > self._context or not (shadow := self._shadow_of(sequence)):
            return None
        if not self._scheduler.reserve(shadow, length):
            self._scheduler.remove(self._shadows.pop(sequence))
            return None
        new = self._known_ids(sequence.tokens[len(shadow.tokens) :])
        computed, shadow.draft = shadow.draft[:-1], []
        shadow.tokens += new
        for token, drafted in zip(new[:-1], computed, strict=False):
            if token != drafted:
                break
            self._scheduler.advance(shadow, 1)
        return shadow if shadow.num_computed < len(shadow.tokens) else None

    def _shadow_of(self, sequence: DecodeSequence[Any]) -> Shadow | None:
        if sequence not in self._shadows:
            self._shadows = WeakKeyDictionary(
                {s: o for s, o in self._shadows.items() if s.is_decoding}
            )
            for ended in set(self._scheduler.running).difference(self._shadows.values()):
                self._scheduler.remove(ended)
            policy = _ShadowPolicy(sequence.policy)
            tokens = self._known_ids(sequence.tokens)
            shadow = DecodeSequence(tokens, policy, cache_salt=policy.params.cache_salt)
            if self._scheduler.start_now(shadow):
                self._shadows[sequence] = shadow
        return self._shadows.get(sequence)

    def _known_ids(self, tokens: list[int]) -> list[int]:
        return [token if token < self._vocabulary else 0 for token in tokens]

    def _catch_up(self, shadow: Shadow) -> bool:
        """By one chunk at most, so that no stream stalls. True if it can now draft."""
        start, last = shadow.num_computed, len(shadow.tokens) - 1
        if last - start > 1:
            end = min(start + self._chunk_size, last)
            self._runner.run_mixed([Span(shadow, start, end)])
            self._scheduler.advance(shadow, end - start)
        return last - shadow.num_computed <= 1

    def _draft(self, limits: dict[Shadow, int]) -> None:
        chances = dict.fromkeys(limits, 1.0)
        spans = [Span(each, each.num_computed, len(each.tokens)) for each in limits]
        while spans:
            samples, going_on = iter(self._runner.run_decode(spans)), []
            for shadow, start, end in spans:
                *_, sample = (next(samples) for _ in range(start, end))
                if not shadow.draft:
                    self._scheduler.advance(shadow, end - start)
                if not (sample.logprob and sample.is_finite and sample.token < self._vocabulary):
                    continue
                shadow.draft.append(sample.token)
                chances[shadow] *= math.exp(sample.logprob.logprob)
                if chances[shadow] >= LEAST_CHANCE and len(shadow.draft) < limits[shadow]:
                    going_on.append(Span(shadow, end, end + 1))
            spans = going_on
