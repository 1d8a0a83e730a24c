"""Limits that hold before a connection has a request."""

import json
import resource
import socket
from contextlib import ExitStack

import pytest

from npu_server.http.connections import MAX_HEAD_BYTES, raise_descriptor_limit
from npu_server.settings import Limits
from tests.support.servers import open_request, read_reply, serve_in_thread, wait_until

HEALTH = b"GET /health HTTP/1.1\r\nHost: x\r\n"


def connect(server):
    return socket.create_connection(("127.0.0.1", server.http.base_url.port), 60)


def head_of(size):
    start, end = HEALTH + b"X-Padding: ", b"\r\n\r\n"
    return start + b"a" * (size - len(start) - len(end)) + end


@pytest.mark.parametrize(
    "head",
    [
        head_of(MAX_HEAD_BYTES + 1),
        head_of(8 << 20),
        HEALTH + b"A: b\r\n" * 20_000 + b"\r\n",
        b"GET /" + b"a" * MAX_HEAD_BYTES,
    ],
    ids=["just over", "huge", "many", "path"],
)
def test_a_head_past_its_limit_is_a_431(server, head):
    with connect(server) as connection:
        connection.sendall(head)
        status, body = read_reply(connection)
    assert status == 431
    assert "64 KiB" in json.loads(body)["error"]["message"]


def test_each_request_of_a_connection_may_have_a_whole_head(server):
    with connect(server) as connection:
        for _ in range(3):
            connection.sendall(head_of(MAX_HEAD_BYTES))
            assert read_reply(connection)[0] == 200


def test_endless_trailers_end_the_connection(server):
    head = b"POST /tokenize HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n"

    def send_them(connection):
        connection.sendall(head + b"1\r\n{\r\n0\r\nX: ")
        for _ in range(1000):
            connection.sendall(b"a" * 100_000)

    with connect(server) as connection, pytest.raises(ConnectionError):
        send_them(connection)


@pytest.mark.parametrize("sent", [b"", HEALTH])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_head_that_never_comes(engine, sent, is_first, caplog):
    with serve_in_thread(engine, header_timeout=1) as server, connect(server) as connection:
        if not is_first:
            connection.sendall(HEALTH + b"\r\n")
            assert read_reply(connection)[0] == 200
        connection.sendall(sent)
        assert connection.recv(1) == b""
    assert ("--header-timeout" in caplog.text) == is_first


def test_the_header_timeout_spares_a_request_that_is_running(gated):
    server = gated(header_timeout=1)
    with open_request(server, max_tokens=3) as running, connect(server) as silent:
        assert server.entered.wait(60)
        assert silent.recv(1) == b""
        server.gate.release(3)
        assert read_reply(running)[0] == 200


def test_silent_connections_give_way_to_new_ones(gated, caplog):
    server = gated(max_connections=4, header_timeout=600)
    with ExitStack() as stack:
        running = stack.enter_context(open_request(server, max_tokens=3))
        assert server.entered.wait(60)
        silent = [stack.enter_context(connect(server)) for _ in range(20)]
        assert server.http.get("/health").status_code == 200
        assert [each.recv(1) for each in silent[:18]] == [b""] * 18
        server.gate.release(3)
        assert read_reply(running)[0] == 200
    assert caplog.text.count("4 connections are open") == 1


def test_a_connection_is_refused_only_if_all_the_others_have_requests(gated):
    server = gated(max_connections=1)
    with open_request(server), ExitStack() as stack:
        assert server.entered.wait(60)
        refused = [stack.enter_context(connect(server)) for _ in range(100)]
        assert [read_reply(each)[0] for each in refused] == [429] * 100
        assert server.http.get("/health").status_code == 429
    wait_until(lambda: server.http.get("/health").status_code == 200)


@pytest.mark.parametrize(("hard", "raised"), [(1 << 20, 8192), (6000, 6000), (1024, 1024)])
def test_the_descriptor_limit_is_raised(monkeypatch, caplog, hard, raised):
    limits = {resource.RLIMIT_NOFILE: (1024, hard)}
    monkeypatch.setattr(resource, "getrlimit", limits.get)
    monkeypatch.setattr(resource, "setrlimit", limits.__setitem__)
    raise_descriptor_limit(Limits())
    assert limits[resource.RLIMIT_NOFILE] == (raised, hard)
    assert ("only 768 connections" in caplog.text) == (hard == 1024)
