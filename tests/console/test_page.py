import pytest
from playwright.sync_api import expect

from npu_engine import Engine, ModelConfig
from tests.console.watched import answered, button, expect_in_view, send, set_option, show
from tests.support.servers import serve_in_thread


def test_the_key_is_asked_for_and_kept_only_in_the_tab(watched, tiny):
    page, watched.failures_are_expected = watched.page, True
    field = page.get_by_label("API key")
    with Engine(ModelConfig(tiny)) as engine, serve_in_thread(engine, api_key=["secret"]) as server:
        watched.open(server.url)
        expect(field).to_be_focused()
        expect(field).to_have_attribute("type", "password")
        field.fill("wrong")
        field.press("Enter")
        expect(page.get_by_text("The server refused that key.")).to_be_visible()
        field.fill("secret")
        field.press("Enter")
        expect(page.locator("#connection")).to_have_text("Connected")

        page.reload()
        expect(page.locator("#connection")).to_have_text("Connected")
        expect(page.get_by_label("Image", exact=True)).to_be_hidden()
        expect(field).to_be_hidden()
        set_option(page, "Max tokens", "3")
        _, answer = send(page, "hello")
        expect(answer.locator(".note")).to_contain_text("first token")
        assert "secret" not in str(page.context.storage_state(indexed_db=True))
        assert page.url == watched.url


def test_a_server_with_no_chat_model(speech_server, watched):
    watched.open(speech_server.url)
    page = watched.page
    expect(page.get_by_text("This server has no chat model.")).to_be_visible()
    expect(page.get_by_label("Message")).to_be_hidden()
    expect(page.get_by_label("Speech model")).to_have_value("ctc")
    show(page, "Embeddings")
    expect(page.get_by_text("This server has no embedding")).to_be_visible()
    show(page, "Models")
    expect(page.get_by_text("KV blocks")).to_be_hidden()


def test_a_server_that_goes_away_and_comes_back(page, watched, script):
    watched.failures_are_expected = True
    script("back again")
    page.get_by_label("Adapter").select_option("pirate")
    page.context.set_offline(True)
    expect(page.locator("#connection")).to_contain_text("Not connected")
    _, answer = send(page, "hello")
    expect_in_view(answer.get_by_role("alert"), "The server could not be reached.")
    page.context.set_offline(False)
    expect(page.locator("#connection")).to_have_text("Connected")
    body, answer = send(page, "hello")
    expect(answer.locator(".content")).to_have_text("back again")
    assert body["model"] == "pirate"


def test_under_a_path_prefix(watched, server, script):
    def strip_prefix(route):
        route.fulfill(response=route.fetch(url=route.request.url.replace("/prefix/", "/")))

    script("through a proxy")
    page = watched.page
    page.route("**/prefix/**", strip_prefix)
    watched.open(f"{server.url}/prefix")
    expect(page.locator("#connection")).to_have_text("Connected")
    _, answer = send(page, "hello")
    expect(answer.locator(".content")).to_have_text("through a proxy")
    watched.failures_are_expected = True  # With the proxy gone, a last poll may be a 404.
    page.unroute_all(behavior="ignoreErrors")


def test_the_chat_has_the_room(page):
    assert page.locator("#conversation").bounding_box()["width"] > 1000


FAULTS = """() => {
    const shown = (selector) =>
        [...document.querySelectorAll(selector)].filter((each) => each.checkVisibility());
    const box = (each) => each.getBoundingClientRect();
    const reaches = (a, b) => a.left + 1 < b.right && a.top + 1 < b.bottom;
    const cross = (a, b) => a !== b && reaches(box(a), box(b)) && reaches(box(b), box(a));
    const name = (each) => each.id || each.textContent;
    const controls = shown("button, select, input, textarea, nav a, .button");
    const labels = shown("label, dt, th, nav a");
    return {
        spilling: shown("html, section, .card, #conversation, label, dt, nav a, .primary")
            .filter((each) => each.scrollWidth > each.clientWidth).map(name),
        small: innerWidth > 768 ? [] : controls
            .filter((each) => Math.min(box(each).width, box(each).height) < 42).map(name),
        crossing: labels.filter((a) => labels.some((b) => cross(a, b))).map(name),
    };
}"""


@pytest.mark.parametrize(("width", "text_size"), [(320, 100), (375, 200), (800, 100), (1400, 100)])
def test_every_pane_fits_and_a_phones_controls_are_large(page, script, width, text_size):
    script(f"{'w' * 150}\n```\n{'w' * 150}")
    answered(page, "w" * 100)
    page.set_viewport_size({"width": width, "height": 700})
    page.evaluate("size => document.documentElement.style.fontSize = `${size}%`", text_size)
    page.get_by_text("Settings").click()
    if width < 768:
        button(page, "Chats").click()
    for pane in ("Chat", "Transcription", "Embeddings", "Models"):
        show(page, pane)
        expect(page.locator("section:visible")).to_have_attribute("aria-label", pane)
        assert page.evaluate(FAULTS) == {"spilling": [], "small": [], "crossing": []}, pane
