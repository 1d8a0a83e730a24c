"""Models that are offered and not loaded, and the port while the server starts."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack

import httpx
import pytest

from npu_engine import Engine, ModelConfig, Progress
from npu_engine.loading import residency
from npu_server.app import model_routes
from npu_server.http.starting import answering
from npu_server.settings import DEFAULT_MODELS, Settings
from npu_server.startup import listen, model_configs
from tests.support.encoders import save_model
from tests.support.servers import COMMAND, open_request, read_reply, serve_in_thread, wait_until


@pytest.fixture
def start(tiny, tmp_path, loads, monkeypatch):
    """Starts a server of a folder, which holds "chat"."""
    monkeypatch.setattr(residency, "collect_garbage", lambda: None)
    (folder := tmp_path / "models").mkdir()
    (folder / "chat").symlink_to(tiny)

    def start(max_queued_requests=1024, **settings):
        shared = ModelConfig(folder, max_num_seqs=1)
        engine = Engine(models_dir=shared, max_queued_requests=max_queued_requests)
        server = stack.enter_context(serve_in_thread(stack.enter_context(engine), **settings))
        stack.callback(loads.gate.set)
        server.folder = folder
        return server

    with ExitStack() as stack:
        yield start


def cards(server):
    return {card["id"]: card for card in server.http.get("/v1/models").json()["data"]}


def complete(server, **fields):
    return server.http.post("/v1/completions", json={"prompt": "hi", "max_tokens": 1} | fields)


def test_load_and_unload_need_the_key(start):
    server = start(api_key=["secret"])
    for path in ("/models/load", "/models/unload"):
        assert server.http.post(path, json={"model": "chat"}).status_code == 401
    server.use_key("secret")
    for action, state in [("unload", "unloaded"), ("load", "loaded"), ("unload", "unloaded")]:
        reply = server.http.post(f"/models/{action}", json={"model": "chat"})
        assert reply.json() == {"success": True}
        card = server.http.get("/v1/models/chat").json()
        assert (card["status"], card["abilities"]) == ({"value": state}, ["generate"])
        assert card["max_model_len"] == 640
        assert server.metric("model_loaded") == (state == "loaded")
        assert server.http.get("/stats").json()["models"][0]["state"] == state
    assert complete(server).json()["model"] == "chat"


def test_only_what_is_offered_can_be_named(start, tiny, loads):
    server = start()
    shutil.copytree(tiny, server.folder.parent / "outside")
    for name in ("../outside", str(tiny), str(server.folder / "chat"), "chat/", "", "."):
        for path in ("/models/load", "/models/unload", "/tokenize"):
            assert server.http.post(path, json={"model": name}).status_code == 404
    assert (
        server.http.post("/v1/embeddings", json={"model": "chat", "input": "a"}).status_code == 400
    )
    assert not loads.begun


def test_files_that_come_and_go(start, tiny):
    server = start()
    save_model(server.folder / "rank", "bert", "AutoModelForSequenceClassification", num_labels=1)
    assert cards(server)["rank"]["abilities"] == ["classify", "pool", "rerank"]

    (late := server.folder / "late").mkdir()
    (late / "config.json").write_text("{")
    error = complete(server, model="late").json()["error"]
    assert error["code"] == "model_load_failed"
    assert "config.json" in error["message"]
    assert cards(server)["late"]["status"]["failed"]
    shutil.copytree(tiny, late, dirs_exist_ok=True)
    assert complete(server, model="late").is_success

    shutil.rmtree(late)
    assert cards(server)["late"]["status"] == {"value": "loaded"}
    server.http.post("/models/unload", json={"model": "late"})
    assert list(cards(server)) == ["chat", "rank"]


def test_waiting_for_a_load_takes_no_thread_and_is_bounded(start, loads, tiny):
    server = start(max_queued_requests=50)
    (server.folder / "other").symlink_to(tiny)
    assert complete(server, model="other").is_success
    loads.gate.clear()
    assert complete(server, deadline_seconds=0.05).json()["error"]["code"] == "deadline_exceeded"
    threads = threading.active_count()
    waiting = [open_request(server, max_tokens=1) for _ in range(50)]  # The pool has 40 threads.
    wait_until(lambda: server.metric("num_requests_waiting", model_name="chat") == 50)
    assert threading.active_count() < threads + 10
    assert complete(server).status_code == 429
    assert complete(server, model="other").is_success
    for leaving in waiting[1:]:
        leaving.close()
    wait_until(lambda: server.engine.status("chat").waiting == 1)
    loads.gate.set()
    with waiting[0]:
        assert read_reply(waiting[0])[0] == 200
    assert loads.begun == ["other", "chat"]


def test_a_stream_finishes_before_its_model_is_unloaded(start):
    server = start()
    body = {"prompt": "hi", "max_tokens": 600, "ignore_eos": True, "stream": True}
    with server.http.stream("POST", "/v1/completions", json=body) as stream:
        assert server.http.post("/models/unload", json={"model": "chat"}).is_success
        last = stream.read().split(b"\n\n")[-3].removeprefix(b"data: ")
    assert json.loads(last)["choices"][0]["finish_reason"] == "length"
    assert not server.engine.models


@pytest.mark.parametrize(
    ("flags", "eager"), [({}, 1), ({"lazy": True}, 0), ({"lazy": False}, len(DEFAULT_MODELS))]
)
def test_which_default_models_load_at_the_start(flags, eager, monkeypatch):
    monkeypatch.setattr("gc.disable", lambda: None)
    configs = model_configs(Settings(**flags))
    assert [each.model for each in configs if not each.lazy] == DEFAULT_MODELS[:eager]
    assert "HuggingFaceTB/SmolLM2-360M-Instruct" in DEFAULT_MODELS


def test_every_route_that_runs_a_model_leases_it():
    posted = [route for route in model_routes() if route.methods == {"POST"}]
    bare = {route.path for route in posted if not hasattr(route.endpoint, "__wrapped__")}
    leasing_by_hand = {"/api/chat", "/api/generate", "/v1/responses"}
    assert bare - leasing_by_hand == {"/models/load", "/models/unload", "/api/show"}


def test_head_health(server):
    reply = server.http.head("/health")
    assert (reply.status_code, reply.content) == (200, b"")


def test_the_port_answers_while_starting_and_is_then_left_open():
    with listen(Settings(port=0)) as listener:
        address = listener.getsockname()
        with answering(listener, Settings()) as app, httpx.Client(trust_env=False) as client:
            client.base_url = f"http://127.0.0.1:{address[1]}"
            app.record(Progress("chat", "downloading", 5, 9))
            replies = [
                client.get("/health"),
                client.head("/health"),
                client.post("/v1/completions", content=b" " * (4 << 20)),
            ]
        with socket.create_connection(address):
            listener.settimeout(60)
            listener.accept()[0].close()
    assert {(each.status_code, each.headers["retry-after"]) for each in replies} == {(503, "2")}
    progress = {"model": "chat", "stage": "downloading", "done": 5, "total": 9}
    assert replies[0].json()["models"] == [progress]
    assert replies[2].json()["error"]["code"] == "starting"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_start(tmp_path, number):
    """In place of PyTorch, it finds a module that never finishes importing."""
    stuck = "import time\nwhile True:\n try: time.sleep(1)\n except BaseException: pass"
    (tmp_path / "torch.py").write_text(f"open({str(tmp_path / 'stuck')!r}, 'w')\n{stuck}")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    with subprocess.Popen(
        [*COMMAND, "serve", tmp_path, "--port", str(port)], env=variables
    ) as process:
        try:
            wait_until((tmp_path / "stuck").exists)
            assert httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).status_code == 503
            process.send_signal(number)
            assert process.wait(60) == 128 + number
        finally:
            process.kill()
