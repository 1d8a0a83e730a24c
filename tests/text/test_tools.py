import json

import jsonschema
import openai
import pytest

from tests.text.families import FAMILIES
from tests.text.schemas import closed
from tests.text.test_structured import HELLO, Pet, post, schema_format

PARAMETERS = {
    "add": closed(a={"type": "integer", "minimum": 0, "maximum": 99}),
    "paint": closed(colour={"enum": ["rot", "grün"]}),
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"Do {name}.", "parameters": p}}
    for name, p in PARAMETERS.items()
]
STRICT = [tool | {"function": tool["function"] | {"strict": True}} for tool in TOOLS]
ADD, PAINT = '{"a": 1}', '{"colour": "grün"}'


def hermes(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


CALLS = {
    "plain": f"{hermes('add', ADD)}\n{hermes('paint', PAINT)}",
    "hermes": f"<think>\nhm\n</think>\n\n{hermes('add', ADD)}\n{hermes('paint', PAINT)}",
    "llama": f'{{"name": "add", "parameters": {ADD}}}; {{"name": "paint", "parameters": {PAINT}}}',
    "mistral-list": (
        f'[TOOL_CALLS][{{"name": "add", "arguments": {ADD}}}, '
        f'{{"name": "paint", "arguments": {PAINT}}}]'
    ),
    "mistral-tags": f"[THINK]hm[/THINK][TOOL_CALLS]add[ARGS]{ADD}[TOOL_CALLS]paint[ARGS]{PAINT}",
    "harmony": (
        "<|channel|>analysis<|message|>hm<|end|><|start|>assistant"
        f"<|channel|>commentary to=functions.add <|constrain|>json<|message|>{ADD}<|call|>"
    ),
}


def calls_of(message):
    return [(call.function.name, call.function.arguments) for call in message.tool_calls or ()]


def prompt_of(server, model, **fields):
    tokens = server.http.post("/tokenize", json={"model": model, **fields}).json()["tokens"]
    return server.engine.model(model).tokenizer.decode(tokens)


@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize("tools", [TOOLS, STRICT], ids=["loose", "strict"])
def test_calls_are_parsed_whole_and_streamed(server, script, model, tools):
    script(model, CALLS[model])
    ask = {"model": model, "messages": HELLO, "tools": tools}
    whole = server.sdk.chat.completions.create(**ask).choices[0]
    with server.sdk.chat.completions.stream(**ask) as stream:
        deltas = [e for e in stream if e.type == "tool_calls.function.arguments.delta"]
        streamed = stream.get_final_completion().choices[0]
    for choice in (whole, streamed):
        assert choice.finish_reason == "tool_calls"
        assert (
            calls_of(choice.message) == [("add", ADD), ("paint", PAINT)][: 2 - (model == "harmony")]
        )
        assert not choice.message.content
        thought = getattr(choice.message, "reasoning_content", None)
        assert thought == ("hm" if "hm" in CALLS[model] else None)
    assert len(deltas) > 4
    assert len({call.id for call in whole.message.tool_calls}) == len(whole.message.tool_calls)


@pytest.mark.parametrize("model", FAMILIES)
@pytest.mark.parametrize(
    "choice", ["required", {"type": "function", "function": {"name": "paint"}}]
)
def test_forced_calls_are_valid_on_a_random_model(server, model, choice):
    reply = server.sdk.chat.completions.create(
        model=model, messages=HELLO, tools=TOOLS, tool_choice=choice, n=16, seed=1, max_tokens=300
    )
    finished = [each for each in reply.choices if each.finish_reason != "length"]
    assert len(finished) >= 3  # Others are still thinking.
    for each in finished:
        assert each.finish_reason == "tool_calls"
        for name, arguments in calls_of(each.message):
            jsonschema.validate(json.loads(arguments), PARAMETERS[name])
        if choice != "required":
            assert [name for name, _ in calls_of(each.message)] == ["paint"]


def test_one_call_at_most(server, script):
    script("plain", CALLS["plain"])
    reply = server.sdk.chat.completions.create(
        model="plain", messages=HELLO, tools=TOOLS, parallel_tool_calls=False
    )
    assert calls_of(reply.choices[0].message) == [("add", ADD)]


def test_no_calls_when_told_so(server, script):
    script("plain", CALLS["plain"])
    (choice,) = post(server, tools=TOOLS, tool_choice="none").json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (CALLS["plain"], "stop")


def test_a_call_that_is_cut_off_says_so(server, script):
    script("plain", hermes("add", '{"a": "' + "x" * 99))
    (choice,) = post(server, tools=TOOLS, max_tokens=70).json()["choices"]
    assert choice["finish_reason"] == "length"
    assert choice["message"]["tool_calls"][0]["function"]["arguments"].startswith('{"a": "xx')
    (choice,) = post(server, tools=TOOLS, stop="xxx").json()["choices"]
    assert choice["finish_reason"] == "stop"


def test_strict_arguments_are_enforced_in_auto(server, script):
    script("hermes", hermes("add", '{"b": 1}'))
    assert post(server, "hermes", tools=TOOLS).status_code == 200
    assert post(server, "hermes", tools=STRICT).status_code == 400


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        ("hermes", "<think>hm</think>\n\n%s"),
        ("mistral-tags", "[THINK]hm[/THINK]%s"),
        (
            "harmony",
            "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>%s",
        ),
    ],
)
@pytest.mark.parametrize("tools", [None, TOOLS])
def test_thinking_comes_before_a_structured_answer(server, script, model, reply, tools):
    script(model, reply % ADD)
    answer = post(server, model, response_format=schema_format(PARAMETERS["add"]), tools=tools)
    message = answer.json()["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("hm", ADD)


def test_parse_gives_typed_arguments(server):
    reply = server.sdk.chat.completions.parse(
        model="llama",
        messages=HELLO,
        tools=[openai.pydantic_function_tool(Pet)],
        tool_choice="required",
        parallel_tool_calls=False,
    )
    assert isinstance(reply.choices[0].message.tool_calls[0].function.parsed_arguments, Pet)


@pytest.mark.parametrize("model", FAMILIES)
def test_every_template_shows_tools_calls_and_results(server, script, model):
    script(model, CALLS[model])
    (choice,) = post(server, model, tools=TOOLS).json()["choices"]
    results = [
        {"role": "tool", "tool_call_id": call["id"], "content": f"{call['function']['name']} done"}
        for call in choice["message"]["tool_calls"]
    ]
    prompt = prompt_of(server, model, messages=[*HELLO, choice["message"], *results], tools=TOOLS)
    for text in ("Do add.", "Do paint.", ADD, *(result["content"] for result in results)):
        assert prompt.count(text) == 1


def test_template_settings_pass_through(server):
    off = prompt_of(
        server, "hermes", messages=HELLO, chat_template_kwargs={"enable_thinking": False}
    )
    assert off.endswith("<think></think>")
    assert prompt_of(server, "hermes", messages=HELLO, reasoning_effort="none") == off
    for asked, given in {"low": "low", "none": "low", "xhigh": "high"}.items():
        prompt = prompt_of(server, "harmony", messages=HELLO, reasoning_effort=asked)
        assert f"Reasoning: {given}<" in prompt
    for family in ("plain", "hermes"):
        prompt = prompt_of(server, family, messages=HELLO, reasoning_effort="high")
        assert prompt == prompt_of(server, family, messages=HELLO)


def tool(**function):
    return {"type": "function", "function": {"name": "f"} | function}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tools": [tool(name="a b")]}, "name"),
        ({"tools": [tool(), tool()]}, "Two tools"),
        ({"tools": [tool(name=f"f{n}") for n in range(129)]}, "128"),
        ({"tools": [tool(parameters={"type": "array"})]}, "object"),
        ({"tools": [tool(parameters={"required": 1})], "tool_choice": "required"}, "$.required"),
        ({"tools": [{"type": "custom", "custom": {}}]}, "name"),
        ({"tools": TOOLS, "tool_choice": tool()}, "not in tools"),
        ({"tool_choice": "required"}, "needs a tool"),
        ({"messages": [{"role": "tool", "tool_call_id": "x", "content": ""}]}, "no earlier call"),
        ({"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "cannot set"),
    ],
)
def test_bad_tools_are_named(server, fields, cause):
    reply = post(server, **fields)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]
