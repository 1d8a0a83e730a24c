"""A random model knows no JSON, so whatever is valid here is the masks' doing."""

import itertools
import json
import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from npu_engine import Engine, ModelConfig, SamplingParams, StructuredOutputs
from npu_engine.text.grammars import matcher
from tests.support.adapters import save_adapter
from tests.support.batches import run_together
from tests.text.schemas import SCHEMAS, closed

HELLO = [{"role": "user", "content": "hello"}]


class Pet(BaseModel):
    kind: Literal["cat", "dog"]
    legs: list[bool] = Field(max_length=2)


def schema_format(schema, strict=None):
    named = {"name": "answer", "schema": schema, "strict": strict}
    return {"type": "json_schema", "json_schema": named}


def post(server, model="plain", **fields):
    body = {"model": model, "messages": HELLO, "max_tokens": 300, "seed": 1} | fields
    return server.http.post("/v1/chat/completions", json=body)


@pytest.mark.parametrize("model", ["plain", "mistral-list"])
@pytest.mark.parametrize("name", SCHEMAS)
def test_sampled_answers_validate(server, model, name):
    reply = post(server, model, n=10, response_format=schema_format(SCHEMAS[name]))
    assert reply.status_code == 200, reply.text
    choices = reply.json()["choices"]
    finished = [each["message"]["content"] for each in choices if each["finish_reason"] != "length"]
    for text in finished:
        jsonschema.validate(
            json.loads(text), SCHEMAS[name], format_checker=jsonschema.FormatChecker()
        )
    assert len(finished) >= {"anything": 0, "range": 1, "tree": 3}.get(name, 8)


def test_whitespace_is_bounded(server):
    space = server.engine.model("plain").encode(" ", add_special_tokens=False)[0]
    reply = post(server, response_format=schema_format(SCHEMAS["matrix"]), logit_bias={space: 100})
    text = reply.json()["choices"][0]["message"]["content"]
    assert max(map(len, re.findall(r"\s+", text))) == 24


@pytest.mark.parametrize(
    ("structure", "pattern"),
    [
        ({"regex": r"[a-c]{3}/\d[\d.]"}, "[a-c]{3}/[0-9][0-9.]"),
        ({"regex": "(é|語){2}"}, "(é|語){2}"),
        ({"choice": ["yes", "yes, sir", "a.*b", " né\n"]}, r"yes|yes, sir|a\.\*b| né\n"),
        ({"choice": ["", "x"]}, "x?"),
        ({"grammar": 'root ::= "(" item ")"\nitem ::= [0-9] | "x"'}, r"\([0-9x]\)"),
        ({"grammar": r'root ::= "\u00e9\u0022" [\u0041-\u005a] "\U0001f600"'}, 'é"[A-Z]😀'),
        ({"grammar": 'start: WORD "!"\nWORD: /[a-z]{1,4}/'}, "[a-z]{1,4}!"),
        ({"json": '{"type": "boolean"}'}, "true|false"),
    ],
)
@pytest.mark.parametrize("model", ["plain", "mistral-list"])
def test_vllms_forms_on_both_routes(server, model, structure, pattern):
    chat = post(server, model, n=6, structured_outputs=structure).json()["choices"]
    completions = server.sdk.completions.create(
        model=model, prompt="hi", n=6, seed=2, extra_body={"structured_outputs": structure}
    )
    texts = [each["message"]["content"] for each in chat] + [c.text for c in completions.choices]
    assert all(re.fullmatch(pattern, text) for text in texts), texts
    assert len(set(texts)) > 1


def test_json_object(server, script):
    script("plain", '{"a": [1]}')
    reply = post(server, response_format={"type": "json_object"}).json()
    assert reply["choices"][0]["message"]["content"] == '{"a": [1]}'
    script("plain", "[1]")
    assert post(server, response_format={"type": "json_object"}).status_code == 400


