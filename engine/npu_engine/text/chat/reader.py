"""Splits a reply, as it is written, into thinking, content and tool calls."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal

from npu_engine.text.chat.arguments import ArgumentReader
from npu_engine.text.chat.cursor import Cursor, Reading
from npu_engine.text.chat.forms import (
    CALL_MARKERS,
    HARMONY_MARKERS,
    HERMES,
    MESSAGE_ENDS,
    NAME,
    CallForm,
    Thinking,
)
from npu_engine.text.chat.pieces import Piece, PieceKind, merge_pieces
from npu_engine.text.chat.tools import NAME_PATTERN
from npu_engine.text.chat.value_types import Node, Schema

_ARGUMENT_KEYS = ("arguments", "parameters")
_RECIPIENT = re.compile(rf"to=functions\.({NAME_PATTERN.pattern})")


@dataclass(frozen=True, kw_only=True)
class ReplyFormat:
    """What a reply may hold."""

    begins_in: Literal["nothing", "thinking", "content"] = "nothing"  # Where the prompt left off.
    harmony: bool = False
    thinking: Thinking | None = None
    form: CallForm = HERMES
    tools: Mapping[str, Node] = field(default_factory=dict)  # Each one's schema, by its name.
    enforced: Collection[str] = ()  # The tools whose arguments a grammar shapes.
    openers: Collection[str] = ()  # Of calls.
    bare_calls: bool = False  # A reply that starts with a JSON object may be calls.
    parallel: bool = True
    literal_content: bool = False  # A grammar shapes it, so what looks like a marker is not one.

    @cached_property
    def markers(self) -> list[str]:
        if self.harmony:
            return list(HARMONY_MARKERS)
        thinking = self.thinking.markers if self.thinking else []
        calls = [*CALL_MARKERS, *self.form.markers] if self.tools else []
        return list(dict.fromkeys(thinking + calls))


class _NotACallError(Exception):
    pass


class _FinishedError(Exception):
    pass


class ReplyReader:
    """A call counts once it names a known tool. Its arguments then pass, valid or not, as JSON.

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

        opener = yield from cursor.take(*expected.openers)
        if opener or (expected.bare_calls and (yield from cursor.sees(["{", "["]))):
            yield from self._calls(opener)
        self._content(cursor.forget())
        openers = () if expected.literal_content else expected.openers
        while opener := (yield from cursor.until(openers, self._content)):
            yield from self._calls(opener)
            self._content(cursor.forget())

    def _opens(self, thinking: Thinking) -> Reading[bool]:
        if self.expected.begins_in != "nothing":
            return self.expected.begins_in == "thinking"
        return bool((yield from self._cursor.take(thinking.opener)))

    def _think(self, closers: Collection[str]) -> Reading[None]:
        self.is_thinking = True
        yield from self._cursor.until(closers, partial(self._emit, "reasoning"))
        self.is_thinking = False

    def _calls(self, opener: str) -> Reading[None]:
        """A run of calls. What fails stays in the cursor's memory."""
        form = self.expected.form
        is_own = form.is_literal and opener and opener in (form.opener, form.bare_head)
        try:
            if is_own and not (yield from self._sees_object()):
                yield from self._literal_calls(opener)
            else:
                yield from self._json_calls(is_bare=not opener)
        except _NotACallError:
            return

    def _literal_calls(self, opener: str) -> Reading[None]:
        cursor, form = self._cursor, self.expected.form
        before, after = form.head.split(NAME)
        while True:
            if opener == form.opener:
                yield from cursor.take(*form.lead.split())
            yield from self._expect("" if opener and opener == form.bare_head else before)
            name = self._known((yield from cursor.run(NAME_PATTERN.match)))
            yield from self._expect(after)
            yield from self._literal_call(name)
            is_closed = form.closer == (yield from self._end_call(form.punctuation, form.closer))
            if form.hand_over and (yield from cursor.take(form.hand_over)):
                raise _FinishedError
            opener = yield from cursor.take(form.opener)
            if is_closed and not opener:
                return

    def _literal_call(self, name: str) -> Reading[None]:
        expected = self.expected
        if expected.form.syntax == "json":
            if not (yield from self._sees_object()):
                raise _NotACallError
            return (yield from self._stream_call(name))
        self._emit("call", name)
        sink, schema = partial(self._emit, "arguments"), expected.tools[name]
        reader = ArgumentReader(self._cursor, sink, expected.form, name in expected.enforced)
        yield from reader.read(Schema(schema, schema))

    def _expect(self, text: str) -> Reading[None]:
        """With any spaces between its words."""
        for word in text.split():
            if not (yield from self._cursor.take(word)):
                raise _NotACallError

    def _end_call(self, punctuation: Collection[str], closer: str = "") -> Reading[str]:
        """Drops the punctuation and spaces after a call. Returns the `closer`, if it met that."""
        if not self.expected.parallel:
            raise _FinishedError
        while (taken := (yield from self._cursor.take(*punctuation))) and taken != closer:
            pass
        yield from self._cursor.spaces()
        self._cursor.forget()
        return taken

    def _json_calls(self, is_bare: bool) -> Reading[None]:
        """In any family's punctuation."""
        cursor = self._cursor
        while True:
            yield from cursor.take("[")
            if (yield from cursor.take("{")):
                yield from self._object_call(is_bare)
            elif is_bare:
                return
            else:
                yield from self._tagged_call()
            yield from self._end_call([",", ";", "]", "</tool_call>", "</TOOLCALL>"])
            is_bare = not (yield from cursor.take(*self.expected.openers))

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
