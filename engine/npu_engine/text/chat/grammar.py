"""The grammar of a whole reply: any thinking, and then an answer or tool calls."""

from npu_engine.text.chat.argument_rules import ArgumentRules
from npu_engine.text.chat.forms import HARMONY, NAME, CallForm
from npu_engine.text.chat.reader import ReplyFormat
from npu_engine.text.chat.rules import ANYTHING, Rules
from npu_engine.text.chat.tools import ToolUse
from npu_engine.text.grammars.schemas import Grammar, check_size, to_json
from npu_engine.text.tokenizer import Tokenizer

_NOT_JSON = r"/\s*[^\s{\[](?s:.*)/"
_ANY_OBJECT = {"type": "object"}


class ReplyGrammar:
    def __init__(
        self, tokenizer: Tokenizer, form: CallForm, use: ToolUse, expected: ReplyFormat
    ) -> None:
        self._form, self._use, self._expected = form, use, expected
        self._rules = Rules(tokenizer.special_among(expected.markers))
        self._literal = self._rules.literal
        self._thought = self._harmony_thought() if form is HARMONY else self._tagged_thought()
        self._calls = self._call_rules() if use.callable else None
        may_speak_first = use.callable and form.opener and not use.required
        self._preamble = self._rules.text_until(form.opener) if may_speak_first else ""

    def around(self, answer: Grammar | None) -> list[Grammar]:
        """With no `answer`, the content is free text."""
        form, others = self._form, [*self._rules.schemas]
        opener, content = self._literal(form.opener), "@answer" if answer else ANYTHING
        if answer and not self._use.required:
            others.append({"name": "answer", **answer})

        if form is HARMONY and self._expected.begins_in == "nothing":
            label = self._literal(" <|constrain|>json")
            content = f'{opener} "final" ({label})? {self._literal("<|message|>")} {content}'
        elif not answer and not form.opener:
            content = _NOT_JSON
        elif not answer and not self._use.required:
            opener = self._preamble

        choices = [] if self._use.required else [content]
        choices += [f"{opener} {self._calls}"] if self._calls else []
        start = f"start: {self._thought} ({' | '.join(choices)})"
        return [{"lark_grammar": "\n".join([start, *self._rules.lines])}, *others]

    def _tagged_thought(self) -> str:
        thinking, begins_in = self._expected.thinking, self._expected.begins_in
        if thinking is None or begins_in == "content":
            return ""
        rest = self._rules.text_until(thinking.closer) + r" /\n{1,2}/?"
        return rest if begins_in == "thinking" else f"({self._literal(thinking.opener)} {rest})?"

    def _harmony_thought(self) -> str:
        if self._expected.begins_in == "content":
            return ""
        header = self._literal("<|channel|>analysis<|message|>")
        body = self._rules.text_until("<|end|>")
        return f"({header} {body} {self._literal('<|start|>assistant')})?"

    def _call_rules(self) -> str:
        """All that follows the first opener."""
        form, use, rules = self._form, self._use, self._rules
        schemas = [t.schema if t.name in use.enforced else _ANY_OBJECT for t in use.callable]
        check_size(len(to_json(schemas, "tools")), "tools")
        calls = []
        for tool in use.callable:
            schema = tool.enforceable.schema if tool.name in use.enforced else _ANY_OBJECT
            if form.syntax == "json":
                arguments = rules.json(schema)
            else:
                arguments = ArgumentRules(rules, form, tool.name, schema).arguments()
            calls.append(f"{self._literal(form.head.replace(NAME, tool.name))} {arguments}")
        call, more = rules.add(f"({' | '.join(calls)}) {self._literal(form.tail)}"), ""
        if use.parallel and form.separator is not None:
            more = f"({self._literal(form.separator)} {call})*"
        return f"{self._literal(form.lead)} {call} {more} {self._literal(form.close)}"
