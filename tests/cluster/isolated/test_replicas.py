import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anthropic
import httpx
import numpy as np
import openai
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cluster.isolated.conftest import KEY, replica_processes
from tests.support.live import COMPLETED, live_session
from tests.support.servers import open_request, read_reply, wait_until
from tests.support.sound import encode, silence, voice

GAUGES = ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc")


def by_replica(server, name):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = (s for family in families for s in family.samples if s.name == f"npuserve_{name}")
    return {s.labels["replica"]: s.value for s in samples if s.labels["model_name"] == "tiny"}


def answer(server, model="tiny", seed=0):
    reply = server.sdk.completions.create(model=model, prompt="hello", seed=seed, logprobs=1)
    return reply.choices[0]


def answers_of_all_replicas(server, model):
    """So many at once that the replica which holds an adapter has to share them."""
    before, seen = by_replica(server, "generation_tokens_total"), []

    def all_took_part():
        with ThreadPoolExecutor(16) as pool:
            seen.extend(pool.map(lambda _: answer(server, model), range(16)))
        after = by_replica(server, "generation_tokens_total")
        return len(after) == 2 and all(n > before.get(name, 0) for name, n in after.items())

    wait_until(all_took_part)
    return seen


def change(server, verb, **body):
    return server.http.post(f"/v1/{verb}_lora_adapter", json=body)


def test_ray_starts_nothing_that_asks_for_cloud_metadata(server):
    family = psutil.Process(server.process.pid).children(recursive=True)
    commands = [" ".join(each.cmdline()) for each in family]
    assert any("gcs_server" in each for each in commands)
    assert not any("dashboard/dashboard.py" in each for each in commands)


def test_each_replica_has_the_threads_that_it_reserves(server, folder):
    for process in replica_processes(server):
        log = process.open_files()
        (errors,) = {each.path for each in log if each.path.endswith(f"-{process.pid}.err")}
        reserved = re.search(r"with (\d+) CPUs a replica", (folder / "log").read_text())[1]
        assert f", {reserved} thread" in Path(errors).read_text()


def test_every_replica_answers_as_one_process_does(server, alone):
    assert all(each == answer(alone) for each in answers_of_all_replicas(server, "tiny"))
    texts = ["hello", "a dog"]
    vectors = [each.sdk.embeddings.create(model=None, input=texts).data for each in (server, alone)]
    assert vectors[0] == vectors[1]


def test_the_other_dialects(server, alone):
    hello = [{"role": "user", "content": "hello"}]
    ask = {"model": "tiny", "messages": hello, "max_tokens": 5}
    text = alone.sdk.chat.completions.create(**ask, temperature=0).choices[0].message.content
    claude = anthropic.Anthropic(base_url=server.url, api_key=KEY)
    with claude.messages.stream(**ask, extra_body={"temperature": 0}) as stream:
        assert stream.get_final_text() == text
    body = json.dumps(ask | {"options": {"temperature": 0, "num_predict": 5}})
    lines = server.http.post("/api/chat", content=body).text.splitlines()
    assert "".join(json.loads(line)["message"]["content"] for line in lines) == text
    assert server.http.get("/info").json()["model_id"] == "vectors"
    assert "API key" in httpx.get(f"{server.url}/api/tags").json()["error"]


def test_any_replica_continues_a_response(server):
    ask = {"model": "tiny", "input": "hello", "max_output_tokens": 20, "temperature": 0}
    first, before = (
        server.sdk.responses.create(**ask),
        by_replica(server, "generation_tokens_total"),
    )

    def follow(_):
        return server.sdk.responses.create(**ask, previous_response_id=first.id).usage.input_tokens

    def all_took_part():
        with ThreadPoolExecutor(16) as pool:
            assert min(pool.map(follow, range(16))) > 2 * first.usage.input_tokens
        return all(
            n > before[name] for name, n in by_replica(server, "generation_tokens_total").items()
        )

    wait_until(all_took_part)


def test_an_upload_of_several_chunks(server, alone):
    ask = {"model": "ctc", "file": encode(voice(140)), "response_format": "verbose_json"}
    assert len(ask["file"]) > 8 << 20
    assert server.sdk.audio.transcriptions.create(**ask) == alone.sdk.audio.transcriptions.create(
        **ask
    )


