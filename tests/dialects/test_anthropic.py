import json

import anthropic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from pydantic import TypeAdapter

from npu_engine.pipelines.decoding.runner import Runner
from tests.dialects.conftest import CONTEXT, HELLO
from tests.support.vision import data_url, picture
from tests.text.test_structured import Pet
from tests.text.test_tools import ADD, CALLS, PAINT, PARAMETERS, TOOLS

ASK = {"model": "chat", "messages": HELLO, "max_tokens": 300}
GREEDY = {"max_tokens": 12, "extra_body": {"temperature": 0}}
NO_THINKING = {"reasoning_effort": "none", "temperature": 0, "max_tokens": 12}
OWN_TOOLS = [
    {"name": n, "description": f"Do {n}.", "input_schema": p} for n, p in PARAMETERS.items()
]


def both_ways(claude, **fields):
    """The reply, having checked that the stream builds the same."""

    def essence(message):
        kept = {"type", "text", "thinking", "signature", "name", "input"}
        blocks = [block.model_dump(include=kept) for block in message.content]
        return blocks, message.stop_reason, message.stop_sequence, message.usage.output_tokens

    whole = claude.messages.create(**ASK | fields)
    Message.model_validate(whole.to_dict())
    with claude.messages.stream(**ASK | fields) as stream:
        assert essence(stream.get_final_message()) == essence(whole)
    return whole


def test_it_is_the_same_as_a_chat(server, claude):
    texts = ["x-anthropic-billing-header: cch=1;", "Be brief.", "Be kind."]
    system = [{"type": "text", "text": t, "cache_control": {"type": "ephemeral"}} for t in texts]
    reply = both_ways(claude, system=system, **GREEDY)
    messages = [{"role": "system", "content": "Be brief.\n\nBe kind."}, *HELLO]
    chat = server.sdk.chat.completions.create(model="chat", messages=messages, **NO_THINKING)
    assert (reply.content[0].text, reply.stop_reason) == (
        chat.choices[0].message.content,
        "max_tokens",
    )
    counted = claude.messages.count_tokens(model="chat", messages=HELLO, system=system)
    assert counted.input_tokens == chat.usage.prompt_tokens
    assert reply._request_id.startswith("req_")


def test_cached_tokens_are_counted_apart(claude):
    ask = ASK | {"system": "A long instruction. " * 8, "max_tokens": 1}
    first = claude.messages.create(**ask).usage
    start = next(iter(claude.messages.create(**ask, stream=True))).message.usage
    assert start.cache_read_input_tokens > 64 > first.cache_read_input_tokens
    totals = [each.input_tokens + each.cache_read_input_tokens for each in (first, start)]
    assert totals[0] == totals[1]


def test_thinking_calls_and_their_results(server, claude, script, prompts):
    script(CALLS["hermes"].replace("<tool_call>", "Sure.<tool_call>", 1))
    ask = {"tools": OWN_TOOLS, "thinking": {"type": "enabled", "budget_tokens": 1024}}
    reply = both_ways(claude, **ask)
    thought, text, *calls = reply.content
    assert (thought.thinking, text.text, reply.stop_reason) == ("hm", "Sure.", "tool_use")
    assert [(c.name, c.input) for c in calls] == [
        ("add", json.loads(ADD)),
        ("paint", json.loads(PAINT)),
    ]

    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "2"} for call in calls]
    results[1] |= {"is_error": True, "content": [{"type": "text", "text": "No paint."}]}
    turns = [
        {"role": "assistant", "content": reply.content},
        {"role": "user", "content": [*results, {"type": "text", "text": "Go on."}]},
    ]
    claude.messages.create(**ASK | ask | {"messages": HELLO + turns})
    made = [
        {"id": c.id, "function": {"name": c.name, "arguments": json.dumps(c.input)}} for c in calls
    ]
    messages = [
        {"role": "assistant", "content": "Sure.", "tool_calls": made},
        {"role": "tool", "tool_call_id": calls[0].id, "content": "2"},
        {"role": "tool", "tool_call_id": calls[1].id, "content": "The tool failed:\nNo paint."},
        {"role": "user", "content": "Go on."},
    ]
    chat = server.sdk.chat.completions.create(model="chat", messages=HELLO + messages, tools=TOOLS)
    assert prompts[-1] == prompts[-2]
    assert chat.choices[0].message.reasoning == chat.choices[0].message.reasoning_content == "hm"


def test_every_event_has_the_sdks_type(server, script):
    script(CALLS["hermes"])
    body = ASK | {"tools": OWN_TOOLS, "stream": True, "thinking": {"type": "adaptive"}}
    frames = server.http.post("/v1/messages?beta=true", json=body).text.strip().split("\n\n")
    names = []
    for name, data in (frame.split("\n") for frame in frames if "event: ping" not in frame):
        event = TypeAdapter(RawMessageStreamEvent).validate_json(data.removeprefix("data: "))
        assert name == f"event: {event.type}"
        names.append(event.type)
    assert [names[0], *names[-2:]] == ["message_start", "message_delta", "message_stop"]
    assert names.count("content_block_start") == names.count("content_block_stop") == 3


