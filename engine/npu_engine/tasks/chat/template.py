"""What a model's chat template can do, found by trying it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from npu_engine.errors import InvalidRequestError
from npu_engine.tasks.chat import history
from npu_engine.tasks.chat.forms import FORMS, NAME, THINKING, CallForm
from npu_engine.tasks.chat.tools import Tool
from npu_engine.tasks.tokenizer import Message, Tokenizer

_TOOL = Tool(
    "probe_tool",
    "probe_description",
    {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}},
)
_CALL = {"name": _TOOL.name, "arguments": {"key": "value"}}
_ID, _RESULT, _QUESTION = "probe0001", "probe_result", {"role": "user", "content": "A question."}
_EXCHANGE: list[Message] = [
    _QUESTION,
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": _ID, "type": "function", "function": _CALL}],
    },
    {"role": "tool", "tool_call_id": _ID, "name": _TOOL.name, "content": _RESULT},
]


class ChatTemplate:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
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
    def form(self) -> CallForm | None:
        """None unless it shows tools, calls and results, in a form that can be read back."""
        text = self._try(_EXCHANGE, tools=[_TOOL.for_template()])
        if _TOOL.description not in text or _RESULT not in text:
            return None
        return next((f for f in FORMS if re.search(f.sign.replace(NAME, _TOOL.name), text)), None)

    def render(
        self, messages: Sequence[Message], tools: Sequence[Tool], options: Mapping[str, Any]
    ) -> str:
        if tools or any(each["role"] == "tool" or each.get("tool_calls") for each in messages):
            if self.form is None:
                messages = history.as_plain_text(messages, tools, self._takes_system)
            else:
                messages = history.for_template(messages, self.form)
                options = {**options, "tools": [tool.for_template() for tool in tools] or None}
        return self.tokenizer.render_chat(messages, **options)

    def effort_options(self, effort: str) -> dict[str, Any]:
        if effort == "none" and self.tokenizer.template_mentions("enable_thinking"):
            return {"enable_thinking": False}
        if self.tokenizer.template_mentions("reasoning_effort"):
            return {"reasoning_effort": effort}
        if effort == "none" and self.thinking is None:
            return {}
        message = f"This model's chat template has no setting for a reasoning_effort of {effort!r}."
        raise InvalidRequestError(message, "reasoning_effort")

    @cached_property
    def _takes_system(self) -> bool:
        return _RESULT in self._try([{"role": "system", "content": _RESULT}, _QUESTION])

    def _try(self, messages: Sequence[Message], **options: Any) -> str:
        with suppress(InvalidRequestError):
            return self.tokenizer.render_chat(messages, **options)
        return ""
