"""Shortens a chat that is too long for the context, for a request that asks for that."""

from bisect import bisect_left
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from npu_engine import ContextLengthError, Conversation

History = list[dict[str, Any]]


def fitting(history: History, render: Callable[[History], Conversation], room: int) -> Conversation:
    """Drops the oldest turns until it has at most `room` tokens, or is down to its last turn.

    The opening instructions stay, as does the user's message that the remaining turns answer.
    A tool's result goes only with its call.
    """
    start = len(list(takewhile(lambda each: each["role"] in ("system", "developer"), history)))
    cuts = [at for at in range(start, len(history)) if history[at]["role"] != "tool"]

    def from_(cut: int) -> Conversation:
        asked = [each for each in history[start:cut] if each["role"] == "user"]
        question = [] if history[cut]["role"] == "user" else asked[-1:]
        return render([*history[:start], *question, *history[cut:]])

    def fits(cut: int) -> bool:
        try:
            return len(from_(cut).tokens) <= room
        except ContextLengthError:
            return False

    if not cuts or fits(cuts[0]):
        return render(history)
    first = bisect_left(cuts, True, hi=len(cuts) - 1, key=fits)
    # Better from a question than from the answer to one that is half forgotten.
    return from_(next((at for at in cuts[first:] if history[at]["role"] == "user"), cuts[first]))
