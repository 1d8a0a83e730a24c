import base64
import json
from datetime import UTC, datetime

import numpy as np
import ollama
import pytest

from npu_engine.pipelines.decoding.runner import Runner
from tests.dialects.conftest import CONTEXT, HELLO, PAGE
from tests.support.encoders import TEXTS
from tests.support.servers import wait_until
from tests.support.vision import data_url, picture
from tests.text.test_structured import Pet
from tests.text.test_tools import ADD, CALLS, PAINT, TOOLS

SAMPLING = {"seed": 3, "temperature": 0.7, "top_p": 0.9}
OPTIONS = SAMPLING | {"num_predict": 12, "num_ctx": 4096, "repeat_penalty": 1.3, "top_k": 20}
AS_OPENAI = SAMPLING | {"max_tokens": 12, "extra_body": {"repetition_penalty": 1.3, "top_k": 20}}


def test_chat_and_generate_are_the_same_as_a_chat(server, llama):
    messages = [{"role": "system", "content": "Be brief."}, *HELLO]
    chat = server.sdk.chat.completions.create(
        model="chat", messages=messages, logprobs=True, **AS_OPENAI
    )
    choice = chat.choices[0]
    whole = llama.chat("chat:latest", messages, options=OPTIONS, logprobs=True)
    *parts, last = llama.chat("chat", messages, options=OPTIONS, stream=True)
    generated = llama.generate("chat", "hello", system="Be brief.", options=OPTIONS)
    streamed = "".join(part.message.content for part in parts)
    assert whole.message.content == streamed == generated.response == choice.message.content
    assert [each.logprob for each in whole.logprobs] == [
        each.logprob for each in choice.logprobs.content
    ]
    for reply in (whole, last, generated):
        assert (reply.done, reply.done_reason, reply.eval_count) == (True, "length", 12)
        assert reply.prompt_eval_count == chat.usage.prompt_tokens
        assert reply.total_duration > reply.prompt_eval_duration + reply.eval_duration


def test_raw_prompts_and_suffixes(server, llama, prompts):
    completion = server.sdk.completions.create(model="chat", prompt="hello", **AS_OPENAI)
    assert (
        llama.generate("chat", "hello", raw=True, options=OPTIONS).response
        == completion.choices[0].text
    )
    llama.generate("chat", "a", suffix="b", options=OPTIONS)
    assert prompts[-1] == "<s><|fim_prefix|>a<|fim_suffix|>b<|fim_middle|>"


def test_thinking_calls_and_their_results(llama, script, prompts):
    script(CALLS["hermes"])
    message = llama.chat("chat", HELLO, tools=TOOLS, think=True).message
    parts = [part.message for part in llama.chat("chat", HELLO, tools=TOOLS, stream=True)]
    assert message.thinking == "".join(part.thinking or "" for part in parts) == "hm"
    assert message.tool_calls == [call for part in parts for call in part.tool_calls or ()]
    calls = [(call.function.name, call.function.arguments) for call in message.tool_calls]
    assert calls == [("add", json.loads(ADD)), ("paint", json.loads(PAINT))]
    results = [
        {"role": "tool", "tool_name": "paint", "content": "dry"},
        {"role": "tool", "content": "2"},
    ]
    llama.chat("chat", [*HELLO, message, *results], tools=TOOLS, think=False)
    assert prompts[-1].endswith("tool: dry<|end|>tool: 2<|end|>assistant:<think></think>")


def test_format(llama, script):
    reply = llama.chat(
        "chat", HELLO, format=Pet.model_json_schema(), options={"seed": 1}, think=False
    )
    Pet.model_validate_json(reply.message.content)
    script("No JSON")
    with pytest.raises(ollama.ResponseError, match="mid-answer"):
        llama.generate("chat", "hello", format="json")


def test_an_image(server, llama):
    url = data_url(picture())
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What?"}]
    chat = server.sdk.chat.completions.create(
        model="eyes", messages=[{"role": "user", "content": content}], **AS_OPENAI
    )
    images = [base64.b64decode(url.partition(",")[2])]
    reply = llama.chat(
        "eyes", [{"role": "user", "content": "What?", "images": images}], options=OPTIONS
    )
    generated = llama.generate("eyes", "What?", images=images, options=OPTIONS)
    assert reply.message.content == generated.response == chat.choices[0].message.content


