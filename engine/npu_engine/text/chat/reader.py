"""Splits a reply, as it is written, into thinking, content and tool calls."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

from npu_engine.text.chat.cursor import Cursor, Reading
from npu_engine.text.chat.forms import CALL_MARKERS, HARMONY_MARKERS, MESSAGE_ENDS, Thinking
from npu_engine.text.chat.pieces import Piece, PieceKind, merge_pieces
from npu_engine.text.chat.tools import NAME_PATTERN

_ARGUMENT_KEYS = ("arguments", "parameters")
_RECIPIENT = re.compile(rf"to=functions\.({NAME_PATTERN.pattern})")


@dataclass(frozen=True, kw_only=True)
class ReplyFormat:
    """What a reply may hold."""

    begins_in: Literal["nothing", "thinking", "content"] = "nothing"  # Where the prompt left off.
    harmony: bool = False
    thinking: Thinking | None = None
    tools: Collection[str] = ()
    openers: Collection[str] = ()  # Of calls.
    bare_calls: bool = False  # A reply that starts with a JSON object may be calls.
    parallel: bool = True
    literal_content: bool = False  # A grammar shapes it, so what looks like a marker is not one.

    @cached_property
    def markers(self) -> list[str]:
        if self.harmony:
            return list(HARMONY_MARKERS)
        thinking = [self.thinking.opener, self.thinking.closer] if self.thinking else []
        return [*thinking, *(CALL_MARKERS if self.tools else ())]


class _NotACallError(Exception):
    pass


class _FinishedError(Exception):
    pass


class ReplyReader:
    """A call counts once it names a known tool. Its arguments then pass as written, valid or not.

    What began like a call and did not get that far is content, to the letter.
    """

    def __init__(self, expected: ReplyFormat) -> None:
        self.expected = expected
        self.is_thinking = False
        self.finished = False  # It has all that it may hold.
        self._cursor = Cursor()
        self._pieces: list[Piece] = []
        self._content = partial(self._emit, "content")
        self._reading = self._messages() if expected.harmony else self._reply()

    def read(self, text: str, last: bool = False) -> list[Piece]:
        if not self.expected.markers:
            return [Piece("content", text)] if text else []
        self._cursor.feed(text, last)
        try:
            next(self._reading, None)
        except _FinishedError:
            self.finished = True
        pieces, self._pieces = self._pieces, []
        return merge_pieces(pieces)

    def _emit(self, kind: PieceKind, text: str) -> None:
        self._pieces.append(Piece(kind, text))

    def _reply(self) -> Reading[None]:
        cursor, expected = self._cursor, self.expected
        if expected.thinking and (yield from self._opens(expected.thinking)):
            yield from cursor.spaces("\n")
            yield from self._think([expected.thinking.closer])
            yield from cursor.spaces("\n")
            cursor.forget()

        has_opener = yield from cursor.take(*expected.openers)
        if has_opener or (expected.bare_calls and (yield from cursor.sees(["{", "["]))):
            yield from self._calls(is_bare=not has_opener)
        self._content(cursor.forget())
        openers = () if expected.literal_content else expected.openers
        while (yield from cursor.until(openers, self._content)):
            yield from self._calls(is_bare=False)
            self._content(cursor.forget())

    def _opens(self, thinking: Thinking) -> Reading[bool]:
        if self.expected.begins_in != "nothing":
            return self.expected.begins_in == "thinking"
        return bool((yield from self._cursor.take(thinking.opener)))

    def _think(self, closers: Collection[str]) -> Reading[None]:
        self.is_thinking = True
        yield from self._cursor.until(closers, partial(self._emit, "reasoning"))
        self.is_thinking = False

    def _calls(self, is_bare: bool) -> Reading[None]:
        """A run of calls, in any family's punctuation. What fails stays in the cursor's memory."""
        cursor = self._cursor
        try:
            while True:
                yield from cursor.take("[")
                if (yield from cursor.take("{")):
                    yield from self._object_call(is_bare)
                elif is_bare:
                    return
                else:
                    yield from self._tagged_call()
                cursor.forget()
                if not self.expected.parallel:
                    raise _FinishedError
                while (yield from cursor.take(",", ";", "]", "</tool_call>")):
                    cursor.forget()
                cursor.forget()
                is_bare = not (yield from cursor.take(*self.expected.openers))
        except _NotACallError:
            return

    def _object_call(self, is_bare: bool) -> Reading[None]:
        """From just inside `{"name": ..., "arguments": ...}`."""
        cursor = self._cursor
        name = arguments = None
        while True:
            key = yield from self._value()
            if key not in ("name", "type", "id", *_ARGUMENT_KEYS) or not (
                yield from cursor.take(":")
            ):
                raise _NotACallError
            if name and key in _ARGUMENT_KEYS and (yield from self._sees_object()):
                yield from self._stream_call(name)
                return (yield from cursor.json(len, CALL_MARKERS, depth=1))  # Drops the rest.
            value = yield from self._value()
            if key == "name":
                name = self._known(value)
            elif key in _ARGUMENT_KEYS:  # Before the name, or as a string of JSON.
                arguments = (
                    value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                )
            if not (yield from cursor.take(",")):
                break
        if not name or (is_bare and arguments is None) or not (yield from cursor.take("}")):
            raise _NotACallError
        self._emit("call", name)
        self._emit("arguments", arguments or "{}")

    def _tagged_call(self) -> Reading[None]:
        """`name[ARGS]{...}`"""
        cursor = self._cursor
        name = self._known((yield from cursor.run(NAME_PATTERN.match)))
        if (yield from cursor.take("[CALL_ID]")):
            yield from cursor.run(str.isalnum)
        yield from cursor.take("[ARGS]")
        if not (yield from self._sees_object()):
            raise _NotACallError
        yield from self._stream_call(name)

    def _sees_object(self) -> Reading[bool]:
        yield from self._cursor.spaces()
        return (yield from self._cursor.peek()) == "{"

    def _stream_call(self, name: str) -> Reading[None]:
        self._emit("call", name)
        yield from self._cursor.json(partial(self._emit, "arguments"), self.expected.markers)

    def _value(self) -> Reading[Any]:
        characters: list[str] = []
        yield from self._cursor.spaces()
        yield from self._cursor.json(characters.append, CALL_MARKERS)
        try:
            value = json.loads("".join(characters))
            json.dumps(value, ensure_ascii=False).encode()  # An escape may be half a character.
        except (ValueError, RecursionError) as error:
            raise _NotACallError from error
        return value

    def _known(self, name: Any) -> str:
        if not isinstance(name, str) or name not in self.expected.tools:
            raise _NotACallError
        return name

    def _messages(self) -> Reading[None]:
        """gpt-oss: `<|channel|>analysis<|message|>...<|end|><|start|>assistant`, and so on."""
        cursor, expected = self._cursor, self.expected
        has_header = expected.begins_in == "nothing"
        while has_header and (yield from cursor.sees(["<|channel|>", "<|start|>", " to="])):
            characters: list[str] = []
            yield from cursor.until(["<|message|>"], characters.append)
            header = "".join(characters)
            recipient = _RECIPIENT.search(header)
            if recipient and recipient[1] in expected.tools and (yield from self._sees_object()):
                yield from self._stream_call(recipient[1])
                raise _FinishedError
            if "<|channel|>analysis" in header:
                yield from self._think(MESSAGE_ENDS)
            elif expected.literal_content:
                break
            else:
                yield from cursor.until(MESSAGE_ENDS, self._content)
        yield from cursor.until((), self._content)
