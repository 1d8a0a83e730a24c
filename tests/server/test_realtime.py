"""What holds for POSTs holds for live sessions: keys, origins, limits, logs and draining."""

import asyncio
import base64
import json
import logging
import socket as sockets
import threading
import time
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.frames import Frame, Opcode

from npu_engine import Engine, GenerationError, ModelConfig, OverloadedError
from npu_engine.pipelines.decoding.worker import DecodeWorker
from npu_engine.pipelines.transcribe.waveform_runner import WaveformRunner
from npu_server.http.logs import Formatter
from tests.support.encoders import save_wav2vec2
from tests.support.live import COMPLETED, bare_session, live_session
from tests.support.servers import open_request, serve_in_thread, wait_until
from tests.support.sound import bare, silence, voice

TURN = np.concatenate([voice(1), silence(1)])


@pytest.fixture(scope="module")
def engine(tiny, tmp_path_factory):
    ctc = ModelConfig(save_wav2vec2(tmp_path_factory.mktemp("ctc")), name="ctc")
    with Engine(ModelConfig(tiny, name="tiny"), ctc) as engine:
        yield engine


@pytest.fixture(scope="module")
def server(engine):
    with serve_in_thread(engine) as server:
        yield server


@pytest.fixture
def held(monkeypatch):
    """No pass of the speech model ends until this is set. Other models run meanwhile."""
    is_free, run = threading.Event(), WaveformRunner.run

    def run_when_free(self, items):
        while not is_free.wait(0.001):
            yield
        yield from run(self, items)

    monkeypatch.setattr(WaveformRunner, "run", run_when_free)
    yield is_free
    is_free.set()


def refusal(server, query="", **options):
    with pytest.raises(InvalidStatus) as raised, bare_session(server, query, **options):
        pass
    reply = raised.value.response
    assert reply.headers["x-request-id"]
    return reply.status_code, json.loads(reply.body)["error"]["message"]


def append(samples):
    audio = base64.b64encode(bare(samples)).decode()
    return json.dumps({"type": "input_audio_buffer.append", "audio": audio})


def until_closed(socket):
    """The events that are left, and the code with which the server closes."""
    events = []
    with suppress(ConnectionClosed):
        while True:
            events.append(json.loads(socket.recv(60)))
    return events, socket.close_code


def is_idle(server):
    gauges = ("realtime_sessions", "request_memory_bytes", "num_requests_running")
    return not any(map(server.metric, gauges))


def test_a_key_comes_in_a_header_or_as_a_browsers_subprotocol(engine):
    with serve_in_thread(engine, api_key=["a/b=", "second"]) as server:
        assert refusal(server)[0] == 401
        assert refusal(server, subprotocols=["openai-insecure-api-key.wrong"])[0] == 401
        offered = ["realtime", "openai-insecure-api-key.a%2Fb%3D"]
        with bare_session(server, subprotocols=offered) as socket:
            assert socket.subprotocol == "realtime"
        server.use_key("second")
        with live_session(server) as live:
            assert live.created.session.type == "transcription"


def test_only_the_consoles_origin_and_the_allowed_ones_connect(engine):
    with serve_in_thread(engine, allowed_origins=["https://app.example"]) as server:
        for origin in ("https://evil.example", "null", "http://127.0.0.1:1"):
            status, message = refusal(server, origin=origin)
            assert (status, "--allowed-origins" in message) == (403, True)
        proxied = {"additional_headers": {"x-forwarded-host": "npu.example"}}
        with (
            bare_session(server, origin=server.url),
            bare_session(server, origin="https://app.example"),
            bare_session(server, origin="https://npu.example", **proxied),
        ):
            assert server.metric("realtime_sessions") == 3


def test_a_wrong_model_or_a_plain_request_is_refused_with_its_cause(server):
    assert refusal(server, "?model=nobody")[0] == 404
    assert refusal(server, "?model=tiny")[0] == 400
    assert server.http.get("/v1/realtime").status_code == 426
    upgrade = {"connection": "upgrade", "upgrade": "websocket"}
    assert "Add /v1" in server.http.get("/realtime", headers=upgrade).text
    assert server.http.get("/v1/models", headers=upgrade).status_code == 200


