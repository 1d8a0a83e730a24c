"""An engine that is stuck or stopped, and a server that is told to end."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from npu_server.http import lifecycle
from tests.support.servers import read_reply, serve_in_process, wait_until

LONG = {"model": None, "prompt": "hello", "max_tokens": 600, "extra_body": {"ignore_eos": True}}


def test_health_follows_the_engine(gated):
    server = gated()
    assert server.http.get("/health").status_code == 200
    server.engine.close()
    assert server.http.get("/health").status_code == 503
    assert server.http.post("/v1/completions", json={"prompt": "a"}).status_code == 503


def test_a_stuck_step_fails_all_that_is_pending(gated):
    server = gated(runtime_timeout=2)
    stream = server.sdk.completions.create(stream=True, **LONG)
    assert server.entered.wait(60)
    with pytest.raises(openai.InternalServerError, match="ran for over 2 s") as queued:
        server.sdk.completions.create(**LONG)
    assert queued.value.status_code == server.http.get("/health").status_code == 503
    with pytest.raises(openai.APIError, match="ran for over 2 s"):
        list(stream)
    server.engine.close()  # It does not wait for the step.
    wait_until(lambda: server.uvicorn.failed)


def test_the_process_exits_for_its_supervisor(tiny, tmp_path):
    flags = ["--executor", "reference", "--runtime-timeout", 0.001]
    with serve_in_process(tmp_path / "log", tiny, *flags) as server:
        assert server.http.get("/health").status_code == 200  # Being idle is not being stuck.
        with pytest.raises(openai.InternalServerError, match="ran for over"):
            server.sdk.completions.create(n=32, **LONG)
        assert server.http.get("/health").status_code == 503
        assert server.process.wait(60) == 1


def test_sigterm_refuses_new_work_and_finishes_the_old(tiny, tmp_path):
    log = tmp_path / "log"
    flags = ["--executor", "reference", "--drain-seconds", 300, "--profile", tmp_path / "trace"]
    with serve_in_process(log, tiny, *flags) as server, ThreadPoolExecutor() as pool:
        old = pool.submit(server.sdk.completions.create, **LONG)
        wait_until(lambda: server.metric("num_requests_running"))
        server.process.terminate()

        def is_refused():
            try:
                return not server.http.get("/health")
            except httpx.TransportError:
                return True

        wait_until(is_refused)
        assert old.result().usage.completion_tokens == 600
        assert server.process.wait(60) == 0
    assert {json.loads(line)["level"] for line in log.read_text().splitlines()} == {"INFO"}
    assert json.loads((tmp_path / "trace").read_text())


def test_a_stream_that_outlasts_the_drain_ends_with_an_error(gated):
    server = gated(drain_seconds=0)
    stream = server.sdk.completions.create(stream=True, **LONG)
    server.uvicorn.should_exit = True
    wait_until(lambda: not server.engine.healthy)
    server.gate.release()
    with pytest.raises(openai.APIError, match="engine stopped"):
        list(stream)


def test_an_upload_that_outlasts_the_drain_gets_a_503(gated, monkeypatch):
    monkeypatch.setattr(lifecycle, "_LAST_WORDS_SECONDS", 1)
    server = gated(drain_seconds=0)
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), 60) as connection:
        connection.sendall(b"POST /tokenize HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{")
        wait_until(lambda: server.uvicorn.server_state.tasks)
        server.uvicorn.should_exit = True
        status, body = read_reply(connection)
    assert (status, json.loads(body)["error"]["code"]) == (503, "engine_stopped")
