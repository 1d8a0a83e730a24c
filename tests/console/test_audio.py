import json

import numpy as np
import pytest
from playwright.sync_api import expect

from npu_engine import Transcription
from tests.console.watched import MARKUP, button, copied_by, expect_in_view, show
from tests.support.servers import wait_until
from tests.support.sound import encode, silence, voice

ROUTE = "**/v1/audio/transcriptions"
TALK = encode(np.concatenate([voice(2), silence(8), voice(2, seed=1)]))


@pytest.fixture(autouse=True)
def _in_its_pane(page, watched):
    watched.failures_are_expected = True
    show(page, "Transcription")


def choose(page, data):
    file = {"name": "talk.wav", "mimeType": "audio/wav", "buffer": data}
    page.get_by_label("Recording").set_input_files(file)


def upload(page, data):
    choose(page, data)
    button(page, "Transcribe").click()


def rows(page):
    return page.get_by_label("Segments").get_by_role("button")


def reply_with(page, *segments, is_whole=True):
    events = [{"type": "transcript.text.delta", "segment": each} for each in segments]
    events += [{"type": "transcript.text.done", "language": MARKUP, "duration": 3726}] * is_whole
    body = "".join(f"data: {json.dumps(each)}\n\n" for each in events)
    page.route(ROUTE, lambda route: route.fulfill(body=body), times=1)


def saved(page, suffix):
    with page.expect_download() as download:
        button(page, f"Save .{suffix}").click()
    assert download.value.suggested_filename == f"talk.{suffix}"
    return download.value.path().read_bytes().decode()


def test_a_transcript_is_the_servers_in_every_form_and_seeks_the_player(page, server):
    def servers(form):
        fields = {"language": "de", "response_format": form}
        return server.http.post("/v1/audio/transcriptions", files={"file": TALK}, data=fields)

    page.get_by_label("Language").fill("de")
    upload(page, TALK)
    expect(page.locator("#transcript-note")).to_contain_text("german · 0:12.0 of audio")
    segments = servers("verbose_json").json()["segments"]
    assert rows(page).locator(".text").all_text_contents() == [s["text"].strip() for s in segments]
    assert segments[-1]["start"] > 9
    for suffix, form in (("txt", "text"), ("srt", "srt"), ("vtt", "vtt")):
        assert saved(page, suffix) == servers(form).text

    # Playing would move the position before it is read.
    player = page.get_by_label("Player")
    player.evaluate("player => player.playbackRate = 0")
    rows(page).last.press("Enter")
    expect(rows(page).last).to_have_attribute("aria-current", "true")
    expect(player).to_have_js_property("paused", False)
    position = player.evaluate("player => player.currentTime")
    assert position == pytest.approx(segments[-1]["start"], abs=0.01)


def test_a_segment_is_text_and_says_why_it_cannot_be_played(page):
    reply_with(page, {"start": 59.96, "end": 3725.5, "text": MARKUP})
    upload(page, b"A format that only the server knows.")
    expect(rows(page).locator("span")).to_have_text(["1:00.0 \N{EN DASH} 62:05.5", MARKUP])
    expect(page.locator("main img")).to_have_count(0)
    assert copied_by(page, button(page, "Copy")) == MARKUP
    assert saved(page, "vtt").endswith(
        "00:00:59.960 --> 01:02:05.500\n&lt;" + MARKUP[1:-1] + "&gt;\n\n"
    )
    rows(page).click()
    expect_in_view(page.locator("#player-note"), "This browser cannot play talk.wav")
    page.reload()
    rows(page).click()
    expect_in_view(page.locator("#player-note"), "choose talk.wav again")


def test_text_and_progress_come_before_the_end_and_double_clicks_count_once(page, hold):
    choose(page, TALK)
    button(page, "Transcribe").dblclick(delay=50)
    expect(rows(page)).not_to_have_count(0)
    expect_in_view(page.locator("#audio-status"), "of 0:12.0")
    assert 0 < page.get_by_label("Progress").evaluate("bar => bar.value") < 0.5
    button(page, "Cancel").dblclick(delay=50)
    expect(page.locator("#transcript-note")).to_contain_text("incomplete")
    expect(page.locator("#audio-status")).to_have_text("Cancelled.")
    expect(button(page, "Transcribe")).to_be_visible()


@pytest.fixture
def hold(monkeypatch):
    """A transcription stops after its first segment, until it is aborted."""
    run = Transcription.run

    def run_one(job, children):
        yield next(run(job, children))
        wait_until(children.raise_if_aborted)

    monkeypatch.setattr(Transcription, "run", run_one)


def test_a_failure_keeps_the_old_transcript(page):
    reply_with(page, {"start": 0, "end": 1, "text": "old"})
    upload(page, b"This is no recording.")
    expect(page.locator("#transcript-note")).to_contain_text("of audio")
    button(page, "Transcribe").click()
    expect_in_view(page.locator("#audio-error"), "file")
    reply_with(page, {"start": 0, "end": 1, "text": "new"}, is_whole=False)
    button(page, "Transcribe").click()
    expect_in_view(page.locator("#audio-error"), "connection was lost")
    expect(rows(page).locator(".text")).to_have_text(["old"])
    upload(page, encode(silence(1)))
    expect(page.locator("#transcript-note")).to_contain_text("no speech found")
    expect(page.locator("#audio-error")).to_be_empty()


def test_each_failure_to_send_has_a_true_message(page, tmp_path):
    error = page.locator("#audio-error")
    (path := tmp_path / "talk.wav").write_bytes(TALK)
    page.get_by_label("Recording").set_input_files(path)
    page.context.set_offline(True)
    expect(page.locator("#connection")).to_contain_text("Not connected")
    button(page, "Transcribe").click()
    expect_in_view(error, "could not be reached")
    page.context.set_offline(False)
    expect_in_view(page.locator("#audio-status"), "The server is back")
    expect(error).to_be_empty()

    page.route(ROUTE, lambda route: route.abort("connectionreset"), times=1)
    button(page, "Transcribe").click()
    expect_in_view(error, "The connection broke")
    path.rename(tmp_path / "other.wav")
    button(page, "Transcribe").click()
    expect_in_view(error, "talk.wav was moved, renamed or changed")