def test_a_session_opens_while_its_model_loads_and_loses_nothing(tmp_path, loads):
    loads.gate.clear()
    with (
        Engine(ModelConfig(save_wav2vec2(tmp_path), name="ctc", lazy=True)) as engine,
        serve_in_thread(engine) as server,
        live_session(server) as live,
    ):
        live.say(TURN)
        live.until("input_audio_buffer.committed")
        assert loads.begun == ["ctc"]
        loads.gate.set()
        assert live.until(COMPLETED).transcript


def updating(**audio_input):
    return {"type": "session.update", "session": {"audio": {"input": audio_input}}}


BAD_EVENTS = [
    ("{", "JSON object"),
    ("[]", "JSON object"),
    (b"\x00\xff\x81", "JSON object"),
    ("[" * 200 + "]" * 200, "nested"),
    ({"type": "response.create"}, "takes session.update"),
    ({"type": ["\ud800"]}, "takes session.update"),
    ({"type": "input_audio_buffer.clear", "event_id": 5}, "event_id"),
    *(({"type": "input_audio_buffer.append", "audio": bad}, "base64") for bad in (None, "é", "a")),
    ({"type": "session.update"}, "session"),
    ({"type": "session.update", "session": {"type": "realtime"}}, "'transcription'"),
    ({"type": "session.update", "session": {"include": ["x"]}}, "include is not supported"),
    (updating(format={"type": "audio/pcm", "rate": 16000}), "is 24000"),
    ({"type": "session.update", "session": {"turn_detection": None}}, "audio.input.turn_detection"),
    ({"type": "session.update", "session": {"input_audio_format": "g711_ulaw"}}, "input.format"),
    ({"type": "session.update", "session": {"audio": {"format": {}}}}, "audio.format"),
    (updating(format={"type": "audio/opus"}), "audio/pcmu"),
    (updating(noise_reduction={"type": "near_field"}), "noise_reduction is not supported"),
    (updating(turn_detection={"type": "semantic_vad"}), "server_vad"),
    (updating(turn_detection={"threshold": float("nan")}), "threshold must be"),
    (updating(turn_detection={"silence_duration_ms": 10**30}), "silence_duration_ms must be"),
    (updating(transcription={"model": "nobody"}), "nobody"),
    (updating(transcription={"language": "klingon"}), "unknown"),
    (updating(transcription={"languages": ["en", "de"]}), "at most 1"),
    (updating(transcription={"prompt": "Hello"}), "takes no prompt"),
]


def test_a_bad_event_gets_its_cause_and_changes_nothing(server):
    with bare_session(server) as socket:
        socket.send(json.dumps(updating()))
        before = json.loads(socket.recv())["session"]
        for event, cause in BAD_EVENTS:
            socket.send(json.dumps(event) if isinstance(event, dict) else event)
            error = json.loads(socket.recv())["error"]
            assert (error["type"], cause in error["message"]) == ("invalid_request_error", True), (
                error
            )
        socket.send(json.dumps(updating()))
        assert json.loads(socket.recv())["session"] == before


def test_text_that_is_not_utf8_closes_its_session_with_no_traceback(server, caplog):
    with bare_session(server) as socket:
        socket.send(b"\xff\xfe", text=True)
        assert until_closed(socket) == ([], 1007)
    assert "Traceback" not in caplog.text


def test_an_update_keeps_what_it_leaves_out(server):
    with live_session(server, turn_detection={"type": "server_vad", "threshold": 0.7}) as live:
        given = live.update(format={"type": "audio/pcmu"}).session.audio.input
        assert (given.format.type, given.turn_detection.threshold) == ("audio/pcmu", 0.7)
        assert live.update(turn_detection=None).session.audio.input.turn_detection is None
        assert live.update().session.audio.input.turn_detection is None


def test_a_session_is_logged_once_and_its_turns_are_counted(engine, caplog):
    caplog.set_level(logging.INFO, "npu_server")
    caplog.handler.setFormatter(Formatter(as_text=False))
    with serve_in_thread(engine) as server:
        server.sdk = server.sdk.with_options(default_headers={"x-request-id": "mine"})
        with live_session(server) as live:
            live.say(np.tile(TURN, 2))
            seconds = sum(live.until(COMPLETED).usage.seconds for _ in range(2))
        wait_until(lambda: is_idle(server))
        assert server.metric("http_requests_total", route="/v1/realtime", status="101") == 1
        assert server.metric("request_success_total", model_name="ctc") == 2
        assert server.metric("audio_seconds_total") == pytest.approx(seconds)
    (line,) = (json.loads(each) for each in caplog.text.splitlines() if '"mine"' in each)
    expected = {"route": "/v1/realtime", "status": 101, "model": "ctc", "audio_seconds": 4.0}
    assert expected.items() <= line.items()


