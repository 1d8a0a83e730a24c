"""The queue, deadlines, and clients that leave or stall."""

import socket

import openai
import pytest

from npu_engine import SamplingParams
from npu_engine.text.tokenizer import Tokenizer
from tests.support.servers import open_request, read_reply, serve_in_thread, wait_until

GAUGES = ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc")
LOUD = {"stream": True, "n": 128, "logprobs": 20}  # About 50 MB of events.


def is_idle(server):
    return not any(map(server.metric, GAUGES))


@pytest.mark.parametrize("stream", [False, True])
def test_overload_and_then_disconnects(gated, stream, monkeypatch):
    server = gated()
    running = open_request(server, stream=stream)
    assert server.entered.wait(60)
    queued = open_request(server, stream=stream)
    wait_until(lambda: server.metric("num_requests_waiting") == 1)
    assert server.metric("num_requests_running") == 1
    assert server.metric("kv_cache_usage_perc") > 0
    assert server.http.get("/health").status_code == 200

    monkeypatch.delattr(Tokenizer, "encode")  # The refusal comes first.
    refused = server.http.post("/v1/completions", json={"prompt": "hello", "stream": stream})
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")

    running.close()
    queued.close()
    wait_until(lambda: server.metric("request_success_total", finished_reason="abort") == 2)
    server.gate.release()  # One step is all that it may take.
    wait_until(lambda: is_idle(server))
    assert server.metric("generation_tokens_total") == 2
    assert server.metric("request_success_total") == 2


def test_too_many_open_requests(gated):
    server = gated(max_open_requests=1)
    with open_request(server):
        assert server.entered.wait(60)
        assert server.http.post("/tokenize", json={"prompt": "a"}).status_code == 429
        assert server.http.get("/health").status_code == 200
    wait_until(lambda: server.http.post("/tokenize", json={"prompt": "a"}).status_code == 200)


def test_a_lower_priority_goes_first(gated):
    server = gated(max_queued_requests=9)
    first = open_request(server)
    assert server.entered.wait(60)
    waiting = {}
    for length, priority in {3: 5, 4: None, 5: -1, 6: 0}.items():
        waiting[length] = open_request(server, prompt=[5] * length, priority=priority)
        wait_until(lambda: server.metric("num_requests_waiting") == len(waiting))

    for ended, length in enumerate([5, 4, 6, 3], 1):
        first.close()
        wait_until(lambda ended=ended: server.metric("request_success_total") == ended)
        server.entered.clear()
        server.gate.release()
        assert server.entered.wait(60)
        (row,) = server.http.get("/stats").json()["models"][0]["batch"]
        assert row["prompt_tokens"] == length
        first = waiting[length]
    first.close()


@pytest.mark.parametrize(
    ("settings", "own"),
    [({}, 0.2), ({"request_timeout": 0.2}, None), ({"request_timeout": 0.2}, 99)],
)
def test_a_deadline_ends_a_request_whole_or_streamed(gated, settings, own):
    server = gated(**settings)
    body = {"prompt": "hello", "ignore_eos": True, "deadline_seconds": own}
    assert server.events("/v1/completions", **body)[-1]["error"]["code"] == "deadline_exceeded"
    reply = server.http.post("/v1/completions", json=body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (408, "deadline_exceeded")
    server.gate.release()
    wait_until(lambda: is_idle(server))
    assert server.metric("request_success_total", finished_reason="error") == 2


def test_the_sdk_does_not_retry_a_deadline(gated):
    server = gated()
    with pytest.raises(openai.APIStatusError, match="deadline") as refusal:
        server.sdk.with_options(max_retries=2).completions.create(
            model=server.engine.model().name,
            prompt="hello",
            extra_body={"ignore_eos": True, "deadline_seconds": 0.2},
        )
    assert refusal.value.request.headers["x-stainless-retry-count"] == "0"


def test_a_reader_that_falls_behind_is_cut_off_alone(engine):
    params = SamplingParams(max_tokens=20, seed=1)
    quiet = engine.generate("hello", params).text
    with serve_in_thread(engine, max_unread_tokens=256) as server:
        before = server.metric("generation_tokens_total")
        with open_request(server, **LOUD) as stalled:
            wait_until(lambda: server.metric("request_success_total", finished_reason="abort"))
            wait_until(lambda: is_idle(server))
            assert server.metric("generation_tokens_total") - before < 128 * 500 / 2
            assert engine.generate("hello", params).text == quiet
            status, events = read_reply(stalled)
    assert status == 200
    assert "slow_reader" in events.split("\n\n")[-3]


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="only Linux drops it")
def test_a_reader_that_never_returns_is_dropped(engine):
    with (
        serve_in_thread(engine, stall_timeout=1) as server,
        open_request(server, **LOUD),
    ):
        wait_until(lambda: server.metric("http_requests_total", status="499"))


def test_a_body_that_stalls(engine):
    with (
        serve_in_thread(engine, stall_timeout=0.2) as server,
        socket.create_connection(("127.0.0.1", server.http.base_url.port), 60) as connection,
    ):
        connection.sendall(b"POST /tokenize HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
        status, body = read_reply(connection)
    assert status == 408
    assert "too slowly" in body


@pytest.mark.parametrize(
    ("setting", "within", "past", "cause"),
    [
        ({"max_n": 200}, {"n": 200}, {"n": 201}, "n takes at most 200"),
        ({"max_inputs": 2}, {"prompt": [5, 6, 7]}, {"prompt": [[5]] * 3}, "prompt takes at most 2"),
        ({"max_stop_strings": 1}, {"stop": "abc"}, {"stop": ["a", "b"]}, "stop takes at most 1"),
        ({"max_body_mib": 0.001}, {"x": "a" * 900}, {"x": "a" * 1100}, "0.001 MiB"),
        ({"max_json_depth": 3}, {"x": [["\\", '"[[[{{'], []]}, {"x": ["\\", [{}]]}, "3 deep"),
    ],
)
def test_limits_are_settable_and_come_first(engine, monkeypatch, setting, within, past, cause):
    ask = {"model": None, "prompt": "hello", "max_tokens": 1}
    with serve_in_thread(engine, **setting) as server:
        assert server.sdk.completions.create(**ask, extra_body=within).choices
        monkeypatch.delattr(Tokenizer, "encode")
        with pytest.raises(openai.APIStatusError, match=cause) as refusal:
            server.sdk.completions.create(**ask, extra_body=past)
    assert refusal.value.status_code in (400, 413)


def test_depth_is_counted_in_any_encoding(server):
    body = ('{"prompt": "a\\"", "x": ' + "[" * 200 + "]" * 200 + "}").encode("utf-16")
    reply = server.http.post(
        "/tokenize", content=body, headers={"content-type": "application/json"}
    )
    assert "128 deep" in reply.text
