import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from transformers import AutoTokenizer

from tests.support.tokenizers import EOS

PATH = "/v1/chat/completions"
MESSAGES = [
    {"role": "system", "content": "answer please"},
    {"role": "user", "content": "hello\nyou"},
]
BODY = {"model": "tiny", "messages": MESSAGES, "seed": -(2**63), "max_tokens": 40}


@pytest.fixture
def chat(server):
    def chat(**fields):
        reply = server.http.post(PATH, json=BODY | {"ignore_eos": True} | fields)
        assert reply.status_code == 200, reply.text
        ChatCompletion.model_validate(reply.json(), strict=True)
        return reply.json()

    return chat


def test_the_prompt_is_the_templates_with_no_second_bos(server, chat, tiny):
    ids = AutoTokenizer.from_pretrained(tiny).apply_chat_template(
        MESSAGES, add_generation_prompt=True, tokenize=True, return_dict=False
    )
    assert server.http.post("/tokenize", json={"messages": MESSAGES}).json()["tokens"] == ids
    plain = server.http.post("/v1/completions", json=BODY | {"prompt": ids, "ignore_eos": True})
    reply = chat()
    assert reply["usage"]["prompt_tokens"] == len(ids)
    assert reply["choices"][0]["message"]["content"] == plain.json()["choices"][0]["text"]


def test_the_developer_role_and_content_parts(chat):
    parts = [{"type": "text", "text": "hello"}, {"type": "text", "text": "you"}]
    messages = [
        {"role": "developer", "content": "answer please"},
        {"role": "user", "content": parts},
    ]
    assert chat(messages=messages)["choices"] == chat()["choices"]


def test_a_reply_can_be_sent_back_as_history_or_continued(server, chat):
    message = server.sdk.chat.completions.create(**BODY).choices[0].message
    history = [*MESSAGES, message.model_dump() | {"content": "the dog"}]
    body = {"messages": history, "continue_final_message": True}
    tokens = server.http.post("/tokenize", json=body).json()["tokens"]
    assert server.http.post("/detokenize", json={"tokens": tokens}).json()["prompt"].endswith("dog")
    assert chat(**body)["usage"]["prompt_tokens"] == len(tokens)


def test_token_limits(chat):
    assert chat(max_completion_tokens=3)["usage"]["completion_tokens"] == 3
    unlimited = chat(max_tokens=None)
    assert unlimited["usage"]["total_tokens"] == 640
    assert unlimited["choices"][0]["finish_reason"] == "length"


def test_absent_things_are_null(chat):
    (choice,) = chat()["choices"]
    assert choice["logprobs"] is choice["message"]["refusal"] is None


def test_choices_differ_and_each_repeats(chat):
    choices = chat(n=4)["choices"]
    assert len({choice["message"]["content"] for choice in choices}) == 4
    assert chat(n=2)["choices"] == choices[:2]


def test_logprobs_carry_raw_bytes(chat):
    (choice,) = chat(logprobs=True, top_logprobs=20, skip_special_tokens=False)["choices"]
    entries = choice["logprobs"]["content"]
    assert len(entries) == 40
    assert any(entry["token"].startswith("bytes:\\x") for entry in entries)
    raw = bytes(byte for entry in entries for byte in entry["bytes"])
    assert raw.decode(errors="replace") == choice["message"]["content"]
    for entry in entries:
        top = [alternative["logprob"] for alternative in entry["top_logprobs"]]
        assert len(top) == 20
        assert top == sorted(top, reverse=True)


def test_the_shape_of_a_stream(server, chat):
    fields = {"n": 2, "logprobs": True, "ignore_eos": True}
    whole = chat(**fields)
    events = server.events(PATH, **BODY, **fields, stream_options={"include_usage": True})
    for event in events:
        ChatCompletionChunk.model_validate(event, strict=True)
    assert len({(event["id"], event["created"]) for event in events}) == 1
    assert events[-1]["choices"] == []
    assert [event["usage"] for event in events[:-1]] == [None] * (len(events) - 1)
    assert events[-1]["usage"]["total_tokens"] == whole["usage"]["total_tokens"]
    for choice in whole["choices"]:
        parts = [c for event in events for c in event["choices"] if c["index"] == choice["index"]]
        nothing = [None] * (len(parts) - 1)
        assert [part["delta"].get("role") for part in parts] == ["assistant", *nothing]
        assert [part["finish_reason"] for part in parts] == [*nothing, "length"]
        assert "".join(part["delta"]["content"] for part in parts) == choice["message"]["content"]
        entries = [entry for part in parts[1:] for entry in part["logprobs"]["content"]]
        assert entries == choice["logprobs"]["content"]


def test_the_sdks_stream_helper(server):
    body = BODY | {"logit_bias": {str(EOS): 100}, "extra_body": {"min_tokens": 20}}
    expected = server.sdk.chat.completions.create(**body).choices[0]
    with server.sdk.chat.completions.stream(**body) as stream:
        final = stream.get_final_completion().choices[0]
    assert (final.message.role, final.message.content) == ("assistant", expected.message.content)


def test_nulls_and_inert_fields_change_nothing(chat):
    inert = {
        "user": "someone",
        "store": False,
        "metadata": {"a": "b"},
        "prompt_cache_key": "key",
        "stream_options": {"continuous_usage_stats": True},
        "not_a_field": [1],
        "tools": [],
        "tool_choice": "none",
        "response_format": {"type": "text"},
        "stop": "",
    }
    nulls = dict.fromkeys(
        ["n", "temperature", "top_p", "logit_bias", "stream", "logprobs", "audio"]
    )
    assert chat(**inert, **nulls)["choices"] == chat()["choices"]
