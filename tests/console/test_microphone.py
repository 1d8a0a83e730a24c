"""Dictation and captions, with Chromium's fake microphone and a real Whisper."""

import re

import pytest
from playwright.sync_api import expect

from npu_engine import Engine, ModelConfig
from tests.console.watched import answered, button, show
from tests.support.servers import serve_in_thread, wait_until

KEY = "k(e)y/="


@pytest.fixture(scope="module")
def engine(tiny):
    with Engine(ModelConfig(tiny, name="tiny"), ModelConfig("openai/whisper-base")) as engine:
        yield engine


@pytest.fixture
def server(engine):
    with serve_in_thread(engine, api_key=[KEY]) as server:
        yield server


@pytest.fixture
def page(watched, server):
    watched.failures_are_expected = True  # The first poll has no key.
    page = watched.page
    page.context.grant_permissions(["microphone"])
    # So that a test can tell whether the microphone was turned off.
    page.add_init_script("""{
        const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        navigator.mediaDevices.getUserMedia = async (asked) => (window.stream = await open(asked));
    }""")
    watched.open(server.url)
    page.locator("#key").fill(KEY)
    page.locator("#key").press("Enter")
    expect(page.locator("#connection")).to_have_text("Connected")
    return page


def expect_off(page, pressed, server=None):
    expect(pressed).to_have_attribute("aria-pressed", "false")
    assert not page.evaluate("window.stream?.active")
    if server:
        wait_until(lambda: server.metric("realtime_sessions") == 0)


def test_dictation_goes_on_from_what_was_typed_and_can_be_sent(page, server):
    message, dictate = page.get_by_label("Message"), button(page, "Dictate")
    message.fill("Note:")
    dictate.click()
    expect(dictate).to_have_attribute("aria-pressed", "true")
    expect(message).to_have_value(re.compile(r"^Note: The morning .* late\. Please .* window\.$"))
    dictate.click()
    expect_off(page, dictate, server)
    text = message.input_value()
    page.reload()
    expect(message).to_have_value(text)
    assert answered(page, text) == [text]


def test_stopping_in_mid_sentence_keeps_the_last_words(page, server):
    events = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda f: events.append(f)))
    button(page, "Dictate").click()
    wait_until(lambda: page.wait_for_timeout(10) or any("speech_started" in e for e in events))
    page.wait_for_timeout(1500)
    button(page, "Dictate").click()
    expect_off(page, button(page, "Dictate"), server)
    assert page.get_by_label("Message").input_value().startswith("The morning")


def test_captions_become_a_transcript_with_times(page, server):
    show(page, "Transcription")
    captions, rows = button(page, "Live captions"), page.get_by_label("Segments").locator(".text")
    captions.click()
    expect(page.locator("#caption")).to_contain_text("The morning")
    expect(button(page, "Transcribe")).to_be_disabled()
    expect(rows).to_have_text([re.compile("^The morning"), re.compile("^Please.*window")])
    captions.click()
    expect_off(page, captions, server)
    expect(button(page, "Transcribe")).to_be_enabled()
    page.reload()
    with page.expect_download() as download:
        button(page, "Save .srt").click()
    times = re.findall(r"00:00:(\d\d),(\d+)", download.value.path().read_text())
    first, first_end, second, second_end = (float(".".join(each)) for each in times)
    assert first + 3 < first_end < second < second_end - 3


def test_the_button_leaves_a_phone_room_to_write(page):
    page.set_viewport_size({"width": 380, "height": 700})
    expect(button(page, "Dictate")).to_be_in_viewport()
    assert page.get_by_label("Message").bounding_box()["width"] > 300


def test_a_refusal_is_shown_and_turns_the_microphone_off(page, server):
    show(page, "Transcription")
    page.get_by_label("Language").fill("klingon")
    button(page, "Live captions").click()
    expect(page.locator("#audio-error")).to_contain_text("'klingon' is unknown")
    expect_off(page, button(page, "Live captions"), server)


def test_a_server_that_stops_leaves_what_was_said(page, server):
    button(page, "Dictate").click()
    expect(page.get_by_label("Message")).to_have_value(re.compile("^The morning"))
    server.uvicorn.should_exit = True
    expect(page.locator("#dictation-error")).to_contain_text("The server is stopping")
    expect_off(page, button(page, "Dictate"))
    expect(page.get_by_label("Message")).to_have_value(re.compile("^The morning"))


def test_a_microphone_that_is_not_allowed_says_so(page):
    page.context.clear_permissions()
    page.context.grant_permissions([])
    button(page, "Dictate").click()
    expect(page.locator("#dictation-error")).to_contain_text("not allowed to use the microphone")
    expect_off(page, button(page, "Dictate"))
