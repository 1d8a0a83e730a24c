import numpy as np
import pytest
from playwright.sync_api import expect

from tests.console.watched import MARKUP
from tests.support.sound import encode, silence, voice


def upload(page, data):
    file = {"name": "talk.wav", "mimeType": "audio/wav", "buffer": data}
    page.get_by_label("Recording").set_input_files(file)
    with page.expect_response("**/v1/audio/transcriptions") as reply:
        page.get_by_role("button", name="Transcribe").click()
    return reply.value.json()


def test_segments_have_times_and_seek_the_player(page):
    page.get_by_label("Language").fill("de")
    transcript = upload(page, encode(np.concatenate([voice(2), silence(8), voice(2, seed=1)])))
    segments = transcript["segments"]
    rows = page.get_by_label("Segments").get_by_role("button")
    expect(rows).to_have_count(len(segments))
    expect(page.locator("#audio-status")).to_contain_text("german · 0:12.0 of audio")
    assert rows.locator(".text").all_text_contents() == [each["text"].strip() for each in segments]
    assert segments[-1]["start"] > 9

    # Playing would move the position before it is read.
    player = page.get_by_label("Player")
    player.evaluate("player => player.playbackRate = 0")
    rows.last.press("Enter")
    expect(rows.last).to_have_attribute("aria-current", "true")
    expect(player).to_have_js_property("paused", False)
    position = player.evaluate("player => player.currentTime")
    assert position == pytest.approx(segments[-1]["start"], abs=0.01)


def test_a_segment_is_text_and_its_times_carry_over_to_minutes(page):
    segment = {"start": 59.96, "end": 3725.5, "text": MARKUP}
    transcript = {"language": MARKUP, "duration": 3726, "segments": [segment]}
    page.route("**/v1/audio/transcriptions", lambda route: route.fulfill(json=transcript))
    upload(page, encode(silence(1)))
    shown = page.get_by_label("Segments").locator("span")
    expect(shown).to_have_text(["1:00.0 \N{EN DASH} 62:05.5", MARKUP])
    expect(page.locator("main img")).to_have_count(0)


def test_a_bad_file_and_then_a_silent_one(page, watched):
    watched.failures_are_expected = True
    reply = upload(page, b"This is no recording.")
    expect(page.locator("#audio-error")).to_have_text(reply["error"]["message"])
    upload(page, encode(silence(1)))
    expect(page.locator("#audio-status")).to_contain_text("no speech found")
    expect(page.locator("#audio-error")).to_be_empty()
