"""Reads a text that is still being written.

Each reading is a generator, which yields when it needs more text. It sees one character at a time,
so where the text was cut into chunks cannot matter.
"""

from collections import deque
from collections.abc import Callable, Collection, Generator
from typing import TypeVar

T = TypeVar("T")
Reading = Generator[None, None, T]
Sink = Callable[[str], object]


class Cursor:
    def __init__(self) -> None:
        self._ahead: deque[str] = deque()
        self._behind: list[str] = []  # What was read since `forget`.
        self._ended = False

    def feed(self, text: str, last: bool) -> None:
        self._ahead.extend(text)
        self._ended = last

    def forget(self) -> str:
        """Returns what was read since the last call."""
        text, self._behind = "".join(self._behind), []
        return text

    def peek(self, distance: int = 0) -> Reading[str]:
        """A character to come, or "" past the end."""
        while len(self._ahead) <= distance:
            if self._ended:
                return ""
            yield
        return self._ahead[distance]

    def character(self) -> Reading[str]:
        return self._advance(len((yield from self.peek())))

    def sees(self, literals: Collection[str], distance: int = 0) -> Reading[str]:
        """Whichever of them comes next, or that far ahead, or ""."""
        seen = ""
        while literals and seen not in literals:
            character = yield from self.peek(distance + len(seen))
            seen += character
            literals = [each for each in literals if character and each.startswith(seen)]
        return seen if literals else ""

    def take(self, *literals: str) -> Reading[str]:
        """The same, and it is read, with any spaces before it."""
        yield from self.spaces()
        return self._advance(len((yield from self.sees(literals))))

    def skip(self, seen: str) -> None:
        """Reads what `sees` has just returned."""
        self._advance(len(seen))

    def spaces(self, kinds: str = " \n\r\t") -> Reading[str]:
        return (yield from self.run(kinds.__contains__))

    def run(self, belongs: Callable[[str], object]) -> Reading[str]:
        characters = []
        while (character := (yield from self.peek())) and belongs(character):
            characters.append(self._advance(1))
        return "".join(characters)

    def until(self, markers: Collection[str], sink: Sink) -> Reading[str]:
        """Returns the marker that ended it, or "". Spaces just before one skip the `sink`."""
        while True:
            self.forget()
            gap = (yield from self.spaces()) if markers else ""
            if marker := (yield from self.sees(markers)):
                return self._advance(len(marker))
            character = yield from self.character()
            sink(gap + character)
            if not character:
                return ""

    def json(self, sink: Sink, stops: Collection[str], depth: int = 0) -> Reading[None]:
        """A string, array or object, valid or not; or the rest of one, from that `depth`.

        It gives up before any of `stops` that is not inside a string.
        """
        in_string = False
        while in_string or not (yield from self.sees(stops)):
            character = yield from self.character()
            if in_string and character == "\\":
                character += yield from self.character()
            elif character == '"':
                in_string = not in_string
            elif not in_string:
                depth += (character in ("{", "[")) - (character in ("}", "]"))
            sink(character)
            if not character or (depth <= 0 and not in_string):
                return

    def _advance(self, count: int) -> str:
        text = "".join([self._ahead.popleft() for _ in range(count)])
        self._behind.append(text)
        return text
