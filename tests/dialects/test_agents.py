"""What coding agents and editors send."""

import json

import openai
import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from tests.dialects.conftest import CONTEXT, HELLO, OTHER_KEY
from tests.text.test_tools import ADD, PARAMETERS, hermes

PATCH = '*** Begin\n"é"'
GRAMMAR = {"syntax": "lark", "definition": "start: /.+/"}
ADDER = {"type": "function", "name": "add", "parameters": PARAMETERS["add"], "strict": False}
AGENT = {
    "model": "chat",
    "reasoning": {"effort": "high", "summary": "auto"},
    "text": {"verbosity": "low"},
    "truncation": "auto",
    "include": ["reasoning.encrypted_content"],
    "tools": [
        {"type": "web_search", "search_context_size": "low"},
        {"type": "custom", "name": "patch", "format": {"type": "grammar", **GRAMMAR}},
        {"type": "namespace", "name": "maths", "description": "Sums.", "tools": [ADDER]},
    ],
}
PATCHING = hermes("patch", json.dumps({"input": PATCH}, ensure_ascii=False))
TWO_CALLS = f"{PATCHING}\n{hermes('maths__add', ADD)}"


def test_custom_namespaced_and_hosted_tools(server, script, prompts):
    script(TWO_CALLS)
    raw = server.sdk.responses.with_raw_response.create(input="hello", stream=True, **AGENT)
    assert (raw.headers["x-omitted-tools"], raw.headers["x-unenforced"]) == ("web_search", "lark")
    events = [
        TypeAdapter(ResponseStreamEvent).validate_python(each.to_dict()) for each in raw.parse()
    ]
    response = events[-1].response
    patch, add = response.output
    assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "patch", PATCH)
    assert (add.namespace, add.name, add.arguments) == ("maths", "add", ADD)
    assert (
        "".join(e.delta for e in events if e.type == "response.custom_tool_call_input.delta")
        == PATCH
    )
    assert "web_search" not in prompts[0]
    assert "start: /.+/" in prompts[0]

    results = [
        {"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "Done."},
        {"type": "function_call_output", "call_id": add.call_id, "output": "2"},
    ]
    agent = AGENT | {"truncation": "disabled"}
    server.sdk.responses.create(input=[*HELLO, patch, add, *results], **agent)
    server.sdk.responses.create(input=results, previous_response_id=response.id, **agent)
    assert prompts[1] == prompts[2]
    assert all(each in prompts[1] for each in ('{"input": "*** Begin', hermes("maths__add", ADD)))


def test_a_custom_tool_in_a_chat(server, script, prompts):
    script(hermes("count", '{"input": "123"}'))
    form = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "[0-9]+"}}
    tools = [{"type": "custom", "custom": {"name": "count", "format": form}}]
    ask = {"model": "chat", "tools": tools, "verbosity": "high", "reasoning_effort": "medium"}
    message = server.sdk.chat.completions.create(messages=HELLO, **ask).choices[0].message
    (call,) = message.tool_calls
    assert call.custom.input == "123"
    chunks = server.events("/v1/chat/completions", messages=HELLO, **ask)
    (streamed,) = [c for each in chunks for c in each["choices"][0]["delta"].get("tool_calls", ())]
    assert streamed["custom"] == {"name": "count", "input": "123"}
    result = {"role": "tool", "tool_call_id": call.id, "content": "3"}
    server.sdk.chat.completions.create(messages=[*HELLO, message, result], **ask)
    assert hermes("count", '{"input": "123"}') in prompts[-1]
    script(hermes("count", '{"input": "abc"}'))
    with pytest.raises(openai.BadRequestError, match="mid-answer"):
        server.sdk.chat.completions.create(messages=HELLO, **ask)


