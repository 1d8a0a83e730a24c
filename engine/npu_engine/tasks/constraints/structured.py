"""The form that a request wants its answer in."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from llguidance import grammar_from
from llguidance._grammar_from import GrammarFormat

from npu_engine.errors import InvalidRequestError, summarize
from npu_engine.tasks.constraints.schemas import Grammar, check_size, schema_grammar, to_json

PARAM = "structured_outputs"


@dataclass(frozen=True, kw_only=True)
class StructuredOutputs:
    """Give exactly one. An answer that finishes by itself is then in that form."""

    json: Mapping[str, Any] | None = None  # A JSON schema.
    regex: str | None = None
    choice: Sequence[str] | None = None
    grammar: str | None = None  # In GBNF or Lark.

    def __post_init__(self) -> None:
        if (
            sum(each is not None for each in (self.json, self.regex, self.choice, self.grammar))
            != 1
        ):
            message = f"{PARAM} takes exactly one of json, regex, choice and grammar."
            raise InvalidRequestError(message, PARAM)
        if self.choice is not None and (isinstance(self.choice, str) or not self.choice):
            raise InvalidRequestError("choice must be a list of at least one string.", PARAM)

    @cached_property
    def source(self) -> Grammar:
        if self.json is not None:
            return schema_grammar(self.json, PARAM)
        if self.choice is not None:
            return _convert("choice", to_json(list(self.choice), PARAM))
        if self.regex is not None:
            return _convert("regex", self.regex)
        return _convert("grammar", self.grammar or "")


def _convert(kind: GrammarFormat, text: str) -> Grammar:
    check_size(len(text), PARAM)
    try:
        converted = grammar_from(kind, text)
    except ValueError as error:
        raise InvalidRequestError(f"The {kind} is invalid: {summarize(error)}.", PARAM) from error
    grammar: Grammar = json.loads(converted)["grammars"][0]
    return grammar
