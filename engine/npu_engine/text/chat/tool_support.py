"""What a chat template does with tools, found by rendering a sample exchange."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from npu_engine.errors import InvalidRequestError
from npu_engine.text.chat.forms import FORMS, HERMES, NAME, UNSHOWN_FORMS, CallForm
from npu_engine.text.chat.tools import Tool
from npu_engine.text.tokenizer import Message, Tokenizer

_TOOL = Tool(
    "probe_tool",
    "probe_description",
    {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}},
)
_ID, _VALUE, _RESULT = "probe0001", "probe_value", "probe_result"


@dataclass(frozen=True)
class ToolSupport:
    """What the template does not show, the server writes into the messages' text."""

    form: CallForm | None = None  # None: tools, calls and results all go as text, in Hermes' form.
    shows_tools: bool = False
    shows_calls: bool = False
    arguments_as_text: bool = False  # It takes a string of JSON, and fails on an object.

    @property
    def has_unknown_form(self) -> bool:
        """The model was trained to write calls that cannot be read."""
        return self.form is None and self.shows_tools and self.shows_calls


def probe_tool_support(tokenizer: Tokenizer) -> ToolSupport:
    text, as_text = _render(tokenizer, {"key": _VALUE}), False
    if _VALUE not in text and _VALUE in (other := _render(tokenizer, json.dumps({"key": _VALUE}))):
        text, as_text = other, True
    if _RESULT not in text:
        return ToolSupport()
    shows_tools, shows_calls = _TOOL.description in text, _VALUE in text

    def is_token(form: CallForm) -> bool:
        return tokenizer.token_id(form.opener) is not None

    if shows_calls:
        forms = [f for f in FORMS if re.search(f.sign.replace(NAME, _TOOL.name), text)]
    else:  # Its instructions may name the opener, or else the vocabulary may have it.
        forms = [form for form in UNSHOWN_FORMS if tokenizer.template_mentions(form.opener)]
        forms += filter(is_token, UNSHOWN_FORMS) if shows_tools else ()
    if not shows_tools:  # A distilled model may have its teacher's template, and not its tokens.
        forms = [f for f in forms if f.syntax == "json" and f is not HERMES and is_token(f)]
    return ToolSupport(next(iter(forms), None), shows_tools, shows_calls, as_text)


def _render(tokenizer: Tokenizer, arguments: Any) -> str:
    call = {"id": _ID, "type": "function", "function": {"name": _TOOL.name, "arguments": arguments}}
    exchange: list[Message] = [
        {"role": "user", "content": "A question."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": _ID, "name": _TOOL.name, "content": _RESULT},
    ]
    with suppress(InvalidRequestError):
        return tokenizer.render_chat(exchange, tools=[_TOOL.for_template()])
    return ""
