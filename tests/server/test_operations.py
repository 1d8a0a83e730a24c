import json
import socket
import threading
from pathlib import Path

import openai
import pytest
import yaml

from npu_engine import Engine, ModelConfig
from npu_engine.tasks.generation.runner import Runner
from npu_server import startup
from npu_server.app import describe_app
from tests.support.oracle import random_prompt
from tests.support.servers import serve_in_thread, wait_until


def test_models(server):
    assert [model.id for model in server.sdk.models.list()] == ["tiny", "org/pieces"]
    assert server.sdk.models.retrieve("org/pieces").max_model_len == 640
    assert server.http.get("/v1/models/org/pieces").json()["id"] == "org/pieces"


@pytest.mark.parametrize("model", ["tiny", "org/pieces"])
def test_tokenize_and_back(server, model):
    body = {"model": model, "prompt": "the dog, 語", "add_special_tokens": False}
    reply = server.http.post("/tokenize", json=body | {"return_token_strs": True}).json()
    assert reply["count"] == len(reply["tokens"]) == len(reply["token_strs"])
    text = server.http.post("/detokenize", json={"model": model, "tokens": reply["tokens"]})
    assert text.json() == {"prompt": "the dog, 語"}
    with_bos = server.http.post("/tokenize", json=body | {"add_special_tokens": None}).json()
    assert with_bos["tokens"] == [0, *reply["tokens"]]


def test_metrics_count_what_was_served(server):
    expected = {
        "prompt_tokens_total": 140,
        "generation_tokens_total": 10,
        "prefix_cache_queries_total": 140,
        "prefix_cache_hits_total": 64,
        "num_preemptions_total": 0,
        "request_success_total": 2,
        "time_to_first_token_seconds_count": 2,
        "inter_token_latency_seconds_count": 8,
        "e2e_request_latency_seconds_count": 2,
    }
    before = {name: server.metric(name, model_name="tiny") for name in expected}
    body = {"prompt": random_prompt(70, seed=99), "max_tokens": 5, "ignore_eos": True}
    for model in ("tiny", "tiny", "org/pieces", "made-up"):
        server.http.post("/v1/completions", json=body | {"model": model})
    assert {n: server.metric(n, model_name="tiny") - before[n] for n in expected} == expected
    assert "made-up" not in server.http.get("/metrics").text


@pytest.fixture
def gated(tiny, monkeypatch):
    """A server for one running and one waiting request, whose decode steps wait for `gate`."""
    gate, entered, decode = threading.Semaphore(0), threading.Event(), Runner.decode

    def wait_then_decode(*arguments):
        entered.set()
        assert gate.acquire(timeout=60)
        return decode(*arguments)

    monkeypatch.setattr(Runner, "decode", wait_then_decode)
    config = ModelConfig(tiny, max_num_seqs=1)
    with Engine(config, max_queued_requests=1) as engine, serve_in_thread(engine) as server:
        server.gate, server.entered = gate, entered
        yield server
        gate.release(10_000)


def open_request(server, stream):
    body = json.dumps({"prompt": "hello", "max_tokens": 600, "ignore_eos": True, "stream": stream})
    head = f"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
    connection = socket.create_connection(("127.0.0.1", server.http.base_url.port))
    connection.sendall(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
    return connection


@pytest.mark.parametrize("stream", [False, True])
def test_overload_and_then_disconnects(gated, stream):
    running = open_request(gated, stream)
    assert gated.entered.wait(60)
    queued = open_request(gated, stream)
    wait_until(lambda: gated.metric("num_requests_waiting") == 1)
    assert gated.metric("num_requests_running") == 1
    assert gated.metric("kv_cache_usage_perc") > 0
    assert gated.http.get("/health").status_code == 200

    refused = gated.http.post("/v1/completions", json={"prompt": "hello", "stream": stream})
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")

    running.close()
    queued.close()
    wait_until(lambda: gated.metric("request_success_total", finished_reason="abort") == 2)
    gated.gate.release()  # One step is all that it may take.
    gauges = ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc")
    wait_until(lambda: not any(map(gated.metric, gauges)))
    assert gated.metric("generation_tokens_total") == 2
    assert gated.metric("request_success_total") == 2


def test_a_stream_that_outlasts_the_drain_ends_with_an_error(gated, monkeypatch):
    monkeypatch.setattr(startup, "DRAIN_SECONDS", 0)
    options = {"max_tokens": 600, "stream": True, "extra_body": {"ignore_eos": True}}
    stream = gated.sdk.completions.create(model=None, prompt="hello", **options)
    gated.uvicorn.should_exit = True
    wait_until(lambda: not gated.engine.healthy)
    gated.gate.release()
    with pytest.raises(openai.APIError, match="engine stopped"):
        list(stream)


def test_health_follows_the_engine(gated):
    assert gated.http.get("/health").status_code == 200
    gated.engine.close()
    assert gated.http.get("/health").status_code == 503


def test_openapi_yaml_is_current():
    stored = yaml.safe_load((Path(__file__).parents[2] / "openapi.yaml").read_text())
    assert stored == describe_app().openapi(), "run `make openapi`"