@pytest.mark.parametrize("limit", ["max_open_requests", "max_connections"])
def test_a_session_takes_a_place_and_gives_it_back(engine, limit):
    def can_connect():
        with open_socket(server) as raw:
            return raw.recv(12) == b"HTTP/1.1 101"

    with serve_in_thread(engine, **{limit: 2}) as server:
        with bare_session(server), bare_session(server), open_socket(server) as third:
            assert third.recv(12) == b"HTTP/1.1 429"
        for _ in range(4):
            wait_until(can_connect)


@pytest.mark.parametrize(
    ("limits", "seconds", "cause"),
    [
        ({"max_audio_seconds": 3}, 9, "at most 3 seconds of audio"),
        ({"request_timeout": 2}, 1, "lasts at most 2 seconds"),
    ],
)
def test_at_a_limit_the_open_turn_is_completed_first(engine, limits, seconds, cause):
    with serve_in_thread(engine, **limits) as server, bare_session(server) as socket:
        socket.send(append(voice(seconds)))
        (*_, done, last), closed_with = until_closed(socket)
    assert (done["type"], last["error"]["code"]) == (COMPLETED, "session_expired")
    assert (cause in last["error"]["message"], closed_with) == (True, 1008)


def test_a_message_past_a_limit_closes_its_session_alone(engine):
    with serve_in_thread(engine, max_body_mib=0.2, max_json_values=50) as server:
        with live_session(server) as other:
            for message in (append(voice(5)), json.dumps([0] * 60), iter([""] * 70_000)):
                with bare_session(server) as socket:
                    with suppress(ConnectionClosed):
                        socket.send(message)
                    # A close with unread data may reach the client as a reset.
                    assert until_closed(socket)[1] in (1009, 1006)
            other.say(TURN)
            other.until(COMPLETED)
        wait_until(lambda: is_idle(server))


def test_half_a_message_counts_as_memory(engine):
    half = b"\x81\xff" + (8 << 20).to_bytes(8) + bytes(4 + (5 << 20))
    with (
        serve_in_thread(engine, max_request_memory_mib=8) as server,
        bare_session(server) as first,
        bare_session(server) as second,
    ):
        first.socket.sendall(half)
        wait_until(lambda: server.metric("request_memory_bytes") >= 5 << 20)
        with suppress(OSError):
            second.socket.sendall(half)
        assert until_closed(second)[1] in (1013, 1006)
        first.socket.close()


def test_a_fast_sender_is_held_back_and_loses_nothing(engine, held):
    turns, message = 200, append(TURN)

    async def send_and_read():
        async with connect(f"{server.url.replace('http', 'ws')}/v1/realtime", proxy=None) as socket:
            sending = asyncio.create_task(send_all(socket))
            kinds = []
            with suppress(TimeoutError):
                while True:
                    kinds.append(json.loads(await asyncio.wait_for(socket.recv(), 3))["type"])
            assert (kinds.count("input_audio_buffer.committed"), sending.done()) == (3, False)
            assert server.metric("request_memory_bytes") < 4 << 20
            held.set()
            while kinds.count(COMPLETED) < turns:
                kinds.append(json.loads(await socket.recv())["type"])
            await sending

    async def send_all(socket):
        for _ in range(turns):
            await socket.send(message)

    with serve_in_thread(engine) as server:
        asyncio.run(send_and_read())


@pytest.mark.parametrize(
    "frame",
    [b"\x81\x82\0\0\0\0{}", b"\x89\xfd" + bytes(4 + 125), b""],
    ids=["bad events", "pings", "nothing"],
)
def test_a_client_that_never_reads_is_dropped(engine, frame):
    with serve_in_thread(engine, stall_timeout=1) as server, open_socket(server) as raw:
        wait_until(lambda: server.metric("realtime_sessions") == 1)
        with suppress(OSError):
            while frame:
                raw.sendall(frame * 1000)
        wait_until(lambda: is_idle(server))