def test_the_store_is_bounded_and_private(server, script, prompts):
    script("Hi.")

    def respond(sdk=server.sdk, **fields):
        return sdk.responses.create(**{"model": "chat", "input": "hello"} | fields)

    first = respond(instructions="Be brief.")
    second = respond(previous_response_id=first.id, input="more")
    respond(previous_response_id=second.id, input="again")
    turns = "user: hello<|end|>assistant: Hi.<|end|>user: more<|end|>assistant: Hi.<|end|>"
    assert prompts[-1] == f"{turns}user: again<|end|>assistant:"
    other = server.sdk.with_options(api_key=OTHER_KEY)
    others, unstored = respond(other), respond(store=False)
    assert (first.store, unstored.store, second.previous_response_id) == (True, False, first.id)
    for _ in range(12):
        respond(input="a" * 600)
    for gone in (first, unstored, others):
        with pytest.raises(openai.BadRequestError, match="not found"):
            respond(previous_response_id=gone.id)
    assert respond(other, previous_response_id=others.id).output_text == "Hi."


def test_truncation_drops_the_oldest_turns(server, script, prompts):
    script("Hi.")
    items = [{"role": "user", "content": "The task."}]
    for n in range(30):
        items.append({"type": "function_call", "call_id": f"{n}", "name": "add", "arguments": ADD})
        items.append({"type": "function_call_output", "call_id": f"{n}", "output": f"result {n}."})
    ask = {"model": "chat", "instructions": "Be brief.", "input": items, "max_output_tokens": 200}
    with pytest.raises(openai.BadRequestError, match="context length"):
        server.sdk.responses.create(**ask)
    usage = server.sdk.responses.create(**ask, truncation="auto").usage
    assert CONTEXT - 300 < usage.input_tokens <= CONTEXT - 200
    assert prompts[0].startswith(
        "system: Be brief.<|end|>user: The task.<|end|>assistant: <tool_call>"
    )
    assert ("result 29." in prompts[0], "result 0." in prompts[0]) == (True, False)


def test_a_suffix(server, script, prompts):
    script("middle<|fim_pad|>more")
    reply = server.sdk.completions.create(
        model="chat", prompt="a <|fim_suffix|>", suffix="b", max_tokens=50
    )
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == ("middle", "stop")
    assert prompts == ["<s><|fim_prefix|>a <|fim_suffix|><|fim_suffix|>b<|fim_middle|>"]
    model = server.engine.model("chat")
    assert (
        model.encode_infill("a <|fim_suffix|>", "b").count(
            model.tokenizer.token_id("<|fim_suffix|>")
        )
        == 1
    )
    with pytest.raises(openai.BadRequestError, match="no fill-in-the-middle"):
        server.sdk.completions.create(model="eyes", prompt="a", suffix="b")


@pytest.mark.parametrize(
    ("limits", "content", "stop_type"),
    [
        ({}, "a\n    b\n\n  c\n", "eos"),
        ({"n_indent": 4, "t_max_predict_ms": 10**6}, "a\n    b\n", "limit"),
        ({"stop": ["b"]}, "a\n    ", "word"),
    ],
)
def test_infill(server, script, prompts, limits, content, stop_type):
    script("a\n    b\n\n  c\n")
    extra = [{"filename": "x.py", "text": "X = 1"}]
    body = {"input_prefix": "p", "prompt": "q", "input_suffix": "s", "input_extra": extra, **limits}
    reply = server.http.post("/infill", json=body | {"samplers": ["top_k", "infill"]})
    assert (reply.json()["content"], reply.json()["stop_type"]) == (content, stop_type)
    assert reply.headers["x-unenforced"] == "samplers"
    assert prompts[0] == "<s>x.py\nX = 1\n\n<|fim_prefix|>pq<|fim_suffix|>s<|fim_middle|>"
    frames = server.http.post("/infill", json=body | {"stream": True}).text.strip().split("\n\n")
    events = [json.loads(frame.removeprefix("data: ")) for frame in frames]
    assert "".join(each["content"] for each in events) == content
    assert [each["stop"] for each in events] == [False] * (len(events) - 1) + [True]
