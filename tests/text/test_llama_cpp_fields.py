"""What llama.cpp's clients send is honoured, or refused by name."""

import json

import pytest

from tests.text.schemas import closed
from tests.text.test_structured import HELLO

SCHEMA = closed(a={"const": 7})
ROUTES = {
    "/v1/completions": {"prompt": "hello"},
    "/v1/chat/completions": {"messages": HELLO},
    "/v1/responses": {"input": "hello"},
}


def post(server, path, **fields):
    body = {"temperature": 0, "n_predict": 150, **ROUTES[path], **fields}
    return server.http.post(path, json=body)


def answer(server, path, **fields):
    reply = post(server, path, **fields).raise_for_status().json()
    if "output" in reply:
        return reply["output"][0]["content"][0]["text"]
    (choice,) = reply["choices"]
    return choice["message"]["content"] if "message" in choice else choice["text"]


@pytest.mark.parametrize("path", ROUTES)
def test_a_grammar_or_a_schema(server, path):
    assert answer(server, path, grammar='root ::= "yes" | "no"') in ("yes", "no")
    assert json.loads(answer(server, path, json_schema=SCHEMA, grammar="")) == {"a": 7}


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_object", "schema": SCHEMA}},
        {"response_format": {"type": "json_schema", "schema": SCHEMA}},
        {"response_format": {"type": "json_object"}, "json_schema": SCHEMA},
    ],
)
def test_a_schema_beside_the_formats_type(server, fields):
    assert json.loads(answer(server, "/v1/chat/completions", **fields)) == {"a": 7}


@pytest.mark.parametrize("path", ROUTES)
def test_repeat_penalty(server, path):
    penalized = answer(server, path, repeat_penalty=2)
    assert penalized == answer(server, path, repetition_penalty=2) != answer(server, path)
    assert answer(server, path, repeat_penalty=2, repeat_last_n=0) == answer(server, path)


@pytest.mark.parametrize(
    ("path", "fields", "tokens"),
    [
        *((path, {"n_predict": 3}, 3) for path in ROUTES),
        ("/v1/chat/completions", {"n_predict": 0, "max_completion_tokens": 5}, 0),
        ("/v1/completions", {"n_predict": -1, "max_tokens": 5}, 5),
        ("/v1/completions", {"n_predict": -1, "prompt": [5] * 2028}, 20),
    ],
)
def test_n_predict(server, path, fields, tokens):
    usage = post(server, path, ignore_eos=True, **fields).json()["usage"]
    assert usage.get("completion_tokens", usage.get("output_tokens")) == tokens


@pytest.mark.parametrize("path", ROUTES)
@pytest.mark.parametrize(
    "fields",
    [
        {"grammar": 'root ::= "a'},
        {"grammar": 'root ::= "a"', "json_schema": SCHEMA},
        {"json_schema": {"type": "nothing"}},
        {"n_predict": -3},
        {"repeat_penalty": 0},
        {"repeat_penalty": 1.1, "repetition_penalty": 1.2},
        {"repeat_last_n": -2},
        {"mirostat": 2},
        {"typical_p": 0.9},
    ],
    ids=str,
)
def test_a_refusal_names_the_field_that_was_sent(server, path, fields):
    reply = post(server, path, **fields)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, next(iter(fields)))


def test_samplers_that_are_off_are_accepted(server):
    off = {"mirostat": 0, "mirostat_tau": 5, "typical_p": 1.0, "dry_multiplier": 0.0, "n_probs": 0}
    assert answer(server, "/v1/completions", **off) == answer(server, "/v1/completions")