def open_socket(server):
    raw = sockets.create_connection(("127.0.0.1", server.http.base_url.port), timeout=60)
    head = "GET /v1/realtime HTTP/1.1\r\nHost: x\r\nUpgrade: websocket\r\nConnection: upgrade\r\n"
    raw.sendall(
        f"{head}Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: {'A' * 22}==\r\n\r\n".encode()
    )
    return raw


def test_a_silent_client_that_answers_pings_stays(engine):
    with serve_in_thread(engine, stall_timeout=0.5) as server, bare_session(server) as socket:
        with pytest.raises(TimeoutError):
            socket.recv(2)
        assert server.metric("realtime_sessions") == 1


def test_a_client_that_speaks_and_reads_only_later_stays(engine):
    with serve_in_thread(engine, stall_timeout=0.5) as server, open_socket(server) as raw:
        wait_until(lambda: server.metric("realtime_sessions") == 1)
        for _ in range(100):
            raw.sendall(Frame(Opcode.TEXT, append(silence(0.02)).encode()).serialize(mask=True))
            time.sleep(0.02)
        assert server.metric("realtime_sessions") == 1


def test_a_client_that_leaves_frees_the_engine(server, held):
    with live_session(server) as live:
        live.say(TURN)
        live.until("input_audio_buffer.committed")
        wait_until(lambda: server.metric("num_requests_running") == 1)
    wait_until(lambda: is_idle(server))


def test_partial_passes_give_way_to_chat_and_final_ones_do_not(engine, held, monkeypatch):
    def endless_step(_, before_running):
        before_running()
        time.sleep(0.001)
        return []

    def partials(outcome):
        return server.metric("realtime_partial_passes_total", outcome=outcome)

    with serve_in_thread(engine) as server, live_session(server, turn_detection=None) as live:
        live.say(voice(1.1))
        wait_until(lambda: server.metric("num_requests_running", model_name="ctc") == 1)
        monkeypatch.setattr(DecodeWorker, "step", endless_step)
        with open_request(server):
            wait_until(lambda: partials("gave_way") == 1)
            held.set()
            live.say(voice(1.1))
            wait_until(lambda: partials("gave_way") == 2)
            live.buffer.commit()
            live.until(COMPLETED)
            assert server.metric("num_requests_waiting", model_name="tiny") == 1
        wait_until(lambda: server.metric("num_requests_waiting") == 0)
        live.say(voice(1.1))
        wait_until(lambda: partials("finished") == 1)
        assert server.metric("request_success_total", model_name="ctc") == 1


def test_a_turn_waits_out_a_full_queue(server, monkeypatch):
    submit, refusals = server.engine.submit, [OverloadedError("The queue is full.")]

    def refuse_once(jobs, listener):
        if refusals and not jobs[0].gives_way:
            raise refusals.pop()
        submit(jobs, listener)

    monkeypatch.setattr(server.engine, "submit", refuse_once)
    with live_session(server) as live:
        live.say(TURN)
        live.until(COMPLETED)
    assert not refusals


def test_a_turn_that_fails_says_so_and_the_next_is_heard(server, monkeypatch):
    def fail(*_):
        yield
        raise GenerationError("The weights are damaged.")

    with live_session(server) as live:
        with monkeypatch.context() as patch:
            patch.setattr(WaveformRunner, "run", fail)
            live.say(TURN)
            failed = live.until("conversation.item.input_audio_transcription.failed")
        assert failed.error.message == "The weights are damaged."
        assert failed.item_id == live.seen("committed")[0].item_id
        live.say(TURN)
        assert live.until(COMPLETED).item_id != failed.item_id


def test_draining_completes_what_was_said_and_then_closes(engine):
    with ExitStack() as sessions:
        with serve_in_thread(engine) as server:
            speaking, quiet = (sessions.enter_context(bare_session(server)) for _ in range(2))
            speaking.send(append(voice(2)))
            assert json.loads(speaking.recv())["type"] == "input_audio_buffer.speech_started"
        (*_, done, last), code = until_closed(speaking)
        assert (done["type"], last["error"]["code"], code) == (COMPLETED, "engine_stopped", 1012)
        assert done["usage"]["seconds"] == pytest.approx(2, abs=0.1)
        assert until_closed(quiet)[1] == 1012
