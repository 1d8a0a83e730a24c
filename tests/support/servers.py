"""Real servers on loopback: in a thread, or as the command that users run."""

import json
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.client import HTTPResponse

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

from npu_server.app import create_app
from npu_server.http.lifecycle import DrainingServer
from npu_server.settings import Settings
from npu_server.startup import listen

COMMAND = [sys.executable, "-m", "npu_server"]


class Server:
    def __init__(self, url, engine=None):
        self.url = url
        self.engine = engine
        self.http = httpx.Client(base_url=url, timeout=120, trust_env=False)
        self.sdk = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)

    def use_key(self, key):
        self.http.headers["authorization"] = f"Bearer {key}"
        self.sdk.api_key = key

    def events(self, path, **body):
        """A stream's JSON events, having checked how it ends."""
        reply = self.http.post(path, json={**body, "stream": True})
        assert reply.headers["content-type"].startswith("text/event-stream"), reply.text
        *events, done, rest = reply.text.split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def metric(self, name, **labels):
        """Summed over the samples that have these labels."""
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [s for family in families for s in family.samples if s.name == f"npuserve_{name}"]
        assert samples, f"there is no metric {name}"
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


@contextmanager
def serve_in_thread(engine, **fields):
    settings = Settings(port=0, **fields)
    with listen(settings) as listener:
        app = create_app(engine, settings.lora_dir, settings)
        server = DrainingServer(app, engine, settings.drain_seconds, settings)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            served = Server(f"http://127.0.0.1:{listener.getsockname()[1]}", engine)
            served.uvicorn = server
            yield served
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def serve_in_process(log, *arguments, env=None):
    with log.open("w") as output:
        command = [*COMMAND, "serve", *map(str, arguments), "--port", "0"]
        process = subprocess.Popen(command, stderr=output, env=env)

    def address():
        assert process.poll() is None, log.read_text()
        return re.search(r"Serving at (http://\S+)/v1", log.read_text())

    try:
        wait_until(address, 600)
        server = Server(address()[1])
        server.process = process
        yield server
    finally:
        process.terminate()
        process.wait(60)


def open_request(server, path="/v1/completions", **fields):
    """A long completion on a bare socket, which reads nothing unless it is told to."""
    body = json.dumps({"prompt": "hello", "max_tokens": 500, "ignore_eos": True} | fields)
    head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
    head += f"Authorization: Bearer {server.sdk.api_key}\r\n"
    connection = socket.create_connection(("127.0.0.1", server.http.base_url.port), timeout=60)
    connection.sendall(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
    return connection


def read_reply(connection):
    reply = HTTPResponse(connection)
    reply.begin()
    return reply.status, reply.read().decode()
