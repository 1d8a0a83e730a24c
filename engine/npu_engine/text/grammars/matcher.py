"""One answer's place in its grammar."""

import copy
import time
from typing import Self

import numpy as np
from llguidance import LLMatcher

from npu_engine.errors import InvalidRequestError, summarize

# The CPU time that one request's masks may take from the thread that all requests share.
_SECONDS_SAVED, _SECONDS_A_TOKEN = 1.0, 0.005


class TimeBudget:
    def __init__(self) -> None:
        self._seconds = _SECONDS_SAVED

    def spend(self, seconds: float) -> bool:
        left = self._seconds + _SECONDS_A_TOKEN - seconds
        self._seconds = min(max(left, 0), _SECONDS_SAVED)
        return left >= 0


class GrammarMatcher:
    """The compiler's is shared and never advanced; each request takes a `copy`."""

    def __init__(self, matcher: LLMatcher, not_ends: np.ndarray, param: str) -> None:
        self._matcher, self._not_ends, self._param = matcher, not_ends, param
        self._ignore_eos = False
        self._budget, self._too_slow = TimeBudget(), False
        # A bit a token: for the next token, and then for the one after each of the draft's.
        self._masks = [self._mask()]
        self._rewinds = _rewinds(matcher.deep_copy(), self._masks[0])

    def copy(self, ignore_eos: bool, budget: TimeBudget) -> Self:
        copied = copy.copy(self)
        copied._matcher, copied._ignore_eos = self._matcher.deep_copy(), ignore_eos
        copied._budget = budget
        return copied

    def allowed(self, ahead: int, preferred: np.ndarray | None) -> np.ndarray:
        """One row. The grammar wins over `min_tokens` and `ignore_eos` if they leave no token."""
        mask = self._masks[ahead][None]
        for other in (preferred, self._not_ends if self._ignore_eos else None):
            if other is not None and (narrowed := mask & other).any():
                mask = narrowed
        return mask

    @property
    def finished(self) -> bool:
        return self._matcher.is_stopped()

    @property
    def error(self) -> InvalidRequestError | None:
        if self._matcher.is_error():
            cause = summarize(self._matcher.get_error())
        elif self._too_slow:
            cause = "it is too slow to follow, as an ambiguous one can be"
        else:
            return None
        return InvalidRequestError(f"The grammar failed in mid-answer: {cause}.", self._param)

    def advance(self, token: int) -> None:
        start = time.thread_time()
        self._matcher.consume_token(token)
        if not self.finished:
            self._masks = [self._mask()]
        self._too_slow = not self._budget.spend(time.thread_time() - start)

    def look_ahead(self, draft: list[int]) -> list[int]:
        """The part of a draft that the grammar allows. It leaves a mask for each row."""
        masks, consumed = self._masks[:1], 0
        for token in draft if self._rewinds else ():
            if not int(masks[-1][token // 32]) >> token % 32 & 1:
                break
            consumed += self._matcher.consume_token(token)
            if self.finished:
                break
            masks.append(self._mask())
        self._matcher.rollback(consumed)
        self._masks = masks[:1] if self._matcher.is_error() else masks
        return draft[: len(self._masks) - 1]

    def _mask(self) -> np.ndarray:
        return np.frombuffer(self._matcher.compute_bitmask(), np.int32, len(self._not_ends))


def _rewinds(matcher: LLMatcher, mask: np.ndarray) -> bool:
    """A Lark grammar with `stop` or `max_tokens` cannot take a token back."""
    first = int(np.unpackbits(mask.view(np.uint8), bitorder="little").argmax())
    return matcher.consume_token(first) and matcher.rollback(1)
