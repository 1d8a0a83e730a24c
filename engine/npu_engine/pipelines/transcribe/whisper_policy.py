"""Whisper's decoding of one window: find its language, try it, and try again if that went badly."""

from dataclasses import replace

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.device.ops.sampling import MASKED
from npu_engine.media.windows import FRAME, Window
from npu_engine.models.stack import ATTENTION_WEIGHTS
from npu_engine.pipelines.decoding.beam_search import BeamSearch
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.decoding.policy import Continue, Decision, Finish, Restart, Sample
from npu_engine.pipelines.decoding.sampler import SamplingPolicy
from npu_engine.pipelines.transcribe.attempt import PROBABLY_SILENT, Attempt
from npu_engine.pipelines.transcribe.language import is_conclusive
from npu_engine.pipelines.transcribe.results import Segment, TranscriptionParams
from npu_engine.pipelines.transcribe.vocabulary import WhisperVocabulary

FALLBACK_TEMPERATURES = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
_HIDDEN = -1e29  # The head gives a lower logprob to the tokens that it hides.


class WhisperPolicy(SamplingPolicy):
    """An attempt's first sample, after the start token, tells the language and if anyone speaks.

    The language and task tokens are then forced, and the rest is sampled, or searched with beams.
    A restart that fits the free blocks keeps the sequence's slot, so the encoder runs only once.
    """

    adjustment = MASKED

    def __init__(
        self,
        vocabulary: WhisperVocabulary,
        window: Window,
        options: TranscriptionParams,
        language: str | None,
        prompt: list[int],
        *,
        max_tokens: int,
        encoder_length: int,
    ) -> None:
        self.detected_language: str | None = None
        self.width = options.beam_size
        self._vocabulary, self._window, self._options = vocabulary, window, options
        self._language, self._is_faint = language, window.is_faint
        self._max_tokens, self._encoder_length = max_tokens, encoder_length
        self._preamble = [vocabulary.previous, *prompt] if prompt else []
        self._temperatures = (
            [options.temperature] if options.temperature else [*FALLBACK_TEMPERATURES]
        )
        self._best: Attempt | None = None
        self._conclusive_language: str | None = None

    def begin_attempt(self) -> list[int]:
        """Gives its prompt."""
        self.attempt = Attempt(self._vocabulary, self._temperatures[0], self._is_faint)
        temperature = self._temperatures[0]
        self._is_searched = self.width > 1 and not temperature
        # One more than the beams, since one of a row's best may be the end token.
        offered = self.width + 1 if self._is_searched else 0
        self.params = SamplingParams(temperature=temperature, logprobs=offered)
        self.seed, self.wanted_outputs = len(self._temperatures), ("logits",)
        self._num_decided = 0
        self._search: BeamSearch[Array | None] | None = None
        # The user's prompt would pull the detection toward its own language, so it has to wait.
        self._lacks_preamble = bool(self._preamble) and not self._language
        prompt = [*([] if self._lacks_preamble else self._preamble), self._vocabulary.start]
        self._text_start = len(prompt)  # It moves on as tokens are forced.
        return prompt

    def logit_adjustments(self, tokens: list[int], num_drafted: int) -> dict[str, Array]:
        allowed = self._vocabulary.allowed_after(tokens[self._text_start :])
        return {"allowed": allowed.view(np.int32)[None]}

    def decide(self, sample: Sample) -> Decision:
        if opening := self._open(sample):
            return opening
        attempt = self.attempt
        assert sample.logprob is not None
        self._append(sample.token, self._attention(sample))
        attempt.total_logprob += sample.logprob.logprob
        if sample.token != self._vocabulary.end and self._num_decided < self._max_tokens:
            return Continue(sample.token)
        return Finish(sample.token) if self._accept(attempt) else Restart(self.begin_attempt())

    def decide_beams(self, rows: list[list[int]], samples: list[Sample]) -> Decision:
        if not self._is_searched:
            return self.decide(*samples)
        if self._search is None:
            if opening := self._open(*samples):
                return opening
            end, room = self._vocabulary.end, self._max_tokens - self._num_decided + 1
            self._search = BeamSearch(self.width, room, lambda tokens: tokens[-1] == end)
        search = self._search
        if retraced := search.catch_up(len(rows[0]) - self._text_start):
            return retraced
        tops = [sample.logprob.top for sample in samples if sample.logprob]
        offers = ([offer for offer in top if offer[1] > _HIDDEN] for top in tops)
        attention = list(map(self._attention, samples))
        if branch := search.step(offers, lambda row, _: attention[row]):
            return branch
        # Whisper often breaks off before a window's last phrase, which would take another pass.
        best = next((h for h in search.finished if self._covers(h.tokens)), search.finished[0])
        for token, heads in zip(best.tokens, best.notes, strict=True):
            self._append(token, heads)
        self.attempt.total_logprob = best.logprob
        return Finish() if self._accept(self.attempt) else Restart(self.begin_attempt())

    def read(self) -> list[Segment | Window]:
        assert self._best is not None
        return self._best.read(self._window, self._language, self._options.translate)

    def _open(self, sample: Sample) -> Decision | None:
        """What comes before the text. None once the sample is of the text."""
        index = self._num_decided
        self._num_decided += 1
        if index == 0:
            self._detect_language(sample.outputs["logits"])
            self.wanted_outputs = (ATTENTION_WEIGHTS,) if self._options.word_times else ()
            if self._lacks_preamble:
                return Restart(self.begin_attempt())
        forced = self._vocabulary.lead_in(self._language, self._options.translate)
        if index >= len(forced):
            return None
        self._text_start += 1
        return Continue(forced[index])

    def _covers(self, tokens: tuple[int, ...]) -> bool:
        parts = replace(self.attempt, tokens=list(tokens), total_logprob=0).read(self._window, None)
        return bool(parts) and all(isinstance(part, Segment) for part in parts)

    def _attention(self, sample: Sample) -> Array | None:
        """Where the alignment heads looked, [heads, frames], if words are to be timed."""
        if not self._options.word_times or "logits" in sample.outputs:
            return None
        heads = np.concatenate(list(sample.outputs.values())).reshape(-1, self._encoder_length)
        return heads[:, : len(self._window.samples) // FRAME].copy()

    def _append(self, token: int, attention: Array | None) -> None:
        """`attention` is from the token before."""
        attempt = self.attempt
        if attempt.tokens and attention is not None:
            attempt.attention[len(attempt.tokens) - 1] = attention
        attempt.tokens.append(token)

    def _detect_language(self, logits: Array) -> None:
        weights = np.exp(logits - logits.max())
        self.attempt.no_speech_prob = float(weights[self._vocabulary.no_speech] / weights.sum())
        if self._language is None:
            languages = self._vocabulary.languages
            self._language = max(languages, key=lambda code: logits[languages[code]])
            scores = logits[list(languages.values())]
            if is_conclusive(self._window, float(1 / np.exp(scores - scores.max()).sum())):
                self._conclusive_language = self._language
            if self.attempt.no_speech_prob <= PROBABLY_SILENT:
                self.detected_language = self._conclusive_language

    def _accept(self, attempt: Attempt) -> bool:
        """Whether the best attempt so far will do."""
        if self._best is None or attempt.merit > self._best.merit:
            self._best = attempt
        del self._temperatures[0]
        if not attempt.is_good and self._temperatures:
            return False
        if not self._best.is_silent:
            self.detected_language = self._conclusive_language
        return True
