"""Reads a call's arguments in a model's own syntax, and writes them out as JSON as they come."""

import json
import re
import string
from collections.abc import Collection

from npu_engine.text.chat.cursor import Cursor, Reading, Sink
from npu_engine.text.chat.forms import GEMMA_QUOTE, PARAMETER, PARAMETER_END, CallForm
from npu_engine.text.chat.value_types import Schema, literal_to_json
from npu_engine.text.grammars.schemas import MAX_DEPTH

XML_KEY = re.compile(r"[^<>\n]+")
BARE_KEY = re.compile(r"""[^=:,<>(){}\[\]"'\n]+""")

_XML_ENDS = ("</function>", "</tool_call>")
_ESCAPES = dict(zip("\\'\"abfnrtv", "\\'\"\a\b\f\n\r\t\v", strict=True)) | {"\n": ""}
_OCTAL_DIGITS = set(string.octdigits)
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}


class _MalformedError(Exception):
    pass


class ArgumentReader:
    """It stops before the form's tail. Arguments that are cut off or malformed are never closed,
    so a client that parses them fails, and does not run the tool on a part of them.
    """

    def __init__(self, cursor: Cursor, sink: Sink, form: CallForm, is_enforced: bool) -> None:
        self._cursor, self._sink, self._form, self._is_enforced = cursor, sink, form, is_enforced

    def read(self, schema: Schema) -> Reading[None]:
        try:
            if self._form.syntax == "xml":
                yield from self._parameters(schema)
            else:
                yield from self._members(schema, self._form.tail[0], depth=0)
        except _MalformedError:
            self._sink(self._cursor.forget())
            yield from self._text_before([self._form.closer], self._sink)

    def _parameters(self, schema: Schema) -> Reading[None]:
        """`<parameter=key>`, the value on lines of its own, and `</parameter>`."""
        cursor, comma = self._cursor, ""
        self._sink("{")
        cursor.forget()
        while (yield from cursor.take(PARAMETER)):
            key = (yield from cursor.run(XML_KEY.match)).strip()
            yield from self._expect(">")
            self._sink(f'{comma}"{_escaped(key)}": ')
            yield from self._parameter(schema.member(key))
            cursor.forget()
            comma = ", "
        if not (yield from cursor.sees(_XML_ENDS)):
            raise _MalformedError
        self._sink("}")

    def _parameter(self, schema: Schema) -> Reading[None]:
        is_json = self._is_enforced and schema.needs_quotes
        if schema.types == {"string"} and not is_json:
            self._sink('"')
            yield from self._parameter_text(lambda text: self._sink(_escaped(text)))
            self._sink('"')
        else:
            pieces: list[str] = []
            yield from self._parameter_text(pieces.append)
            text = "".join(pieces)
            self._sink(text.strip() if is_json else schema.to_json(text))

    def _parameter_text(self, sink: Sink) -> Reading[None]:
        """Less one newline at each end. A closing tag is text unless the call's markup follows."""
        cursor = self._cursor
        if (yield from cursor.peek()) == "\n":
            yield from cursor.character()
        while end := (yield from self._text_before([f"\n{PARAMETER_END}", PARAMETER_END], sink)):
            cursor.skip(end)
            distance = 0
            while (yield from cursor.peek(distance)).isspace():
                distance += 1
            is_last = not (yield from cursor.peek(distance))
            if is_last or (yield from cursor.sees([PARAMETER, *_XML_ENDS], distance)):
                return
            sink(end)
        raise _MalformedError

    def _members(self, schema: Schema, closer: str, depth: int) -> Reading[None]:
        """`key=value, ...` or `key: value, ...`, up to the `closer`."""
        cursor, comma = self._cursor, ""
        self._sink("{")
        cursor.forget()
        while (yield from self._has_more(closer, is_first=not comma)):
            if quote := (yield from self._quote()):
                key = yield from self._whole_string(quote)
            elif not (key := (yield from cursor.run(BARE_KEY.match)).strip()):
                raise _MalformedError
            yield from self._expect("=", ":")
            self._sink(f'{comma}"{_escaped(key)}": ')
            yield from self._value(schema.member(key), depth)
            comma = ", "
        self._sink("}")

    def _items(self, schema: Schema, closer: str, depth: int) -> Reading[None]:
        self._sink("[")
        self._cursor.forget()
        index = 0
        while (yield from self._has_more(closer, is_first=not index)):
            self._sink(", " if index else "")
            yield from self._value(schema.item(index), depth)
            index += 1
        self._sink("]")

    def _has_more(self, closer: str, is_first: bool) -> Reading[bool]:
        has_comma = is_first or (yield from self._cursor.take(","))
        yield from self._cursor.spaces()
        if (yield from self._cursor.peek()) == closer:
            return False
        if not has_comma:
            raise _MalformedError
        return True

    def _value(self, schema: Schema, depth: int) -> Reading[None]:
        cursor = self._cursor
        cursor.forget()
        if depth > MAX_DEPTH:
            raise _MalformedError
        if bracket := (yield from cursor.take("{", "[", "(")):
            read, closer = (self._members, "}") if bracket == "{" else (self._items, "]")
            yield from read(schema, ")" if bracket == "(" else closer, depth + 1)
            yield from cursor.character()
        elif not (quote := (yield from self._quote())):
            yield from self._word(schema)
        elif self._is_enforced or "string" in schema.types or not schema.types:
            self._sink('"')
            yield from self._string(quote, self._sink)
            self._sink('"')
        else:
            self._sink(schema.to_json((yield from self._whole_string(quote))))
        cursor.forget()

    def _word(self, schema: Schema) -> Reading[None]:
        word = (yield from self._cursor.run(BARE_KEY.match)).strip()
        written = literal_to_json(word)
        if written is None or not (yield from self._cursor.peek()):  # Or it may be cut off.
            raise _MalformedError
        self._sink(written if written == "null" or self._is_enforced else schema.to_json(word))

    def _quote(self) -> Reading[str]:
        """The one that opens a string, if any does."""
        triple = yield from self._cursor.take('"""', "'''")
        return triple or (yield from self._cursor.take(GEMMA_QUOTE, '"', "'"))

    def _whole_string(self, quote: str) -> Reading[str]:
        pieces: list[str] = []
        yield from self._string(quote, pieces.append)
        text: str = json.loads(f'"{"".join(pieces)}"')
        return text.encode(errors="replace").decode()

    def _string(self, quote: str, sink: Sink) -> Reading[None]:
        """The `sink` gets it as the inside of a JSON string. Gemma's strings have no escapes."""
        ends = [quote] if quote == GEMMA_QUOTE else [quote, "\\"]
        while end := (yield from self._text_before(ends, lambda text: sink(_escaped(text)))):
            self._cursor.skip(end)
            if end == quote:
                return
            sink((yield from self._escape(quote)))
        raise _MalformedError

    def _escape(self, quote: str) -> Reading[str]:
        cursor = self._cursor
        letter = yield from cursor.character()
        if letter == "/" and quote == '"':  # JSON's.
            return letter
        if letter in _OCTAL_DIGITS:
            while len(letter) < 3 and (yield from cursor.peek()) in _OCTAL_DIGITS:
                letter += yield from cursor.character()
            return _escaped(chr(int(letter, 8)))
        if letter not in _HEX_DIGITS:
            return _escaped(_ESCAPES.get(letter, f"\\{letter}"))
        digits = ""
        for _ in range(_HEX_DIGITS[letter]):
            if not (digit := (yield from cursor.peek())) or digit not in string.hexdigits:
                return _escaped(f"\\{letter}{digits}")
            digits += yield from cursor.character()
        if (code := int(digits, 16)) > 0x10FFFF:
            raise _MalformedError
        return json.dumps(chr(code))[1:-1]  # Still escaped, since it may be half of a pair.

    def _text_before(self, markers: Collection[str], sink: Sink) -> Reading[str]:
        """Returns the marker that comes next, unread, or "" at the end."""
        while not (marker := (yield from self._cursor.sees(markers))):
            character = yield from self._cursor.character()
            self._cursor.forget()
            if not character:
                break
            sink(character)
        return marker

    def _expect(self, *literals: str) -> Reading[None]:
        if not (yield from self._cursor.take(*literals)):
            raise _MalformedError


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]
