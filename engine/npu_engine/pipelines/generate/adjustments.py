"""A request's biases, penalties and banned tokens, as the wide rows that `sample` takes."""

from collections import Counter, deque
from collections.abc import Collection, Sequence

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.pipelines.decoding.params import SamplingParams
from npu_engine.text.masks import token_mask


def needs_adjustments(params: SamplingParams) -> bool:
    return bool(
        params.logit_bias
        or params.min_tokens
        or params.presence_penalty
        or params.frequency_penalty
        or params.repetition_penalty != 1
    )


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
        self._allowed = ~token_mask(stop_tokens if params.min_tokens else (), vocab_size)

    def record(self, token: int) -> None:
        params = self._params
        self._generated += 1
        self._window.append(token)
        self._count(token, 1, is_generated=True)
        if 0 <= params.repeat_last_n < len(self._window):
            is_generated = self._generated >= len(self._window)
            self._count(self._window.popleft(), -1, is_generated)
        if self._generated == params.min_tokens:
            self._allowed.fill(0xFFFFFFFF)

    def inputs(self) -> dict[str, Array]:
        """One row of each."""
        masks = {"seen": self._seen.view(np.int32), "allowed": self._allowed.view(np.int32)}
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
