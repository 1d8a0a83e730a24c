"""Earlier tool calls and their results, in a shape that a model's template can show."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from npu_engine.errors import InvalidRequestError
from npu_engine.text.chat.forms import GEMMA, HARMONY, HERMES, LFM, CallForm
from npu_engine.text.chat.tool_support import ToolSupport
from npu_engine.text.tokenizer import MARK, Message

_INSTRUCTIONS = """\
You can call these functions:
<tools>
{tools}
</tools>

To call one, reply in exactly this form{repeats}:
{example}

{results}If no function is needed, answer in plain text."""


def for_template(messages: Sequence[Message], support: ToolSupport) -> list[Message]:
    """For a template that has a form of its own."""
    form = support.form or HERMES
    adapted: list[Message] = []
    for message in _with_names(messages):
        if message["role"] == "tool":
            message = {**message, "tool_call_id": _id(message["tool_call_id"], form)}
        elif calls := message.get("tool_calls"):
            if form is GEMMA and message.get("content"):
                # Its template would put the text after the results, and end the turn there.
                adapted.append({k: v for k, v in message.items() if k != "tool_calls"})
                message = {"role": message["role"], "content": "", "tool_calls": calls}
            message = _with_calls(message, form, support)
        adapted.append(message)
    return list(_one_call_a_message(adapted)) if form.shows_one_call else adapted


def _with_calls(message: Message, form: CallForm, support: ToolSupport) -> Message:
    adapted = dict(message)
    calls = [_call(call, form, support.arguments_as_text) for call in adapted.pop("tool_calls")]
    if support.shows_calls:
        adapted["tool_calls"] = calls
    else:
        written = form.write([(c["function"]["name"], c["function"]["arguments"]) for c in calls])
        adapted["content"] = f"{message.get('content') or ''}\n{written}".lstrip()
    thought = message.get("reasoning_content")
    if form is HARMONY and message.get("content"):  # Its template has one place for the two.
        adapted.pop("reasoning_content", None)
    elif thought and form in (HARMONY, LFM):
        adapted["thinking"] = thought  # Their templates' name for it.
    return adapted


def tool_for_template(tool: dict[str, Any], form: CallForm) -> dict[str, Any]:
    """gpt-oss's template fails on a choice whose default is not a string."""
    parameters = tool["function"]["parameters"]
    if form is not HARMONY or not isinstance(parameters.get("properties"), dict):
        return tool
    properties = dict(parameters["properties"])
    for name, schema in properties.items():
        is_choice = isinstance(schema, dict) and (schema.get("enum") or schema.get("oneOf"))
        if is_choice and not isinstance(schema.get("default", ""), str):
            properties[name] = {**schema, "default": _text(schema["default"])}
    function = {**tool["function"], "parameters": {**parameters, "properties": properties}}
    return {**tool, "function": function}


def as_plain_text(messages: Sequence[Message], tools: Sequence[Message]) -> list[Message]:
    """For a template that knows no tools: they are described, and called, in Hermes' form."""
    plain: list[Message] = []
    follows_result = False
    for message in _with_names(messages):
        role, content = message["role"], message.get("content") or ""
        if calls := message.get("tool_calls"):
            written = [(c["function"]["name"], _text(c["function"]["arguments"])) for c in calls]
            plain.append({"role": role, "content": f"{content}\n{HERMES.write(written)}".lstrip()})
        elif role == "tool" or (role == "user" and follows_result):
            # Many templates insist that user and assistant take turns.
            earlier = plain.pop()["content"] + "\n" if follows_result else ""
            text = f"<tool_response>\n{content}\n</tool_response>" if role == "tool" else content
            plain.append({"role": "user", "content": earlier + text})
        else:
            plain.append(message)
        follows_result = role == "tool"
    return with_instructions(plain, tools, HERMES)


def with_instructions(
    messages: list[Message], tools: Sequence[Message], form: CallForm
) -> list[Message]:
    """The system message describes the tools, and how to call them."""
    if not tools:
        return messages
    instructions = _INSTRUCTIONS.format(
        tools="\n".join(_text(tool["function"]) for tool in tools),
        repeats=", once for each call" if form is HERMES else "",
        example=form.write([("function_name", {"parameter": "value"})]),
        results="Its result will come in <tool_response> tags. " if form is HERMES else "",
    )
    first = messages[0]
    if first["role"] in ("system", "developer"):
        return [{**first, "content": f"{first['content']}\n\n{instructions}"}, *messages[1:]]
    return [{"role": "system", "content": instructions}, *messages]


def _with_names(messages: Sequence[Message]) -> Iterator[Message]:
    """A result is given the name of the function that made it."""
    names: dict[str, str] = {}
    for message in messages:
        names |= {call["id"]: call["function"]["name"] for call in message.get("tool_calls") or ()}
        if message["role"] != "tool":
            yield message
        elif (id_ := message.get("tool_call_id")) in names:
            yield {**message, "name": names[id_]}
        else:
            quoted = repr(id_).replace(MARK, "")
            problem = f"A tool's result answers {quoted:.100}, but no earlier call has that id."
            raise InvalidRequestError(problem, "messages")


def _one_call_a_message(messages: list[Message]) -> Iterator[Message]:
    """Parallel calls become a series, each followed by its result."""
    runs = [list(run) for _, run in groupby(messages, lambda message: message["role"] == "tool")]
    for run, following in zip(runs, [*runs[1:], []], strict=True):
        for message in run:
            for index, call in enumerate(message.get("tool_calls") or ()):
                opening = message if index == 0 else {"role": "assistant", "content": ""}
                yield {**opening, "tool_calls": [call]}
                answers = (each for each in following if each["tool_call_id"] == call["id"])
                if result := next(answers, None):
                    following.remove(result)
                    yield result
            if not message.get("tool_calls"):
                yield message


def _call(call: Message, form: CallForm, as_text: bool) -> dict[str, Any]:
    arguments = parse_arguments(given := call["function"]["arguments"])
    if form.syntax != "json" and not isinstance(arguments, Mapping):
        arguments = {"arguments": given}  # These forms can write only named values.
    function = {**call["function"], "arguments": _text(arguments) if as_text else arguments}
    return {"id": _id(call["id"], form), "type": "function", "function": function}


def _id(given: str, form: CallForm) -> str:
    if form.id_length is None or (len(given) == form.id_length and given.isalnum()):
        return given
    return hashlib.sha256(ascii(given).encode()).hexdigest()[: form.id_length]


def parse_arguments(arguments: Any) -> Any:
    """Templates want an object. What a model once wrote badly stays text, so the chat can go on."""
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments


def _text(value: Any) -> str:
    return (value or "{}") if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
