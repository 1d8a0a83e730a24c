"""What one client may take, and that the rest are served meanwhile."""

import asyncio
import gc
import json
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace

import pytest
from PIL import Image

from npu_engine import Engine, ModelConfig
from npu_engine.pipelines.decoding.image_prompts import ImagePrompts
from npu_engine.pipelines.decoding.runner import Runner
from npu_engine.text.grammars import trial
from npu_engine.text.tokenizer import Tokenizer
from npu_server.http import admission, json_bodies
from npu_server.http.sharing import Gate, Quota
from npu_server.settings import AppSettings
from tests.support.encoders import save_model
from tests.support.servers import open_request, read_reply, serve_in_thread, wait_until
from tests.support.vision import data_url, picture, save_vision_model

CHAT = "/v1/chat/completions"
JSON = {"content-type": "application/json"}
HELLO = {"prompt": "hello", "max_tokens": 1}


def looking_at(image, **fields):
    content = [{"type": "image_url", "image_url": {"url": data_url(image)}}]
    messages = [{"role": "user", "content": content}]
    return {"path": CHAT, "model": "sees", "messages": messages, "max_tokens": 2} | fields


@pytest.fixture(scope="module")
def three(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    models = {
        "tiny": tiny,
        "sees": save_vision_model(folder / "sees", "idefics3"),
        "vectors": save_model(folder / "vectors", "bert"),
    }
    configs = [ModelConfig(path, name=name) for name, path in models.items()]
    with Engine(*configs, max_queued_requests=100) as engine:
        yield engine


class Held:
    """Makes a function wait until the test lets it go, and counts its calls."""

    def __init__(self, monkeypatch, owner, name):
        self.calls, self._free, original = 0, threading.Event(), getattr(owner, name)

        def waiting(*arguments):
            self.calls += 1
            assert self._free.wait(60)
            return original(*arguments)

        monkeypatch.setattr(owner, name, waiting)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._free.set()


def others_are_served(server):
    chat = server.http.post("/v1/completions", json=HELLO | {"model": "tiny"})
    vector = server.http.post("/v1/embeddings", json={"input": "hello"})
    return (chat.status_code, vector.status_code) == (200, 200)


def test_images_wait_unprepared_are_counted_and_may_leave(three, monkeypatch):
    with serve_in_thread(three) as server, ExitStack() as clients:
        with Held(monkeypatch, ImagePrompts, "prepare") as preparing:
            for _ in range(60):
                clients.enter_context(open_request(server, **looking_at(picture())))
            wait_until(lambda: server.metric("num_requests_waiting", model_name="sees") == 58)
            assert server.http.get("/stats").json()["models"][1]["waiting"] == 58
            assert others_are_served(server)

            late = open_request(server, **looking_at(picture(), deadline_seconds=0.1))
            assert read_reply(clients.enter_context(late))[0] == 408
            clients.close()
            wait_until(lambda: not server.metric("num_requests_waiting"))
        wait_until(lambda: not server.metric("request_memory_bytes"))
        assert preparing.calls <= 2


def test_images_are_prepared_only_as_the_device_takes_them(three, monkeypatch):
    with serve_in_thread(three, max_queued_requests=5) as server, ExitStack() as clients:
        with Held(monkeypatch, ImagePrompts, "prepare") as preparing:
            pass
        with Held(monkeypatch, Runner, "run_mixed"):
            sent = []
            for count in range(1, 8):
                sent.append(clients.enter_context(open_request(server, **looking_at(picture()))))
                wait_until(lambda count=count: unfinished(server) == count)
            assert read_reply(open_request(server, **looking_at(picture())))[0] == 429
            assert preparing.calls == 2
        assert [read_reply(each)[0] for each in sent] == [200] * 7


@pytest.mark.parametrize(("key", "priority"), [("a", -1), ("b", 0)])
def test_images_that_wait_hold_up_no_other_key_or_priority(three, monkeypatch, key, priority):
    with serve_in_thread(three, api_key=["a", "b"]) as server, ExitStack() as clients:
        server.use_key("a")
        with Held(monkeypatch, ImagePrompts, "prepare") as preparing:
            for _ in range(5):
                clients.enter_context(open_request(server, **looking_at(picture())))
            wait_until(lambda: server.metric("num_requests_waiting") == 3)
            large = HELLO | {"junk": "a" * 200_000}
            assert server.http.post("/v1/completions", json=large).status_code == 200
            server.use_key(key)
            clients.enter_context(open_request(server, **looking_at(picture(), priority=priority)))
            wait_until(lambda: preparing.calls == 3)


def test_smaller_requests_pass_a_large_one_only_for_a_while(monkeypatch):
    now, order, free = 0, [], threading.Event()
    monkeypatch.setattr(admission, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(admission, "_LARGE_THREADS", 1)
    claim = admission.Claim(admission.Admission(AppSettings()), 0, 0)

    async def main():
        nonlocal now
        tasks = [asyncio.create_task(claim.run(free.wait, 2 << 20))]
        for name, arrival, mib in [("large", 0, 32), ("soon", 1, 2), ("late", 60, 2)]:
            now = arrival
            tasks.append(asyncio.create_task(claim.run(partial(order.append, name), mib << 20)))
            await asyncio.sleep(0)
        free.set()
        await asyncio.gather(*tasks)

    asyncio.run(main())
    assert order == ["soon", "large", "late"]


def unfinished(server):
    return server.metric("num_requests_waiting") + server.metric("num_requests_running")


def test_slow_grammars_and_large_bodies_take_only_their_own_threads(three, monkeypatch):
    with serve_in_thread(three) as server, ExitStack() as clients:
        with (
            Held(monkeypatch, trial, "problem") as compiling,
            Held(monkeypatch, json_bodies, "_size") as parsing,
        ):
            for _ in range(45):
                clients.enter_context(open_request(server, structured_outputs={"regex": "a+b"}))
                clients.enter_context(open_request(server, junk="a" * 200_000, max_tokens=1))
            wait_until(lambda: compiling.calls and parsing.calls == 2)
            assert others_are_served(server)
            assert parsing.calls == 2
        clients.close()
        wait_until(lambda: not server.metric("request_memory_bytes"))


@pytest.mark.parametrize(
    ("path", "start", "item", "count", "end"),
    [
        (CHAT, '{"messages":[{"role":"user","content":[', '{"type":"text","text":""}', 6e5, "]}]}"),
        ("/v1/completions", '{"prompt":"a","junk":[', "[]", 5e6, "]}"),
        ("/v1/completions", '{"prompt":[', "5", 7e6, "]}"),
        ("/v1/completions", '{"prompt":"a","logit_bias":{', '"1":1', 1.2e6, "}}"),
        ("/v1/completions", '{"prompt":"a","structured_outputs":{"json":"[', "[]", 5e6, ']"}}'),
        ("/detokenize", '{"tokens":[', "5", 7e6, "]}"),
    ],
)
def test_too_many_values_are_never_parsed(server, monkeypatch, path, start, item, count, end):
    monkeypatch.delattr(json_bodies, "parse_body")
    body = start + ",".join([item] * int(count)) + end
    reply = server.http.post(path, content=body, headers=JSON)
    assert reply.status_code == 413
    assert "1,100,000 values" in reply.json()["error"]["message"]


@pytest.fixture
def parsed(monkeypatch):
    """Weak references to the bodies that have been parsed."""

    class Parsed(dict):
        pass

    def parse_body(body, _):
        references.append(weakref.ref(fields := Parsed(json.loads(body))))
        return fields

    references = []
    monkeypatch.setattr(json_bodies, "parse_body", parse_body)
    return references


def test_only_what_a_job_needs_is_kept(gated, parsed):
    server = gated()
    with open_request(server, junk=[{}] * 750_000):
        assert server.entered.wait(60)
        assert server.metric("request_memory_bytes") < 100_000
        assert parsed[0]() is None


def test_a_refused_body_is_freed_without_the_collector(server, parsed):
    gc.disable()
    try:
        for fields in ({"prompt": 5}, {"prompt": "a", "suffix": "b"}):
            reply = server.http.post("/v1/completions", json=fields | {"junk": "a" * 200_000})
            assert reply.status_code == 400
            wait_until(lambda: parsed[-1]() is None, 10)
    finally:
        gc.enable()


def test_a_text_far_too_long_is_not_all_tokenized(three, monkeypatch):
    seen, encode, encode_bare = [], Tokenizer.encode, Tokenizer.encode_bare
    monkeypatch.setattr(three.model().tokenizer, "longest_token", 10_000)
    monkeypatch.setattr(Tokenizer, "encode", lambda t, x, *a: seen.append(x) or encode(t, x, *a))
    monkeypatch.setattr(Tokenizer, "encode_bare", lambda t, x: seen.extend(x) or encode_bare(t, x))
    emoji = "😀" * 600_000
    with serve_in_thread(three) as server:
        for path, fields in {
            "/v1/completions": {"prompt": emoji},
            "/tokenize": {"prompt": emoji},
            CHAT: {"messages": [{"role": "user", "content": emoji}]},
        }.items():
            reply = server.http.post(path, json=fields)
            assert reply.json()["error"]["code"] == "context_length_exceeded"
            assert 0 < sum(map(len, seen)) < 100_000
            seen.clear()
        assert (
            server.http.post("/tokenize", json={"prompt": "a " * 60_000}).json()["count"] > 60_000
        )


def test_requests_share_a_budget_of_memory(gated):
    server = gated(max_queued_requests=9, max_request_memory_mib=20)
    with open_request(server, n=128, prompt=[[5] * 400] * 8, max_tokens=9):  # Alone, any fits.
        assert server.entered.wait(60)
        assert server.metric("request_memory_bytes") > 15 << 20
        for request in (
            {"url": "/tokenize", "json": {"prompt": "a", "junk": "a" * 200_000}},
            {"url": "/v1/audio/transcriptions", "files": {"file": bytes(2 << 20)}},
        ):
            reply = server.http.post(**request)
            assert (reply.status_code, reply.headers["retry-after"]) == (429, "1")
            assert "--max-request-memory-mib" in reply.json()["error"]["message"]
        assert server.http.post("/tokenize", json={"prompt": "a"}).status_code == 200
    wait_until(lambda: not server.metric("request_memory_bytes"))


def test_pixels_are_admitted_before_they_are_decoded(three, monkeypatch):
    blank = looking_at(Image.new("RGB", (1000, 1000)))
    with serve_in_thread(three, max_request_memory_mib=30) as server, ThreadPoolExecutor() as pool:
        with Held(monkeypatch, ImagePrompts, "prepare") as preparing:
            first = pool.submit(server.http.post, CHAT, json=blank)
            wait_until(lambda: preparing.calls)
            assert server.http.post(CHAT, json=blank).status_code == 429
        assert first.result().status_code == 200


def test_each_model_has_its_own_queue(three, monkeypatch):
    with serve_in_thread(three) as server, ThreadPoolExecutor() as pool, ExitStack() as clients:
        with Held(monkeypatch, Runner, "run_decode") as decoding:
            clients.enter_context(open_request(server, prompt=["a"] * 8, n=128))
            wait_until(lambda: decoding.calls)
            assert server.http.post("/v1/completions", json=HELLO).status_code == 429
            vector = pool.submit(server.http.post, "/v1/embeddings", json={"input": "hello"})
            wait_until(lambda: server.metric("num_requests_waiting", model_name="vectors"))
        assert vector.result().status_code == 200


def test_each_key_has_a_share_of_a_full_queue(gated):
    server = gated(max_queued_requests=4, api_key=["a", "b"])
    with ExitStack() as clients:
        for key, accepted in {"a": 5, "b": 2}.items():
            server.use_key(key)
            for _ in range(accepted):
                before = unfinished(server)
                clients.enter_context(open_request(server))
                wait_until(lambda before=before: unfinished(server) > before)
                assert server.entered.wait(60)
            assert server.http.post("/v1/completions", json=HELLO).status_code == 429


def test_a_requests_phases_add_up_and_count_from_its_first_byte(engine, monkeypatch):
    with serve_in_thread(engine) as server:
        with Held(monkeypatch, json_bodies, "_size") as parsing:
            late = open_request(server, junk="a" * 200_000, deadline_seconds=0.05)
            wait_until(lambda: parsing.calls)
            threading.Event().wait(0.1)
        assert read_reply(late)[0] == 408

        server.sdk.completions.create(model="tiny", prompt="a", extra_body={"ignore_eos": True})
        names = [f"request_{phase}_time_seconds" for phase in ("queue", "prefill", "decode")]
        seconds = [server.metric(f"{name}_sum") for name in names]
        assert min(seconds) > 0
        assert sum(seconds) == pytest.approx(server.metric("e2e_request_latency_seconds_sum"))
        pool = {"block_size": "32", "num_gpu_blocks": str(engine.plans["tiny"].num_kv_blocks)}
        assert server.metric("cache_config_info", **pool) == 1


def test_a_quota_keeps_a_share_for_each_client():
    quota = Quota(lambda: 10, clients=2)
    assert quota.hold("alone", 0, 99)
    assert quota.hold("alone", 0, 7)
    assert [quota.hold("second", 0, amount) for amount in (4, 3)] == [False, True]
    assert [quota.hold("late", 1, amount) for amount in (6, 5)] == [False, True]
    assert quota.total == 15


def test_a_gate_goes_by_rank_and_loses_no_place_to_those_who_leave():
    async def main():
        gate, order = Gate(1), []

        async def visit(rank):
            leave = await gate.enter(rank)
            order.append(rank)
            leave()
            leave()

        leave = await gate.enter(0)
        visits = {rank: asyncio.create_task(visit(rank)) for rank in (5, 2, 4, 1, 3)}
        await asyncio.sleep(0)
        visits[2].cancel()
        leave()
        visits[1].cancel()  # It has been let in, and has not woken yet.
        await asyncio.wait(visits.values(), timeout=60)
        return order

    assert asyncio.run(main()) == [3, 4, 5]
