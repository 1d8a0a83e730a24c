"""Where a decode step's drafted tokens come from. A draft changes no answer, only its speed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from npu_engine.pipelines.decoding.sequence import DecodeSequence, DecodeSpan
from npu_engine.scheduling.drafts import NgramIndex

Drafts = dict[DecodeSequence[Any], list[int]]


class Drafter(ABC):
    @abstractmethod
    def propose(self, sequences: list[DecodeSequence[Any]], rows: int) -> Drafts:
        """For some of them, guesses within their `max_draft`, of at most `rows` tokens in all."""

    def settle(self, spans: Sequence[DecodeSpan], seconds: float) -> None:  # noqa: B027
        """Called once any step is recorded. Its `seconds` include the drafting."""


class NgramDrafter(Drafter):
    def __init__(self) -> None:
        self._indexes = WeakKeyDictionary[DecodeSequence[Any], NgramIndex]()

    def propose(self, sequences: list[DecodeSequence[Any]], rows: int) -> Drafts:
        drafts = {}
        for sequence in sequences:
            index = self._indexes.setdefault(sequence, NgramIndex())
            drafts[sequence] = index.propose(sequence.tokens, min(rows, sequence.policy.max_draft))
            rows -= len(drafts[sequence])
        return drafts