def test_a_live_session(server, alone):
    def hear(server):
        with live_session(server, "ctc") as live:
            assert live.update(transcription={"model": "nobody"}).error.code == "model_not_found"
            live.say(np.concatenate([voice(0.8), silence(1)]))
            return live.until(COMPLETED).transcript

    assert hear(server) == hear(alone) != ""
    wait_until(lambda: server.metric("realtime_sessions") == 0)


def test_keys_the_console_and_the_log(server, folder):
    assert httpx.get(f"{server.url}/v1/models").status_code == 401
    assert httpx.get(f"{server.url}/").status_code == 200
    assert server.http.get("/openapi.json").json()["info"]["title"] == "npuserve"
    reply = server.http.post("/v1/completions", json={"prompt": "a"})
    request_id = reply.headers["x-request-id"]
    wait_until(lambda: request_id in (folder / "log").read_text())
    lines = list(map(json.loads, (folder / "log").read_text().splitlines()))
    assert [each["model"] for each in lines if each.get("request_id") == request_id] == ["tiny"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_frees_the_replica(server, stream):
    aborted = server.metric("request_success_total", finished_reason="abort")
    with open_request(server, n=128, stream=stream):
        wait_until(lambda: server.http.get("/stats").json()["models"][0]["batch"])
    wait_until(lambda: not any(map(server.metric, GAUGES)))
    assert server.metric("request_success_total", finished_reason="abort") > aborted


def test_a_reader_that_falls_behind_is_cut_off(server):
    aborted = server.metric("request_success_total", finished_reason="abort")
    with open_request(server, n=128, stream=True, logprobs=20) as stalled:
        wait_until(
            lambda: server.metric("request_success_total", finished_reason="abort") > aborted
        )
        assert "slow_reader" in read_reply(stalled)[1][-400:]


def test_later_turns_go_to_the_replica_that_has_the_earlier_ones(server):
    for chat in range(12):
        messages = [{"role": "user", "content": f"{chat} the quick brown fox " * 20}]
        first = server.sdk.chat.completions.create(model="tiny", messages=messages, max_tokens=1)
        messages += [{"role": "assistant", "content": "yes"}, {"role": "user", "content": "why"}]
        usage = server.sdk.chat.completions.create(
            model="tiny", messages=messages, max_tokens=1
        ).usage
        assert usage.prompt_tokens_details.cached_tokens > first.usage.prompt_tokens - 40 > 0


def test_an_adapter_changes_on_every_replica(server, alone):
    assert change(server, "load", lora_name="x", lora_path="../pieces").status_code == 400
    for path in "ab":
        assert change(server, "load", lora_name="x", lora_path=path, load_inplace=True).is_success
        assert all(each == answer(alone, path) for each in answers_of_all_replicas(server, "x"))
    assert change(server, "unload", lora_name="x").is_success
    for _ in range(12):
        with pytest.raises(openai.NotFoundError):
            answer(server, "x")


def test_a_replica_that_is_killed_fails_its_streams_and_comes_back(server, alone):
    assert change(server, "load", lora_name="kept", lora_path="a").is_success

    def stream(_):
        try:
            ask = {"prompt": "a", "n": 16, "max_tokens": 600, "ignore_eos": True}
            last = server.events("/v1/completions", **ask)[-1]
        except httpx.HTTPError as error:
            return repr(error)
        return last["error"]["code"] if "error" in last else last["choices"][0]["finish_reason"]

    with ThreadPoolExecutor() as pool:
        streams = pool.map(stream, range(4))
        wait_until(lambda: min(by_replica(server, "num_requests_running").values()) > 0)
        replica_processes(server)[0].kill()
        assert set(streams) == {"length", "engine_stopped"}
    assert server.http.get("/health").status_code == 200
    assert [answer(server, seed=n) for n in range(8)] == [answer(alone, seed=n) for n in range(8)]
    wait_until(lambda: server.metric("replicas") == 2, 180)
    assert all(each == answer(alone, "a") for each in answers_of_all_replicas(server, "kept"))


def test_load_and_unload_reach_every_replica(server):
    for action, count in [("unload", 0), ("load", 2)]:
        reply = server.http.post(f"/models/{action}", json={"model": "vectors"})
        assert reply.json() == {"success": True}
        assert server.metric("model_loaded", model_name="vectors") == count
    assert server.http.post("/models/load", json={"model": "missing"}).status_code == 404
    assert server.http.head("/health").status_code == 200
