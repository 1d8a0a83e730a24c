"""Beam search: which continuations are kept, and when none can beat those that have ended.

Ranking and stopping follow transformers, so that a checkpoint's settings mean what they do there.
"""

from collections.abc import Callable, Iterable
from typing import Generic, Literal, NamedTuple, TypeVar

from npu_engine.pipelines.decoding.policy import Branch

MAX_BEAMS = 16  # With an end token, that is within the best tokens that a head lists.

EarlyStopping = bool | Literal["never"]
Note = TypeVar("Note")


class Hypothesis(NamedTuple, Generic[Note]):
    tokens: tuple[int, ...] = ()
    logprob: float = 0.0  # Of all its tokens.
    notes: tuple[Note, ...] = ()  # What its policy keeps of each token's sample.


class BeamSearch(Generic[Note]):
    def __init__(
        self,
        width: int,
        max_tokens: int,
        ends: Callable[[tuple[int, ...]], bool],
        length_penalty: float = 1.0,
        early_stopping: EarlyStopping = True,
        num_forced: int = 0,
    ) -> None:
        """`ends` says if tokens are a whole answer. `num_forced` more count toward each length."""
        self.running: list[Hypothesis[Note]] = [Hypothesis()]  # Best first, as the rows are.
        self.finished: list[Hypothesis[Note]] = []  # Best first.
        self._width, self._max_tokens, self._ends = width, max_tokens, ends
        self._length_penalty, self._early_stopping = length_penalty, early_stopping
        self._num_forced = num_forced

    @property
    def length(self) -> int:
        return len(self.running[0].tokens)

    def catch_up(self, num_tokens: int) -> Branch | None:
        """After a preemption, the rows have only that many tokens, and must retrace the beams."""
        if num_tokens == self.length:
            return None
        rows, next_rows = (
            list(dict.fromkeys(each.tokens[:length] for each in self.running))
            for length in (num_tokens, num_tokens + 1)
        )
        return Branch([(rows.index(tokens[:-1]), tokens[-1]) for tokens in next_rows])

    def step(
        self, offers: Iterable[Iterable[tuple[int, float]]], note: Callable[[int, int], Note]
    ) -> Branch | None:
        """Given each row's best next tokens, with their logprobs. None once the search is over.

        `note` takes the index of a row, and a token that follows it.
        """
        ranked = sorted(
            (-(beam.logprob + logprob), row, token)
            for row, (beam, offered) in enumerate(zip(self.running, offers, strict=True))
            for token, logprob in offered
        )
        running, steps = list[Hypothesis[Note]](), []
        for rank, (cost, row, token) in enumerate(ranked):
            parent = self.running[row]
            child = Hypothesis((*parent.tokens, token), -cost, (*parent.notes, note(row, token)))
            if len(child.tokens) < self._max_tokens and not self._ends(child.tokens):
                running.append(child)
                steps.append((row, token))
            elif rank < self._width:
                self.finished.append(child)
            if len(running) == self._width:
                break
        self.finished = sorted(self.finished, key=self._score, reverse=True)[: self._width]
        if not running or self._is_decided(running[0]):
            return None
        self.running = running
        return Branch(steps)

    def _score(self, hypothesis: Hypothesis[Note], length: int | None = None) -> float:
        tokens = (length or len(hypothesis.tokens)) + self._num_forced
        return float(hypothesis.logprob / tokens**self._length_penalty)

    def _is_decided(self, best: Hypothesis[Note]) -> bool:
        if len(self.finished) < self._width:
            return False
        may_gain_by_length = self._early_stopping == "never" and self._length_penalty > 0
        hope = self._score(best, self._max_tokens if may_gain_by_length else None)
        return self._early_stopping is True or hope <= self._score(self.finished[-1])