@pytest.mark.parametrize(
    ("schema", "answer", "status"),
    [
        *(
            ({"type": "string", "format": "date"}, f'"{date}"', status)
            for status, dates in {
                200: ["2024-02-29", "2000-02-29", "2023-02-28", "0001-12-31", "2023-03-29"],
                400: ["2023-02-29", "1900-02-29", "0000-01-01", "2023-04-31"],
            }.items()
            for date in dates
        ),
        ({"type": "string", "format": "date-time"}, '"2024-02-29T10:00:00Z"', 200),
        ({"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1}, "-12345", 200),
        ({"type": "array", "uniqueItems": False}, "[1, 1]", 200),
    ],
)
def test_what_a_schema_lets_through(server, script, schema, answer, status):
    script("plain", f'{{"a": {answer}}}')
    reply = post(server, response_format=schema_format(closed(a=schema)))
    assert reply.status_code == status, reply.text


def test_the_sdks_helpers(server):
    ask = {"model": "plain", "messages": HELLO, "seed": 3, "response_format": Pet}
    parsed = server.sdk.chat.completions.parse(**ask).choices[0].message.parsed
    with server.sdk.chat.completions.stream(**ask) as stream:
        assert stream.get_final_completion().choices[0].message.parsed == parsed
    assert isinstance(parsed, Pet)


def test_batches_adapters_and_drafts_change_nothing(tiny, tmp_path):
    adapter = save_adapter(tmp_path, tiny)
    repeats = StructuredOutputs(regex="(the quick (brown|lazy) (fox|dog) ){12}")
    asks = [
        (name, SamplingParams(max_tokens=120, seed=5, structured_outputs=structure, **more))
        for name in ("tiny", "a")
        for structure in (None, repeats, StructuredOutputs(json=SCHEMAS["tree"]))
        for more in ({}, {"frequency_penalty": 0.5})
    ]
    prompt = "the quick brown fox the quick lazy dog the quick brown"
    with Engine(ModelConfig(tiny, name="tiny", enable_lora=True)) as engine:
        engine.load_adapter("a", adapter)
        alone = [engine.generate(prompt, params, model=name).token_ids for name, params in asks]
        requests = [engine.model(n).request(engine.model().encode(prompt), p) for n, p in asks]
        assert [each.token_ids for each in run_together(engine, requests)] == alone
    assert alone[:6] != alone[6:]
    config = ModelConfig(tiny, name="tiny", enable_lora=True, speculative_ngram=True)
    with Engine(config) as engine:
        engine.load_adapter("a", adapter)
        assert [engine.generate(prompt, p, model=name).token_ids for name, p in asks] == alone
        stats = engine.stats()["tiny"]
    assert 0 < stats.accepted_draft_tokens < stats.drafted_tokens


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else {"type": "null"}


def chain(links):
    steps = {f"{n}": {"$ref": f"#/$defs/{n + 1}"} for n in range(links)}
    return {"$defs": steps | {f"{links}": {"type": "null"}}, "$ref": "#/$defs/0"}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "thing"}, "$.type"),
        (closed(a={"minLength": -1}), "$.properties.a.minLength"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"not": {"type": "string"}}, "not"),
        ({"type": "string", "pattern": "(?=a)b"}, "pattern"),
        ({"type": "string", "format": "colour"}, "format"),
        ({"type": "integer", "minimum": 3, "maximum": 2}, "minimum"),
        ({"$ref": "#/$defs/absent"}, "$ref"),
        ({"$ref": "#"}, "$ref"),
        ({"$ref": "file:///schema.json"}, "$ref"),
        (closed(a={"$ref": "other.json#/a"}), "$ref"),
        (nested(100), "64 deep"),
        (chain(3000), "$ref"),
        ({"enum": list(range(30_000))}, "100,000"),
        (closed(a={"enum": [[2**53 + 1]]}), "2^53"),
        (
            {
                "$schema": "http://json-schema.org/draft-04/schema#",
                "enum": [{"a": n} for n in range(8000)],
            },
            "too complex",
        ),
    ],
)
def test_a_bad_schema_is_named(server, schema, cause):
    reply = post(server, response_format=schema_format(schema, strict=True))
    assert reply.status_code == 400, reply.text
    assert cause in reply.json()["error"]["message"]
    assert reply.json()["error"]["param"] == "response_format"


@pytest.mark.parametrize(
    ("structure", "cause"),
    [
        ({"regex": "(a"}, "regex"),
        ({"regex": "a\\"}, "backslash"),
        ({"regex": "(" * 5000 + "a" + ")" * 5000}, "regex"),
        ({"regex": "a?" * 40_000}, "too complex"),
        ({"grammar": "root ::= a\n" + "a ::= [a]\n" * 1000}, "1,000"),
        ({"choice": []}, "choice"),
        ({"grammar": "start: absent"}, "absent"),
        ({"grammar": 'root ::= "a'}, "grammar"),
        ({"grammar": "root ::= " + "(" * 5000 + '"a"' + ")" * 5000}, "deep"),
        ({"grammar": "start: " + "(" * 5000 + '"a"' + ")" * 5000}, "deep"),
        ({"regex": "a", "choice": ["a"]}, "one of"),
    ],
)
def test_a_bad_grammar_is_named(server, structure, cause):
    reply = post(server, structured_outputs=structure)
    assert reply.status_code == 400, reply.text
    assert cause in reply.json()["error"]["message"]


def test_a_grammars_time_is_shared_by_choices_and_not_by_requests(server, monkeypatch):
    """Each token takes 0.15 s by this clock, so a budget lasts for six."""
    ticks = itertools.count(step=0.15)
    monkeypatch.setattr(matcher, "time", SimpleNamespace(thread_time=lambda: next(ticks)))
    ask = {"structured_outputs": {"regex": "a{90}"}, "max_tokens": 4}
    assert [post(server, **ask).status_code for _ in range(3)] == [200] * 3
    assert "too slow" in post(server, **ask, n=2).text


def test_a_runaway_grammar_fails_alone(server):
    ambiguous = {"grammar": 'start: s "!"\ns: s s s s s s s s | s s | "a" |'}
    bang = server.engine.model("plain").encode("!", add_special_tokens=False)[0]
    quiet = post(server, ignore_eos=True).json()["choices"]
    with ThreadPoolExecutor() as pool:
        other = pool.submit(post, server, ignore_eos=True)
        runaway = post(
            server, structured_outputs=ambiguous, logit_bias={bang: -100}, max_tokens=1500
        )
    assert runaway.status_code == 400
    assert "mid-answer" in runaway.json()["error"]["message"]
    assert other.result().json()["choices"] == quiet
