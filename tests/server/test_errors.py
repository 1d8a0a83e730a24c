import json

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_engine.pipelines.decoding.runner import Runner
from npu_engine.text.tokenizer import Tokenizer
from npu_server.api.openai.schemas.chat import ChatBody
from npu_server.api.openai.schemas.completions import CompletionBody

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
VALID = {"prompt": "hello", "messages": [{"role": "user", "content": "hi"}], "max_tokens": 2}
JSON = {"content-type": "application/json"}


def post(server, path, **fields):
    return server.http.post(path, content=json.dumps(VALID | fields), headers=JSON)


def error_of(reply, status=400):
    assert reply.status_code == status, reply.text
    assert reply.headers["x-request-id"]
    error = reply.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


def user_says(content):
    return [{"role": "user", "content": content}]


BAD_ANYWHERE = [
    ("temperature", -1),
    ("temperature", float("nan")),
    ("temperature", "hot"),
    ("top_p", 1.5),
    ("top_k", -2),
    ("min_p", 2),
    ("n", 0),
    ("n", 10**6),
    ("max_tokens", -1),
    ("max_tokens", 1.5),
    ("min_tokens", 3),
    ("seed", 2**64),
    ("presence_penalty", 3),
    ("repetition_penalty", 0),
    ("logit_bias", {"333": 1}),
    ("logit_bias", {"-1": 1}),
    ("logit_bias", {"word": 1}),
    ("logit_bias", {"5": 101}),
    ("stop", 5),
    ("stop", ["x"] * 65),
    ("stop_token_ids", [333]),
    ("stop_token_ids", [5] * 1025),
    ("stream_options", "yes"),
    ("best_of", 3),
    ("num_beams", 17),
    ("no_repeat_ngram_size", -1),
    ("response_format", {"type": "json_schema"}),
    ("structured_outputs", {"regex": "("}),
]
BAD_COMPLETIONS = [
    *(("prompt", bad) for bad in (None, [], [[]], [333], [-1], [2**70], [1, "a"], [1.5], "\ud800")),
    ("prompt", [[5]] * 1025),
    ("logprobs", 21),
    ("suffix", "end"),
    ("length_penalty", 11),
    ("early_stopping", "soon"),
]
BAD_CHAT = [
    ("use_beam_search", True),
    ("messages", []),
    ("messages", [{"role": "robot", "content": "hi"}]),
    *(("messages", user_says(bad)) for bad in (None, 5, "\ud800", [{"type": "text"}])),
    ("messages", user_says([{"type": "image_url", "image_url": {"url": "data:,"}}])),
    ("top_logprobs", 2),
    ("max_completion_tokens", -1),
    ("tools", [{"type": "function", "function": {"name": "a b"}}]),
    ("tool_choice", "required"),
]


@pytest.mark.parametrize(
    ("path", "field", "value"),
    [(COMPLETIONS, *bad) for bad in BAD_ANYWHERE + BAD_COMPLETIONS]
    + [(CHAT, *bad) for bad in BAD_ANYWHERE + BAD_CHAT],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_field_is_a_400_that_names_it_before_any_stream(server, path, field, value):
    error = error_of(post(server, path, stream=True, **{field: value}))
    assert (error["param"], error["type"]) == (field, "invalid_request_error")


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"null", b"\xff\xfe\x00", b"[" * 100_000, b'{"n":' + b"9" * 5000 + b"}"],
    ids=lambda body: repr(body[:8]),
)
def test_a_body_that_is_no_json_object(server, body):
    assert "body" in error_of(server.http.post(CHAT, content=body, headers=JSON))["message"]


def test_a_missing_content_type_is_named(server):
    reply = server.http.post(
        CHAT, content=json.dumps(VALID), headers={"content-type": "text/plain"}
    )
    assert "Content-Type: application/json" in error_of(reply)["message"]


def test_a_body_with_a_byte_order_mark(server):
    body = json.dumps(VALID).encode("utf-8-sig")
    assert server.http.post(CHAT, content=body, headers=JSON).status_code == 200


