from pathlib import Path

import pytest
import yaml

from npu_server.app import describe_app
from tests.support.oracle import random_prompt
from tests.support.servers import open_request, serve_in_thread, wait_until


def test_models(server):
    assert [model.id for model in server.sdk.models.list()][:2] == ["tiny", "org/pieces"]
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


def test_vllms_prefix(engine):
    with serve_in_thread(engine, metrics_prefix="vllm:") as server:
        server.sdk.completions.create(model=None, prompt="hello", max_tokens=1)
        counted = 'vllm:http_requests_total{route="/v1/completions",status="200"} 1.0'
        wait_until(lambda: counted in server.http.get("/metrics").text)
        text = server.http.get("/metrics").text
    assert 'vllm:num_requests_waiting{model_name="tiny"} 0.0' in text
    assert "npuserve_" not in text


def test_stats_show_the_batch_and_the_blocks(gated):
    server = gated()
    running = open_request(server, prompt=[5] * 70)
    assert server.entered.wait(60)  # Until then it fills the queue.
    with running, open_request(server, prompt=[5] * 70):
        wait_until(lambda: server.metric("num_requests_waiting") == 1)
        (now,) = server.http.get("/stats").json()["models"]
    row = {"phase": "decode", "prompt_tokens": 70, "generated_tokens": 1, "blocks": 3}
    assert (now["running"], now["waiting"], now["batch"]) == (1, 1, [row | {"adapter": None}])
    assert now["kv_blocks"] == {"total": 20, "held": 3, "cached": 0}
    server.gate.release(10_000)
    wait_until(lambda: server.http.get("/stats").json()["models"][0]["kv_blocks"]["held"] == 0)
    assert server.http.get("/stats").json()["models"][0]["kv_blocks"]["cached"] >= 2


def test_openapi_yaml_is_current():
    stored = yaml.safe_load((Path(__file__).parents[2] / "openapi.yaml").read_text())
    assert stored == describe_app().openapi(), "run `make openapi`"
