"""Guesses a sequence's next tokens from what followed the same words earlier in it."""

MAX_DRAFT = 11
_NGRAM = 3
_LONGEST_MATCH = 16


class NgramIndex:
    def __init__(self) -> None:
        # An n-gram -> the places just after its latest few occurrences.
        self._after: dict[tuple[int, ...], list[int]] = {}
        self._indexed = _NGRAM

    def propose(self, tokens: list[int], limit: int) -> list[int]:
        """The longer the match, the likelier it goes on, and the more rows a guess is worth."""
        for end in range(self._indexed, len(tokens)):
            places = self._after.setdefault(tuple(tokens[end - _NGRAM : end]), [])
            places[:] = [*places[-7:], end]
        self._indexed = max(self._indexed, len(tokens))

        candidates = self._after.get(tuple(tokens[-_NGRAM:]), [])
        if not candidates:
            return []
        length, start = max((_match_length(tokens, end), end) for end in candidates)
        return tokens[start : start + min(length - 1, MAX_DRAFT, limit)]


def _match_length(tokens: list[int], end: int) -> int:
    """How far the tokens before `end` agree with the last ones."""
    length = _NGRAM
    while length < min(end, _LONGEST_MATCH) and tokens[end - length - 1] == tokens[-length - 1]:
        length += 1
    return length
