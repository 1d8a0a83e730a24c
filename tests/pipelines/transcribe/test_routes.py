"""Real models, through the openai SDK."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import jiwer
import numpy as np
import openai
import pytest
from transformers import pipeline

from npu_engine import Engine
from npu_engine.pipelines.transcribe import attempt
from tests.support.servers import serve_in_process, wait_until
from tests.support.sound import (
    CLIPS,
    RATE,
    SAID,
    clip,
    encode,
    music,
    noise,
    recording,
    ringing,
    silence,
)

WHISPER, CTC = "openai/whisper-base", "facebook/wav2vec2-base-960h"
TRAIN = (CLIPS / "train.opus").read_bytes()


@pytest.fixture(scope="module")
def server(tiny, tmp_path_factory):
    log = tmp_path_factory.mktemp("speech") / "log"
    limits = ["--max-audio-megabytes", 20, "--max-audio-seconds", 600]
    with serve_in_process(log, tiny, WHISPER, CTC, *limits) as server:
        yield server
    assert "Traceback" not in log.read_text()


def transcribe(server, data=TRAIN, model="whisper-1", **options):
    return server.sdk.audio.transcriptions.create(file=("wrong.txt", data), model=model, **options)


def words(text):
    return re.sub(r"[^\w ]", "", text.lower()).split()


@pytest.mark.parametrize("model", ["whisper-1", CTC])
def test_a_clip(server, model):
    assert words(transcribe(server, model=model).text) == words(SAID["train"])


def test_the_formats_agree(server):
    verbose = transcribe(server, response_format="verbose_json")
    assert (verbose.language, verbose.words) == ("english", None)
    assert verbose.duration == pytest.approx(len(clip("train")) / RATE, abs=0.02)
    (segment, *_) = verbose.segments
    assert (segment.id, segment.seek, segment.temperature) == (0, 0, 0)
    assert -1 < segment.avg_logprob < 0 < segment.no_speech_prob < 0.2
    assert transcribe(server, response_format="text") == verbose.text + "\n"
    span = rf"00:00:00(.)000 --> 00:00:0{segment.end:.3f}\n{re.escape(segment.text.strip())}\n\n"
    assert re.match(rf"1\n{span}", transcribe(server, response_format="srt"))[1] == ","
    assert re.match(rf"WEBVTT\n\n{span}", transcribe(server, response_format="vtt"))[1] == "."


def test_word_times_match_transformers(server):
    options = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
    ours = transcribe(server, **options)
    theirs = pipeline("automatic-speech-recognition", WHISPER)(
        clip("train"), return_timestamps="word", generate_kwargs={"num_beams": 1}
    )["chunks"]
    assert [word.word for word in ours.words] == [chunk["text"].strip() for chunk in theirs]
    times = np.array([(word.start, word.end) for word in ours.words])
    assert np.median(np.abs(times - [chunk["timestamp"] for chunk in theirs])) < 0.1


@pytest.mark.parametrize("model", [WHISPER, CTC])
def test_a_long_recording_loses_no_word_and_keeps_time(server, model):
    names, gaps = ["train", "apples"] * 7, [0.3, 0.1, 0.5, 0.2, 0.1, 0.4, 45] * 2
    parts = [p for name, gap in zip(names, gaps, strict=True) for p in (clip(name), silence(gap))]
    data = encode(np.concatenate(parts), "webm", "libopus", live="1")
    options = {"response_format": "verbose_json", "timestamp_granularities": ["word"]}
    whole = transcribe(server, data, model, **options)
    said = " ".join(words(" ".join(SAID[name] for name in names)))
    errors = jiwer.process_words(said, " ".join(words(whole.text)))
    assert (errors.insertions, errors.deletions) == (0, 0)
    assert errors.wer < 0.03
    assert [word.word for word in whole.words] == whole.text.split()
    ends = np.cumsum([len(part) for part in parts])[::2] / RATE
    last_words = np.cumsum([len(words(SAID[name])) for name in names]) - 1
    assert np.abs([whole.words[index].start for index in last_words] - (ends - 0.5)).max() < 0.5

    *deltas, done = transcribe(server, data, model, stream=True)
    assert {event.type for event in deltas} == {"transcript.text.delta"}
    assert done.type == "transcript.text.done"
    assert "".join(event.delta for event in deltas) == done.text == whole.text

    verbose = {"response_format": "verbose_json", "timestamp_granularities": ["word"]}
    *deltas, done = transcribe(server, data, model, stream=True, **verbose)
    assert [event.segment for event in deltas] == [each.to_dict() for each in whole.segments]
    assert [w for event in deltas for w in event.words] == [each.to_dict() for each in whole.words]
    assert (done.language, done.duration) == (whole.language, whole.duration)


def test_uploads_at_once_give_what_they_do_alone(server):
    files = [(CLIPS / f"{name}.opus").read_bytes() for name in ("train", "apples", "spanish")]

    def verbose(data):
        return transcribe(server, data, response_format="verbose_json")

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(verbose, files * 2)) == list(map(verbose, files)) * 2


def test_beams_give_the_words_and_their_times_alone_and_at_once(server):
    options = {"response_format": "verbose_json", "timestamp_granularities": ["word"]}
    files = [
        encode(clip(n) + noise(len(clip(n)) / RATE, level)) for level in (0, 0.1) for n in SAID
    ]

    def heard(data, beams=5):
        return transcribe(server, data, extra_body={"beam_size": beams}, prompt="Well.", **options)

    searched, greedy = list(map(heard, files)), [heard(data, 1) for data in files]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(heard, files)) == searched
    for ours, theirs, said in zip(searched, greedy, SAID.values(), strict=False):
        assert words(ours.text) == words(said)
        starts = [[word.start for word in each.words] for each in (ours, theirs)]
        assert starts[0] == pytest.approx(starts[1], abs=0.2)
    # In noise, beams find likelier text.
    scores = [sum(each.segments[0].avg_logprob for each in side) for side in (searched, greedy)]
    assert scores[0] > scores[1] + 0.01


def test_languages(server):
    spanish = (CLIPS / "spanish.opus").read_bytes()
    detected = transcribe(server, spanish, response_format="verbose_json", prompt="Hello there.")
    assert detected.language == "spanish"
    assert "casa" in transcribe(server, spanish, language="es-MX").text
    assert "Good morning" in server.sdk.audio.translations.create(file=spanish, model=WHISPER).text


def timed(server, *parts, **options):
    data = encode(np.concatenate(parts))
    return transcribe(server, data, response_format="verbose_json", **options)


@pytest.mark.parametrize("lead", [ringing(30), music(35)], ids=["ringing", "music"])
def test_what_comes_before_the_speech_gives_no_words_and_no_language(server, lead):
    heard = timed(server, lead, clip("spanish"), language="auto")
    assert heard.language == "spanish"
    assert "casa" in heard.text
    assert heard.segments[0].start == pytest.approx(len(lead) / RATE, abs=0.3)


@pytest.mark.parametrize("pause", [0.6, 19])
def test_multilingual_gives_each_speaker_in_their_language(server, pause):
    parts = clip("train"), silence(pause), clip("spanish")
    heard = timed(server, *parts, extra_body={"multilingual": True})
    texts = dict.fromkeys(("english", "spanish"), "")
    for segment in heard.segments:
        texts[segment.language] += segment.text
    assert words(texts["english"]) == words(SAID["train"])
    assert "casa" in texts["spanish"]


def test_a_segment_starts_with_its_speech(server):
    heard = timed(server, silence(5), clip("apples"), silence(3), clip("train"))
    second = 8 + len(clip("apples")) / RATE
    assert [each.start for each in heard.segments[:2]] == pytest.approx([5, second], abs=0.3)


def test_speech_that_the_model_skips_is_decoded_again_in_its_place(monkeypatch):
    """Whisper skips speakers by chance, so here its first pass is made to."""
    fill_gaps, passes = attempt.fill_gaps, []

    def skipping(window, segments):
        passes.append(window)
        kept = [s for s in segments if len(passes) > 1 or "train" not in s.text]
        return fill_gaps(window, kept)

    monkeypatch.setattr(attempt, "fill_gaps", skipping)
    names = ["apples", "train", "apples"]
    parts = [part for name in names for part in (clip(name), silence(0.5))]
    with Engine(WHISPER) as engine:
        heard = engine.transcribe(recording(*parts))
    assert words(heard.text) == words(" ".join(SAID[name] for name in names))
    assert len(passes) == 2


def test_quiet_speech_and_half_a_second_are_heard(server):
    apples = clip("apples")
    quiet = apples / apples.std() * 10 ** (-70 / 20)
    assert words(transcribe(server, encode(quiet)).text) == words(SAID["apples"])
    assert words(transcribe(server, encode(apples[: RATE // 2])).text)[0] == "please"


def test_hotwords_set_a_spelling(server):
    apples = (CLIPS / "apples.opus").read_bytes()
    for hotwords in ("GreenApples, KitchenWindow", ["GreenApples", "KitchenWindow"]):
        text = transcribe(server, apples, extra_body={"hotwords": hotwords}).text
        assert {"GreenApples", "KitchenWindow."} <= set(text.split())


def test_a_transcription_cannot_be_asked_for_another_language(server):
    with pytest.raises(openai.BadRequestError, match="audio/translations"):
        transcribe(server, encode(clip("apples")), extra_body={"to_language": "en"})


def test_a_prompt_sets_the_style(server):
    prompt = "unrelated words. " * 900 + "and so we wrote it all in lower case with no stops at all"
    assert transcribe(server, prompt=prompt).text != transcribe(server).text


@pytest.mark.parametrize("sound", [silence(40), noise(5, 0.003)], ids=["silence", "noise"])
def test_nothing_is_heard_in_nothing(server, sound):
    assert transcribe(server, encode(sound)).text == ""
    assert [event.text for event in transcribe(server, encode(sound), stream=True)] == [""]


@pytest.mark.parametrize(
    ("options", "param", "message"),
    [
        ({"data": b""}, "file", "empty"),
        ({"data": b"words" * 999, "stream": True}, "file", "cannot be decoded"),
        ({"data": encode(silence(700), "flac", "flac"), "stream": True}, "file", "600 seconds"),
        ({"language": "klingon"}, "language", "unknown"),
        ({"language": "en", "extra_body": {"multilingual": True}}, "multilingual", "leave out"),
        ({"extra_body": {"hotwords": "word " * 999}}, "hotwords", "at most 222 tokens"),
        ({"temperature": 3}, "temperature", "from 0 to 1"),
        ({"response_format": "diarized_json"}, "response_format", "verbose_json"),
        (
            {"response_format": "srt", "stream": True},
            "response_format",
            "json, text or verbose_json",
        ),
        ({"timestamp_granularities": ["word"]}, "timestamp_granularities", "verbose_json"),
        ({"include": ["logprobs"]}, "include[]", "not supported"),
        ({"extra_body": {"beam_size": 17}}, "beam_size", "from 1 to 16"),
        ({"extra_body": {"beam_size": 5}, "temperature": 0.5}, "temperature", "Beam search"),
        ({"extra_body": {"beam_size": 5}, "model": CTC}, "beam_size", "has no beams"),
        ({"extra_body": {"beam_size": 5, "patience": 2}}, "patience", "not supported"),
        ({"extra_body": {"num_beams": 5}}, "num_beams", "use beam_size"),
    ],
)
def test_bad_input(server, options, param, message):
    with pytest.raises(openai.BadRequestError, match=message) as caught:
        transcribe(server, **options)
    assert caught.value.param == param


def test_the_wrong_kind_of_model_is_told_the_right_ones(server, tiny):
    with pytest.raises(openai.BadRequestError, match=f"cannot transcribe; use {WHISPER}, {CTC}"):
        transcribe(server, model=str(tiny))
    with pytest.raises(openai.BadRequestError, match=f"cannot generate; use {tiny}"):
        server.sdk.completions.create(model=WHISPER, prompt="hi")


def test_too_large_an_upload(server):
    request = httpx.Request("POST", server.url, files={"file": bytes(21_000_000)})
    kind, body = {"content-type": request.headers["content-type"]}, request.read()
    for content in (body, iter([body])):  # With its length stated, and without.
        reply = server.http.post("/v1/audio/transcriptions", content=content, headers=kind)
        assert reply.status_code == 413
        assert "20 MB" in reply.json()["error"]["message"]


def test_metrics_and_a_client_that_leaves(server):
    def count(name, **labels):
        return server.metric(name, model_name=WHISPER, **labels)

    before = count("audio_seconds_total"), count("audio_real_time_factor_count")
    seconds = transcribe(server, response_format="verbose_json").duration
    after = count("audio_seconds_total"), count("audio_real_time_factor_count")
    assert np.subtract(after, before) == pytest.approx([seconds, 1])

    data = encode(np.tile(clip("train"), 100), "flac", "flac")
    request = httpx.Request("POST", server.url, files={"file": data})
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    with socket.create_connection(("127.0.0.1", request.url.port)) as client:
        client.sendall(f"POST /v1/audio/transcriptions HTTP/1.1\r\n{head}\r\n".encode())
        client.sendall(request.read())
        wait_until(lambda: count("num_requests_running"))
    wait_until(lambda: count("request_success_total", finished_reason="abort") == 1)
    wait_until(lambda: count("num_requests_running") == count("kv_cache_usage_perc") == 0)
    assert count("audio_seconds_total") == after[0]
