"""Live sessions with real models, through the openai SDK."""

import re
from concurrent.futures import ThreadPoolExecutor

import jiwer
import numpy as np
import pytest
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter

from npu_engine import Engine, InvalidRequestError, ModelConfig
from tests.support.live import COMPLETED, DELTA, live_session
from tests.support.servers import serve_in_thread, wait_until
from tests.support.sound import RATE, SAID, clip, silence

WHISPER, CTC = "openai/whisper-base", "facebook/wav2vec2-base-960h"


@pytest.fixture(scope="module")
def server():
    with Engine(ModelConfig(WHISPER), ModelConfig(CTC)) as e, serve_in_thread(e) as server:
        yield server


def words(text):
    return " ".join(re.sub(r"[^\w ]", "", text.lower()).split())


def talk(*names, pause=1.0):
    return np.concatenate([part for name in names for part in (clip(name), silence(pause))])


def test_each_turn_has_openais_events_in_order(server):
    with live_session(server) as live:
        live.say(talk("train", "apples"))
        done = [live.until(COMPLETED) for _ in SAID]
    assert [words(each.transcript) for each in done] == list(map(words, SAID.values()))
    assert live.created.session.audio.input.transcription.model == WHISPER
    for event in (live.created, *live.events):
        TypeAdapter(RealtimeServerEvent).validate_python(event.to_dict())
    for item in done:
        own = [e for e in live.events if item.item_id in (getattr(e, "item_id", None) or e.item.id)]
        kinds = [each.type.rpartition(".")[2] for each in own if each.type != DELTA]
        assert kinds == [
            "speech_started",
            "speech_stopped",
            "committed",
            "added",
            "done",
            "completed",
        ]
        assert "".join(each.delta for each in own if each.type == DELTA) == item.transcript
        start, stop = (e for e in own if "speech" in e.type)
        assert item.usage.seconds == pytest.approx(
            (stop.audio_end_ms - start.audio_start_ms) / 1000
        )
    assert [each.previous_item_id for each in live.seen("committed")] == [None, done[0].item_id]


@pytest.mark.parametrize("encoding", ["pcmu", "pcma"])
def test_telephone_sound(server, encoding):
    with live_session(server, format={"type": f"audio/{encoding}"}) as live:
        live.say(talk("apples"), encoding)
        assert words(live.until(COMPLETED).transcript) == words(SAID["apples"])


@pytest.mark.parametrize("model", [WHISPER, CTC])
def test_text_comes_while_a_long_turn_goes_on(server, model):
    def passes():
        return server.metric("realtime_partial_passes_total")

    names = ["train", "apples"] * 4
    with live_session(server, model, turn_detection=None) as live:
        for piece in np.array_split(talk(*names, pause=0.3), 14):
            before = passes()
            live.say(piece, piece=10**7)
            wait_until(lambda before=before: passes() > before)
        live.buffer.commit()
        done = live.until(COMPLETED)
    kinds = [each.type for each in live.events]
    early = "".join(e.delta for e in live.events[: kinds.index("input_audio_buffer.committed")])
    assert done.usage.seconds > 30
    assert len(early) > 0.7 * len(done.transcript)
    assert "".join(each.delta for each in live.seen(DELTA)) == done.transcript
    errors = jiwer.process_words(words(" ".join(map(SAID.get, names))), words(done.transcript))
    assert (errors.insertions, errors.deletions) == (0, 0)
    assert errors.wer < 0.03


def test_what_is_cleared_is_not_transcribed(server):
    with live_session(server, turn_detection=None) as live:
        live.say(clip("train")[:RATE])
        live.buffer.clear()
        live.until("input_audio_buffer.cleared")
        live.buffer.commit(event_id="mine")
        error = live.until("error").error
        assert (error.code, error.event_id) == ("input_audio_buffer_commit_empty", "mine")
        live.say(clip("apples"))
        live.buffer.commit()
        assert words(live.until(COMPLETED).transcript) == words(SAID["apples"])
        live.say(silence(1))
        live.buffer.commit()
        assert live.until(COMPLETED).transcript == ""
    assert not live.seen("speech_started")


def test_the_language_and_the_model_may_change_between_turns(server):
    with live_session(
        server, turn_detection={"type": "server_vad", "silence_duration_ms": 900}
    ) as live:

        def hear(name, **transcription):
            live.update(transcription=transcription)
            live.say(talk(name, pause=1.5))
            return live.until(COMPLETED).transcript

        assert "casa" in hear("spanish")
        assert re.search("[\u0400-\u04ff]", hear("apples", language="ru", beam_size=3))  # Cyrillic.
        assert hear("train", model=CTC, language=None, beam_size=None).isupper()


def test_sessions_at_once_hear_their_own(server):
    def hear(name):
        with live_session(server) as live:
            live.say(talk(name))
            return words(live.until(COMPLETED).transcript)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(hear, [*SAID, *SAID])) == [*map(words, SAID.values())] * 2


def test_the_engine_takes_samples(server):
    assert words(server.engine.transcribe(clip("train")).text) == words(SAID["train"])
    for bad in (np.zeros((2, 9), "f4"), np.zeros(9, "i2"), np.full(9, np.nan), np.zeros(0)):
        with pytest.raises(InvalidRequestError, match="one row of floats"):
            server.engine.transcribe(bad)