def test_a_call_that_is_cut_short_is_no_call(claude, script):
    script(CALLS["plain"])
    whole = claude.messages.create(**ASK, tools=OWN_TOOLS).usage.output_tokens
    reply = both_ways(claude, tools=OWN_TOOLS, max_tokens=whole - 17)
    assert [block.type for block in reply.content] == ["tool_use", "text"]
    assert reply.stop_reason == "max_tokens"


def test_a_forced_tool_and_a_forced_format(claude):
    seeded = {"extra_body": {"seed": 1}}
    reply = both_ways(
        claude, tools=OWN_TOOLS, tool_choice={"type": "tool", "name": "paint"}, **seeded
    )
    assert reply.content[0].input["colour"] in ("rot", "grün")
    form = {"type": "json_schema", "schema": Pet.model_json_schema()}
    Pet.model_validate_json(
        both_ways(claude, output_config={"format": form}, **seeded).content[0].text
    )


def test_prefill_and_stop_sequences(claude, script, prompts):
    script(" is 4. END more")
    begun = [*HELLO, {"role": "assistant", "content": "The sum"}]
    reply = both_ways(claude, messages=begun, stop_sequences=["never", "END"])
    assert prompts[0].endswith("assistant: The sum")
    assert (reply.content[0].text, reply.stop_reason, reply.stop_sequence) == (
        " is 4. ",
        "stop_sequence",
        "END",
    )


def test_max_tokens_is_cut_to_what_fits(claude, script):
    script("a" * 100)
    reply = claude.messages.create(**ASK | {"system": "é" * 470, "max_tokens": 64_000})
    usage = reply.usage
    assert usage.input_tokens + usage.cache_read_input_tokens + usage.output_tokens == CONTEXT
    assert reply.stop_reason == "model_context_window_exceeded"


def test_an_image(server, claude):
    url, question = data_url(picture()), {"type": "text", "text": "What?"}
    source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
    content = [{"type": "image", "source": source}, question]
    reply = both_ways(
        claude, model="eyes", messages=[{"role": "user", "content": content}], **GREEDY
    )
    content = [{"type": "image_url", "image_url": {"url": url}}, question]
    chat = server.sdk.chat.completions.create(
        model="eyes", messages=[{"role": "user", "content": content}], **NO_THINKING
    )
    assert reply.content[0].text == chat.choices[0].message.content


def test_a_hosted_tool_is_left_out_and_named(claude, prompts):
    search = {"type": "web_search_20250305", "name": "web_search"}
    reply = claude.messages.with_raw_response.create(**ASK | GREEDY, tools=[search, *OWN_TOOLS])
    assert reply.headers["x-omitted-tools"] == search["type"]
    assert "web_search" not in prompts[0]


@pytest.mark.parametrize(
    ("fields", "status", "kind", "cause"),
    [
        ({"model": "claude"}, 404, "not_found_error", "use chat"),
        ({"system": "é" * 600}, 400, "invalid_request_error", "prompt is too long"),
        ({"stop_sequences": ["a"] * 65}, 400, "invalid_request_error", "stop_sequences"),
        (
            {"messages": [{"role": "user", "content": [{"type": "x"}]}]},
            400,
            "invalid_request_error",
            "'x'",
        ),
    ],
)
def test_errors_have_anthropics_shape(claude, fields, status, kind, cause):
    with pytest.raises(anthropic.APIStatusError, match=cause) as refusal:
        claude.messages.create(**ASK | fields, stream=True)
    error = refusal.value
    assert (error.status_code, error.body["type"], error.body["error"]["type"]) == (
        status,
        "error",
        kind,
    )


def test_a_failure_in_the_stream_raises(claude, monkeypatch):
    monkeypatch.setattr(Runner, "run_decode", lambda *_: 1 / 0)
    with pytest.raises(anthropic.APIStatusError, match="The step failed"):
        list(claude.messages.create(**ASK | GREEDY, stream=True))


def test_a_base_url_with_a_v1_too_many_or_too_few(server):
    assert "lacks /v1" in server.http.post("/chat/completions", json={}).text
    for path in ("/v1/v1/messages", "/v1/api/chat"):
        assert "Take /v1 off" in server.http.post(path, json={}).text
    assert "/v1" not in server.http.get("/nothing").text


def test_a_wrong_key_is_refused_in_anthropics_shape(claude):
    with pytest.raises(anthropic.AuthenticationError, match="x-api-key") as refusal:
        claude.with_options(api_key="wrong").messages.create(**ASK)
    assert refusal.value.body["error"]["type"] == "authentication_error"
