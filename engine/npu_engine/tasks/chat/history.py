"""Earlier tool calls and their results, in a shape that a model's template can show."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from npu_engine.errors import InvalidRequestError
from npu_engine.tasks.chat.forms import HARMONY, HERMES, CallForm
from npu_engine.tasks.chat.tools import Tool
from npu_engine.tasks.tokenizer import Message

_INSTRUCTIONS = """\
You can call these functions:
<tools>
{tools}
</tools>

To call one, reply in exactly this form, once for each call:
{example}

Its result will come in <tool_response> tags. If no function is needed, answer in plain text."""


def for_template(messages: Sequence[Message], form: CallForm) -> list[Message]:
    """For a template that knows tools."""
    adapted: list[Message] = []
    for message in _with_names(messages):
        if message["role"] == "tool":
            message = {**message, "tool_call_id": _id(message["tool_call_id"], form)}
        elif calls := message.get("tool_calls"):
            message = {**message, "tool_calls": [_call(call, form) for call in calls]}
            if form is HARMONY and message.get("content"):  # It has one place for either.
                message.pop("reasoning_content", None)
        adapted.append(message)
    return list(_one_call_a_message(adapted)) if form.shows_one_call else adapted


def as_plain_text(
    messages: Sequence[Message], tools: Sequence[Tool], takes_system: bool
) -> list[Message]:
    """For a template that does not: tools are described, and calls written out, in Hermes' form."""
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
    if not tools:
        return plain
    instructions = _INSTRUCTIONS.format(
        tools="\n".join(_text(tool.for_template()["function"]) for tool in tools),
        example=HERMES.write([("function_name", '{"parameter": "value"}')]),
    )
    first = plain[0]
    if first["role"] in ("system", "developer"):
        return [{**first, "content": f"{first['content']}\n\n{instructions}"}, *plain[1:]]
    if takes_system:
        return [{"role": "system", "content": instructions}, *plain]
    return [{**first, "content": f"{instructions}\n\n{first['content']}"}, *plain[1:]]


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
            problem = f"A tool's result answers {id_!r:.100}, but no earlier call has that id."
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


def _call(call: Message, form: CallForm) -> dict[str, Any]:
    function = {**call["function"], "arguments": _parsed(call["function"]["arguments"])}
    return {"id": _id(call["id"], form), "type": "function", "function": function}


def _id(given: str, form: CallForm) -> str:
    if form.id_length is None or (len(given) == form.id_length and given.isalnum()):
        return given
    return hashlib.sha256(ascii(given).encode()).hexdigest()[: form.id_length]


def _parsed(arguments: Any) -> Any:
    """Templates want an object. What a model once wrote badly stays text, so the chat can go on."""
    try:
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments


def _text(value: Any) -> str:
    return (value or "{}") if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
