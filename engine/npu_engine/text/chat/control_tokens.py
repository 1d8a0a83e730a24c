"""Keeps the text of users and tools from being read as control tokens.

Before the template runs, a mark is put inside each control token that such text spells, so that
the tokenizer does not find it. The marks are deleted while the rest is tokenized.
"""

import json
import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any

from npu_engine.errors import InvalidRequestError
from npu_engine.text.chat.forms import CALL_MARKERS, FORMS, RESULT_MARKERS, THINKING
from npu_engine.text.chat.history import parse_arguments
from npu_engine.text.tokenizer import IMAGE_PLACE, MARK, Message, Tokenizer

_TRUSTED_ROLES = ("system", "developer", "assistant")
_MARKERS = {*CALL_MARKERS, *RESULT_MARKERS, *(m for t in THINKING for m in t.markers)}
_MARKERS |= {marker for form in FORMS for marker in form.markers}
_BRACKETED = re.compile(r"[<\[].+[>\]]")


class ControlTokens:
    def __init__(self, tokenizer: Tokenizer, allowed: bool) -> None:
        self._tokenizer, self._allowed = tokenizer, allowed
        added = tokenizer.added_tokens.items()
        self._ids = frozenset(id_ for id_, text in added if self._is_control(id_, text))
        spellings = [IMAGE_PLACE, *(text for id_, text in added if id_ in self._ids)]
        self._whole = _first_characters(spellings)
        self._whole_or_begun = _first_characters(spellings, or_else=r"|\s*\Z")

    def escape(self, value: Any) -> Any:
        """A JSON value, with its strings and keys marked."""
        try:
            return value if self._allowed else self._marked(value)
        except RecursionError as error:
            raise InvalidRequestError("The chat is nested too deeply.", "messages") from error

    def escape_message(self, message: Message) -> Message:
        if self._allowed:
            return message
        is_trusted = message.get("role") in _TRUSTED_ROLES
        escaped = dict(message)
        for key in message:
            if not is_trusted or key in ("name", "tool_calls"):
                escaped[key] = self.escape(message[key])
        if not is_trusted and isinstance(parts := escaped.get("content"), list):
            escaped["content"] = [*map(self._escape_end, parts[:-1]), *parts[-1:]]
        return escaped

    def encode(self, text: str) -> list[int]:
        """Of what the template wrote, which has all the special tokens that it wants."""
        if MARK not in text:
            ids: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
            # More than the text spells: a normalizer made one, as from full-width letters.
            found = sum(id_ in self._ids for id_ in ids)
            if self._allowed or found <= len(self._whole.findall(text)):
                return ids
        return self._tokenizer.encode_marked(text, self._ids)

    def _is_control(self, id_: int, text: str) -> bool:
        """Of the added tokens that are not special, many are text: runs of spaces, HTML tags."""
        if id_ in self._tokenizer.special_tokens:
            return len(text) > 1
        return bool(_BRACKETED.fullmatch(text)) and (
            text in _MARKERS or text[1] in "|\uff5c" or self._tokenizer.template_mentions(text)
        )

    def _marked(self, value: Any, key: Any = None) -> Any:
        match value:
            case str():
                if key == "arguments":  # JSON can write any character as an escape.
                    parsed = parse_arguments(value)
                    if parsed is not value and (marked := self._marked(parsed)) != parsed:
                        return json.dumps(marked, ensure_ascii=False)
                return self._whole.sub(rf"\g<0>{MARK}", value)
            case Mapping():
                return {self._marked(k): self._marked(item, k) for k, item in value.items()}
            case list() | tuple():
                return [self._marked(item) for item in value]
        return value

    def _escape_end(self, part: Any) -> Any:
        """A template may join parts, so that the next ends a token that this one begins."""
        if not isinstance(part, Mapping) or not isinstance(part.get("text"), str):
            return part
        return {**part, "text": self._whole_or_begun.sub(rf"\g<0>{MARK}", part["text"])}


def _first_characters(spellings: Iterable[str], or_else: str = "") -> re.Pattern[str]:
    """Matches the first character of each. As a trie, since a model may have thousands."""

    def branches(words: list[str], form: str) -> str:
        groups = groupby(words, lambda word: word[0])
        return "|".join(form % (re.escape(c), rest([w[1:] for w in ws])) for c, ws in groups)

    def rest(words: list[str]) -> str:
        return "" if "" in words else branches(words, "%s(?:%s)") + or_else

    return re.compile(branches(sorted(spellings), "%s(?=%s)"))
