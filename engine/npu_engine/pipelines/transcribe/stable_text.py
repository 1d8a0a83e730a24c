"""Text that is given out while its speech goes on, and is never taken back.

Each pass over the growing sound writes it afresh. Words are given once two passes in a row agree on
them. A later pass may spell those otherwise, so it is aligned with them to find what it adds.
Where that is in doubt, a word is repeated rather than lost.
"""

from itertools import takewhile
from typing import NamedTuple

import numpy as np
import regex

from npu_engine.device.arrays import Array

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_LETTER = regex.compile(r"[\p{L}\p{M}\p{N}]")
# From its first letter to its last, with any marks between. Where there are no spaces, one letter.
_WORD = regex.compile(
    rf"(?V1)[[{_UNSPACED}]&&\w]\p{{M}}*|[\w--[{_UNSPACED}]](?:[\S--[{_UNSPACED}]]*[\w--[{_UNSPACED}]])?"
)
_MATCH_GAIN = 3  # Passing over a word costs 1, so a lone match can bridge two.
_FRINGE_WORDS = 2  # Beside a cut, this many may be misheard.


class StableText:
    def __init__(self) -> None:
        self._given = ""  # Of the sound that has had no final pass. It ends with a word.
        self._unconfirmed: list[str] = []  # The words that the last pass had after it.

    def propose(self, text: str) -> str:
        """Given a partial pass, the text to add. Its last word may be only half spoken."""
        rest = _align(self._given, text).rest
        words = list(_WORD.finditer(rest))[:-1]
        spelled = [_letters(word[0]) for word in words]
        pairs = zip(spelled, self._unconfirmed, strict=False)
        count = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        added = rest[: words[count - 1].end()] if count else ""
        self._given, self._unconfirmed = self._given + added, spelled[count:]
        return added

    def settle(self, text: str, more_follows: bool) -> str:
        """Given the final pass of the sound so far or, if `more_follows`, of its first part."""
        given, self._given, self._unconfirmed = self._given, "", []
        unmatched, rest = _align(given, text)
        ahead, left = len(_WORD.findall(unmatched)), len(_WORD.findall(rest))
        if more_follows and unmatched != given and left <= _FRINGE_WORDS and ahead > left:
            self._given = unmatched  # It was spoken after the cut.
            return ""
        return rest


class _Alignment(NamedTuple):
    unmatched: str  # The end of what was given, which the text does not have.
    rest: str  # What the text has after all that they share.


def _align(given: str, text: str) -> _Alignment:
    """By whole words as far as those match, and then by letters."""
    ours, theirs = (list(_WORD.finditer(each)) for each in (given, text))
    spelled, steps = (
        np.array([_letters(word[0]) for word in theirs], str),
        np.arange(len(theirs) + 1),
    )
    scores = [-steps]  # By how many words of each are taken. Ours are passed over for free.
    for word in ours:
        matched = scores[-1][:-1] + np.where(spelled == _letters(word[0]), _MATCH_GAIN, -1)
        row = np.concatenate([[0], np.maximum(scores[-1][1:], matched)])
        scores.append(np.maximum.accumulate(row + steps) - steps)
    num_theirs = int(scores[-1].argmax())
    num_ours = int(np.array(scores)[:, num_theirs].argmax())
    unmatched = given[ours[num_ours - 1].end() if num_ours else 0 :]
    rest = text[theirs[num_theirs - 1].end() if num_theirs else 0 :]
    if end := _end_of_likeness(unmatched, rest):
        return _Alignment("", rest[end:])
    return _Alignment(unmatched, rest)


def _end_of_likeness(opening: str, text: str) -> int:
    """Where the start of `text` ends that is spelled much as `opening` is. 0 if none is."""
    if not (words := _WORD.findall(opening)):
        return 0
    wanted, letters = _letters(opening), _letters(text)
    ends = [0, *(letter.end() for letter in _LETTER.finditer(text))]
    word_ends = {0, *(word.end() for word in _WORD.finditer(text))}
    edits = _edits_to_each_prefix(wanted, letters)
    # Inside a word only if it goes on from the opening's last, as "woodcutter" does from "wood".
    last_word = _letters(words[-1])
    counts = (
        n for n, end in enumerate(ends) if end in word_ends or letters.endswith(last_word, 0, n)
    )
    best = min(counts, key=edits.__getitem__)
    return ends[best] if 2 * edits[best] < len(wanted) else 0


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
