"""A chat that is ready to be answered."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from npu_engine.errors import InvalidRequestError
from npu_engine.models.towers.vision import PlacedTile
from npu_engine.text.chat.forms import HARMONY, HERMES, OPENERS
from npu_engine.text.chat.grammar import ReplyGrammar
from npu_engine.text.chat.reader import ReplyFormat, ReplyReader
from npu_engine.text.chat.template import ChatTemplate
from npu_engine.text.chat.tools import ToolUse
from npu_engine.text.grammars.schemas import Grammar
from npu_engine.text.tokenizer import MARK, Message


class Conversation:
    """Made by `TextModel.conversation`, and given in place of a prompt."""

    tokens: list[int]
    tiles: Sequence[PlacedTile] = ()  # Of its images.

    def __init__(
        self,
        template: ChatTemplate,
        messages: Sequence[Message],
        use: ToolUse,
        options: Mapping[str, Any],
    ) -> None:
        if not messages:
            raise InvalidRequestError("There are no messages.", "messages")
        continues = bool(options.get("continue_final_message"))
        if continues and use.required:
            message = "A call cannot be required with continue_final_message."
            raise InvalidRequestError(message, "tool_choice")
        if use.callable and not use.required and template.tools.has_unknown_form:
            message = (
                "This model writes tool calls in a form that the server cannot read. Set "
                "tool_choice to required or to a function, or serve it with another "
                "--chat-template."
            )
            raise InvalidRequestError(message, "tools")
        self.marked_text = template.render(messages, use.tools, options)  # See `ControlTokens`.
        self._template, self._use = template, use
        self._form = form = template.tools.form or HERMES
        self.may_call = bool(use.callable)
        self._constrains_calls = bool(use.enforced)
        openers = filter(None, dict.fromkeys([*OPENERS, form.opener, form.bare_head]))
        self._expected = ReplyFormat(
            begins_in=self._left_off_in(str(messages[-1].get("content")) if continues else None),
            harmony=form is HARMONY,
            thinking=template.thinking,
            form=form,
            tools={tool.name: tool.schema for tool in use.callable},
            enforced=use.enforced,
            openers=list(openers) if use.callable else (),
            bare_calls=bool(use.callable) and not continues,
            parallel=use.parallel,
        )

    @property
    def text(self) -> str:
        return self.marked_text.replace(MARK, "")

    @property
    def unenforced(self) -> frozenset[str]:
        """Of the tools whose arguments are enforced, the keywords that are passed over."""
        tools = (tool for tool in self._use.callable if tool.name in self._use.enforced)
        return frozenset(keyword for tool in tools for keyword in tool.enforceable.unenforced)

    def grammars(self, answer: Grammar | None) -> list[Grammar] | None:
        """Of the whole reply, given that of its content. None if that says it all."""
        if self._constrains_calls or (answer and self._expected.markers):
            return self._grammar.around(answer)
        return None

    def reader(self, has_answer_grammar: bool) -> ReplyReader:
        expected, opener = self._expected, self._form.opener
        if expected.tools and (has_answer_grammar or self._constrains_calls):
            # Only the form that the grammar checks is a call.
            expected = replace(expected, openers=[opener] if opener else (), bare_calls=not opener)
        return ReplyReader(replace(expected, literal_content=has_answer_grammar))

    @cached_property
    def _grammar(self) -> ReplyGrammar:
        return ReplyGrammar(self._template.tokenizer, self._form, self._use, self._expected)

    def _left_off_in(self, continued: str | None) -> Literal["nothing", "thinking", "content"]:
        thinking, prompt = self._template.thinking, self.marked_text.rstrip()
        if continued is not None:
            is_open = thinking and thinking.opener in continued and thinking.closer not in continued
            return "thinking" if is_open else "content"
        if thinking and prompt.endswith(thinking.opener):
            return "thinking"
        return "content" if thinking and prompt.endswith(thinking.closer) else "nothing"
