"""An answer by beam search. Nothing of it is known until the search has ended."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.device.ops.sampling import UNADJUSTED
from npu_engine.pipelines.decoding.beam_search import BeamSearch, Hypothesis
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.pipelines.decoding.policy import Decision, Finish, Sample
from npu_engine.pipelines.generate.adjustments import repeating_tokens
from npu_engine.pipelines.generate.output import OutputProcessor
from npu_engine.pipelines.generate.policy import GenerationPolicy
from npu_engine.pipelines.results import FinishReason, TokenLogprob


class BeamPolicy(GenerationPolicy):
    """As in transformers, bans, biases and penalties change logprobs, and nothing renormalizes."""

    wanted_outputs = ("logits",)

    def __init__(
        self,
        prompt: list[int],
        params: SamplingParams,
        new_output: Callable[[], OutputProcessor],
        *,
        max_tokens: int,
        stop_tokens: Collection[int],
        vocab_size: int,
        last_token: int | None,
        num_forced: int,
    ) -> None:
        """The last `num_forced` tokens of the prompt count toward an answer's length."""
        super().__init__(
            prompt,
            replace(params, temperature=0, logprobs=params.logprobs or 0),  # For the head.
            new_output(),
            choice=0,
            max_tokens=max_tokens,
            stop_tokens=stop_tokens,
            vocab_size=vocab_size,
            matcher=None,
            last_token=last_token,
        )
        self.adjustment, self.asked, self.num_answers = UNADJUSTED, params, 1
        self.num_generated = 0  # In all its answers, once it has ended.
        self._new_output, self._start = new_output, len(prompt)
        self._stops = [stop.encode(errors="surrogatepass") for stop in params.stop_strings]
        # A row must offer enough that do not end, even if every stop token is among its best.
        self._num_offered = min(
            params.num_beams + max(params.num_beams, len(stop_tokens)), vocab_size
        )
        self._search = BeamSearch[TokenLogprob](
            params.num_beams,
            max_tokens,
            self._ends,
            params.length_penalty,
            params.early_stopping or False,
            num_forced,
        )

    @property
    def max_draft(self) -> int:
        return 0

    def decide_beams(self, rows: list[list[int]], samples: list[Sample]) -> Decision:
        if retraced := self._search.catch_up(len(rows[0]) - self._start):
            return retraced
        logprobs = list(map(_logprobs, samples))

        def note(row: int, token: int) -> TokenLogprob:
            best = samples[row].logprob
            return TokenLogprob(token, float(logprobs[row][token]), best.top if best else [])

        if branch := self._search.step(map(self._offers, rows, logprobs), note):
            return branch
        best, *others = self._search.finished[: self.num_answers]
        self._write(best, self.output)
        for hypothesis in others:
            self._write(hypothesis, output := self._new_output())
            output.part.prompt_logprobs = self.prompt_logprobs
            self.output.part.runners_up.append(output.part)
        return Finish()

    def _offers(self, tokens: list[int], logprobs: Array) -> list[tuple[int, float]]:
        params, length = self.params, len(tokens) - self._start
        if self._last_token is not None and length + 1 == self.max_tokens:
            return [(self._last_token, 0.0)]
        scores = logprobs.copy()
        scores[list(params.logit_bias)] += list(params.logit_bias.values())
        if (penalty := params.repetition_penalty) != 1:
            seen = scores[tokens]
            scores[tokens] = np.where(seen < 0, seen * penalty, seen / penalty)
        if length < params.min_tokens:
            scores[list(self._stop_tokens)] = -np.inf
        repeats = repeating_tokens(tokens, params.no_repeat_ngram_size)
        before, scores[repeats] = scores[repeats], -np.inf
        if scores.max() == -np.inf:  # Only repeats are left.
            scores[repeats] = before
        best = np.argpartition(scores, -self._num_offered)[-self._num_offered :]
        best = best[scores[best] > -np.inf]
        return list(zip(best.tolist(), scores[best].tolist(), strict=True))

    def _ends(self, answer: tuple[int, ...]) -> bool:
        if answer[-1] in self._stop_tokens:
            return True
        if not self._stops or len(answer) < self.params.min_tokens:
            return False
        # Only a stop string that the last token completes.
        last = self.output.visible_bytes(answer[-1], len(answer) - 1)
        before, longest = b"", max(map(len, self._stops))
        for index in reversed(range(len(answer) - 1)):
            if len(before) >= longest:
                break
            before = self.output.visible_bytes(answer[index], index) + before
        return any(
            stop in before[max(len(before) - len(stop) + 1, 0) :] + last for stop in self._stops
        )

    def _write(self, hypothesis: Hypothesis[TokenLogprob], output: OutputProcessor) -> None:
        *body, last = hypothesis.notes
        was_cut_off = last.token_id == self._last_token and len(body) + 1 == self.max_tokens
        has_stopped = last.token_id in self._stop_tokens and not was_cut_off
        reasons: list[FinishReason | None] = [None] * len(body)
        reasons.append("stop" if has_stopped else "length")
        for entry, reason in zip(hypothesis.notes, reasons, strict=True):
            output.add(entry.token_id, None if self.asked.logprobs is None else entry, reason)
            self.num_generated += 1
            if output.part.is_last:
                return


def _logprobs(sample: Sample) -> Array:
    """The head has already normalized one token's logit."""
    assert sample.logprob is not None
    logits = sample.outputs["logits"]
    logprobs: Array = logits - logits[sample.token] + np.float32(sample.logprob.logprob)
    return logprobs
