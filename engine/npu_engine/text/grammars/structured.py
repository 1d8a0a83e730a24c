"""The form that a request wants its answer in."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from llguidance import regex_to_lark
from llguidance.gbnf_to_lark import gbnf_to_lark, is_lark_syntax

from npu_engine.errors import InvalidRequestError, summarize
from npu_engine.text.grammars.schemas import (
    Enforceable,
    Grammar,
    check_size,
    enforceable,
    schema_grammar,
    to_json,
)

PARAM = "structured_outputs"
MAX_GBNF_RULES = 1000  # Converting them takes quadratic time.

_ESCAPE = re.compile(r"\\(?:u(0[0-9a-fA-F]{3})|U(000[0-9a-fA-F]{5})|.)")


@dataclass(frozen=True, kw_only=True)
class StructuredOutputs:
    """Give exactly one. An answer that finishes by itself is then in that form."""

    json: Mapping[str, Any] | None = None  # A JSON schema.
    regex: str | None = None
    choice: Sequence[str] | None = None
    grammar: str | None = None  # In GBNF or Lark.
    strict: bool = True  # If not, a schema's keywords that cannot be enforced are passed over.

    def __post_init__(self) -> None:
        if [self.json, self.regex, self.choice, self.grammar].count(None) != 3:
            message = f"{PARAM} takes exactly one of json, regex, choice and grammar."
            raise InvalidRequestError(message, PARAM)
        if self.choice is not None and (isinstance(self.choice, str) or not self.choice):
            raise InvalidRequestError("choice must be a list of at least one string.", PARAM)

    @property
    def unenforced(self) -> frozenset[str]:
        return self._enforceable.unenforced

    @cached_property
    def _enforceable(self) -> Enforceable:
        return enforceable(self.json or {}, PARAM, self.strict)

    @cached_property
    def source(self) -> Grammar:
        if self.json is not None:
            return schema_grammar(self._enforceable.schema)
        given = next(each for each in (self.regex, self.choice, self.grammar) if each is not None)
        check_size(len(to_json([given], PARAM)), PARAM)
        if self.choice is not None:
            lark = "start: " + " | ".join(to_json([each], PARAM)[1:-1] for each in self.choice)
        elif self.regex is not None:
            if (len(self.regex) - len(self.regex.rstrip("\\"))) % 2:
                raise InvalidRequestError("The regex ends in a backslash.", PARAM)
            # Nobody who writes \d wants the digits of every script.
            lark = f"start: /{regex_to_lark(self.regex, use_ascii='d')}/"
        else:
            lark = _to_lark(self.grammar or "")
        return {"lark_grammar": lark}


def _to_lark(grammar: str) -> str:
    if is_lark_syntax(grammar):
        return grammar
    if (rules := grammar.count("::=")) > MAX_GBNF_RULES:
        message = f"The grammar has {rules:,} rules, and the limit is {MAX_GBNF_RULES:,}."
        raise InvalidRequestError(message, PARAM)
    try:
        return gbnf_to_lark(_ESCAPE.sub(_respell, grammar))
    except RecursionError as error:
        raise InvalidRequestError("The grammar is nested too deeply.", PARAM) from error
    except Exception as error:  # The converter has no class for most of its errors.
        raise InvalidRequestError(f"The grammar is invalid: {summarize(error)}.", PARAM) from error


def _respell(escape: re.Match[str]) -> str:
    """The converter drops a code point's leading zeros, which Lark needs."""
    if not escape.lastindex:
        return escape[0]
    code = int(escape[escape.lastindex], 16)
    return f"\\x{code:02x}" if code < 0x80 else chr(code)
