"""Turns tokens' bytes into text that is safe to send: whole characters, and no stop string."""

import codecs
from collections.abc import Sequence


class TextStream:
    def __init__(self, stops: Sequence[str], include_stop: bool = False) -> None:
        self.stop_string: str | None = None  # The one that was met.
        self._stops = stops
        self._include_stop = include_stop
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""  # It may yet turn out to begin a stop string.

    @property
    def stopped(self) -> bool:
        return self.stop_string is not None

    def push(self, data: bytes, may_stop: bool = True) -> str:
        """The text that `data` releases."""
        old = len(self._held)
        text = self._held + self._decoder.decode(data)
        if may_stop and (match := self._first_match(text, old)):
            end, start = match
            self.stop_string, self._held = text[start:end], ""
            return text[: end if self._include_stop else start]
        safe = min((_start_of_overlap(text, stop) for stop in self._stops), default=len(text))
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        return "" if self.stopped else self._held + self._decoder.decode(b"", final=True)

    def _first_match(self, text: str, old: int) -> tuple[int, int] | None:
        """The end and start of the stop string that is completed first, past the `old` text."""
        found = ((text.find(stop, max(0, old - len(stop) + 1)), len(stop)) for stop in self._stops)
        return min(((start + length, start) for start, length in found if start >= 0), default=None)


def _start_of_overlap(text: str, stop: str) -> int:
    """Where the longest end of `text` that is a proper beginning of `stop` starts."""
    start = text.find(stop[0], max(0, len(text) - len(stop) + 1))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return start if start >= 0 else len(text)