def test_embeddings(llama, oracle):
    texts = [*TEXTS, "word " * 1000]
    exact = oracle.encode(texts, normalize_embeddings=True)
    vectors = np.array(llama.embed("vectors", texts).embeddings)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-6)
    assert (vectors * exact).sum(1).min() > 0.999
    older = np.array(llama.embeddings("vectors", texts[0]).embedding)
    np.testing.assert_allclose(older / np.linalg.norm(older), vectors[0], atol=1e-6)
    with pytest.raises(ollama.ResponseError, match="context length"):
        llama.embed("vectors", texts, truncate=False)


def test_the_lists(server, llama):
    assert [each.model for each in llama.list().models] == ["chat", "eyes", "vectors"]
    shown = llama.show("chat")
    assert shown.modelinfo[f"{shown.modelinfo['general.architecture']}.context_length"] == CONTEXT
    assert (shown.details.family, shown.capabilities) == (
        "llama",
        ["completion", "tools", "thinking", "insert"],
    )
    assert "vision" in llama.show("eyes").capabilities
    assert server.http.post("/api/show", json={"model": "", "name": "chat"}).status_code == 200
    assert server.http.get("/api/version").json()["version"]


def test_keep_alive(llama):
    def minutes_left():
        now = datetime.now(UTC)
        return {
            m.model: round((m.expires_at - now).total_seconds() / 60) for m in llama.ps().models
        }

    assert llama.generate("vectors", keep_alive=0).done_reason == "unload"
    assert "vectors" not in minutes_left()
    assert llama.generate("vectors", keep_alive="1h30m").done_reason == "load"
    wait_until(lambda: minutes_left()["vectors"] == 90)
    llama.embed("vectors", "a", keep_alive=-1)
    wait_until(lambda: minutes_left()["vectors"] > 10**6)
    llama.embed("vectors", "a", keep_alive="10ms")
    wait_until(lambda: "vectors" not in minutes_left())


@pytest.mark.parametrize("kind", [None, "application/x-www-form-urlencoded", "text/plain"])
def test_curl_needs_no_content_type_and_other_pages_do(server, kind):
    def post(**headers):
        body = json.dumps({"model": "chat", "prompt": "hello", "options": OPTIONS})
        headers |= {"content-type": kind} if kind else {}
        return server.http.post("/api/generate", content=body, headers=headers)

    reply = post()
    assert reply.headers["content-type"] == "application/x-ndjson"
    assert json.loads(reply.text.splitlines()[-1])["done"]
    assert post(origin=PAGE).status_code == 200
    assert post(origin=server.url, **{"sec-fetch-site": "same-origin"}).status_code == 200
    for origin in ("https://other.example", "null"):
        assert post(origin=origin).status_code == 403


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"model": "llama3"}, 404, "use chat"),
        ({"options": {"mirostat": 2}}, 400, "mirostat is not"),
        ({"options": {"temperature": -1}}, 400, "temperature"),
        ({"keep_alive": "5 days"}, 400, "keep_alive"),
        ({"messages": [{"role": "tool", "content": "2"}]}, 400, "follows no call"),
        ({"messages": [{"role": "user", "content": "é" * 600}]}, 400, "context length"),
    ],
)
def test_errors_have_ollamas_shape(llama, fields, status, cause):
    with pytest.raises(ollama.ResponseError) as refusal:
        llama.chat(**{"model": "chat", "messages": HELLO} | fields)
    assert refusal.value.status_code == status
    assert cause in refusal.value.error


def test_a_failure_in_the_stream_raises(llama, monkeypatch):
    monkeypatch.setattr(Runner, "run_decode", lambda *_: 1 / 0)
    with pytest.raises(ollama.ResponseError, match="The step failed"):
        list(llama.chat("chat", HELLO, options=OPTIONS, stream=True))
