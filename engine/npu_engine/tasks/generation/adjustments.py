"""A request's biases, penalties and banned tokens, as the wide rows that `sample` takes."""

from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np

from npu_engine.device.arrays import Array
from npu_engine.tasks.generation.params import SamplingParams
from npu_engine.tasks.masks import token_mask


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
        prompt: Iterable[int],
        stop_tokens: Collection[int],
    ) -> None:
        self._params = params
        self._counts: Counter[int] = Counter()
        self._generated = 0
        self._bias = np.zeros(vocab_size, np.float32)
        self._bias[list(params.logit_bias)] = list(params.logit_bias.values())
        self._seen = token_mask(prompt, vocab_size)
        self._allowed = ~token_mask(stop_tokens if params.min_tokens else (), vocab_size)

    def record(self, token: int) -> None:
        params = self._params
        self._counts[token] += 1
        penalty = params.presence_penalty + params.frequency_penalty * self._counts[token]
        self._bias[token] = params.logit_bias.get(token, 0) - penalty
        self._seen[token // 32] |= 1 << token % 32
        self._generated += 1
        if self._generated == params.min_tokens:
            self._allowed.fill(0xFFFFFFFF)

    def inputs(self) -> dict[str, Array]:
        """One row of each."""
        masks = {"seen": self._seen.view(np.int32), "allowed": self._allowed.view(np.int32)}
        return {name: row[None] for name, row in {"bias": self._bias, **masks}.items()}
