"""The grammar of a whole reply: any thinking, and then an answer or tool calls."""

import json
import re

from npu_engine.text.chat.forms import HARMONY, NAME, CallForm
from npu_engine.text.chat.reader import ReplyFormat
from npu_engine.text.chat.tools import ToolUse
from npu_engine.text.grammars.schemas import Grammar, check_size, schema_grammar, to_json
from npu_engine.text.tokenizer import Tokenizer

_ANYTHING = "/(?s:.*)/"
_NOT_JSON = r"/\s*[^\s{\[](?s:.*)/"
_ANY_OBJECT = {"type": "object"}


class ReplyGrammar:
    def __init__(
        self, tokenizer: Tokenizer, form: CallForm, use: ToolUse, expected: ReplyFormat
    ) -> None:
        self._form, self._use, self._expected = form, use, expected
        # Text never matches a special token, so those are named by id.
        self._special = tokenizer.special_among(expected.markers)
        self._rules: list[str] = []
        self._others: list[Grammar] = []
        self._thought = self._harmony_thought() if form is HARMONY else self._tagged_thought()
        self._calls = self._call_rules() if use.callable else None

    def around(self, answer: Grammar | None) -> list[Grammar]:
        """With no `answer`, the content is free text."""
        form, rules, others = self._form, [*self._rules], [*self._others]
        opener, content = self._literal(form.opener), "@answer" if answer else _ANYTHING
        if answer and not self._use.required:
            others.append({"name": "answer", **answer})

        if form is HARMONY and self._expected.begins_in == "nothing":
            label = self._literal(" <|constrain|>json")
            content = f'{opener} "final" ({label})? {self._literal("<|message|>")} {content}'
        elif not answer and not form.opener:
            content = _NOT_JSON
        elif not answer and not self._use.required:  # Text may come before the calls.
            opener = self._text_until(form.opener, "preamble", rules)

        choices = [] if self._use.required else [content]
        choices += [f"{opener} {self._calls}"] if self._calls else []
        start = f"start: {self._thought} ({' | '.join(choices)})"
        return [{"lark_grammar": "\n".join([start, *rules])}, *others]

    def _tagged_thought(self) -> str:
        thinking, begins_in = self._expected.thinking, self._expected.begins_in
        if thinking is None or begins_in == "content":
            return ""
        rest = self._text_until(thinking.closer, "thought", self._rules) + r" /\n{1,2}/?"
        return rest if begins_in == "thinking" else f"({self._literal(thinking.opener)} {rest})?"

    def _harmony_thought(self) -> str:
        if self._expected.begins_in == "content":
            return ""
        header = self._literal("<|channel|>analysis<|message|>")
        body = self._text_until("<|end|>", "thought", self._rules)
        return f"({header} {body} {self._literal('<|start|>assistant')})?"

    def _call_rules(self) -> str:
        """All that follows the first opener."""
        form, use = self._form, self._use
        schemas = [t.schema if use.required or t.strict else _ANY_OBJECT for t in use.callable]
        check_size(len(to_json(schemas, "tools")), "tools")
        calls = []
        for index, (tool, schema) in enumerate(zip(use.callable, schemas, strict=True)):
            self._others.append({"name": f"tool_{index}", **schema_grammar(schema, "tools")})
            calls.append(f"{self._literal(form.head.replace(NAME, tool.name))} @tool_{index}")
        self._rules.append(f"call: ({' | '.join(calls)}) {self._literal(form.tail)}")
        more = f"({self._literal(form.separator)} call)*" if use.parallel and form.separator else ""
        return f"{self._literal(form.lead)} call {more} {self._literal(form.close)}"

    def _text_until(self, marker: str, rule: str, rules: list[str]) -> str:
        if marker in self._special:
            return f"{_ANYTHING} {self._literal(marker)}"
        rules.append(f"{rule}[lazy]: {_ANYTHING} {self._literal(marker)}")
        return rule

    def _literal(self, text: str) -> str:
        markers = "|".join(map(re.escape, self._special))
        pieces = re.split(f"({markers})", text) if markers else [text]
        return " ".join(
            f"<[{self._special[piece]}]>" if piece in self._special else json.dumps(piece)
            for piece in pieces
            if piece
        )
