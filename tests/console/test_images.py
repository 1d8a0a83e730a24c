import base64
import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.console.watched import answered, asking, button, expect_in_view, said, send, set_option
from tests.support.vision import data_url, picture

URLS = [data_url(picture(seed)) for seed in range(2)]
FILES = [base64.b64decode(url.partition(",")[2]) for url in URLS]
PARTS = [{"type": "image_url", "image_url": {"url": url}} for url in URLS]


@pytest.fixture(autouse=True)
def _with_eyes(page):
    choose(page, "eyes")
    set_option(page, "Max tokens", "2")


def choose(page, model):
    page.get_by_label("Model", exact=True).select_option(model)


def attach(page, data, name="a.png", kind="image/png"):
    file = {"name": name, "mimeType": kind, "buffer": data}
    page.get_by_label("Image", exact=True).set_input_files(file)


def attached(page):
    return button(page, "Remove image")


def test_an_image_goes_with_the_next_message_and_with_a_retry(page, watched):
    watched.failures_are_expected = True
    for count, data in enumerate(FILES, 1):
        attach(page, data)
        expect(attached(page)).to_have_count(count)
    attached(page).first.click()
    page.route("**/v1/chat/completions", lambda route: route.fulfill(status=502), times=1)
    failed, answer = send(page, "hello")
    assert said(failed) == [[PARTS[1], {"type": "text", "text": "hello"}]]
    expect(attached(page)).to_have_count(0)
    assert asking(page, button(answer, "Retry").click)[0] == failed
    expect(answer.locator(".note")).to_contain_text("first token")
    page.reload()
    expect(page.locator(".user img")).to_have_js_property("naturalWidth", 61)


@pytest.mark.parametrize("way", ["paste", "drop"])
def test_a_pasted_or_dropped_image_needs_no_text(page, way):
    page.get_by_label("Message").evaluate(
        """(field, [way, bytes]) => {
            const data = new DataTransfer();
            data.items.add(new File([new Uint8Array(bytes)], "a.png", { type: "image/png" }));
            const init = { clipboardData: data, dataTransfer: data, bubbles: true };
            field.dispatchEvent(new (way === "paste" ? ClipboardEvent : DragEvent)(way, init));
        }""",
        [way, list(FILES[0])],
    )
    expect(attached(page)).to_have_count(1)
    assert answered(page, "") == [[PARTS[0]]]


def test_a_text_model_loses_no_image_and_still_answers(page, script):
    attach(page, FILES[0])
    expect(attached(page)).to_have_count(1)
    answered(page, "what is it?")
    attach(page, FILES[1])
    choose(page, "tiny")
    expect_in_view(page.locator("#attach-note"), "tiny cannot see images")
    script("ok")
    history = answered(page, "go on")
    assert (history[0], history[-1]) == ("what is it?", "go on")
    expect_in_view(page.locator(".assistant .note").last, "did not see the images")
    page.reload()
    expect(attached(page)).to_have_count(1)
    choose(page, "eyes")
    expect(page.locator("#attach-note")).to_be_empty()
    button(page, "New chat").click()
    expect(attached(page)).to_have_count(0)


def test_a_file_that_is_no_image_is_refused_at_once(page):
    for data, name, why in ((b"text", "a.txt", "a.txt is not an image"), (b"", "b.png", "empty")):
        attach(page, data, name)
        expect_in_view(page.locator("#attach-error"), why)
    expect(attached(page)).to_have_count(0)
    button(page, "New chat").click()
    expect(page.locator("#attach-error")).to_be_empty()


def test_a_large_photo_is_made_smaller_and_stays_upright(page):
    photo = Image.fromarray(np.random.default_rng(0).integers(0, 255, (1000, 4096, 3), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was on its side.
    photo.save(file := io.BytesIO(), "JPEG", exif=exif)
    attach(page, file.getvalue(), "a.jpg", "image/jpeg")
    expect(attached(page)).to_have_count(1)
    url = answered(page, "")[0][0]["image_url"]["url"]
    assert Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size == (500, 2048)
