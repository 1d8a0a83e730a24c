"""Keeps a draft model from costing a sequence more time than its drafts save."""

from collections.abc import Collection
from weakref import WeakKeyDictionary

from npu_engine.scheduling.sequence import Sequence

ALLOWANCE = 0.03  # The share of its time that a sequence may lose to drafts that fail.
_STEPS_A_MEASURE = 24


class DraftBudget:
    """Each sequence has a balance of seconds, and drafts only while that is positive."""

    def __init__(self) -> None:
        self._balances = WeakKeyDictionary[Sequence, float]()
        # The latest decode step with no drafts, which tells what a token is worth.
        self._plain_size, self._plain_seconds, self._steps_since = 0, 0.0, 0
        self._size = 0

    def allows(self, sequence: Sequence) -> bool:
        is_measured = self._size == self._plain_size and self._steps_since < _STEPS_A_MEASURE
        return is_measured and self._balances.get(sequence, 0) > 0

    def record_step(self, sequences: Collection[Sequence], seconds: float, is_plain: bool) -> None:
        """One for which the draft model did nothing. It `is_plain` if all decoded one token."""
        self._size = len(sequences)
        if is_plain:
            self._plain_size, self._plain_seconds, self._steps_since = self._size, seconds, 0
        for sequence in sequences:
            self._add(sequence, ALLOWANCE * seconds / self._size)

    def record_drafts(
        self, accepted: Collection[tuple[Sequence, int]], size: int, seconds: float
    ) -> None:
        """A step of `size` sequences. Those that it drafted for share the time that this added."""
        self._size, self._steps_since = size, self._steps_since + 1
        token = self._plain_seconds / self._plain_size
        cost = (seconds - self._plain_seconds) / len(accepted)
        for sequence, count in accepted:
            self._add(sequence, (count + ALLOWANCE) * token - cost)

    def _add(self, sequence: Sequence, seconds: float) -> None:
        self._balances[sequence] = self._balances.get(sequence, 0) + seconds
