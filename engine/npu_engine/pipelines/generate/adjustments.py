"""A request's biases, penalties and banned tokens, as the wide rows that `sample` takes."""

from collections import Counter, deque
from collections.abc import Collection, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from npu_engine.device.arrays import Array
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.text.masks import full_mask, token_mask


def needs_adjustments(params: SamplingParams) -> bool:
    return bool(
        params.logit_bias
        or params.min_tokens
        or params.no_repeat_ngram_size
        or params.presence_penalty
        or params.frequency_penalty
        or params.repetition_penalty != 1
    )


def repeating_tokens(tokens: Sequence[int], size: int) -> list[int]:
    """Those that would complete a run of `size` tokens that has come before."""
    if not 0 < size <= len(tokens):
        return []
    runs = sliding_window_view(np.array(tokens), size)
    repeats: list[int] = runs[(runs[:, :-1] == runs[-1, 1:]).all(axis=1), -1].tolist()
    return repeats


class Adjustments:
    """As in vLLM, the repetition penalty counts the prompt, and the other two only the answer."""

    def __init__(
        self,
        params: SamplingParams,
        vocab_size: int,
        prompt: Sequence[int],
        stop_tokens: Collection[int],
    ) -> None:
        self._params = params
        last_n = params.repeat_last_n
        self._window = deque(prompt if last_n < 0 else prompt[max(len(prompt) - last_n, 0) :])
        self._in_window = Counter(self._window)
        self._in_answer: Counter[int] = Counter()  # Those of the window that were generated.
        self._generated = 0
        self._bias = np.zeros(vocab_size, np.float32)
        self._bias[list(params.logit_bias)] = list(params.logit_bias.values())
        self._seen = token_mask(self._window, vocab_size)
        self._allowed = self._any_token = full_mask(vocab_size)
        if params.min_tokens:
            self._allowed = self._any_token & ~token_mask(stop_tokens, vocab_size)

    def record(self, token: int) -> None:
        params = self._params
        self._generated += 1
        self._window.append(token)
        self._count(token, 1, is_generated=True)
        if 0 <= params.repeat_last_n < len(self._window):
            is_generated = self._generated >= len(self._window)
            self._count(self._window.popleft(), -1, is_generated)
        if self._generated == params.min_tokens:
            self._allowed = self._any_token

    def inputs(self, tokens: Sequence[int]) -> dict[str, Array]:
        """One row of each, for what follows the tokens. If only repeats are left, they may come."""
        allowed, size = self._allowed, len(self._bias)
        if repeats := repeating_tokens(tokens, self._params.no_repeat_ngram_size):
            fresh = allowed & ~token_mask(repeats, size)
            allowed = fresh if fresh.any() else allowed
        masks = {"seen": self._seen.view(np.int32), "allowed": allowed.view(np.int32)}
        return {name: row[None] for name, row in {"bias": self._bias, **masks}.items()}

    def _count(self, token: int, change: int, is_generated: bool) -> None:
        """A token enters the window, or leaves it."""
        params, bit = self._params, np.uint32(1 << token % 32)
        self._in_window[token] += change
        self._seen[token // 32] &= ~bit
        if self._in_window[token]:
            self._seen[token // 32] |= bit
        if is_generated:
            count = self._in_answer[token] = self._in_answer[token] + change
            penalty = params.presence_penalty * (count > 0) + params.frequency_penalty * count
            self._bias[token] = params.logit_bias.get(token, 0) - penalty
