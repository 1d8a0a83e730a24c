"""What a model's chat template can do, found by trying it."""

import re
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from npu_engine.errors import InvalidRequestError
from npu_engine.text.chat import history
from npu_engine.text.chat.control_tokens import ControlTokens
from npu_engine.text.chat.folding import arrangements
from npu_engine.text.chat.forms import HERMES, THINKING
from npu_engine.text.chat.tool_support import ToolSupport, probe_tool_support
from npu_engine.text.chat.tools import Tool
from npu_engine.text.tokenizer import Message, Tokenizer

_LATE, _QUESTION = "probe_instruction", {"role": "user", "content": "A question."}


class ChatTemplate:
    def __init__(self, tokenizer: Tokenizer, allow_control_tokens: bool = False) -> None:
        self.tokenizer = tokenizer
        self.controls = ControlTokens(tokenizer, allow_control_tokens)
        self.thinking = next(
            (
                each
                for each in THINKING
                if tokenizer.template_mentions(each.closer)
                or tokenizer.template_mentions(each.opener)
                or tokenizer.token_id(each.closer) is not None
            ),
            None,
        )

    @cached_property
    def tools(self) -> ToolSupport:
        return probe_tool_support(self.tokenizer)

    def render(
        self, messages: Sequence[Message], tools: Sequence[Tool], options: Mapping[str, Any]
    ) -> str:
        """The messages have been through `controls`, and the text is for it to encode."""
        if not tools and not any(m["role"] == "tool" or m.get("tool_calls") for m in messages):
            return self.render_all(messages, options)
        described = [tool.for_template() for tool in tools]
        if form := self.tools.form:
            shown = history.for_template(messages, self.tools)
            if not self.tools.shows_tools:
                shown = history.with_instructions(shown, self.controls.escape(described), form)
                return self.render_all(shown, options)
            adapted = [history.tool_for_template(tool, form) for tool in described]
            try:
                return self.render_all(shown, {**options, "tools": adapted or None})
            except InvalidRequestError:
                # Hermes' templates fail on many schemas, and drop calls when given no tools.
                # Plain text is in the same form, so it can stand in.
                if form is not HERMES:
                    raise
        plain = history.as_plain_text(messages, self.controls.escape(described))
        return self.render_all(plain, options)

    def render_all(self, messages: Sequence[Message], options: Mapping[str, Any]) -> str:
        """In the first arrangement of which the template shows every message.

        Each chat is tried, since what a template drops can depend on all of it: Mistral's show the
        system message only if the user speaks last.
        """
        foreign = {name: options[name] for name in ("tools", "documents") if name in options}
        options = {**options, **self.controls.escape(foreign)}
        refusals = []
        for arranged in arrangements(messages, self._takes_late_instructions):
            try:
                self._check_shown(arranged, options)
                return self.tokenizer.render_chat(arranged, **options)
            except InvalidRequestError as refusal:
                refusals.append(refusal)
        raise refusals[-1]

    @cached_property
    def _takes_late_instructions(self) -> bool:
        """Gemma's lets one through where it expects the assistant, under a role that it lacks."""
        answer = {"role": "assistant", "content": "An answer."}
        late = {"role": "system", "content": _LATE}
        return _LATE in self._try([_QUESTION, answer, late, _QUESTION])

    def _check_shown(self, messages: Sequence[Message], options: Mapping[str, Any]) -> None:
        """Ends each text and function name with a tag that nobody can guess, and looks for it."""
        secret = secrets.randbits(64)
        owners: dict[str, str] = {}

        def tagged(content: Any, owner: str) -> Any:
            match content:
                case str(text) if text:
                    owners[tag := f"{secret}{len(owners):09}"] = owner
                    return text + tag
                case list(items):
                    return [tagged(item, owner) for item in items]
                case dict(fields):
                    keys = [key for key in ("text", "function", "name") if key in fields]
                    return fields | {key: tagged(fields[key], owner) for key in keys}
            return content

        probe = [dict(each) for each in messages]
        for each in probe:
            # What is said beside a call is, like thinking, the template's to leave out.
            if (key := "tool_calls" if each.get("tool_calls") else "content") in each:
                each[key] = tagged(each[key], f"the {each.get('role')!s:.20}'s {key}")
        if options.get("tools") and self.tools.form and self.tools.shows_tools:
            options = {**options, "tools": tagged(options["tools"], "a tool")}
        shown = set(re.findall(rf"{secret}\d{{9}}", self.tokenizer.render_chat(probe, **options)))
        for tag, owner in owners.items():
            if tag not in shown:
                raise InvalidRequestError(f"The chat template would leave out {owner}.", "messages")

    def _try(self, messages: Sequence[Message], **options: Any) -> str:
        with suppress(InvalidRequestError):
            return self.tokenizer.render_chat(messages, **options)
        return ""
