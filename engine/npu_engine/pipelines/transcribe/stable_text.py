"""Text that is given out while its speech goes on, and is never taken back.

Each pass over the growing sound writes it afresh. Words are given once two passes in a row agree on
them. A later pass may spell those otherwise, so it is aligned with them to find what it adds.
"""

from itertools import takewhile

import numpy as np
import regex

from npu_engine.device.arrays import Array

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTER = regex.compile(r"[\p{L}\p{M}\p{N}]")
# From its first letter to its last, with any marks between. Where there are no spaces, one letter.
_WORD = regex.compile(
    rf"(?V1)[[{_UNSPACED}]&&\w]\p{{M}}*|[\w--[{_UNSPACED}]](?:[\S--[{_UNSPACED}]]*[\w--[{_UNSPACED}]])?"
)


class StableText:
    def __init__(self) -> None:
        self._given = ""  # Of the sound that has had no final pass. It ends with a word.
        self._unconfirmed: list[str] = []  # The words that the last pass had after it.

    def propose(self, text: str) -> str:
        """Given a partial pass, the text to add. Its last word may be only half spoken."""
        rest = text[_end_within(self._given, text)[1] :]
        words = list(_WORD.finditer(rest))
        spelled = [_letters(word[0]) for word in words]
        pairs = zip(spelled[:-1], self._unconfirmed, strict=False)
        count = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        added = rest[: words[count - 1].end()] if count else ""
        self._given, self._unconfirmed = self._given + added, spelled[count:]
        return added

    def settle(self, text: str, more_follows: bool) -> str:
        """Given the final pass of the sound so far or, if `more_follows`, of its first part."""
        given, self._given, self._unconfirmed = self._given, "", []
        edits, end = _end_within(given, text)
        if more_follows and (ahead := _end_within(text, given))[0] < edits:
            self._given = given[ahead[1] :]
            return ""
        return text[end:]


def _end_within(opening: str, text: str) -> tuple[int, int]:
    """The fewest edits of letters that make `opening` the start of `text`, and where that ends."""
    wanted = _letters(opening)
    if not wanted:
        return 0, 0
    ends = [0, *(letter.end() for letter in _LETTER.finditer(text))]
    letters, word_ends = _letters(text), {0, *(word.end() for word in _WORD.finditer(text))}
    edits = _edits_to_each_prefix(wanted, letters)
    # Inside a word only if it goes on from the opening's last, as "woodcutter" does from "wood".
    last_word = _letters((_WORD.findall(opening) or [opening])[-1])
    counts = (
        count
        for count, end in enumerate(ends)
        if end in word_ends or letters.endswith(last_word, 0, count)
    )
    best = min(counts, key=lambda count: (edits[count], abs(count - len(wanted))))
    return int(edits[best]), ends[best]


def _edits_to_each_prefix(source: str, target: str) -> Array:
    codes, steps = np.array(list(map(ord, target))), np.arange(len(target) + 1)
    row: Array = steps
    for letter in source:
        kept = np.minimum(row[:-1] + (codes != ord(letter)), row[1:] + 1)
        row = np.minimum.accumulate(np.concatenate([row[:1] + 1, kept]) - steps) + steps
    return row


def _letters(text: str) -> str:
    """One for each, since a few grow when they are lowered."""
    return "".join(letter.lower()[0] for letter in _LETTER.findall(text))
