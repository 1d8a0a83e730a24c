import json

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.text.test_structured import Pet
from tests.text.test_tools import ADD, CALLS, PAINT, TOOLS

FLAT_TOOLS = [{"type": "function", "strict": False, **tool["function"]} for tool in TOOLS]


def test_it_is_the_same_as_a_chat(server):
    response = server.sdk.responses.create(
        model="plain", instructions="stop", input="hello", temperature=0, max_output_tokens=20
    )
    messages = [{"role": "system", "content": "stop"}, {"role": "user", "content": "hello"}]
    chat = server.sdk.chat.completions.create(
        model="plain", messages=messages, temperature=0, max_tokens=20
    )
    assert response.output_text == chat.choices[0].message.content
    assert response.usage.total_tokens == chat.usage.total_tokens
    assert (response.status, response.incomplete_details.reason) == (
        "incomplete",
        "max_output_tokens",
    )


def test_the_sdks_helpers(server):
    ask = {"model": "plain", "input": "hello", "text_format": Pet, "extra_body": {"seed": 1}}
    parsed = server.sdk.responses.parse(**ask).output_parsed
    with server.sdk.responses.stream(**ask) as stream:
        text = "".join(e.delta for e in stream if e.type == "response.output_text.delta")
        assert stream.get_final_response().output_parsed == parsed == Pet.model_validate_json(text)


def test_every_event_has_the_sdks_type(server, script):
    script("hermes", CALLS["hermes"].replace("<tool_call>", "Sure.<tool_call>", 1))
    body = {"model": "hermes", "input": "hello", "tools": FLAT_TOOLS, "stream": True}
    frames = server.http.post("/v1/responses", json=body).text.removesuffix("\n\n").split("\n\n")
    events = []
    for frame in frames:
        name, data = frame.split("\n")
        events.append(
            TypeAdapter(ResponseStreamEvent).validate_python(
                json.loads(data.removeprefix("data: "))
            )
        )
        assert name == f"event: {events[-1].type}"
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", "response.completed")
    thought, message, *calls = output = events[-1].response.output
    assert output == [event.item for event in events if event.type == "response.output_item.done"]
    assert (thought.content[0].text, message.content[0].text) == ("hm", "Sure.")
    assert [(call.name, call.arguments) for call in calls] == [("add", ADD), ("paint", PAINT)]
    assert events[-1].response.usage.output_tokens_details.reasoning_tokens > 0


def test_its_output_goes_back_in_as_input(server, script):
    script("hermes", CALLS["hermes"])
    items = [{"role": "user", "content": [{"type": "input_text", "text": "hello"}]}]
    ask = {"model": "hermes", "tools": FLAT_TOOLS}
    first = server.sdk.responses.create(input=items, **ask)
    Response.model_validate(first.model_dump())
    calls = first.output[1:]
    results = [{"type": "function_call_output", "call_id": c.call_id, "output": "2"} for c in calls]
    second = server.sdk.responses.create(input=[*items, *first.output, *results], **ask)

    made = [
        {"id": c.call_id, "function": {"name": c.name, "arguments": c.arguments}} for c in calls
    ]
    messages = [
        {"role": "user", "content": "hello"},
        {"role": "assistant", "tool_calls": made},
        *({"role": "tool", "tool_call_id": call.call_id, "content": "2"} for call in calls),
    ]
    chat = server.sdk.chat.completions.create(model="hermes", messages=messages, tools=TOOLS)
    assert second.usage.input_tokens == chat.usage.prompt_tokens


def test_a_failure_in_the_stream_raises(server, script):
    script("plain", '{"kind": "fish"}')
    with (
        pytest.raises(openai.APIError, match="mid-answer"),
        server.sdk.responses.stream(model="plain", input="hello", text_format=Pet) as stream,
    ):
        stream.until_done()


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "not found"),
        ({"background": True}, "background", "not supported"),
        ({"input": "é" * 3000}, "input", "context"),
        (
            {"text": {"format": {"type": "json_schema", "schema": {"type": 1}}}},
            "text.format",
            "type",
        ),
        ({"tools": [{"type": "function"}]}, "tools", "name"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice", "hosted"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice", "hosted"),
        ({"metadata": {"a": "\ud800"}}, "metadata", "surrogate"),
        ({"max_tokens": 5}, "max_tokens", "not supported"),
        (
            {"instructions": "a", "input": [{"role": "user", "content": ""}] * 10_000},
            "input",
            "9999",
        ),
    ],
)
def test_refusals(server, fields, param, cause):
    body, headers = json.dumps({"input": "hello"} | fields), {"content-type": "application/json"}
    reply = server.http.post("/v1/responses", content=body, headers=headers)
    assert reply.status_code == 400
    assert reply.json()["error"]["param"].startswith(param)
    assert cause in reply.json()["error"]["message"]