def test_a_body_past_the_limit(server):
    error_of(post(server, COMPLETIONS, prompt="a" * (16 << 20)), 413)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (COMPLETIONS, {"prompt": [5] * 639}),
        (COMPLETIONS, {"max_tokens": 10**30}),
        (CHAT, {"messages": user_says("語" * 300), "max_tokens": None}),
    ],
)
def test_overflow(server, path, fields):
    error = error_of(post(server, path, **fields))
    assert error["message"].startswith("This model's maximum context length is 640 tokens")
    assert error["code"] == "context_length_exceeded"


@pytest.mark.parametrize("path", [COMPLETIONS, CHAT])
def test_text_far_too_long_is_never_tokenized(server, monkeypatch, path):
    monkeypatch.delattr(Tokenizer, "encode")
    text = "word " * 1_000_000
    reply = post(server, path, prompt=text, messages=user_says(text))
    assert error_of(reply)["code"] == "context_length_exceeded"


def test_an_answer_with_too_many_logprobs(server):
    reply = post(server, COMPLETIONS, prompt=[[5] * 600] * 2, n=128, echo=True, logprobs=20)
    assert error_of(reply)["param"] == "logprobs"


def test_template_errors(server):
    refused = post(server, CHAT, chat_template_kwargs={"refusal": "Not today."})
    assert "refused the messages: Not today" in error_of(refused)["message"]
    assert "no chat template" in error_of(post(server, CHAT, model="org/pieces"))["message"]


def test_unknown_models_routes_and_methods(server):
    with pytest.raises(openai.NotFoundError, match="use tiny, org/pieces") as refusal:
        server.sdk.completions.create(model="gpt-4", prompt="hello")
    assert (refusal.value.code, refusal.value.param) == ("model_not_found", "model")
    error_of(server.http.get("/v1/models/no/such"), 404)
    error_of(server.http.get("/v2/nothing"), 404)
    error_of(server.http.get(CHAT), 405)


def test_request_ids(server):
    def reply_id(**headers):
        return server.http.get("/health", headers=headers).headers["x-request-id"]

    assert reply_id() != reply_id()
    assert reply_id(**{"x-request-id": "mine-1"}) == "mine-1"
    assert reply_id(**{"x-request-id": "<b>"}).startswith("req_")


def test_a_failure_after_the_first_byte_raises_in_the_sdk(server, monkeypatch):
    monkeypatch.setattr(Runner, "run_decode", lambda *_: 1 / 0)
    options = {"model": "tiny", "prompt": "hello", "extra_body": {"ignore_eos": True}}
    stream = server.sdk.completions.create(stream=True, **options)
    next(stream)
    with pytest.raises(openai.APIError, match="The step failed"):
        next(stream)
    assert error_of(post(server, COMPLETIONS, ignore_eos=True), 500)["type"] == "server_error"


def test_an_unexpected_error_keeps_the_shape_and_hides_its_detail(server, monkeypatch):
    monkeypatch.setattr(Tokenizer, "decode", lambda *_: {}["secret"])
    assert "secret" not in error_of(post(server, "/detokenize", tokens=[5]), 500)["message"]


SCALARS = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5)
)
VALUES = st.recursive(
    SCALARS | st.integers(0, 3) | st.floats(0, 1),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["5", "role"]), inner)
    ),
    max_leaves=4,
)
FIELDS = sorted({*ChatBody.model_fields, *CompletionBody.model_fields, "tokens"})


@settings(max_examples=600)
@given(
    path=st.sampled_from([COMPLETIONS, CHAT, "/tokenize", "/detokenize"]),
    fields=st.dictionaries(st.sampled_from(FIELDS), VALUES, min_size=1, max_size=2),
)
def test_no_value_of_any_field_is_a_server_error(server, path, fields):
    reply = post(server, path, **fields)
    assert reply.status_code in (200, 400, 404), reply.text
    assert 'data: {"error"' not in reply.text
